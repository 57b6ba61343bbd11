// What cells and series are called, and the addresses that lead to them.

import { commitAt, site } from "./data.js";
import { el } from "./dom.js";
import { isNumber } from "./lists.js";

/** @param {Address} address Its empty values are left out. */
export function href(address) {
  const pairs = Object.entries(address).flatMap(([key, values]) => [values ?? []].flat().map((value) => [key, value]));
  return `#${new URLSearchParams(pairs.filter(([key, value]) => value || key.startsWith("p-")))}`;
}

/** @param {Cell} cell @returns {Record<string, string>} */
export const addressOf = (cell) => ({ rig: cell.rig.name, pattern: cell.pattern, ...cell.axes });

/** Returns the address of a figure's graph. @param {{cell: Cell, series: string}} figure */
export const graphHref = ({ cell, series }) => href({ view: "history", ...addressOf(cell), series });

/** @param {string} id */
export const findingHref = (id) => href({ view: "finding", id });

/** @param {Commit} commit */
export const shortHash = (commit) => commit.hash.slice(0, 8);

/** Returns the tag of the commit at that place, or else its short hash. @param {number} place */
export const nameOf = (place) => commitAt(place).tags[0] ?? shortHash(commitAt(place));

/** @param {Commit} commit */
export const commitHref = (commit) => href({ view: "commit", commit: commit.hash });

/** @param {Commit} commit */
export const commitLink = (commit) => el("a", { class: "hash", href: commitHref(commit) }, shortHash(commit));

/** Returns a series' label. A plain benchmark's only series has none. @param {string} key */
export const seriesLabel = (key) => siteIndex.labels[key] ?? "";

/** Returns the heading of a series' graph. @param {{series: string, unit: string}} of */
export function seriesTitle({ series, unit }) {
  const label = seriesLabel(series).replace(/^[a-z](?!s\/)/, (letter) => letter.toUpperCase());
  return label || (unit === "seconds" ? "Time" : "Value");
}

/** Returns the name of an axis, given its key in an address. @param {string} key */
export const axisLabel = (key) => key.replace(/^p-/, "");

/** The words for a change that was measured against the anchor. */
export const BY_ANCHOR = "noise cancelled";

/** Returns a cell's dimensions, such as "m=64, n=128", or nothing if they are not known. @param {Cell} cell */
export const shapeName = ({ shape = {} }) =>
  Object.entries(shape)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");

/** Returns a plain benchmark's parameters, such as "n=10, kind=a". @param {Cell} cell */
function parametersOf(cell, keys = Object.keys(cell.axes)) {
  return keys.map((key) => `${axisLabel(key)}=${cell.axes[key]}`).join(", ");
}

/** Returns a cell's name as the commands print it. @param {Cell} cell */
export function cellName(cell) {
  if (cell.call) return cell.call;
  if (cell.isPlain) return cell.stored?.length ? `${cell.pattern} (${parametersOf(cell)})` : cell.pattern;
  const { device, policy, size, variant } = cell.axes;
  return `${cell.pattern}${variant === "default" ? "" : ` ${variant}`} ${size} ${policy} on ${device}`;
}

/** Returns a cell's name, with its rig's if there are several. @param {Cell} cell */
export const fullName = (cell) => (site.rigs.length > 1 ? `${cellName(cell)}, ${cell.rig.name}` : cellName(cell));

/** Returns what a pattern's cells must share to be shown together. A benchmark may have had other parameters once. @param {Cell} cell */
export const familyOf = (cell) => JSON.stringify([cell.pattern, Object.keys(cell.axes)]);

/**
 * Returns the axis along which a pattern's cells do the same work in different ways. For ours, that is the device.
 * For a plain benchmark, it is the last parameter that is not a number, if there is one.
 * @param {Cell[]} cells Those of one pattern.
 */
export function rivalAxis(cells) {
  if (!cells[0].isPlain) return "device";
  return Object.keys(cells[0].axes).findLast((key) => cells.some((cell) => !isNumber(cell.axes[key] ?? "")));
}

/** Returns what tells a cell from those that differ only in their rig and on that axis. @param {Cell} cell @param {string} [axis] */
export function rivalName(cell, axis) {
  const value = axis && (cell.isPlain ? parametersOf(cell, [axis]) : cell.axes[axis]);
  return value && site.rigs.length === 1 ? value : [value, cell.rig.name].filter(Boolean).join(" on ");
}

/** Returns the size that a name stands for in a pattern, which may have it as an alias. @param {string} pattern @param {string} name */
export function sizeNamed(pattern, name) {
  const aliases = siteIndex.aliases.find(([each]) => each === pattern)?.[1] ?? {};
  return Object.hasOwn(aliases, name) ? aliases[name] : name;
}
