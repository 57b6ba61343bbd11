// Drawing a chart as SVG. Its colours come from the style sheet, so they follow the reader's colour scheme.

import { el, svg } from "./dom.js";
import { extent, grouped } from "./lists.js";

/**
 * @typedef {object} Dot
 * @property {number} x
 * @property {number} [y] A dot without one lies in a lane along the bottom.
 * @property {"full" | "hollow" | "diamond" | "cross" | "dash"} shape
 * @property {string} style Its classes.
 *
 * @typedef {object} Plot
 * @property {string} label What it shows, for those who cannot see it.
 * @property {import("./axes.js").Axis} x
 * @property {import("./axes.js").Axis} y
 * @property {Dot[]} dots
 * @property {{points: number[][], style: string}[]} lines A line of the style "band" is closed and filled.
 * @property {{from: number, to: number, text: string, style: string, href?: string}[]} [spans] Shaded ranges of x.
 * @property {{x: number, text: string, style: string}[]} [rules] Upright lines.
 * @property {boolean} [isSmall]
 *
 * @typedef {object} Frame Where values lie in a drawn chart, in pixels.
 * @property {(x: number) => number} xOf
 * @property {(y?: number) => number} yOf
 * @property {number} left
 * @property {number} right
 * @property {number} top
 * @property {number} bottom
 */

const LEAST_Y_LETTERS = 7; // so that a wall time's graph and its ratio's line up

// These are in pixels.
const LETTER_WIDTH = 6.4;
const LINE_HEIGHT = 14;
const LANE_HEIGHT = 16;
const ROOM_PER_X_TICK = 105;
const ROOM_PER_SMALL_X_TICK = 85;
const ROOM_PER_Y_TICK = 36;

/**
 * Returns a chart, which is drawn whenever its size is settled.
 * @param {Plot} plot
 * @param {(picture: SVGSVGElement, frame: Frame) => void} [onDraw]
 */
export function chart(plot, onDraw) {
  const node = el("div", { class: plot.isSmall ? "chart small" : "chart", role: "img", "aria-label": plot.label });
  new ResizeObserver(() => {
    if (!node.clientWidth) return;
    const { picture, frame } = drawPlot(plot, node.clientWidth, node.clientHeight);
    node.replaceChildren(picture);
    onDraw?.(picture, frame);
  }).observe(node);
  return node;
}

