// Any two commits: one series of every cell, from the largest slowdown down, with the verdicts if they were published.

import { changeBetween } from "./change.js";
import { tagBadges } from "./commit.js";
import { choosePair, pairLink, rigsWith } from "./commit-pair.js";
import { Controls, hrefWith } from "./controls.js";
import { cellNamed, commitAt, findingNamed, findingsBetween, isSameWork, load, seriesOf, site } from "./data.js";
import { commandList, dotted, el, folded, list, soft, stackingTable } from "./dom.js";
import { badge, drawFigure, toneOf } from "./figure.js";
import { findingList } from "./finding-list.js";
import { counted, day, describeChange, describeInterval, directionOf } from "./format.js";
import { distinct, grouped, sortedBy } from "./lists.js";
import {
  BY_ANCHOR,
  cellName,
  commitLink,
  findingHref,
  fullName,
  graphHref,
  nameOf,
  seriesLabel,
  shortHash,
} from "./names.js";

/**
 * One series at the two commits, with its verdict and the confirmed changes that its history has between them.
 * @typedef {import("./change.js").PairChange & {judgement?: Judgement, marks: Mark[]}} Row
 */

const MAIN = "p50"; // In the menu, this also stands for a plain benchmark's only figure.
const NOTABLE_FACTOR = 1.1; // A smaller change is folded away, unless it has a verdict or a finding.
const MOST_OPEN_ROWS = 50; // If there are no more rows than this, none is folded.
const QUIET_VERDICTS = ["same", "unsure"];
const LEAST_FULL_BAR = Math.log(1.25); // Noise alone must not fill the width.

export async function diffPage() {
  const controls = new Controls();
  const measured = distinct(site.rigs.flatMap((rig) => rig.places)).sort((a, b) => a - b);
  const usual = siteIndex.comparisons[0] ?? [measured[0], measured[measured.length - 1]];
  const names = ["base", "head"].map((key, at) => controls.address.get(key) ?? nameOf(Number(usual[at])));
  const form = commitForm(names[0], names[1]);
  const { pair, notices } = await choosePair(names);
  if (!pair) return [el("h1", {}, "Compare commits"), form, notices];

  const [from, to] = pair;
  const rigs = rigsWith(pair);
  const path = siteIndex.comparisons.find(([first, second]) => first === from && second === to)?.[2];
  /** @type {Comparison | undefined} */
  const comparison = path ? await load(path) : undefined;
  const cells = await rowsByCell(rigs, from, to, comparison);
  const keys = Object.keys(siteIndex.labels).filter((key) =>
    cells.some((own) => own.some((row) => keyOf(row) === key)),
  );
  const key = controls.choose("series", keys, {
    label: (each) => (each === MAIN ? mainLabel(rigs) : seriesLabel(each)),
  });
  controls.pin({ base: names[0], head: names[1] });
  form.append(...controls.menus.children);
  const sides = pair
    .map(commitAt)
    .map((commit, at) => [
      at ? "to " : "From ",
      commitLink(commit),
      tagBadges(commit),
      ` ${commit.subject} `,
      el("span", { class: "soft date" }, day(commit.date)),
    ]);
  const findings = findingsBetween(from, to);
  const command = `rlxbench compare ${pair.map((place) => shortHash(commitAt(place))).join(" ")}`;
  return [
    el("h1", {}, `From ${nameOf(from)} to ${nameOf(to)}`),
    form,
    controls.notices,
    notices,
    el("p", {}, sides[0], el("br"), sides[1]),
    comparison && el("h2", { class: `outcome ${comparison.outcome}` }, comparison.headline),
    soft(
      comparison
        ? [comparison.summary, " The verdicts are those of ", el("code", {}, "rlxbench compare"), "."]
        : "A change is in colour if the history has a finding in that series between the two. The others may be noise.",
      cells.flat().some((row) => row.by && keyOf(row) === key) &&
        " Where the noise is cancelled, the change may differ from that of the two figures, which still have it.",
      !comparison &&
        rigs.length < site.rigs.length &&
        ` Only ${rigs.map((rig) => rig.name).join(" and ")} measured both commits.`,
    ),
    rowTables(cells, key, pair, rigs.length > 1 ? fullName : cellName),
    findings.length > 0 && [el("h2", {}, "Findings between them"), findingList(findings)],
    comparison && comparison.notes.length > 0 && el("div", { class: "notes" }, list(comparison.notes)),
    commandList(comparison?.commands ?? [["For a verdict and an interval on each change", command]]),
    otherComparisons(path),
  ];
}

