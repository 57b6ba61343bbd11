// Turning the two commits that a visitor names into two that a rig has measured, and saying what that leaves out.

import { findingsBetween, placeNamed, site } from "./data.js";
import { el, notice } from "./dom.js";
import { findingList } from "./finding-list.js";
import { counted } from "./format.js";
import { distinct, sortedBy } from "./lists.js";
import { href, nameOf } from "./names.js";

/** @param {number[]} pair Two places. */
export function pairLink([from, to]) {
  const address = href({ view: "diff", base: nameOf(from), head: nameOf(to) });
  return el("a", { class: "hash", href: address }, `${nameOf(from)}..${nameOf(to)}`);
}

/** @param {number[]} pair */
export const rigsWith = (pair) => site.rigs.filter((rig) => pair.every((place) => rig.places.includes(place)));

/** Returns the rigs' pairs that `choose` gives, each once. @param {(places: number[]) => (number | undefined)[]} choose */
function pairsOfRigs(choose) {
  const pairs = site.rigs.map((rig) => choose(rig.places)).filter(([from = NaN, to = NaN]) => from < to);
  return distinct(pairs.map(String)).map((text) => text.split(",").map(Number));
}

/** @param {string} purpose @param {number[][]} pairs */
function offer(purpose, pairs) {
  const links = pairs.map((pair, at) => {
    const rigs = rigsWith(pair).map((rig) => rig.name);
    return [at > 0 && ", or ", pairLink(pair), site.rigs.length > 1 && ` on ${rigs.join(" and ")}`];
  });
  return pairs.length > 0 && [` ${purpose} `, links, "."];
}

/**
 * Returns the places to compare, the older first, with notices on how they differ from those that were named.
 * A pair that stands in lies within the one asked for, so that no other commit's change is charged to it.
 * @param {string[]} names
 * @returns {Promise<{pair?: number[], notices?: Content}>}
 */
export async function choosePair(names) {
  const places = await Promise.all(names.map(placeNamed));
  const [first, second] = places;
  if (first === undefined || second === undefined) {
    const name = names[places.indexOf(undefined)];
    const branch = siteIndex.branch ?? "this history";
    const latest = pairsOfRigs((own) => own.slice(-2));
    const text = `“${name}” names no tag or single commit of ${branch}. For another branch, use rlxbench gate.`;
    return { notices: notice(text, offer("The latest runs are", latest)) };
  }
  const [from, to] = [Math.min(first, second), Math.max(first, second)];
  const [fromName, toName] = first > second ? [...names].reverse() : names;
  const around = pairsOfRigs((own) => {
    const end = own.slice(1).find((place) => place >= to) ?? own[own.length - 1];
    return [own.findLast((place) => place <= from && place < end) ?? own[0], end];
  });
  if (from === to) return { notices: notice("Those are the same commit.", offer("Try", around)) };
  const swapped = first > second && notice(`${fromName} is the older commit, so this goes from it to ${toName}.`);
  if (rigsWith([from, to]).length) return { pair: [from, to], notices: swapped };

  const unmeasured = [fromName, toName].filter((_, at) => !rigsWith([[from, to][at]]).length);
  const problem = unmeasured.length
    ? `No rig has measured ${unmeasured.join(" or ")}.`
    : "No one rig has measured both.";
  const within = pairsOfRigs((own) => [own.find((place) => place >= from), own.findLast((place) => place <= to)]);
  const [pair, ...others] = sortedBy(within, ([start, end]) => start - end);
  if (!pair) {
    const findings = findingsBetween(from, to);
    const between = findings.length > 0 && [el("h2", {}, "Findings that may lie between them"), findingList(findings)];
    return { notices: [notice(problem, offer("The nearest measured commits are", around)), between] };
  }
  const leftOut = [
    pair[0] > from && `${counted(pair[0] - from, "commit")} after ${fromName}`,
    pair[1] < to && `${counted(to - pair[1], "commit")} up to ${toName}`,
  ];
  const findings = distinct([...findingsBetween(from, pair[0]), ...findingsBetween(pair[1], to)]);
  const wider = around.filter(([start, end]) => start <= from && to <= end);
  return {
    pair,
    notices: [
      swapped,
      notice(
        `${problem} This shows ${pair.map(nameOf).join("..")}, and leaves out ${leftOut.filter(Boolean).join(" and ")}.`,
        offer("A pair that encloses yours is", wider),
        offer("For another rig, try", others),
        findings.length > 0 && " These findings may lie in what is left out:",
      ),
      findingList(findings),
    ],
  };
}