/** @param {Plot} plot @param {number} width @param {number} height */
function drawPlot(plot, width, height) {
  const linesOfText = plot.isSmall ? 1 : 2;
  const top = plot.isSmall ? 8 : 2 * LINE_HEIGHT + 8;
  const bottom = height - linesOfText * LINE_HEIGHT - 8;
  const floor = plot.dots.some((dot) => dot.y === undefined) ? bottom - LANE_HEIGHT : bottom;
  const yTicks = plot.y.ticks(Math.max(3, Math.floor((floor - top) / ROOM_PER_Y_TICK)));
  const letters = Math.max(plot.isSmall ? 0 : LEAST_Y_LETTERS, ...yTicks.map(([, [text]]) => text.length));
  const left = Math.min(10 + LETTER_WIDTH * letters, width / 2);
  const right = width - 4;
  /** @type {Frame} */
  const frame = {
    left,
    right,
    top,
    bottom,
    xOf: (x) => left + plot.x.share(x) * (right - left),
    yOf: (y) => (y === undefined ? bottom - LANE_HEIGHT / 2 : floor - plot.y.share(y) * (floor - top)),
  };
  const xTicks = plot.x.ticks(
    Math.max(1, Math.floor((right - left) / (plot.isSmall ? ROOM_PER_SMALL_X_TICK : ROOM_PER_X_TICK))),
  );
  // An inner picture cuts off what lies beyond the axes, or above `y`. Labels stand above the plot.
  const inside = (/** @type {number} */ y) => {
    const box = { x: left, y, width: right - left, height: bottom - y };
    return { ...box, viewBox: Object.values(box).join(" ") };
  };
  const picture = svg(
    "svg",
    { width, height },
    yTicks.map(([value, [text]]) => {
      const y = frame.yOf(value);
      return [
        svg("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }),
        svg("text", { class: "tick y", x: left - 6, y: y + 4, "text-anchor": "end" }, text),
      ];
    }),
    svg("line", { class: "axis", x1: left, x2: right, y1: bottom, y2: bottom }),
    xTicks.map(([value, lines]) => drawXTick(frame.xOf(value), lines.slice(0, linesOfText), frame)),
    svg("svg", inside(top), drawLines(plot, frame)),
    svg("svg", inside(0), drawSpans(plot, frame), drawRules(plot, frame), drawDots(plot, frame)),
  );
  return { picture, frame };
}

/** Returns the middle of a text that is as near to `x` as its room allows. @param {string} text @param {number} x @param {number} left @param {number} right */
function middleWithin(text, x, left, right) {
  const half = (LETTER_WIDTH * text.length) / 2;
  return Math.max(Math.min(x, right - half), left + half);
}

/** @param {number} x @param {string[]} lines @param {Frame} frame */
function drawXTick(x, lines, { right, bottom }) {
  const middle = middleWithin(lines[lines.length - 1], x, 0, right);
  return [
    svg("line", { class: "axis", x1: x, x2: x, y1: bottom, y2: bottom + 4 }),
    lines.map((text, at) => svg("text", { class: "tick x", x: middle, y: bottom + 3 + LINE_HEIGHT * (at + 1) }, text)),
  ];
}

/** Returns a function that writes labels on one line above the plot, and leaves out any that has no room. @param {Plot} plot @param {Frame} frame @param {number} y */
function labeller(plot, frame, y) {
  /** @type {number[][]} */
  const taken = [];
  return (/** @type {string} */ text, /** @type {number} */ x) => {
    const middle = middleWithin(text, x, frame.left, frame.right);
    const half = (LETTER_WIDTH * text.length) / 2 + 3;
    if (plot.isSmall || taken.some(([other, reach]) => Math.abs(other - middle) < half + reach)) return undefined;
    taken.push([middle, half]);
    return svg("text", { x: middle, y }, text);
  };
}

/** @param {Plot} plot @param {Frame} frame */
function drawSpans(plot, frame) {
  const label = labeller(plot, frame, frame.top - 5);
  return (plot.spans ?? []).map(({ from, to, text, style, href }) => {
    const width = Math.max(frame.xOf(to) - frame.xOf(from), 3);
    const x = frame.xOf(to) - width;
    const area = svg("rect", { x, width, y: frame.top, height: frame.bottom - frame.top });
    const name = label(text, x + width / 2);
    return svg("g", { class: `span ${style}` }, area, name && href ? svg("a", { href, tabindex: -1 }, name) : name);
  });
}

/** @param {Plot} plot @param {Frame} frame */
function drawRules(plot, frame) {
  const label = labeller(plot, frame, LINE_HEIGHT - 2);
  return (plot.rules ?? []).map(({ x, text, style }) => {
    const line = svg("line", { x1: frame.xOf(x), x2: frame.xOf(x), y1: frame.top, y2: frame.bottom });
    return svg("g", { class: `rule ${style}` }, line, label(text, frame.xOf(x)));
  });
}

/** @param {Plot} plot @param {Frame} frame */
function drawLines(plot, frame) {
  return plot.lines.map(({ points, style }) => {
    const pixels = points.map(([x, y]) => `${frame.xOf(x).toFixed(1)},${frame.yOf(y).toFixed(1)}`);
    return svg("polyline", { class: `line ${style}`, points: pixels.join(" ") });
  });
}

/** Dots that look alike share one path, as there may be thousands. @param {Plot} plot @param {Frame} frame */
function drawDots(plot, frame) {
  const [first, last] = extent(plot.dots.map((dot) => frame.xOf(dot.x)));
  const spacing = (last - first) / new Set(plot.dots.map((dot) => dot.x)).size || Infinity;
  const r = Math.min(Math.max(spacing / 3, 1.3), plot.isSmall ? 2.4 : 3.4);
  const d = r + 1.2;
  const circle = `m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`;
  const outlines = {
    full: circle,
    hollow: circle,
    diamond: `m0,${-d}l${d},${d}l${-d},${d}l${-d},${-d}z`,
    cross: `m${-d},${-d}l${2 * d},${2 * d}m0,${-2 * d}l${-2 * d},${2 * d}`,
    dash: `m${-d},0h${2 * d}`,
  };
  return [...grouped(plot.dots, (dot) => `dots ${dot.shape} ${dot.style}`)].map(([classes, dots]) => {
    const parts = dots.map(
      (dot) => `M${frame.xOf(dot.x).toFixed(1)},${frame.yOf(dot.y).toFixed(1)}${outlines[dot.shape]}`,
    );
    return svg("path", { class: classes, d: parts.join("") });
  });
}
