// Ordering and grouping.

const USUAL_ORDER = ["default", "f32", "tf32", "f16", "bf16", "mixed", "tiny", "small", "medium", "large"];
const NATURALLY = new Intl.Collator("en", { numeric: true });

/** @template T @param {Iterable<T>} values */
export const distinct = (values) => [...new Set(values)];

/** @param {string} text */
export const isNumber = (text) => text.trim() !== "" && Number.isFinite(Number(text));

/** Returns the distinct values: policies and sizes in their usual order, and numbers by size. @param {string[]} values */
export function ordered(values) {
  /** @param {string} value */
  const rank = (value) => (USUAL_ORDER.includes(value) ? USUAL_ORDER.indexOf(value) : USUAL_ORDER.length);
  return distinct(values).sort((a, b) =>
    isNumber(a) && isNumber(b) ? Number(a) - Number(b) : rank(a) - rank(b) || NATURALLY.compare(a, b),
  );
}

/**
 * @template T, Key
 * @param {Iterable<T>} items
 * @param {(item: T) => Key} keyOf
 * @returns {Map<Key, T[]>} The groups, in the order of their first items.
 */
export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** @template T @param {T[]} items @param {(item: T) => number} keyOf */
export const sortedBy = (items, keyOf) => [...items].sort((a, b) => keyOf(a) - keyOf(b));

/** Returns the least and the greatest of any number of values. @param {number[]} values @returns {[number, number]} */
export function extent(values) {
  return [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), -Infinity)];
}
