// How a series grows with the size of the work.

import { dimensionAxis, namedAxis, suitableAxis } from "./axes.js";
import { Controls } from "./controls.js";
import { currentCellsFirst, seriesOf } from "./data.js";
import { dotted, el, soft, stackingTable } from "./dom.js";
import { explorableChart } from "./explore.js";
import { drawFigure, isSound } from "./figure.js";
import { CURVE_STYLES, curveStyle, describeShapes, dotOf, swatch } from "./graph.js";
import { distinct, grouped, isNumber, ordered, sortedBy } from "./lists.js";
import {
  axisLabel,
  familyOf,
  fullName,
  graphHref,
  rivalAxis,
  rivalName,
  seriesLabel,
  seriesTitle,
  shapeName,
} from "./names.js";
import { noticeOfCommits } from "./side-by-side.js";

/** @typedef {{cells: Cell[], along: string, xOf: (cell: Cell) => number, axis: import("./axes.js").Axis}} Sweep */

export async function scalingPage() {
  const controls = new Controls();
  const families = [...grouped(currentCellsFirst(), familyOf).values()].filter((own) => sizeAxesOf(own).length > 0);
  if (!families.length) return [el("h1", {}, "Scaling"), soft("No benchmark has a parameter that is a number.")];
  const [widest] = sortedBy(families, (own) => -currentSizeCount(own));
  let cells = controls.narrow(families.flat(), "pattern", widest[0].pattern);
  const curveAxis = rivalAxis(cells);
  const sizeAxes = sizeAxesOf(cells);
  for (const key of Object.keys(cells[0].axes).filter((each) => each !== curveAxis && !sizeAxes.includes(each))) {
    cells = controls.narrow(cells, key, "f32");
  }
  const curveCount = distinct(cells.map((cell) => rivalName(cell, curveAxis))).length;
  if (curveCount > CURVE_STYLES) cells = controls.narrow(cells, "rig");
  const sweep = chooseSweep(controls, cells, sizeAxes);
  const latest = await Promise.all(sweep.cells.map(async (cell) => (await seriesOf(cell)).map((each) => each.latest)));
  const keys = distinct([cells[0].figure.series, ...latest.flat().map((figure) => figure.series)]);
  const key = controls.choose("series", keys, { label: (each) => seriesLabel(each) || each });
  controls.pin();
  // A cell that has no figure at all still says why.
  const figures = sweep.cells.flatMap(
    (cell, at) =>
      latest[at].find((figure) => figure.series === key) ?? (cell.figure.value === undefined ? cell.figure : []),
  );
  const curves = grouped(
    sortedBy(figures, (figure) => sweep.xOf(figure.cell)),
    (figure) => rivalName(figure.cell, curveAxis),
  );
  const names = ordered([...curves.keys()]);

  const sizeName = (/** @type {Cell} */ cell) => (cell.isPlain ? cell.axes[sweep.along] : cell.axes.size);
  const sizes = distinct(sortedBy(sweep.cells, sweep.xOf).map(sizeName));
  const headings = sizes.map((size) => {
    const cell = sweep.cells.find((each) => sizeName(each) === size);
    return [size, cell && el("small", {}, shapeName(cell))];
  });
  const rows = names.map((name, at) => [
    [swatch(at), name],
    ...sizes.map((size) => {
      const figure = curves.get(name)?.find((each) => sizeName(each.cell) === size);
      return figure
        ? drawFigure(figure, { href: graphHref(figure) })
        : el("small", { class: "absent" }, "not measured");
    }),
  ]);
  return [
    el("h1", {}, `How ${cells[0].pattern} scales`),
    controls.notices,
    controls.menus,
    noticeOfCommits(figures),
    sizes.length > 1
      ? scalingChart(names, curves, sweep, key)
      : soft("Only one size has been measured, so there is no curve."),
    el(
      "div",
      { class: "heat rivals" },
      stackingTable([cells[0].isPlain ? axisLabel(sweep.along) : "size", ...headings], rows),
    ),
  ];
}

/** @param {Cell[]} cells */
function currentSizeCount(cells) {
  const keys = sizeAxesOf(cells);
  return distinct(cells.filter((cell) => !cell.figure.stale).map((cell) => keys.map((key) => cell.axes[key]).join()))
    .length;
}

/** Returns the axes that give a cell's size. A plain benchmark's are those whose values are all numbers. @param {Cell[]} cells */
function sizeAxesOf(cells) {
  if (!cells[0].isPlain) return ["size"];
  return Object.keys(cells[0].axes).filter((key) => cells.every((cell) => isNumber(cell.axes[key] ?? "")));
}

