// The table of every cell's change between two commits, from the largest slowdown down.

import { changeBetween } from "./change.js";
import { hrefWith } from "./controls.js";
import { cellNamed, commitAt, findingsBetween, isSameWork, seriesOf } from "./data.js";
import { dotted, el, folded, stackingTable } from "./dom.js";
import { badge, drawFigure, toneOf } from "./figure.js";
import { counted, describeChange, describeInterval, directionOf } from "./format.js";
import { grouped, sortedBy } from "./lists.js";
import { BY_ANCHOR, commitLink, findingHref, graphHref, seriesLabel } from "./names.js";

/**
 * One series at the two commits, with its verdict and the confirmed changes that its history has between them.
 * @typedef {import("./change.js").PairChange & {judgement?: Judgement, marks: Mark[]}} Row
 */

export const MAIN = "p50"; // In the menu, this also stands for a plain benchmark's only figure.
const NOTABLE_FACTOR = 1.1; // A smaller change is folded away, unless it has a verdict or a finding.
const MOST_OPEN_ROWS = 50; // If there are no more rows than this, none is folded.
const QUIET_VERDICTS = ["same", "unsure"];
const LEAST_FULL_BAR = Math.log(1.25); // Noise alone must not fill the width.

/** @param {Row} row */
export const keyOf = ({ head }) => (head.series === head.cell.figure.series ? MAIN : head.series);

/** Returns each cell's series that either run tried. @param {Rig[]} rigs @param {number} from @param {number} to @param {Comparison} [comparison] */
export async function rowsByCell(rigs, from, to, comparison) {
  const findings = new Set(findingsBetween(from, to).map((finding) => finding.id));
  const judgements = grouped(comparison?.rows ?? [], cellNamed);
  /** @param {Series} series @returns {Promise<Row>} */
  async function rowOf(series) {
    const pair = await changeBetween(series, from, to);
    const judgement = judgements.get(pair.head.cell)?.find((each) => each.series === pair.head.series);
    const marks = series.marks.filter((mark) => mark.state !== "unconfirmed" && findings.has(mark.finding));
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
  return isLost(row) || row.direction !== undefined || marksThatAgree(row).length > 0;
}

/** @param {Row} row */
const marksThatAgree = ({ marks, change = 0 }) => marks.filter((mark) => (mark.change ?? 0) * change > 0);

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
export function rowTables(cells, key, [from, to], nameCell) {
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
  const states = marksThatAgree(row).map((mark) => mark.state);
  // No commit is blamed for the first, and the second is no gain.
  if (states.length && states.every((state) => ["environment", "different"].includes(state))) return toneOf(states[0]);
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
    el("span", { class: "change" }, change !== 0 && (change < 0 ? "▼ " : "▲ "), wordsFor(row)),
    verdict && [" ", verdict],
    el("div", { class: "diverging" }, bar),
    el("small", {}, dotted(facts)),
    el("small", {}, reason),
  );
}
