// The one way in which every view shows a figure: its series, value, state, commit and age.

import { commitAt, findingNamed, placeOf } from "./data.js";
import { dotted, el } from "./dom.js";
import { age, counted, describeChange, directionOf, quantity, significant } from "./format.js";
import { commitLink, findingHref, nameOf, seriesLabel, shortHash } from "./names.js";

/** The sign and the tone of each state and verdict. The sign says what the colour does, for those who see none. */
const STATES = new Map([
  ["failed", ["✕", "bad"]],
  ["wrong", ["✕", "bad"]],
  ["open", ["●", "bad"]],
  ["lost", ["✕", "bad"]],
  ["worse", ["●", "bad"]],
  ["incomparable", ["!", "bad"]],
  ["unconfirmed", ["○", "warn"]],
  ["disturbed", ["≈", "warn"]],
  ["quiet", ["!", "warn"]],
  ["unsure", ["○", "warn"]],
  ["different", ["≠", "warn"]],
  ["environment", ["◆", "other"]],
  ["stale", ["…", "faint"]],
  ["acknowledged", ["✓", "other"]],
  ["improvement", ["●", "good"]],
  ["recovered", ["↩", "faint"]],
  ["better", ["●", "good"]],
  ["unchecked", ["?", "warn"]],
  ["measured", ["", "plain"]],
  ["removed", ["–", "faint"]],
  ["skipped", ["–", "faint"]],
  ["no figure", ["–", "faint"]],
  ["not run", ["–", "faint"]],
]);
const BY_URGENCY = [...STATES.keys()];

/** @param {string} state */
export const toneOf = (state) => STATES.get(state)?.[1] ?? "plain";

/** @param {string} state */
export function badge(state, text = state) {
  return el("span", { class: `badge ${toneOf(state)}` }, [STATES.get(state)?.[0], text].filter(Boolean).join(" "));
}

/** Returns every state that a figure is in, the most pressing first. @param {Figure} figure @returns {string[]} */
export function statesOf(figure) {
  const mark = figure.value === undefined ? undefined : figure.mark;
  const states = [figure.state, mark?.state, figure.stale && "stale", figure.unchecked && "unchecked"];
  return BY_URGENCY.filter((state) => states.includes(state));
}

/** Returns the figure by which lists show a cell: its wall time, unless another series has worse news. @param {Cell} cell */
export const leadingFigure = (cell) => (cell.figure.value !== undefined && cell.marked) || cell.figure;

/** Returns a number that is smaller for a state that needs more attention. @param {string} state */
export const rankOfState = (state) => BY_URGENCY.indexOf(state);

/** @param {Cell} cell */
export const urgencyOf = (cell) => rankOfState(statesOf(leadingFigure(cell))[0]);

/** Returns whether a figure may be ranked, and drawn as part of a curve. @param {Figure} figure */
export const isSound = (figure) => figure.state === "measured" && figure.value !== undefined;

/** Returns a change, with an arrow that points up for a higher cost. @param {Mark} mark @param {{unit: string}} of */
export function changeText(mark, { unit }) {
  if (mark.change === undefined) return "✕ failing";
  const arrow = mark.change < 0 ? "▼" : "▲";
  // A change from zero, to it or across it has no size in per cent.
  if (Math.min(mark.before, mark.after ?? 0) <= 0) return `${arrow} ${directionOf(mark.change, unit)}`;
  return `${arrow} ${describeChange(mark.change, unit)}${mark.kind === "drift" && !mark.steps ? " by drift" : ""}`;
}

/** Returns a run's commit, how far behind that is, and its age. @param {Rig} rig @param {number} run */
export function describeRun(rig, run, { hasLink = true, isBrief = false } = {}) {
  const commit = commitAt(rig.places[run]);
  const behind = siteIndex.lastPlace - commit.place;
  return dotted([
    hasLink ? commitLink(commit) : el("span", { class: "hash" }, shortHash(commit)),
    behind > 0 && !isBrief && `${counted(behind, "commit")} behind`,
    age(rig.measured[run] || commit.date),
  ]);
}

/**
 * @typedef {object} FigureOptions
 * @property {string} [href] Where the whole figure leads. It then holds no other link.
 * @property {boolean} [isBrief] Whether a heading names the cell's first series and the rig's last run already.
 * @property {boolean} [isRunNamed] Whether a heading names the figure's own commit already.
 * @property {boolean} [isSeriesNamed] The same for its series.
 * @property {Content} [beside] What follows the value on its line.
 * @property {Content} [below] A further line.
 */

