// Loading the published data, and joining its parts.

import { grouped, sortedBy } from "./lists.js";

const OUR_AXES = ["device", "policy", "size", "variant"];

/** What every view needs. The figures of a series are loaded when a view asks for them. */
export const site = {
  /** @type {Rig[]} */
  rigs: [],
  /** @type {Cell[]} */
  cells: [],
  /** @type {Map<number, Commit>} By place, oldest first. */
  commits: new Map(),
  /** @type {Finding[]} The most important comes first. */
  findings: [],
};

/** @type {Map<string, Promise<unknown>>} */
const loadedFiles = new Map();
/** @type {Map<Cell, Series[]>} */
const seriesByCell = new Map();

/** @template T @param {string} path @returns {Promise<T>} */
export function load(path) {
  if (!loadedFiles.has(path)) loadedFiles.set(path, loadScript(path).catch(reloadIfPublishedAgain));
  return /** @type {Promise<T>} */ (loadedFiles.get(path));
}

/** A file goes missing when the site is published again under an open tab. @param {Error} error */
async function reloadIfPublishedAgain(error) {
  loadedFiles.clear(); // The network may only have been down for a moment.
  if ((await loadIndex()).published === siteIndex.published) throw error;
  location.reload();
  return new Promise(() => {});
}

export async function loadSite() {
  /** @type {[[number, string, number, string, string, string[]][], Finding[], Rig[]]} */
  const [commits, findings, rigs] = await Promise.all([
    load(siteIndex.commits),
    load(siteIndex.findings),
    Promise.all(siteIndex.rigs.map(loadRig)),
  ]);
  for (const [place, hash, date, subject, author, tags] of commits) {
    site.commits.set(place, { place, hash, date, subject, author, tags });
  }
  site.findings = findings;
  site.rigs = rigs;
  site.cells = rigs.flatMap((rig) => rig.cells);
}

/** @param {string} path */
async function loadRig(path) {
  /** @type {RigFacts & {cells: StoredCell[]}} */
  const stored = await load(path);
  /** @type {Rig} */
  const rig = { ...stored, cells: [] };
  rig.cells = stored.cells.map(({ names, axes, figure, marked, ...facts }) => {
    const keys = names?.map((name) => `p-${name}`) ?? OUR_AXES;
    const byKey = Object.fromEntries(keys.map((key, at) => [key, axes[at]]));
    const cell = /** @type {Cell} */ ({ ...facts, rig, axes: byKey, isPlain: names !== undefined });
    cell.figure = { ...figure, cell };
    cell.marked = marked && { ...marked, cell };
    return cell;
  });
  return rig;
}

/** Returns every cell, with stale ones last. In both groups, ours come before plain benchmarks. */
export function currentCellsFirst() {
  const oursFirst = sortedBy(site.cells, (cell) => Number(cell.isPlain));
  return sortedBy(oursFirst, (cell) => (cell.figure.stale ? 1 : 0));
}

/** @param {number} place */
export const commitAt = (place) => /** @type {Commit} */ (site.commits.get(place));

/** Returns the published commits in a finding's range, newest first. @param {Finding} finding */
export function commitsOf({ since, until }) {
  const places = Array.from({ length: until - since }, (_, at) => until - at);
  return places.flatMap((place) => site.commits.get(place) ?? []);
}

/** @param {Figure} figure */
export const placeOf = (figure) => figure.cell.rig.places[figure.run];

/** Returns the commit that a tag or the start of a hash names, if only one fits. @param {string} name */
export function commitNamed(name) {
  const commits = [...site.commits.values()];
  const byHash = commits.filter((commit) => commit.hash.startsWith(name.toLowerCase()));
  return commits.find((commit) => commit.tags.includes(name)) ?? (name && byHash.length === 1 ? byHash[0] : undefined);
}

/**
 * Returns the place of any commit of the branch, measured or not. As in git, a name may end in `~2` or `^`.
 * @param {string} name A tag, a hash, the branch or HEAD.
 */
