// The page of one commit, and tables of commits.

import { currentAddress } from "./controls.js";
import { commitAt, findingsBetween, placeNamed, site } from "./data.js";
import { dotted, el, list, notice, soft, stackingTable } from "./dom.js";
import { findingList } from "./finding-list.js";
import { day, minute } from "./format.js";
import { commitLink, fullName, graphHref, href, shortHash } from "./names.js";

/** @param {Commit} commit */
export const tagBadges = (commit) => commit.tags.map((tag) => [" ", el("span", { class: "badge tag" }, tag)]);

/** @param {Commit} commit */
const rigsAt = (commit) => site.rigs.filter((rig) => rig.places.includes(commit.place)).map((rig) => rig.name);

/** @param {Commit[]} commits */
export function commitTable(commits) {
  const rows = commits.map((commit) => [
    [commitLink(commit), tagBadges(commit)],
    ...(siteIndex.isGits ? [commit.subject, commit.author] : []),
    el("span", { class: "date" }, day(commit.date)),
    rigsAt(commit).join(", ") || el("span", { class: "soft" }, "no rig"),
  ]);
  return stackingTable(["commit", ...(siteIndex.isGits ? ["subject", "author"] : []), "date", "measured on"], rows);
}

export async function commitPage() {
  const name = currentAddress().get("commit") ?? "";
  const place = await placeNamed(name);
  if (place === undefined)
    return [el("h1", {}, "No such commit"), notice(`“${name}” does not name one commit of this history.`)];
  const findings = findingsBetween(place - 1, place);
  const commit = site.commits.get(place);
  if (!commit) return [el("h1", {}, name), notice("No rig has measured this commit."), findingList(findings)];
  const { hash } = commit;
  const isSure = (/** @type {Finding} */ { since, until, lead }) =>
    siteIndex.isGits && until - since === 1 && lead.kind !== "environment";
  const sure = findings.filter(isSure);
  const possible = findings.filter((finding) => !isSure(finding));
  const earlier = site.rigs
    .filter((rig) => rig.places.indexOf(place) > 0)
    .map((rig) => rig.places[rig.places.indexOf(place) - 1]);
  const base = earlier.length > 0 && commitAt(Math.max(...earlier));
  const outputs = site.cells.flatMap((cell) =>
    (cell.changedOutputs ?? [])
      .filter(([since, until]) => since < place && place <= until)
      .map(([since, until]) => [
        el("a", { href: graphHref(cell.figure) }, fullName(cell)),
        until - since > 1 && `, at one of ${until - since} commits`,
      ]),
  );
  return [
    el("h1", {}, commit.subject || shortHash(commit), tagBadges(commit)),
    soft(
      dotted([
        el(
          siteIndex.commitUrl ? "a" : "span",
          { class: "hash", href: siteIndex.commitUrl !== null && siteIndex.commitUrl + hash },
          hash,
        ),
        commit.author,
        minute(commit.date),
      ]),
    ),
    el(
      "p",
      {},
      `Measured on ${rigsAt(commit).join(", ") || "no rig"}. `,
      base &&
        el(
          "a",
          { href: href({ view: "diff", base: base.hash, head: hash }) },
          `Compare every cell with ${shortHash(base)}`,
        ),
    ),
    sure.length > 0 && [el("h2", {}, "Findings at this commit"), findingList(sure)],
    possible.length > 0 && [el("h2", {}, "Findings whose range holds this commit"), findingList(possible)],
    outputs.length > 0 && [el("h2", {}, "Cells whose output changed"), list(outputs)],
    findings.length + outputs.length === 0 && el("p", {}, "No change was found at this commit."),
  ];
}