/** @param {Figure} figure @param {FigureOptions} options */
export function drawFigure(
  figure,
  { href, isBrief = false, isRunNamed = false, isSeriesNamed = false, beside, below } = {},
) {
  const { cell, value, run } = figure;
  const states = statesOf(figure);
  const hasLink = !href;
  const label = seriesLabel(figure.series);
  const showsSeries =
    value !== undefined &&
    !isSeriesNamed &&
    label !== figure.unit &&
    !(isBrief && figure.series === cell.figure.series);
  const showsRun = !isRunNamed && (!isBrief || run < cell.rig.places.length - 1);
  const reasons = [figure.reason, !isBrief && figure.stale && `not in the rig's last run: ${figure.stale}`];
  const node = el(
    href ? "a" : "div",
    { class: `figure ${toneOf(states[0])}`, href, "data-state": states[0] },
    el(
      "span",
      { class: "reading" },
      showsSeries && label && el("span", { class: "series" }, label, " "),
      value !== undefined && el("strong", { class: "value" }, quantity(value, figure.unit)),
      value !== undefined && beside,
      states.filter((state) => !["measured", figure.mark?.state].includes(state)).map((state) => [" ", badge(state)]),
    ),
    value !== undefined && figure.mark && markLine(figure.mark, figure, hasLink),
    reasons.map((reason) => reason && el("small", { class: "reason" }, reason)),
    below && el("small", {}, below),
    showsRun && el("small", { class: "when" }, describeRun(cell.rig, run, { hasLink, isBrief })),
    figure.earlier && !isBrief && earlierLine({ ...figure, ...figure.earlier }, hasLink),
  );
  if (isBrief || isRunNamed) node.title = [...drawFigure(figure).children].map((line) => line.textContent).join("\n");
  return node;
}

/** @param {Mark} mark @param {Figure} figure @param {boolean} hasLink */
function markLine(mark, figure, hasLink) {
  const isPlain = ["open", "improvement"].includes(mark.state);
  const text = `${changeText(mark, figure)}${isPlain ? "" : `, ${mark.state}`}`;
  const attributes = { class: `change ${toneOf(mark.state)}`, href: hasLink && findingHref(mark.finding) };
  const { since, until } = /** @type {Finding} */ (findingNamed(mark.finding));
  const when = `since ${nameOf(mark.kind === "drift" ? since : until)}${mark.steps ? `, in ${mark.steps} steps` : ""}`;
  return [
    el(hasLink ? "a" : "span", attributes, text),
    el("small", { class: "since" }, when),
    mark.reason && el("small", { class: "reason" }, mark.reason),
  ];
}

/** @param {Figure} earlier @param {boolean} hasLink */
function earlierLine(earlier, hasLink) {
  const commit = commitAt(placeOf(earlier));
  const doubts = [earlier.state === "disturbed" && "disturbed", earlier.unchecked && "unchecked"].filter(Boolean);
  const text = [`last figure ${quantity(earlier.value ?? NaN, earlier.unit)}`, ...doubts].join(", ");
  return el("small", { class: "earlier" }, `${text}, at `, hasLink ? commitLink(commit) : shortHash(commit));
}

/** Returns what stands in a table where a rig has never tried the cell. */
export const notSelected = () => el("small", { class: "absent" }, "not selected");

/** Returns a cell's latest rate and its share of the roofline. @param {Cell} cell */
export function describeRate(cell) {
  const share = cell.share && `${significant(100 * cell.share, 2)} % of peak`;
  return [cell.rate && quantity(...cell.rate), share].filter(Boolean).join(" · ");
}

/** Returns which check a cell's latest output had, and how far it was from its reference. @param {Cell} cell */
export function describeCheck(cell) {
  if (cell.call) return "unchecked, as a script has no reference";
  if (cell.doubt) return `unchecked, as ${cell.doubt}${cell.check === "other side" ? ". It matches its anchor's" : ""}`;
  if (cell.error === undefined) return "";
  const precision = cell.reference ?? "float64";
  let against = precision;
  if (cell.check === "independent") against = `an independent ${precision} reference`;
  if (cell.check === "rounding") against = `its own code in ${precision}, which checks only rounding`;
  return `error ${cell.error.toExponential(1)} against ${against}`;
}
