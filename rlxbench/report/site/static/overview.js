// The first view: what is wrong, each device's trend, and every cell's latest figure.

import { Controls, hrefWith } from "./controls.js";
import { cellsOf, commitsOf, findingNamed, site } from "./data.js";
import { el, folded, replaceContent, soft } from "./dom.js";
import { badge, changeText, describeRun, leadingFigure, statesOf, urgencyOf } from "./figure.js";
import { findingList, subjectOf } from "./finding-list.js";
import { counted } from "./format.js";
import { heatMaps, lastOutputChange } from "./heat-map.js";
import { distinct, extent, grouped, ordered, sortedBy } from "./lists.js";
import { cellName, href, seriesLabel, sizeNamed } from "./names.js";
import { trendCard } from "./trends.js";

const ALL = "";
const COUNTED_STATES = ["failed", "wrong", "disturbed", "stale", "unchecked", "skipped"];
const LEAST_HASH_DIGITS = 4; // as in git
const MOST_UNCONFIRMED = 5; // Further ones are folded. An open finding never is.

/** @param {Cell} cell */
const cellStates = (cell) => distinct([cell.figure, leadingFigure(cell)].flatMap(statesOf));

/** @param {Cell} cell */
const isBroken = (cell) => ["failed", "wrong"].includes(cell.figure.state) && !cell.figure.stale;

export async function overview() {
  const controls = new Controls();
  const cells = filteredCells(controls);
  const findings = findingsIn(new Set(cells));
  const search = el("input", {
    type: "search",
    name: "search",
    placeholder: "A name, a commit, “slower” or “failing”",
  });
  search.value = controls.address.get("search") ?? "";
  controls.menus.prepend(el("label", { class: "search" }, "search", search));
  const results = el("div");
  const showResults = () => replaceContent(results, sections(cells, findings, search.value));
  search.addEventListener("input", () => {
    history.replaceState(null, "", hrefWith({ search: search.value }));
    showResults();
  });
  showResults();
  return [el("h1", {}, overallState()), chips(), controls.notices, controls.menus, results];
}

function overallState() {
  const open = site.findings.filter((finding) => finding.lead.state === "open").length;
  const broken = site.cells.filter(isBroken).length;
  const findings = open ? counted(open, "open finding") : "No open findings";
  return broken ? `${findings}, ${counted(broken, "failing cell")}` : findings;
}

/** Returns a link to the cells in each doubtful state, and to what else the history lacks. */
function chips() {
  const states = site.cells.flatMap(cellStates);
  const outputs = site.cells.filter(lastOutputChange).length;
  const health = href({ view: "health" });
  const links = [
    ...COUNTED_STATES.filter((state) => states.includes(state)).map((state) => {
      const count = states.filter((each) => each === state).length;
      return el("a", { href: href({ view: "overview", search: state }) }, badge(state, `${count} ${state}`));
    }),
    outputs > 0 &&
      el(
        "a",
        { href: href({ view: "overview", search: "output changed" }) },
        badge("different", `the output changed in ${counted(outputs, "cell")}`),
      ),
    ...distinct(site.rigs.filter((rig) => rig.isQuiet).map((rig) => rig.machine)).map((name) =>
      el("a", { href: health }, badge("quiet", `${name} has gone quiet`)),
    ),
    siteIndex.noteCount > 0 &&
      el("a", { href: health }, badge("note", `${counted(siteIndex.noteCount, "note")} on the history`)),
  ];
  return el(
    "p",
    { class: "chips" },
    el("span", { class: "soft" }, `${counted(site.cells.length, "cell")} on ${counted(site.rigs.length, "rig")}`),
    links,
  );
}

/** Returns the cells that the menus leave. Each menu starts at "all". @param {Controls} controls */
function filteredCells(controls) {
  /** @param {string} key @param {string[]} values */
  const choose = (key, values) => {
    const choices = values.length > 1 || controls.address.has(key) ? [ALL, ...values] : [ALL];
    return controls.choose(key, choices, { label: (value) => value || "all" });
  };
  const ours = site.cells.filter((cell) => !cell.isPlain);
  const aliases = siteIndex.aliases.flatMap(([pattern, own]) =>
    Object.keys(own).filter((alias) => ours.some((cell) => cell.pattern === pattern && cell.axes.size === own[alias])),
  );
  const rig = choose(
    "rig",
    site.rigs.map((each) => each.name),
  );
  const policy = choose("policy", ordered(ours.map((cell) => cell.axes.policy)));
  const size = choose("size", ordered([...ours.map((cell) => cell.axes.size), ...aliases]));
  return site.cells.filter(
    (cell) =>
      [ALL, cell.rig.name].includes(rig) &&
      [ALL, cell.axes.policy].includes(policy) &&
      (size === ALL || cell.axes.size === sizeNamed(cell.pattern, size)),
  );
}