/** @param {Rig[]} rigs */
const mainLabel = (rigs) =>
  rigs.every((rig) => rig.cells.every(({ figure }) => figure.unit === "seconds")) ? seriesLabel(MAIN) : "main figure";

/** @param {Row} row */
const keyOf = ({ head }) => (head.series === head.cell.figure.series ? MAIN : head.series);

/** @param {string} base @param {string} head */
function commitForm(base, head) {
  const commits = [...site.commits.values()].reverse();
  const options = [
    ...commits.flatMap((commit) => commit.tags.map((tag) => el("option", { value: tag }, shortHash(commit)))),
    ...commits.map((commit) => el("option", { value: shortHash(commit) }, commit.subject)),
  ];
  const inputs = Object.entries({ base, head }).map(([name, value]) =>
    el("input", {
      name,
      value,
      list: "commits",
      required: true,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
    }),
  );
  const labels = inputs.map((input) =>
    el("label", {}, input.name === "base" ? "from: a commit, a tag or a branch" : "to", input),
  );
  const form = el(
    "form",
    { class: "controls" },
    labels,
    el("button", { name: "compare" }, "Compare"),
    el("datalist", { id: "commits" }, options),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = hrefWith({ base: inputs[0].value.trim(), head: inputs[1].value.trim() });
  });
  return form;
}

/** Returns each cell's series that either run tried. @param {Rig[]} rigs @param {number} from @param {number} to @param {Comparison} [comparison] */
async function rowsByCell(rigs, from, to, comparison) {
  const judgements = grouped(comparison?.rows ?? [], cellNamed);
  /** @param {Series} series @returns {Promise<Row>} */
  async function rowOf(series) {
    const pair = await changeBetween(series, from, to);
    const judgement = judgements.get(pair.head.cell)?.find((each) => each.series === pair.head.series);
    const marks = series.marks.filter((mark) => {
      const { since, until } = /** @type {Finding} */ (findingNamed(mark.finding));
      return mark.state !== "unconfirmed" && Math.max(since, from) < Math.min(until, to);
    });
    // Only a pool's hosts make the two changes differ: `compare` knows their usual offsets.
    return { ...pair, change: pair.change && (judgement?.change ?? pair.change), judgement, marks };
  }
  const all = await Promise.all(rigs.flatMap((rig) => rig.cells.map(seriesOf)));
  const cells = await Promise.all(all.map((own) => Promise.all(own.filter((series) => !series.restates).map(rowOf))));
  const isTried = (/** @type {Figure} */ figure) => !["not run", "no figure"].includes(figure.state);
  return cells.map((own) => own.filter(({ base, head }) => isTried(base) || isTried(head)));
}

/** Returns whether a verdict, or else a finding that goes the same way, shows that it is more than noise. @param {Row} row */
function isReal(row) {
  if (row.judgement) return !QUIET_VERDICTS.includes(row.judgement.verdict);
  return (
    isLost(row) || row.direction !== undefined || row.marks.some((mark) => (mark.change ?? 0) * (row.change ?? 0) > 0)
  );
}

/** @param {Row} row */
function isLost({ series, base, head }) {
  const isMissed = head.state === "skipped" || (head.state === "no figure" && !series.isOptional);
  return toneOf(head.state) === "bad" || (base.value !== undefined && isMissed);
}

/** Returns a number that is smaller for worse news. The order is that of `compare --json`. @param {Row} row */
function rankOf(row) {
  if (isLost(row)) return -Number.MAX_VALUE;
  if (row.direction) return (-row.direction * Number.MAX_VALUE) / 2;
  return row.change === undefined ? Number.MAX_VALUE : -row.change;
}

/** @param {Row} row */
const sizeOf = ({ change = 0 }) => Math.abs(Math.log1p(Math.max(change, -0.999)));

