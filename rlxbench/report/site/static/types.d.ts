// The data that the modules beside this folder write, and what data.js makes of it.
// A place is a commit's position on the branch, and a run is its position among those that one rig has measured.

declare var loaded: (data: unknown) => void;
declare var loadScript: <T>(path: string) => Promise<T>;
declare var loadIndex: () => Promise<SiteIndex>;
declare var siteIndex: SiteIndex;

/** The strings that are not described are paths of other files. */
interface SiteIndex {
  version: number;
  project: string;
  published: number;
  commitUrl: string | null;
  isInAsvsSite: boolean;
  /** Whether git gave the order. If not, the commits that nobody measured are unknown. */
  isGits: boolean;
  lastPlace: number;
  runsPerTile: number;
  /** The name of the branch whose commits these are. */
  branch: string | null;
  /** Each unit, with its words for a change for the worse and for the better. */
  directions: [string, [string, string]][];
  /** That of core/verdict.py. */
  shareThatExplains: number;
  /** The label of each series, by its key. */
  labels: Record<string, string>;
  /** Each pattern, with the sizes that its aliases stand for. */
  aliases: [string, Record<string, string>][];
  rigs: string[];
  commits: string;
  /** A file with the place of each commit that the other lacks, by the start of its hash. */
  otherCommits: string;
  findings: string;
  notes: string;
  noteCount: number;
  /** The places of BASE and HEAD, and the file with their verdicts. */
  comparisons: [number, number, string][];
  script: string;
  style: string;
}

interface Commit {
  place: number;
  hash: string;
  date: number;
  subject: string;
  author: string;
  tags: string[];
}

type FigureState = "measured" | "disturbed" | "failed" | "wrong" | "skipped" | "no figure" | "not run";
type FindingState = "open" | "unconfirmed" | "acknowledged" | "recovered" | "environment" | "different" | "improvement";

interface Status {
  state: FigureState;
  reason?: string | null;
  unchecked?: boolean;
  /** Figures of two versions are of different work. One without a version matches any. */
  version?: number;
  environment?: number;
}

/** A change that a finding made to one series. A positive change is for the worse, whatever the unit. */
interface Mark {
  finding: string;
  state: FindingState;
  kind: "step" | "drift" | "environment" | "failure";
  change?: number;
  before: number;
  after?: number;
  /** Whether no run had one of the two levels. */
  isDerived?: boolean;
  anchored?: boolean;
  /** Beside a latest figure, the change is the total of this many, and the rest describes the first. */
  steps?: number;
  reason?: string;
}

interface StoredFigure extends Status {
  series: string;
  unit: string;
  run: number;
  value?: number;
  /** The rest is set only on a series' latest figure. This says why the rig's last run did not try the series. */
  stale?: string;
  mark?: Mark;
  /** The last figure that has a value, if this one has none. */
  earlier?: Status & { run: number; value: number };
}

/** What one run has for one series. */
interface Figure extends StoredFigure {
  cell: Cell;
}

interface CellFacts {
  pattern: string;
  /** The position among the rig's groups of the one that has the cell's series. */
  group: number;
  sparkline?: string;
  /** A plain benchmark's parameter values, as asv stores them. */
  stored?: string[];
  /** The name of a script's call, whose parameters are its axes. */
  call?: string;
  /** The places of the two runs around each change in its output. */
  changedOutputs?: [number, number][];
  shape?: Record<string, number>;
  rate?: [number, string];
  /** Whether the rate is in a unit that the model chose. */
  hasOwnRate?: boolean;
  share?: number;
  error?: number;
  reference?: string;
  check?: string;
  /** Why no reference has judged its output. */
  doubt?: string;
}

interface StoredCell extends CellFacts {
  axes: string[];
  /** The names of a plain benchmark's parameters. */
  names?: string[];
  figure: StoredFigure;
  marked?: StoredFigure;
}

/** One of our cells, or a plain asv benchmark at one value of each parameter. */
interface Cell extends CellFacts {
  rig: Rig;
  /** The values that tell it from the pattern's other cells, by their keys in an address. */
  axes: Record<string, string>;
  isPlain: boolean;
  /** The latest figure of its wall time. */
  figure: Figure;
  /** That of another series, which a more pressing change has hit. */
  marked?: Figure;
}

interface RigFacts {
  name: string;
  machine: string;
  isQuiet: boolean;
  /** For each run, its place and when it was measured. The time is 0 if it was not stored. */
  places: number[];
  measured: number[];
  groups: string[];
  trends: { device: string; cells: number; values: string }[];
  checks: string[];
  /** For each run of a pool, a number that stands for its host. */
  hosts: number[] | null;
  environments: Record<string, Record<string, string>>;
  ceilings: { device: string; what: string; value: number }[];
}

interface Rig extends RigFacts {
  cells: Cell[];
}

interface SeriesFacts {
  benchmark: string;
  /** The first run that tried it. */
  firstRun: number;
  marks: Mark[];
  /** For each environment, the runs and values at the corners of the fitted level. */
  level?: [number, number][][];
  noise?: number;
  /** The runs at which the environment changed, and how. */
  breaks?: [number, string][];
  /** Whether it only gives another series in another unit, or over the anchor's. */
  restates?: boolean;
  /** Whether a cell that stops giving it has lost nothing. */
  isOptional?: boolean;
  /** The rest is described in any_pair.py. */
  hasRatio?: boolean;
  otherFigures?: [run: number, environment: number, value: number][];
  periods?: [run: number, scale: number, edition: number][];
  settled?: [base: number, head: number, change: number][];
}

interface SeriesGroup {
  series: (SeriesFacts & { cell: number; latest: StoredFigure })[];
  tiles: string[];
}

interface Series extends SeriesFacts {
  latest: Figure;
  /** Its position in each of these tiles. */
  row: number;
  tiles: string[];
}

interface Tile {
  values: string[];
  statuses: Status[];
  /** For each series, the first run of each stretch, and the position of that stretch's status. */
  stretches: [number, number][][];
}

interface SeriesName {
  rig: string;
  cell: number;
  series: string;
}

interface Member extends Mark, SeriesName {
  unit: string;
  unchecked?: boolean;
  /** The key of the series that this one gives in another unit, or over the anchor's. */
  restates?: string;
}

interface Finding {
  id: string;
  /** Its cause came after this place, and no later than `until`. */
  since: number;
  until: number;
  lead: Member;
  cells: number;
  rigs: string[];
  /** What leads it on each further rig. */
  otherLeads?: Member[];
  cellsByRig: [rig: string, cells: number[]][];
  where: string;
  cause?: string;
  details: string;
}

interface Explanation {
  headline: string;
  headings: string[];
  rows: { name: string; where: string; details: string[]; numbers: string[] }[];
  sentences: string[];
}

interface FindingDetails {
  members: Member[];
  /** What each command is for, and the command. */
  commands: [string, string][];
  check?: string;
  explanation?: Explanation;
}

interface Judgement extends SeriesName {
  verdict: string;
  change?: number;
  interval?: [number, number];
  reason?: string;
}

interface Comparison {
  headline: string;
  summary: string;
  outcome: string;
  notes: string[];
  commands: [string, string][];
  rows: Judgement[];
}

/** What may go into an element. A string is always text, and a false value is left out. */
type Content = Node | string | number | false | null | undefined | Content[];
type Address = Record<string, string | string[] | undefined>;