/** Returns the findings that hit one of those cells, each led by its change on their rig. @param {Set<Cell>} cells */
function findingsIn(cells) {
  return site.findings.flatMap((finding) => {
    const rigs = cellsOf(finding)
      .filter((cell) => cells.has(cell))
      .map((cell) => cell.rig.name);
    const lead = [finding.lead, ...(finding.otherLeads ?? [])].find((each) => rigs.includes(each.rig));
    return lead ? { ...finding, lead } : [];
  });
}

/** @param {Cell[]} filteredCells @param {Finding[]} filteredFindings @param {string} query */
function sections(filteredCells, filteredFindings, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {(string | false | undefined)[]} texts @param {Commit[]} commits */
  function matches(texts, commits) {
    const all = [...texts, ...commits.flatMap((commit) => [commit.subject, ...commit.tags])];
    const text = all.filter(Boolean).join(" ").toLowerCase();
    const isHash = (/** @type {string} */ word) =>
      word.length >= LEAST_HASH_DIGITS && commits.some(({ hash }) => hash.startsWith(word));
    return words.every((word) => text.includes(word) || isHash(word));
  }
  const cells = filteredCells.filter((cell) => {
    const figure = leadingFigure(cell);
    const { mark } = figure;
    const finding = mark && findingNamed(mark.finding);
    const texts = [
      cellName(cell),
      cell.rig.name,
      seriesLabel(figure.series),
      lastOutputChange(cell),
      ...cellStates(cell),
    ];
    const changes = [mark?.finding, mark && changeText(mark, figure), isBroken(cell) && "failing"];
    return matches([...texts, ...changes], finding ? commitsOf(finding) : []);
  });
  const findings = filteredFindings.filter((finding) => {
    const { id, lead, where, cause, rigs } = finding;
    const texts = [
      id,
      lead.state,
      changeText(lead, lead),
      lead.reason,
      subjectOf(lead),
      where,
      cause,
      ...rigs,
      ...cellsOf(finding).map(cellName),
    ];
    return matches(texts, words.length ? commitsOf(finding) : []);
  });
  const byRig = [...grouped(cells, (cell) => cell.rig)];
  const rigs = sortedBy(byRig, ([, own]) => extent(own.map(urgencyOf))[0]).map(([rig, own]) => rigSection(rig, own));
  return [findingSections(findings, words.length > 0), rigs.length ? rigs : soft("No cell matches.")];
}

/** @param {Rig} rig @param {Cell[]} cells Those of its cells that are shown. */
function rigSection(rig, cells) {
  const trends = rig.trends.filter((trend) => cells.some((cell) => (cell.axes.device ?? "") === trend.device));
  return [
    el("h2", { class: "rig-name" }, rig.name, " ", el("small", {}, describeRun(rig, rig.places.length - 1))),
    trends.length > 0 &&
      el(
        "div",
        { class: "cards trends" },
        trends.map((trend) => trendCard(rig, trend)),
      ),
    heatMaps(cells),
    rig.checks.length > 0 && el("p", { class: "key" }, rig.checks.join(" ")),
  ];
}

/** @param {Finding[]} findings @param {boolean} isSearch */
function findingSections(findings, isSearch) {
  const open = findings.filter((finding) => finding.lead.state === "open");
  const shown = [
    ...open,
    ...findings.filter((finding) => finding.lead.state === "unconfirmed").slice(0, MOST_UNCONFIRMED),
  ];
  const rest = findings.filter((finding) => !shown.includes(finding));
  if (isSearch) return findingList(findings);
  const title = `${counted(rest.length, shown.length ? "more finding" : "finding")} in the history`;
  return [findingList(shown), rest.length > 0 && folded(title, () => findingList(rest))];
}
