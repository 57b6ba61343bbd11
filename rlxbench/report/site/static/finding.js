// A finding's own page: its commits, its cause, what to do, and every series that it hit.

import { commitTable } from "./commit.js";
import { currentAddress } from "./controls.js";
import {
  cellNamed,
  commitAt,
  commitNamed,
  commitsOf,
  findingNamed,
  load,
  seriesThatShows,
  seriesWithKey,
  site,
} from "./data.js";
import { commandList, dotted, el, fillWhenNear, notice, soft, stackingTable } from "./dom.js";
import { badge, changeText, drawFigure, toneOf } from "./figure.js";
import { findingList, levelsOf, subjectOf } from "./finding-list.js";
import { counted } from "./format.js";
import { smallGraph } from "./graph.js";
import { grouped } from "./lists.js";
import { BY_ANCHOR, commitLink, fullName, graphHref, href, seriesLabel, seriesTitle } from "./names.js";

const RUNS_PER_SIDE = 25; // of a finding's range, on its small graphs
const GRAPHS_AT_ONCE = 100; // Further ones are drawn as the reader scrolls to them.

export async function findingPage() {
  const id = (currentAddress().get("id") ?? "").trim().toLowerCase();
  const finding = findingNamed(id);
  if (!finding) return missingFinding(id);
  /** @type {FindingDetails} */
  const details = /** @type {Record<string, FindingDetails>} */ (await load(finding.details))[id];
  const { lead } = finding;
  const byCell = grouped(details.members, cellNamed);
  const drawn = details.members.filter((member) => !restated(member, byCell.get(cellNamed(member)) ?? []));
  const cards = drawn.map((member, at) => memberCard(member, byCell.get(cellNamed(member)) ?? [], finding, at));
  const graphs = new Map(await Promise.all(cards));
  return [
    el(
      "p",
      { class: "chips" },
      el("span", { class: "soft" }, `Finding ${finding.id}`),
      badge(lead.state),
      lead.unchecked && badge("unchecked"),
    ),
    el("h1", {}, el("span", { class: `change ${toneOf(lead.state)}` }, changeText(lead, lead)), " ", subjectOf(lead)),
    soft(dotted([levelsOf(lead), finding.rigs.join(", "), finding.where, lead.kind === "failure" && lead.reason])),
    details.check && soft(details.check),
    rangeSection(finding),
    details.explanation && explanationSection(details.explanation),
    details.commands.length > 0 && [el("h2", {}, "What to do"), commandList(details.commands)],
    el("h2", {}, `It shows in ${counted(byCell.size, "cell")}`),
    el(
      "div",
      { class: "hits" },
      [...byCell].map(([cell, members]) =>
        el(
          "div",
          {},
          el("h3", {}, fullName(cell)),
          el(
            "div",
            { class: "members" },
            members.map((member) => graphs.get(member)),
          ),
        ),
      ),
    ),
  ];
}

/** A finding is named after the last commit of its range, so its ID changes when the range narrows. @param {string} id */
function missingFinding(id) {
  const place = commitNamed(id.split("-")[0])?.place ?? NaN;
  const near = site.findings.filter((finding) => finding.since < place && place <= finding.until);
  return [
    el("h1", {}, "No such finding"),
    notice(`There is no finding “${id}” now. Later runs may have cleared it, or narrowed its range and so renamed it.`),
    findingList(near.length ? near : site.findings.filter((finding) => finding.lead.state === "open")),
  ];
}

/** @param {Finding} finding */
function rangeSection(finding) {
  const { since, until, lead } = finding;
  const count = until - since;
  const commits = commitsOf(finding);
  const base = site.commits.get(since);
  let title = count === 1 && siteIndex.isGits ? "The commit" : "The commits in its range";
  if (lead.kind === "environment") title = "Where it was seen";
  return [
    el("h2", {}, title),
    lead.kind === "environment" && el("p", {}, `No commit is blamed. It came with ${lead.reason}.`),
    commitTable(commits),
    soft(
      commits.length < count && `The range has ${count} commits, and those that no rig measured are not listed. `,
      !siteIndex.isGits && "These pages were written without the repository, so they know only the measured commits. ",
      base && [
        "The last commit before it is ",
        commitLink(base),
        ". ",
        el(
          "a",
          { href: href({ view: "diff", base: base.hash, head: commitAt(until).hash }) },
          "Compare every cell across it",
        ),
      ],
    ),
  ];
}

/** @param {Explanation} explanation */
function explanationSection({ headline, headings, rows, sentences }) {
  const lines = rows.map(({ name, where, details, numbers }) => [
    [name, el("small", {}, where), details.map((line) => el("small", {}, el("code", {}, line)))],
    ...numbers,
  ]);
  return [
    el("h2", {}, "Why"),
    el("p", {}, el("span", { class: "soft" }, "Measured again for the profile: "), headline),
    rows.length > 0 && el("div", { class: "ops" }, stackingTable(["op", ...headings], lines)),
    sentences.map((sentence) => soft(sentence)),
  ];
}

/** Returns the change of its cell that it only gives in another unit, if there is one. @param {Member} member @param {Member[]} ofCell */
const restated = (member, ofCell) => ofCell.find((other) => other.series === member.restates);

/** @param {Member} member @param {Member[]} ofCell @param {Finding} finding @param {number} at @returns {Promise<[Member, Node]>} */
async function memberCard(member, ofCell, finding, at) {
  const cell = cellNamed(member);
  const before = cell.rig.places.filter((place) => place <= finding.since).slice(-RUNS_PER_SIDE);
  const after = cell.rig.places.filter((place) => place >= finding.until).slice(0, RUNS_PER_SIDE);
  const address = graphHref({ cell, series: member.series });
  const makeGraph = async () => {
    const series = /** @type {Series} */ (await seriesWithKey(cell, member.series));
    const shown = await seriesThatShows(series, member);
    const graph = await smallGraph(shown, before[0] ?? finding.since, after.at(-1) ?? finding.until);
    const key = shown !== series && el("small", {}, `The graph is of the anchor ratio: ${BY_ANCHOR}.`);
    return [graph, key, drawFigure({ ...series.latest, mark: undefined }, { isSeriesNamed: true, beside: " now" })];
  };
  const body = el("div", { class: "graph" });
  const card = el(
    "section",
    { class: "card member" },
    el(
      "h4",
      {},
      el("a", { class: "whole", href: address }, seriesLabel(member.series) || seriesTitle(member).toLowerCase()),
      " ",
      el("span", { class: `change ${toneOf(member.state)}` }, changeText(member, member)),
    ),
    el("small", { class: "levels" }, dotted([levelsOf(member), member.state !== finding.lead.state && member.state])),
    ofCell
      .filter((other) => restated(other, ofCell) === member)
      .map((other) =>
        el(
          "small",
          { class: "levels" },
          other.series === "relative" && `${seriesLabel(other.series)} `,
          levelsOf(other),
        ),
      ),
    at < GRAPHS_AT_ONCE ? el("div", { class: "graph" }, await makeGraph()) : fillWhenNear(body, makeGraph),
  );
  return [member, card];
}