/** @param {Row[][]} cells @param {string} key @param {number[]} pair @param {(cell: Cell) => string} nameCell */
function rowTables(cells, key, [from, to], nameCell) {
  const shown = cells.flatMap((own) =>
    own
      .filter((row) => keyOf(row) === key)
      .map((row) => ({
        row,
        others: own.filter((other) => other !== row && isReal(other)),
        outputs:
          row.head.cell.changedOutputs?.filter(([since, until]) => Math.max(since, from) < Math.min(until, to)) ?? [],
      })),
  );
  const ordered = sortedBy(shown, ({ row }) => rankOf(row));
  const fullBar = ordered.reduce((most, { row }) => Math.max(most, sizeOf(row)), LEAST_FULL_BAR);
  /** @param {typeof shown} entries */
  function tableOf(entries) {
    const lines = entries.map(({ row, others, outputs }) => [
      [
        el("a", { href: graphHref(row.head) }, nameCell(row.head.cell)),
        others.map(otherSeriesLine),
        outputs.map(([, until]) =>
          el("small", { class: "warn output" }, "≠ its output changed at ", commitLink(commitAt(until))),
        ),
      ],
      resultOf(row, fullBar),
      ...[row.base, row.head].map((figure) => drawFigure(figure, { isRunNamed: true, isSeriesNamed: true })),
    ]);
    return el("div", { class: "pairs" }, stackingTable(["cell", "change", "before", "after"], lines));
  }
  const notable = ordered.filter(
    ({ row, others, outputs }) =>
      ordered.length <= MOST_OPEN_ROWS ||
      isReal(row) ||
      others.length ||
      outputs.length ||
      sizeOf(row) >= Math.log(NOTABLE_FACTOR),
  );
  const rest = ordered.filter((entry) => !notable.includes(entry));
  return [
    notable.length > 0 && tableOf(notable),
    rest.length > 0 && folded(`${counted(rest.length, "cell")} that did not clearly change`, () => tableOf(rest)),
  ];
}

/** @param {Row} row */
function toneOfRow(row) {
  if (!isReal(row)) return "faint";
  if (row.judgement) return toneOf(row.judgement.verdict);
  if (isLost(row)) return "bad";
  return (row.change ?? row.direction ?? 0) > 0 ? "bad" : "good";
}

/** Returns the change in words, if there is one. @param {Row} row */
function wordsFor(row) {
  if (row.change !== undefined) return describeChange(row.change, row.head.unit);
  return row.direction && !isLost(row) ? directionOf(row.direction, row.head.unit) : undefined;
}

/** @param {Row} row */
function otherSeriesLine(row) {
  const result = wordsFor(row) ?? row.judgement?.verdict ?? "lost";
  const link = el("a", { href: hrefWith({ series: keyOf(row) }) }, seriesLabel(row.head.series) || "time");
  return el("small", { class: "also" }, link, ": ", el("span", { class: `change ${toneOfRow(row)}` }, result));
}

/** @param {Row} row @param {number} fullBar The size that fills half of the bar's width. */
function resultOf(row, fullBar) {
  const { base, head, by, judgement, marks } = row;
  const change = row.change ?? row.direction ?? 0;
  const verdict = judgement && badge(judgement.verdict);
  const reason = judgement?.reason !== head.reason && judgement?.reason;
  if (!wordsFor(row)) {
    const isOtherWork = !isSameWork(base, head) && "the two runs measured other versions";
    return [verdict || (isOtherWork && badge("incomparable")), el("small", {}, reason || isOtherWork)];
  }
  const { hosts } = head.cell.rig;
  const doubts = [
    base.environment !== head.environment && "the environment changed too",
    hosts && hosts[base.run] !== hosts[head.run] && "on other hosts",
  ];
  const facts = [
    judgement?.interval && !row.direction && `95 %: ${describeInterval(judgement.interval, head.unit)}`,
    ...(by ? [by === "anchor" ? BY_ANCHOR : "measured in turn"] : doubts),
    ...marks.map(({ finding }) => el("a", { href: findingHref(finding) }, `finding ${finding}`)),
  ];
  const width = (50 * sizeOf(row)) / fullBar;
  const bar = el("span", { style: `left: ${change < 0 ? 50 - width : 50}%; width: ${width}%` });
  return el(
    "div",
    { class: toneOfRow(row) },
    el("span", { class: "change" }, `${change < 0 ? "▼" : "▲"} `.repeat(Number(change !== 0)), wordsFor(row)),
    verdict && [" ", verdict],
    el("div", { class: "diverging" }, bar),
    el("small", {}, dotted(facts)),
    el("small", {}, reason),
  );
}

/** @param {string | undefined} current */
function otherComparisons(current) {
  const others = siteIndex.comparisons.filter(([, , path]) => path !== current);
  const links = () => others.map(([from, to]) => [pairLink([from, to]), ` ${commitAt(to).subject}`]);
  return others.length > 0 && folded(`${counted(others.length, "pair")} with verdicts`, () => list(links()));
}
