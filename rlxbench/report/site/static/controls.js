// The address after # says which view is shown and what is chosen on it. Menus change the address, and nothing else.

import { el, notice } from "./dom.js";
import { ordered } from "./lists.js";
import { axisLabel, familyOf, href, sizeNamed } from "./names.js";

/** Whether a menu made the last change of address. A later menu may then lack its value, which needs no notice. */
let isFromMenu = false;

export function currentAddress() {
  return new URLSearchParams(location.hash.slice(1));
}

/** Returns the address of this view with those keys changed. @param {Address} changes */
export function hrefWith(changes) {
  const address = currentAddress();
  return href({ ...Object.fromEntries(address), with: address.getAll("with"), ...changes });
}

/**
 * @typedef {object} MenuOptions
 * @property {string} [preferred] The value to take if the address has none.
 * @property {(value: string) => string} [label]
 * @property {string} [title] The menu's name, if that is not its key.
 */

/** A row of menus. Each settles its key, so that the next can depend on it. */
export class Controls {
  constructor() {
    this.address = currentAddress();
    this.hash = location.hash; // The reader may go on to another address while a view is loading.
    this.isFromMenu = isFromMenu;
    isFromMenu = false;
    /** @type {Record<string, string>} */
    this.chosen = {};
    this.menus = el("div", { class: "controls" });
    this.notices = el("div");
  }

  /** Returns the value that the address asks for, or else another, with a notice. @param {string} key @param {string[]} values @param {MenuOptions} options */
  choose(key, values, { preferred, label = (value) => value, title = axisLabel(key) } = {}) {
    const asked = this.address.get(key);
    const value = [asked, preferred].find((each) => values.some((other) => other === each)) ?? values[0];
    this.chosen[key] = value;
    if (asked !== null && asked !== value) this.reportMissing(key, `${title} “${asked}”`, label(value));
    if (values.length > 1)
      this.addMenu(
        key,
        title,
        values.map((each) => [each, label(each)]),
      );
    return value;
  }

  /**
   * Returns the cells that have the chosen value on an axis.
   * @param {Cell[]} cells Those to prefer come first.
   * @param {string} key
   * @param {string} [preferred] By default, it is the first cell's value.
   */
  narrow(cells, key, preferred) {
    /** @param {Cell} cell */
    const valueOn = (cell) => ({ rig: cell.rig.name, pattern: cell.pattern, ...cell.axes })[key] ?? "";
    const asked = this.address.get(key);
    if (key === "size" && asked) this.address.set(key, sizeNamed(cells[0].pattern, asked));
    const values = ordered(cells.map(valueOn));
    const chosen = this.choose(key, values, {
      preferred: values.find((value) => value === preferred) ?? valueOn(cells[0]),
    });
    const left = cells.filter((cell) => valueOn(cell) === chosen);
    return key === "pattern" ? left.filter((cell) => familyOf(cell) === familyOf(left[0])) : left;
  }

  /** Writes every choice into the address, so that it leads others to the same thing. @param {Address} more */
  pin(more = {}) {
    if (!this.notices.hasChildNodes() && location.hash === this.hash)
      history.replaceState(history.state, "", hrefWith({ ...this.chosen, ...more }));
  }

  /** @param {string} key @param {string} missing @param {string} instead */
  reportMissing(key, missing, instead) {
    if (this.isFromMenu) {
      history.replaceState(null, "", hrefWith({ [key]: this.chosen[key] }));
      this.hash = location.hash;
    } else {
      this.notices.append(notice(`There is no ${missing} here, so this shows ${instead}.`));
    }
  }

  /** @param {string} key @param {string} title @param {string[][]} choices Each has a value and its label. */
  addMenu(key, title, choices) {
    const options = choices.map(([value, label]) =>
      el("option", { value, selected: value === this.chosen[key] }, label),
    );
    const menu = el("select", { name: key }, options);
    menu.addEventListener("change", () => {
      // The other keys of a menu that is gone, such as another benchmark's parameters, are dropped.
      const gone = [...this.address.keys()].filter((each) => each.startsWith("p-") || each === "variant");
      const reset = key === "span" ? ["from", "to"] : [];
      const dropped = Object.fromEntries([...gone, ...reset].map((each) => [each, undefined]));
      isFromMenu = true;
      location.hash = hrefWith({ ...dropped, ...this.chosen, [key]: menu.value });
    });
    this.menus.append(el("label", {}, title, menu));
  }
}
