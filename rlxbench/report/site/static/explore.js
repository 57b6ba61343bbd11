// A chart whose dots can be read one by one, with a mouse, a finger or the arrow keys.

import { chart } from "./chart.js";
import { el, replaceContent, svg } from "./dom.js";
import { sortedBy } from "./lists.js";

/** @typedef {import("./chart.js").Dot & {describe: () => Content, href: string}} ReadableDot */

const LEAST_DRAG = 8; // in pixels. A shorter drag is a click.
const WEIGHT_OF_HEIGHT = 0.2; // The nearest dot goes mostly by x, so that a sweep along the chart meets each in turn.

/**
 * @param {import("./chart.js").Plot & {dots: ReadableDot[]}} plot
 * @param {(from: number, to: number) => void} [onZoom] It gets the first and last x within a drag of the mouse.
 */
export function explorableChart(plot, onZoom) {
  /** @type {ReadableDot[]} */
  const dots = sortedBy(plot.dots, (dot) => dot.x);
  if (!dots.length) return chart(plot);
  const readout = el("div", { class: "readout", "aria-live": "polite" });
  const cursor = svg("circle", { class: "cursor", r: 7 });
  const selection = svg("rect", { class: "selection" });
  /** @type {import("./chart.js").Frame} */
  let frame;
  let chosen = dots.length - 1;
  /** @type {number | undefined} */
  let dragStart;

  const node = chart(plot, (picture, drawn) => {
    frame = drawn;
    picture.append(selection, cursor);
    choose(chosen);
  });
  node.tabIndex = 0;
  node.role = "application";
  node.ariaLabel = `${plot.label}. The arrow keys read each point, and Enter opens it.`;

  /** @param {number} at */
  function choose(at) {
    chosen = Math.min(Math.max(at, 0), dots.length - 1);
    cursor.setAttribute("cx", String(frame.xOf(dots[chosen].x)));
    cursor.setAttribute("cy", String(frame.yOf(dots[chosen].y)));
    replaceContent(readout, dots[chosen].describe());
  }

  /** Chooses the dot that is nearest to the pointer, and returns the pointer's x. @param {PointerEvent} event */
  function follow(event) {
    const box = node.getBoundingClientRect();
    const x = event.clientX - box.left;
    const y = event.clientY - box.top;
    const distances = dots.map(
      (dot) => Math.abs(frame.xOf(dot.x) - x) + WEIGHT_OF_HEIGHT * Math.abs(frame.yOf(dot.y) - y),
    );
    const nearest = distances.reduce((best, distance, at) => (distance < distances[best] ? at : best), 0);
    if (nearest !== chosen) choose(nearest);
    return x;
  }

  /** @param {number} from @param {number} to */
  function select(from, to) {
    const box = { x: Math.min(from, to), width: Math.abs(to - from), y: frame.top, height: frame.bottom - frame.top };
    for (const [name, value] of Object.entries(box)) selection.setAttribute(name, String(value));
  }

  node.addEventListener("pointerdown", (event) => {
    const x = follow(event);
    // A finger only reads, so that a swipe scrolls the page.
    const isOnLink = event.target instanceof Element && event.target.closest("a");
    if (event.pointerType !== "mouse" || event.button !== 0 || isOnLink) return;
    dragStart = x;
    node.setPointerCapture(event.pointerId);
  });
  node.addEventListener("pointermove", (event) => {
    const x = follow(event);
    if (onZoom && dragStart !== undefined) select(dragStart, x);
  });
  node.addEventListener("pointerup", (event) => {
    if (dragStart === undefined) return;
    const [from, to] = [dragStart, follow(event)].sort((a, b) => a - b);
    dragStart = undefined;
    select(0, 0);
    const within = dots.map((dot) => dot.x).filter((x) => from <= frame.xOf(x) && frame.xOf(x) <= to);
    if (to - from < LEAST_DRAG) location.hash = dots[chosen].href;
    else if (within[0] < within[within.length - 1]) onZoom?.(within[0], within[within.length - 1]);
  });
  node.addEventListener("keydown", (event) => {
    const target = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: dots.length - 1 }[event.key];
    if (event.key === "Enter") location.hash = dots[chosen].href;
    if (target === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(target);
  });
  return el("div", { class: "explorable" }, node, readout);
}
