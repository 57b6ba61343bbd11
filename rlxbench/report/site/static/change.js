// The change in a series between any two runs, as `rlxbench compare` gives it.
// It is a quotient of two figures, which any_pair.py has published. Every test of significance stays in Python.

import { figuresOf, isSameWork, seriesWithKey } from "./data.js";
import { isRate } from "./format.js";

/**
 * @typedef {object} PairChange
 * @property {Series} series
 * @property {Figure} base
 * @property {Figure} head
 * @property {number} [change] It is positive if it is for the worse.
 * @property {number} [direction] Its sign, if it is from zero, to it or across it, and so has no size.
 * @property {"anchor" | "pairs"} [by] What has cancelled the rig's noise, if anything has.
 */

/** @param {Series} series @param {number} from @param {number} to @returns {Promise<PairChange>} */
export async function changeBetween(series, from, to) {
  const [base, head] = await figuresToCompare(series, from, to);
  const own = costFactor(base, head);
  if (own === undefined) {
    const rise = isSameWork(base, head) ? Math.sign((head.value ?? NaN) - (base.value ?? NaN)) : 0;
    return { series, base, head, direction: (isRate(head.unit) ? -rise : rise) || undefined };
  }
  const settled = series.settled?.find(([first, second]) => first === base.run && second === head.run);
  if (settled) return { series, base, head, change: settled[2], by: "pairs" };
  const byAnchor = await factorByAnchor(series, from, to, own);
  return { series, base, head, change: (byAnchor ?? own) - 1, by: byAnchor === undefined ? undefined : "anchor" };
}

/** Returns two runs' figures, from one environment if both were measured in one. @param {Series} series @param {number} from @param {number} to */
async function figuresToCompare(series, from, to) {
  const [[base], [head]] = await Promise.all([from, to].map((place) => figuresOf(series, place, place)));
  /** @param {Figure} figure @param {Figure} like */
  function inEnvironmentOf(figure, { environment }) {
    const other = series.otherFigures?.find((each) => each[0] === figure.run && each[1] === environment);
    if (other && figure.value !== undefined) return { ...figure, environment, value: other[2] };
    return figure.environment === environment ? figure : undefined;
  }
  const choices = [
    [head, head],
    [base, base],
    [base, head],
  ].map((like) => [inEnvironmentOf(base, like[0]), inEnvironmentOf(head, like[1])]);
  return /** @type {Figure[]} */ (choices.find((pair) => pair.every(Boolean)));
}

/** Returns HEAD's cost over BASE's, if both have one of the same work. @param {Figure} base @param {Figure} head */
function costFactor(base, head) {
  const [before = 0, after = 0] = [base.value, head.value];
  if (base.value !== undefined && base.value === head.value && isSameWork(base, head)) return 1;
  if (before <= 0 || after <= 0 || !isSameWork(base, head)) return undefined;
  return isRate(head.unit) ? before / after : after / before;
}

/** @param {Series} series @param {number} from @param {number} to @param {number} own The factor of its own figures. */
async function factorByAnchor(series, from, to, own) {
  const ratios = series.hasRatio && (await seriesWithKey(series.latest.cell, "relative"));
  if (!ratios) return undefined;
  const [base, head] = await figuresToCompare(ratios, from, to);
  const [old, now] = [base, head].map(({ run }) => ratios.periods?.findLast(([first]) => first <= run) ?? []);
  const factor = base.environment === head.environment || old[1] === now[1] ? costFactor(base, head) : undefined;
  if (factor === undefined || old[2] === now[2]) return factor;
  // An edit to the benchmarks changes the anchor's work too, so the ratio then counts only if the figures bear it out.
  const share = Math.log(factor) / Math.log(own);
  return Math.min(share, 1 / share) >= siteIndex.shareThatExplains ? factor : undefined;
}