/**
 * Returns the cells to draw, and where each lies along the x axis.
 *
 * That is a dimension which varies. If several sizes share a value of it, the other dimensions are held fixed.
 * If no dimension will do, the sizes are only put in order.
 * @param {Controls} controls
 * @param {Cell[]} cells
 * @param {string[]} sizeAxes
 * @returns {Sweep}
 */
function chooseSweep(controls, cells, sizeAxes) {
  const sizeOf = (/** @type {Cell} */ cell) => sizeAxes.map((key) => cell.axes[key]).join();
  const shapes = new Map(
    cells.map((cell) => [
      sizeOf(cell),
      cell.isPlain ? Object.fromEntries(sizeAxes.map((key) => [key, Number(cell.axes[key])])) : undefined,
    ]),
  );
  for (const cell of cells) if (cell.shape) shapes.set(sizeOf(cell), cell.shape);
  const known = [...shapes.values()].filter((shape) => shape !== undefined);
  const dimensions = known.length === shapes.size ? Object.keys(known[0]) : [];

  const choices = dimensions.map((along) => {
    const others = dimensions.filter((each) => each !== along);
    const isEnough = distinct(known.map((shape) => shape[along])).length === known.length;
    const fixedOf = (/** @type {Record<string, number>} */ shape) =>
      isEnough ? "" : others.map((each) => shape[each]).join(" × ");
    const lines = sortedBy(
      [...grouped(known, fixedOf)].filter(([, own]) => own.length > 1),
      ([, own]) => -own.length,
    );
    return { along, fixed: others.join(" × "), fixedOf, lines };
  });
  const usable = sortedBy(
    choices.filter(({ lines }) => lines.length > 0),
    ({ lines }) => -lines[0][1].length,
  );
  if (!usable.length) {
    const sizes = ordered([...shapes.keys()]);
    return { cells, along: sizeAxes[0], xOf: (cell) => sizes.indexOf(sizeOf(cell)), axis: namedAxis(sizes) };
  }
  const along = controls.choose(
    "along",
    usable.map((each) => each.along),
    { label: axisLabel },
  );
  const { fixed, fixedOf, lines } = usable[usable.findIndex((each) => each.along === along)];
  const [[longest]] = lines;
  const title = fixed.split(" × ").map(axisLabel).join(" × ");
  const value = longest && controls.choose(fixed, ordered(lines.map(([each]) => each)), { preferred: longest, title });
  const shapeOf = (/** @type {Cell} */ cell) => shapes.get(sizeOf(cell)) ?? {};
  const chosen = cells.filter((cell) => fixedOf(shapeOf(cell)) === value);
  const xs = distinct(chosen.map((cell) => shapeOf(cell)[along])).sort((a, b) => a - b);
  if (xs[0] > 0) return { cells: chosen, along, xOf: (cell) => shapeOf(cell)[along], axis: dimensionAxis(xs) };
  return { cells: chosen, along, xOf: (cell) => xs.indexOf(shapeOf(cell)[along]), axis: namedAxis(xs.map(String)) };
}

/** @param {string[]} names @param {Map<string, Figure[]>} curves @param {Sweep} sweep @param {string} key */
function scalingChart(names, curves, sweep, key) {
  const all = names.map((name) => curves.get(name) ?? []);
  const dots = all.flatMap((figures, at) =>
    figures.map((figure) => ({
      ...dotOf(figure, sweep.xOf(figure.cell), curveStyle(at)),
      href: graphHref(figure),
      describe: () => [
        drawFigure(figure),
        el("small", { class: "subject" }, dotted([fullName(figure.cell), shapeName(figure.cell)])),
      ],
    })),
  );
  const lines = all.map((figures, at) => ({
    points: figures.filter(isSound).map((figure) => [sweep.xOf(figure.cell), figure.value ?? NaN]),
    style: curveStyle(at),
  }));
  const unit = all.flat().find((figure) => figure.value !== undefined)?.unit ?? "";
  const label = `${seriesTitle({ series: key, unit })} against ${axisLabel(sweep.along)}`;
  const y = suitableAxis(
    dots.flatMap((dot) => dot.y ?? []),
    unit,
  );
  const shapes = sweep.cells.flatMap(({ shape }) => (shape ? [shape] : []));
  const growing = Object.keys(shapes[0] ?? {}).filter(
    (name) => name !== sweep.along && distinct(shapes.map((shape) => shape[name])).length > 1,
  );
  const legend = names.map((name, at) => el("span", {}, swatch(at), name));
  return el(
    "section",
    { class: "card" },
    el("h2", {}, label),
    growing.length > 0 &&
      soft(`Other dimensions change too: ${growing.join(", ")}. The table gives each point's shape.`),
    el("p", { class: "legend" }, legend),
    explorableChart({ label, x: sweep.axis, y, dots, lines }),
    el("p", { class: "key" }, dotted(describeShapes(dots))),
  );
}
