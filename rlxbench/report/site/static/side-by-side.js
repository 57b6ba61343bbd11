// One piece of work on every device, policy and rig, ranked by its latest figures, and its speed-up over a baseline.

import { Controls } from "./controls.js";
import { currentCellsFirst, placeOf } from "./data.js";
import { el, notice, soft, stackingTable } from "./dom.js";
import { describeCheck, describeRate, drawFigure, isSound, notSelected } from "./figure.js";
import { isRate, significant } from "./format.js";
import { distinct, grouped, ordered, sortedBy } from "./lists.js";
import { axisLabel, graphHref, rivalAxis, rivalName } from "./names.js";
import { speedUpCards } from "./speed-ups.js";

/** Returns a notice if the figures are of different commits. @param {Figure[]} figures */
export function noticeOfCommits(figures) {
  const count = distinct(figures.filter((figure) => figure.value !== undefined).map(placeOf)).length;
  return count > 1 && notice(`These figures are from ${count} different commits. Each gives its own.`);
}

export async function sideBySidePage() {
  const controls = new Controls();
  const family = controls.narrow(currentCellsFirst(), "pattern");
  let cells = family;
  const axis = rivalAxis(cells);
  for (const key of Object.keys(cells[0].axes).filter((each) => each !== axis && each !== "policy")) {
    cells = controls.narrow(cells, key, "small");
  }
  const speedUps = await speedUpCards(controls, cells, family, axis);
  controls.pin();
  const { unit } = cells[0].figure;
  /** @param {Cell} cell */
  const costOf = ({ figure: { value = NaN } }) => (isRate(unit) ? 1 / value : value);
  const ranked = cells.filter(
    (cell) => isSound(cell.figure) && !cell.figure.stale && costOf(cell) > 0 && Number.isFinite(costOf(cell)),
  );
  const best = Math.min(...ranked.map(costOf));

  /** @param {Cell | undefined} cell */
  function entry(cell) {
    if (!cell) return notSelected();
    const isRanked = ranked.includes(cell);
    const isFastest = cell.figure.unit === "seconds" || isRate(unit);
    const rank =
      costOf(cell) === best ? `★ ${isFastest ? "fastest" : "lowest"}` : `${significant(costOf(cell) / best)}×`;
    return [
      drawFigure(cell.figure, {
        href: graphHref(cell.figure),
        beside: [" ", el("span", { class: "rank" }, isRanked ? ranked.length > 1 && rank : "not ranked")],
        below: [describeRate(cell), describeCheck(cell)].filter(Boolean).join(" · "),
      }),
      isRanked && el("div", { class: "bar", style: `width: ${(100 * best) / costOf(cell)}%` }),
    ];
  }

  const inOrder = [...sortedBy(ranked, costOf), ...cells.filter((cell) => !ranked.includes(cell))];
  const policies = ordered(cells.map((cell) => cell.axes.policy ?? ""));
  const rows = [...grouped(inOrder, (cell) => rivalName(cell, axis))].map(([name, own]) => [
    name,
    ...policies.map((policy) => entry(own.find((cell) => (cell.axes.policy ?? "") === policy))),
  ]);
  const { pattern, size, variant } = controls.chosen;
  return [
    el("h1", {}, [pattern, variant !== "default" && variant, size].filter(Boolean).join(" "), ", side by side"),
    controls.notices,
    controls.menus,
    speedUps,
    noticeOfCommits(cells.map((cell) => cell.figure)),
    el(
      "div",
      { class: "heat rivals ranking" },
      stackingTable([axisLabel(axis ?? "rig"), ...policies.map((policy) => policy || "latest")], rows),
    ),
    soft("A longer bar is better. A cell that is failed, wrong, skipped, disturbed or stale is not ranked."),
  ];
}
