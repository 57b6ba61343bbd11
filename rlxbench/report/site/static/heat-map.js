// The latest figure of each of a rig's cells in one table, tinted by its state.

import { dotted, el, folded, scrollingTable, svg, table } from "./dom.js";
import { describeRate, drawFigure, leadingFigure, notSelected } from "./figure.js";
import { counted } from "./format.js";
import { grouped, ordered } from "./lists.js";
import { axisLabel, graphHref, nameOf } from "./names.js";

const RECENT_RUNS = 30; // as in standings.py
const DEEPER_FROM = [0.1, 0.3]; // A change beyond each of these has a deeper tint.

/** @param {string} letters One for each of the latest runs, from "a" at the bottom to "z" at the top. */
function sparkline(letters) {
  const points = [...letters].map((letter, at) => {
    return `${1 + (38 * at) / (letters.length - 1)},${13 - 0.48 * (letter.charCodeAt(0) - "a".charCodeAt(0))}`;
  });
  const line = svg("polyline", { points: points.join(" ") });
  return svg("svg", { class: "sparkline", width: 40, height: 14, "aria-hidden": true }, line);
}

/** Returns the words for the last change in a cell's output, if that is recent. @param {Cell} cell */
export function lastOutputChange({ changedOutputs, rig }) {
  const place = changedOutputs?.at(-1)?.[1] ?? -1;
  return place >= rig.places.slice(-RECENT_RUNS)[0] ? `≠ output changed at ${nameOf(place)}` : "";
}

/** @param {Cell} cell */
function heatBox(cell) {
  const figure = leadingFigure(cell);
  const isTime = figure === cell.figure;
  const box = drawFigure(figure, {
    href: graphHref(figure),
    isBrief: true,
    beside: isTime && cell.sparkline && sparkline(cell.sparkline),
    below: dotted([
      figure.state === "measured" &&
        (cell.hasOwnRate || !figure.mark) &&
        cell.rate &&
        el("span", { class: cell.hasOwnRate ? "rate own" : "rate" }, describeRate(cell)),
      cell.reference && `checked against ${cell.reference}`,
      lastOutputChange(cell) && el("span", { class: "warn output" }, lastOutputChange(cell)),
    ]),
  });
  box.dataset.depth = String(DEEPER_FROM.filter((size) => Math.abs(figure.mark?.change ?? 0) >= size).length);
  return box;
}

/** Returns the cells of one pattern, with those of each variant and size together. @param {Cell[]} cells */
function byVariantAndSize(cells) {
  return ordered(cells.map((cell) => cell.axes.variant)).flatMap((variant) => {
    const own = cells.filter((cell) => cell.axes.variant === variant);
    return ordered(own.map((cell) => cell.axes.size)).map((size) => own.filter((cell) => cell.axes.size === size));
  });
}

/** Returns a row for each pattern at each size, and a column for each device under each policy. @param {Cell[]} cells */
function ourHeatMap(cells) {
  const columns = ordered(cells.map((cell) => cell.axes.device)).flatMap((device) => {
    const policies = cells.filter((cell) => cell.axes.device === device).map((cell) => cell.axes.policy);
    return ordered(policies).map((policy) => ({ device, policy }));
  });
  const headings = columns.map(({ device, policy }) => el("th", { scope: "col" }, device, el("small", {}, policy)));
  const head = el("thead", {}, el("tr", {}, el("th", { scope: "col" }, "pattern"), headings));

  /** @param {Cell[]} alike @param {number} at Its position among the pattern's rows. */
  function row(alike, at) {
    const { variant, size } = alike[0].axes;
    const boxes = columns.map(({ device, policy }) => {
      const cell = alike.find((each) => each.axes.device === device && each.axes.policy === policy);
      return el("td", {}, cell ? heatBox(cell) : notSelected());
    });
    const name = el("span", { class: at > 0 && "again" }, alike[0].pattern);
    const heading = el(
      "th",
      { scope: "row" },
      name,
      el("small", {}, variant === "default" ? size : `${variant} ${size}`),
    );
    return el("tr", {}, heading, boxes);
  }

  const patterns = [...grouped(cells, (cell) => cell.pattern).values()];
  const bodies = patterns.map((own) => el("tbody", {}, byVariantAndSize(own).map(row)));
  return el("div", { class: "heat" }, scrollingTable(head, bodies));
}

/**
 * Returns a row for each plain benchmark, with a box for each set of its parameters.
 * The benchmarks of one package that have no parameters share a row.
 * @param {Cell[]} cells
 */
function plainHeatMap(cells) {
  const byRow = grouped(cells, (cell) => (cell.stored?.length ? cell.pattern : cell.pattern.split(".")[0]));
  const rows = [...byRow].map(([name, own]) => {
    const boxes = own.map((cell) => {
      const box = heatBox(cell);
      const label =
        Object.values(cell.axes).join(", ") || (!cell.call && cell.pattern.split(".").slice(1).slice(-2).join(" "));
      box.prepend(el("small", { class: "parameters" }, label));
      return box;
    });
    const parts = own[0].call ? name.split(/: (.*)/s, 2) : name.split(".");
    const parameters = Object.keys(own[0].axes).map(axisLabel).join(", ");
    const heading = [
      el("small", {}, parts.slice(0, -1).join(".")),
      parts.at(-1),
      parameters && el("small", {}, `by ${parameters}`),
    ];
    return [heading, el("div", { class: parameters ? "boxes" : "boxes wide" }, boxes)];
  });
  return el(
    "div",
    { class: "heat of-plain" },
    table([cells[0].call ? "timing script" : "benchmark", "latest figures, all unchecked"], rows),
  );
}

/** @param {Cell[]} cells Those of one rig. */
export function heatMaps(cells) {
  const ours = cells.filter((cell) => !cell.isPlain);
  const plain = cells.filter((cell) => cell.isPlain);
  // A project's old results often hold benchmarks that it has since renamed or deleted.
  const inUse = new Set(plain.filter((cell) => !cell.figure.stale).map((cell) => cell.pattern));
  const current = plain.filter((cell) => inUse.has(cell.pattern) || !inUse.size);
  const old = plain.filter((cell) => !inUse.has(cell.pattern) && inUse.size);
  return [
    ours.length > 0 && ourHeatMap(ours),
    [...grouped(current, (cell) => Boolean(cell.call)).values()].map(plainHeatMap),
    old.length > 0 &&
      folded(`${counted(old.length, "cell")} of benchmarks that the last run lacks`, () => plainHeatMap(old)),
  ];
}