export async function placeNamed(name) {
  const [, start, steps] = /** @type {string[]} */ (name.match(/^(.*?)((?:~\d*|\^)*)$/s));
  const back = (steps.match(/~\d*|\^/g) ?? []).reduce((sum, step) => sum + Number(step.slice(1) || 1), 0);
  const isTip =
    start.toUpperCase() === "HEAD" || [start, start.replace(/^origin\//, "")].includes(siteIndex.branch ?? "HEAD");
  let place = isTip ? siteIndex.lastPlace : commitNamed(start)?.place;
  if (place === undefined && start) {
    /** @type {Record<string, number>} */
    const others = await load(siteIndex.otherCommits);
    const fitting = Object.keys(others).filter((hash) => hash.startsWith(start.toLowerCase().slice(0, hash.length)));
    if (fitting.length === 1) place = others[fitting[0]];
  }
  return place === undefined || place < back ? undefined : place - back;
}

/** Returns the findings whose range lies between two places, at least in part. @param {number} from @param {number} to */
export const findingsBetween = (from, to) =>
  site.findings.filter(({ since, until }) => Math.max(since, from) < Math.min(until, to));

/** @param {string} id */
export const findingNamed = (id) => site.findings.find((finding) => finding.id === id);

/** @param {{rig: string, cell: number}} name */
export const cellNamed = (name) => /** @type {Rig} */ (site.rigs.find((rig) => rig.name === name.rig)).cells[name.cell];

/** @param {Finding} finding */
export const cellsOf = ({ cellsByRig }) =>
  cellsByRig.flatMap(([rig, cells]) => cells.map((cell) => cellNamed({ rig, cell })));

/** Returns the cell's series, with its wall time first. A cell that every run skipped has none. @param {Cell} cell */
export async function seriesOf(cell) {
  /** @type {SeriesGroup} */
  const group = await load(cell.rig.groups[cell.group]);
  if (!seriesByCell.has(cell)) {
    const all = group.series.map((stored, row) => {
      const latest = { ...stored.latest, cell: cell.rig.cells[stored.cell] };
      return { ...stored, latest, row, tiles: group.tiles };
    });
    seriesByCell.set(cell, []);
    for (const [owner, own] of grouped(all, (series) => series.latest.cell)) seriesByCell.set(owner, own);
  }
  return seriesByCell.get(cell) ?? [];
}

/** @param {Cell} cell @param {string} key */
export const seriesWithKey = async (cell, key) => (await seriesOf(cell)).find((each) => each.latest.series === key);

/** Returns the series in which the change can be seen: its anchor ratio, if it was found there. @param {Series} series @param {Mark} [mark] */
export async function seriesThatShows(series, mark) {
  return (mark?.anchored && (await seriesWithKey(series.latest.cell, "relative"))) || series;
}

/** Returns the values that `packed` of encoding.py wrote. @param {string} text @param {number} count */
export function unpacked(text, count) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return bytes.length === 4 * count ? new Float32Array(bytes.buffer) : new Float64Array(bytes.buffer);
}

/**
 * Returns what each run between two places has for the series, oldest first.
 * @param {Series} series
 * @param {number} from
 * @param {number} to
 * @returns {Promise<Figure[]>}
 */
export async function figuresOf(series, from, to) {
  const { cell, series: key, unit } = series.latest;
  const places = cell.rig.places;
  const size = siteIndex.runsPerTile;
  const runs = [...places.keys()].filter((run) => from <= places[run] && places[run] <= to);
  const parts = [...grouped(runs, (run) => Math.floor(run / size))].map(async ([column, own]) => {
    /** @type {Tile} */
    const tile = await load(series.tiles[column]);
    const start = column * size;
    const values = unpacked(tile.values[series.row], Math.min(size, places.length - start));
    return own.map((run) => {
      const [, status] = /** @type {number[]} */ (tile.stretches[series.row].findLast(([first]) => first <= run));
      const value = Number.isFinite(values[run - start]) ? values[run - start] : undefined;
      return { ...tile.statuses[status], cell, series: key, unit, run, value };
    });
  });
  return (await Promise.all(parts)).flat();
}

/** Returns whether two figures of a series measured the same work. @param {Status} one @param {Status} other */
export const isSameWork = (one, other) => !one.version || !other.version || one.version === other.version;
