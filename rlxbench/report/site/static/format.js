// Figures and times as people read them. The digits and units are those of report/numbers.py.

/** @typedef {[size: number, name: string]} Scale */

const ROUNDS_TO_ONE = 0.9995; // at three digits, so that a time is shown as "1.00 ms" and never as "1000 µs"
/** @type {Scale[]} */
const TIME_SCALES = [
  [1, "s"],
  [1e-3, "ms"],
  [1e-6, "µs"],
  [1e-9, "ns"],
];
/** @type {Scale[]} */
const SIZE_SCALES = [
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
];
/** @type {Scale[]} */
const ENERGY_SCALES = [
  [1, "J"],
  [1e-3, "mJ"],
  [1e-6, "µJ"],
];
/** @type {Scale[]} */
const COUNT_PREFIXES = [
  [1e12, "T "],
  [1e9, "G "],
  [1e6, "M "],
  [1e3, "k "],
  [1, ""],
];
/** @type {Scale[]} */
const AGES = [
  [365 * 86400, "year"],
  [30 * 86400, "month"],
  [86400, "day"],
  [3600, "hour"],
  [60, "minute"],
];
const TIME = "([pnuµμm]?s|[num]?secs?|(milli|micro|nano)?seconds?|mins?|minutes?|hr?|hours?)";
const PER = "(\\s*/\\s*|\\s*\\bper\\s+)";
const PER_TIME = new RegExp(`${PER}${TIME}$`, "i");
const TIME_PER = new RegExp(`^${TIME}${PER}`, "i");
const RATE_IN_ONE_WORD = /^([kKMGTP]?(FLOPS|I?OPS|bps|Bps|Hz)|[fqrt]ps|[FQRT]PS)$/;
const LARGE_FACTOR = 2;
const MOST_PLAIN_MAGNITUDE = 14; // A longer number would not fit its box.
const MOST_DECIMALS = 100; // that `toFixed` allows

/** Returns whether a unit counts something per time, and so is better when higher. @param {string} unit */
export const isRate = (unit) =>
  RATE_IN_ONE_WORD.test(unit.trim()) || (PER_TIME.test(unit.trim()) && !TIME_PER.test(unit.trim()));

/** Rounds as Python does, which takes an exact half to the even digit. @param {number} value @param {number} decimals */
function fixed(value, decimals) {
  const whole = value.toFixed(MOST_DECIMALS);
  const cut = whole.indexOf(".") + 1 + decimals;
  const kept = whole.slice(0, cut).replace(/\.$/, "");
  return /^50*$/.test(whole.slice(cut)) && /[02468]$/.test(kept) ? kept : value.toFixed(decimals);
}

/** Returns the value to that many digits. A large number keeps all of its whole part. @param {number} value */
export function significant(value, digits = 3) {
  if (value === 0) return "0";
  const exponential = value.toExponential(digits - 1);
  const magnitude = Number(exponential.split("e")[1]);
  return Math.abs(magnitude) > MOST_PLAIN_MAGNITUDE ? exponential : fixed(value, Math.max(0, digits - 1 - magnitude));
}

/** Returns the multiple of a unit that suits a value. @param {number} value @param {string} unit @returns {Scale} */
export function scaleOf(value, unit) {
  /** @type {Scale[]} */
  let scales = [[1, unit === "ratio" ? "×" : unit]];
  if (unit === "seconds") scales = TIME_SCALES;
  if (unit === "bytes") scales = SIZE_SCALES;
  if (unit === "joules") scales = ENERGY_SCALES;
  // A rate gets a prefix, unless it has one already, as GFLOP/s does.
  if (isRate(unit) && !RATE_IN_ONE_WORD.test(unit) && !/^[kKMGTP]i?[A-Z]/.test(unit))
    scales = COUNT_PREFIXES.map(([size, name]) => [size, name + unit]);
  return scales.find(([size]) => Math.abs(value) >= ROUNDS_TO_ONE * size) ?? scales[scales.length - 1];
}

/** @param {string} digits @param {string} name */
export const withUnit = (digits, name) => (name === "×" || !name ? digits + name : `${digits} ${name}`);

/** Returns a series' value, such as "1.25 ms". @param {number} value @param {string} unit */
export function quantity(value, unit) {
  const [size, name] = scaleOf(value, unit);
  const isCount = Number.isSafeInteger(value) && size === 1 && !["seconds", "ratio"].includes(unit) && !isRate(unit);
  return withUnit(isCount ? String(value) : significant(value / size), name);
}

/** Returns the factor of a change in either direction. @param {number} change */
const factorOf = (change) => Math.max(1 + change, 1 / (1 + change));

/** @param {number} change */
const isLarge = (change) => change > -1 && factorOf(change) >= LARGE_FACTOR;

/** @param {number} change */
const asFactor = (change) => `${significant(factorOf(change), 2)}×`;

/** Returns the size of a relative change, such as "12.5 %". @param {number} change */
const percent = (change) => `${fixed(100 * Math.abs(change), 1)} %`;

/** Returns a change such as "+12.5 %", with a space at which no line breaks. @param {number} change */
export const signedPercent = (change) => `${change < 0 ? "−" : "+"}${percent(change).replace(" ", "\u00a0")}`;

/** Returns a word such as "slower". A rate has the same as its time. @param {number} change @param {string} unit */
export function directionOf(change, unit) {
  const words = siteIndex.directions.find(([each]) => each === unit)?.[1] ?? ["slower", "faster"];
  return words[change < 0 ? 1 : 0];
}

/**
 * Returns a change in words that suit the unit, such as "12.5 % slower" or "2.3× larger".
 * @param {number} change It is positive if it is for the worse.
 * @param {string} unit
 */
export function describeChange(change, unit) {
  const size = isLarge(change) ? asFactor(change) : percent(change);
  return size === percent(0) ? size : `${size} ${directionOf(change, unit)}`;
}

/** Returns an interval such as "−1.0 % to +2.5 %" or "1.9× to 2.5× slower". @param {number[]} ends @param {string} unit */
export function describeInterval(ends, unit) {
  const [near, far] = [...ends].sort((a, b) => Math.abs(a) - Math.abs(b));
  if (near * far > 0 && isLarge(far) && asFactor(near) !== "1.0×")
    return `${asFactor(near)} to ${describeChange(far, unit)}`;
  return ends.map((end) => (isLarge(end) ? describeChange(end, unit) : signedPercent(end))).join(" to ");
}

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds */
export const day = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 10);

/** @param {number} seconds */
export const minute = (seconds) => `${day(seconds)} ${new Date(1000 * seconds).toISOString().slice(11, 16)} UTC`;

/** Returns how long ago a time was, such as "3 days ago". @param {number} seconds */
export function age(seconds) {
  const elapsed = Date.now() / 1000 - seconds;
  const scale = AGES.find(([size]) => elapsed >= size);
  return scale ? `${counted(Math.floor(elapsed / scale[0]), scale[1])} ago` : "just now";
}
