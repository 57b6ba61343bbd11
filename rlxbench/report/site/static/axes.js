// The axes of charts, with ticks that can be read at a glance.

import { commitAt, site } from "./data.js";
import { day, scaleOf, signedPercent, withUnit } from "./format.js";
import { distinct, extent } from "./lists.js";
import { shortHash } from "./names.js";

/**
 * @typedef {object} Axis
 * @property {(value: number) => number} share How far along the axis a value lies, from 0 to 1.
 * @property {(most: number) => [number, string[]][]} ticks At most about that many values, each with its lines of text.
 */

const LEAST_SPAN = 0.1; // of the values' size, so that a steady series looks steady
const MARGIN = 0.08; // of the span, at each end

/** Returns round values between two ends, and how many decimals they need. @param {number} low @param {number} high @param {number} most */
function roundValues(low, high, most) {
  const power = Math.floor(Math.log10((high - low) / most));
  /** @param {number} step */
  const count = (step) => Math.floor(high / step) - Math.ceil(low / step) + 1;
  const steps = [10, 5, 2, 1].map((factor) => factor * 10 ** power);
  // One tick alone would not give the scale.
  const step =
    steps.findLast((each) => count(each) <= most && count(each) > 1) ?? steps.find((each) => count(each) > 1) ?? 1;
  const values = Array.from({ length: count(step) }, (_, at) => (Math.ceil(low / step) + at) * step);
  return { values, decimals: Math.min(Math.max(0, -Math.floor(Math.log10(step) + 1e-9)), 20) };
}

/** Returns the ends of an axis that holds the values, with some room. @param {number[]} values */
function ends(values) {
  const [least, greatest] = values.length ? extent(values) : [0, 0];
  const middle = (least + greatest) / 2;
  const reach = (0.5 + MARGIN) * (Math.max(greatest - least, LEAST_SPAN * Math.abs(middle)) || 1);
  return [least >= 0 ? Math.max(middle - reach, 0) : middle - reach, middle + reach];
}

/** @param {number[]} values @param {string} unit @returns {Axis} */
export function linearAxis(values, unit) {
  const [low, high] = ends(values);
  const [size, name] = scaleOf(Math.max(high, -low), unit);
  return {
    share: (value) => (value - low) / (high - low),
    ticks(most) {
      const round = roundValues(low / size, high / size, most);
      return round.values.map((value) => [value * size, [withUnit(value.toFixed(round.decimals), name)]]);
    },
  };
}

/** Returns an axis for ratios that reads in per cent, and holds the ratio 1. @param {number[]} ratios @returns {Axis} */
export function percentAxis(ratios) {
  const [low, high] = ends([1, ...ratios]);
  return {
    share: (ratio) => (ratio - low) / (high - low),
    ticks: (most) =>
      roundValues(low - 1, high - 1, most).values.map((change) => {
        if (change >= 1) return [1 + change, [`${Number((1 + change).toPrecision(3))}×`]];
        return [1 + change, [change ? signedPercent(change).replace(/\.0(?=\s)/, "") : "0"]];
      }),
  };
}

/** @param {number[]} values Each is above 0. */
function logarithmicShare(values) {
  const [least, greatest] = extent(values.map(Math.log));
  const margin = MARGIN * (greatest - least) || 1;
  return (/** @type {number} */ value) => (Math.log(value) - least + margin) / (greatest - least + 2 * margin);
}

/** Returns a logarithmic axis if the values span more than a factor of ten. @param {number[]} values @param {string} unit @returns {Axis} */
export function suitableAxis(values, unit) {
  const [least, greatest] = extent(values);
  if (!(least > 0 && greatest > 10 * least)) return linearAxis(values, unit);
  const share = logarithmicShare(values);
  const lowest = Math.floor(Math.log10(least)) - 1;
  const decades = Array.from({ length: Math.ceil(Math.log10(greatest)) - lowest + 2 }, (_, at) => 10 ** (lowest + at));
  return {
    share,
    ticks(most) {
      const choices = [[1, 2, 5], [1, 3], [1]].map((factors) =>
        decades
          .flatMap((decade) => factors.map((factor) => factor * decade))
          .filter((value) => share(value) >= 0 && share(value) <= 1),
      );
      const chosen = choices.find((choice) => choice.length <= most + 1) ?? everyFew(choices[2], most + 1);
      return chosen.map((value) => {
        const [size, name] = scaleOf(value, unit);
        return [
          value,
          [withUnit(Number((value / size).toPrecision(1)).toLocaleString("en", { maximumSignificantDigits: 1 }), name)],
        ];
      });
    },
  };
}

/** @template T @param {T[]} items @param {number} most */
const everyFew = (items, most) => items.filter((_, at) => at % Math.ceil(items.length / most) === 0);

/** Returns those of the values whose labels have room. @param {number[]} values @param {Axis["share"]} share @param {number} most */
function spacedOut(values, share, most) {
  /** @type {number[]} */
  const kept = [];
  for (const value of values) {
    if (!kept.length || Math.abs(share(value) - share(kept[kept.length - 1])) >= 1 / most) kept.push(value);
  }
  return kept;
}

/** Returns a logarithmic axis with a tick at each of a dimension's values. @param {number[]} values @returns {Axis} */
export function dimensionAxis(values) {
  const share = logarithmicShare(values);
  const sorted = distinct(values).sort((a, b) => a - b);
  return {
    share,
    ticks: (most) => spacedOut(sorted, share, most).map((value) => [value, [value.toLocaleString("en")]]),
  };
}

/** Returns an axis on which the names lie at 0, 1, 2 and so on. @param {string[]} names @returns {Axis} */
export function namedAxis(names) {
  return {
    share: (at) => (at + 0.5) / names.length,
    ticks: (most) => everyFew([...names.keys()], most).map((at) => [at, [names[at]]]),
  };
}

/** Returns an axis for the commits between two places. @param {number} from @param {number} to @returns {Axis} */
export function commitAxis(from, to) {
  const margin = Math.max(0.5, 0.01 * (to - from));
  const share = (/** @type {number} */ place) => (place - from + margin) / (to - from + 2 * margin);
  return {
    share,
    ticks(most) {
      const places = [...site.commits.keys()].filter((place) => from <= place && place <= to).reverse();
      return spacedOut(places, share, most).map((place) => [
        place,
        [shortHash(commitAt(place)), day(commitAt(place).date)],
      ]);
    },
  };
}
