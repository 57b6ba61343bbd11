// The graph of one or more series over the commits.

import { commitAxis, linearAxis, suitableAxis } from "./axes.js";
import { chart } from "./chart.js";
import { commitAt, figuresOf, findingNamed, isSameWork, placeOf, site } from "./data.js";
import { dotted, el, soft } from "./dom.js";
import { explorableChart } from "./explore.js";
import { changeText, drawFigure, toneOf } from "./figure.js";
import { commitHref, findingHref, fullName, seriesLabel } from "./names.js";

export const CURVE_STYLES = 8; // that the style sheet has
const LONGEST_RULE_TEXT = 40;
const BAND_SIGMAS = 2;

/** Returns the class that gives the curve at that position its colour and dashes. @param {number} at */
export const curveStyle = (at) => `curve-${at % CURVE_STYLES}`;

/** @param {number} at */
export const swatch = (at) => el("span", { class: `swatch ${curveStyle(at)}` });

/**
 * Returns the dot that stands for a figure. Its shape says the figure's state.
 * @param {Figure} figure
 * @param {number} x
 * @param {string} style That of its curve.
 * @returns {import("./chart.js").Dot}
 */
export function dotOf(figure, x, style) {
  const y = figure.value;
  if (y === undefined)
    return { x, shape: toneOf(figure.state) === "bad" ? "cross" : "dash", style: toneOf(figure.state) };
  if (figure.state === "disturbed") return { x, y, shape: "diamond", style: "warn" };
  return { x, y, shape: figure.unchecked ? "hollow" : "full", style };
}

/** Returns what the shapes mean, for those that are among the dots. @param {import("./chart.js").Dot[]} dots */
export function describeShapes(dots) {
  const meanings = { hollow: "○ unchecked", diamond: "◇ disturbed", cross: "✕ failed or wrong", dash: "– skipped" };
  return Object.entries(meanings).flatMap(([shape, text]) => (dots.some((dot) => dot.shape === shape) ? [text] : []));
}

/** Returns the figures to draw: those that were tried, and are of the work that was measured last. @param {Series} series @param {number} from @param {number} to */
export async function drawnFigures(series, from, to) {
  const tried = (await figuresOf(series, from, to)).filter((figure) => figure.state !== "not run");
  const figures = tried.filter((figure) => isSameWork(figure, series.latest.earlier ?? series.latest));
  return { figures, hidden: tried.length - figures.length };
}

/** Returns the series' level, and the band of its noise. @param {Series} series @param {string} style @param {boolean} hasBand */
function levelLines(series, style, hasBand) {
  if (series.marks.some((mark) => isInRatio(series, mark))) return []; // Its own level would pass over that change.
  const places = series.latest.cell.rig.places;
  const reach = Math.exp(BAND_SIGMAS * (series.noise ?? 0));
  return (series.level ?? []).flatMap((corners) => {
    const scaled = (/** @type {number} */ factor) => corners.map(([run, value]) => [places[run], value * factor]);
    const band = { points: [...scaled(reach), ...scaled(1 / reach).reverse()], style: `band ${style}` };
    return [...(hasBand ? [band] : []), { points: scaled(1), style: `level ${style}` }];
  });
}

/** Returns whether a change was found in the series' anchor ratio, whose graph then shows it. @param {Series} series @param {Mark} mark */
const isInRatio = (series, mark) => mark.anchored && series.latest.series !== "relative";

/** Returns the range of each finding that the series' own figures show. @param {Series} series */
function findingSpans(series) {
  return series.marks
    .filter((mark) => !isInRatio(series, mark))
    .map((mark) => {
      const { id, since, until } = /** @type {Finding} */ (findingNamed(mark.finding));
      return {
        from: since,
        to: until,
        text: `${changeText(mark, series.latest)}${mark.state === "recovered" ? ", recovered" : ""}`,
        style: toneOf(mark.state),
        href: findingHref(id),
      };
    });
}

/** Returns a line at each change of the series' environment. @param {Series} series */
function environmentRules(series) {
  return (series.breaks ?? []).map(([run, change]) => {
    const text = change.length > LONGEST_RULE_TEXT ? `${change.slice(0, LONGEST_RULE_TEXT - 1)}…` : change;
    return { x: series.latest.cell.rig.places[run] - 0.5, text: `◆ ${text}`, style: "other" };
  });
}

/** Returns a line at each tag between two places, the newest first. @param {number} from @param {number} to */
export function tagRules(from, to) {
  const tagged = [...site.commits.values()].filter(({ place, tags }) => tags.length && from <= place && place <= to);
  return tagged.reverse().map(({ place, tags }) => ({ x: place, text: tags[0], style: "tag" }));
}

/** @param {Series[]} all @param {number} from @param {number} to */
async function plotOf(all, from, to) {
  const drawn = await Promise.all(all.map((series) => drawnFigures(series, from, to)));
  const dots = drawn.flatMap(({ figures }, at) =>
    figures.map((figure) => ({ ...dotOf(figure, placeOf(figure), curveStyle(at)), figure })),
  );
  const [first] = all;
  const values = dots.flatMap((dot) => dot.y ?? []);
  const isAlone = all.length === 1;
  const plot = {
    label: `The history of ${all.map((series) => fullName(series.latest.cell)).join(" and ")}`,
    x: commitAxis(from, to),
    y: (isAlone ? linearAxis : suitableAxis)(values, first.latest.unit),
    dots,
    lines: values.length ? all.flatMap((series, at) => levelLines(series, curveStyle(at), isAlone)) : [],
    spans: findingSpans(first).filter((span) => span.to > from && span.from < to),
    rules: [...environmentRules(first).filter(({ x }) => from <= x && x <= to), ...tagRules(from, to)],
  };
  return { plot, hasHiddenRuns: drawn.some(({ hidden }) => hidden > 0) };
}

/** @param {Series} series @param {number} from @param {number} to */
export async function smallGraph(series, from, to) {
  const { plot } = await plotOf([series], from, to);
  return chart({ ...plot, isSmall: true });
}

/**
 * @param {Series[]} all They have one unit. The first one's findings are marked.
 * @param {number} from
 * @param {number} to
 * @param {(from: number, to: number) => void} onZoom
 */
export async function largeGraph(all, from, to, onZoom) {
  const { plot, hasHiddenRuns } = await plotOf(all, from, to);
  if (!plot.dots.length) return soft(`No run in this span has ${seriesLabel(all[0].latest.series) || "a figure"}.`);
  const dots = plot.dots.map(({ figure, ...dot }) => {
    const commit = commitAt(placeOf(figure));
    const about = dotted([all.length > 1 && fullName(figure.cell), commit.subject, ...commit.tags]);
    const describe = () => [drawFigure(figure), el("small", { class: "subject" }, about)];
    return { ...dot, href: commitHref(commit), describe };
  });
  const key = [
    plot.lines.some((line) => line.style.startsWith("band")) && `line and band: the level ± ${BAND_SIGMAS}σ of noise`,
    ...describeShapes(dots),
    hasHiddenRuns && "runs of another version are left out",
  ];
  return [explorableChart({ ...plot, dots }, onZoom), el("p", { class: "key" }, dotted(key))];
}
