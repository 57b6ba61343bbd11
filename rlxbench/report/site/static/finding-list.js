// Findings as the lists of several views show them.

import { cellNamed } from "./data.js";
import { dotted, el } from "./dom.js";
import { badge, changeText, toneOf } from "./figure.js";
import { counted, quantity } from "./format.js";
import { cellName, findingHref, seriesLabel } from "./names.js";

/** Returns the cell that a change is of, with its series unless that is the wall time. @param {Member} member */
export function subjectOf(member) {
  const cell = cellNamed(member);
  const isWhole = member.series === cell.figure.series || member.kind === "failure";
  return isWhole ? cellName(cell) : `${cellName(cell)}, ${seriesLabel(member.series)}`;
}

/** Returns the levels on the two sides of a change, such as "1.00 ms → 1.25 ms". @param {Mark & {unit: string}} change */
export function levelsOf({ before, after, unit, isDerived }) {
  const later = after === undefined ? "no valid figure" : quantity(after, unit);
  return `${quantity(before, unit)} → ${later}${isDerived ? " (derived)" : ""}`;
}

/** @param {Finding} finding */
function findingItem(finding) {
  const { lead } = finding;
  const more = finding.cells > 1 && el("span", { class: "soft" }, ` and ${counted(finding.cells - 1, "more cell")}`);
  const link = el(
    "a",
    { class: `finding ${toneOf(lead.state)}`, href: findingHref(finding.id) },
    el("span", { class: "size" }, el("strong", {}, changeText(lead, lead)), el("small", {}, levelsOf(lead))),
    el(
      "span",
      { class: "what" },
      el("span", {}, el("strong", {}, subjectOf(lead)), more, lead.unchecked && [" ", badge("unchecked")]),
      el("small", {}, dotted([finding.rigs.join(", "), finding.where, lead.kind === "failure" && lead.reason])),
      finding.cause && el("small", { class: "cause" }, finding.cause),
    ),
    el("span", { class: "id" }, badge(lead.state), el("small", { class: "hash" }, finding.id)),
  );
  return el("li", {}, link);
}

/** @param {Finding[]} findings */
export const findingList = (findings) =>
  findings.length > 0 && el("ul", { class: "findings" }, findings.map(findingItem));
