// Each rig's last run, versions and ceilings, and every cell whose latest figure is missing or in doubt.

import { load, site } from "./data.js";
import { dotted, el, folded, list, soft, stackingTable } from "./dom.js";
import { badge, describeRun, drawFigure, rankOfState } from "./figure.js";
import { counted, quantity } from "./format.js";
import { grouped, sortedBy } from "./lists.js";
import { cellName, graphHref } from "./names.js";

const MOST_OPEN_CELLS = 3; // More cells with one reason are folded.

export async function healthPage() {
  /** @type {string[]} */
  const notes = await load(siteIndex.notes);
  return [
    el("h1", {}, "Rig health"),
    notes.length > 0 && el("div", { class: "notes" }, list(notes)),
    site.rigs.map(rigSection),
  ];
}

/** @param {Rig} rig */
function rigSection(rig) {
  const ceilings = rig.ceilings.map(
    ({ what, value, device }) => `${what} ${quantity(value, what === "copy" ? "GB/s" : "GFLOP/s")} on ${device}`,
  );
  const versions = Object.entries(rig.environments).map(([device, facts]) => [
    device || "plain benchmarks",
    el(
      "span",
      { class: "facts" },
      Object.entries(facts).map(
        ([name, value]) => value && el("span", {}, el("span", { class: "soft" }, name), ` ${value}`),
      ),
    ),
  ]);
  const hasOurs = rig.cells.some((cell) => !cell.isPlain);
  return el(
    "section",
    { class: "card rig" },
    el("h2", {}, rig.name, " ", rig.isQuiet && badge("quiet", "gone quiet")),
    el(
      "p",
      {},
      `It has measured ${counted(rig.places.length, "commit")}. The newest is `,
      describeRun(rig, rig.places.length - 1),
      ".",
    ),
    hasOurs &&
      soft(ceilings.length ? ["Ceilings: ", dotted(ceilings)] : "It has no ceilings yet. Run rlxbench doctor on it."),
    versions.length > 0 && stackingTable(["device", "versions at its last figure"], versions),
    gapTable(rig),
  );
}

/** Returns each state that casts doubt on a figure, with its reason. @param {Figure} figure */
function doubtsOf({ state, reason, stale, unchecked }) {
  return [
    ...(state === "measured" ? [] : [[state, reason ?? ""]]),
    ...(stale ? [["stale", stale]] : []),
    ...(unchecked ? [["unchecked", "no reference has judged its output"]] : []),
  ];
}

/** @param {Rig} rig */
function gapTable(rig) {
  const gaps = rig.cells.flatMap((cell) => doubtsOf(cell.figure).map(([state, reason]) => ({ state, reason, cell })));
  const rows = [
    ...grouped(
      sortedBy(gaps, ({ state }) => rankOfState(state)),
      ({ state, reason }) => `${state} ${reason}`,
    ).values(),
  ].map((alike) => {
    const [{ state, reason }] = alike;
    const cells = () =>
      alike.map(({ cell }) =>
        el(
          "div",
          { class: "gap" },
          el("a", { href: graphHref(cell.figure) }, cellName(cell)),
          drawFigure({ ...cell.figure, reason: undefined, stale: undefined }),
        ),
      );
    return [badge(state), reason, alike.length > MOST_OPEN_CELLS ? folded(`${alike.length} cells`, cells) : cells()];
  });
  return rows.length
    ? stackingTable(["state", "reason", "cells"], rows)
    : el("p", {}, "Every cell has a sound figure from the last run.");
}
