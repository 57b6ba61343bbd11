// The page on any two commits: one series of every cell, with the verdicts if they were published.

import { tagBadges } from "./commit.js";
import { choosePair, pairLink, rigsWith } from "./commit-pair.js";
import { Controls, hrefWith } from "./controls.js";
import { commitAt, findingsBetween, load, site } from "./data.js";
import { keyOf, MAIN, rowsByCell, rowTables } from "./diff-rows.js";
import { commandList, el, folded, list, soft } from "./dom.js";
import { findingList } from "./finding-list.js";
import { counted, day } from "./format.js";
import { distinct } from "./lists.js";
import { cellName, commitLink, fullName, nameOf, seriesLabel, shortHash } from "./names.js";

export async function diffPage() {
  const controls = new Controls();
  const measured = distinct(site.rigs.flatMap((rig) => rig.places)).sort((a, b) => a - b);
  const usual = siteIndex.comparisons[0] ?? [measured[0], measured[measured.length - 1]];
  const names = ["base", "head"].map((key, at) => controls.address.get(key) ?? nameOf(Number(usual[at])));
  const form = commitForm(names[0], names[1]);
  const { pair, notices } = await choosePair(names);
  if (!pair) return [el("h1", {}, "Compare commits"), form, notices];

  const [from, to] = pair;
  const rigs = rigsWith(pair);
  const path = siteIndex.comparisons.find(([first, second]) => first === from && second === to)?.[2];
  /** @type {Comparison | undefined} */
  const comparison = path ? await load(path) : undefined;
  const cells = await rowsByCell(rigs, from, to, comparison);
  const keys = Object.keys(siteIndex.labels).filter((key) =>
    cells.some((own) => own.some((row) => keyOf(row) === key)),
  );
  const key = controls.choose("series", keys, {
    label: (each) => (each === MAIN ? mainLabel(rigs) : seriesLabel(each)),
  });
  controls.pin({ base: names[0], head: names[1] });
  form.append(...controls.menus.children);
  const sides = pair
    .map(commitAt)
    .map((commit, at) => [
      at ? "to " : "From ",
      commitLink(commit),
      tagBadges(commit),
      ` ${commit.subject} `,
      el("span", { class: "soft date" }, day(commit.date)),
    ]);
  const findings = findingsBetween(from, to);
  const command = `rlxbench compare ${pair.map((place) => shortHash(commitAt(place))).join(" ")}`;
  return [
    el("h1", {}, `From ${nameOf(from)} to ${nameOf(to)}`),
    form,
    controls.notices,
    notices,
    el("p", {}, sides[0], el("br"), sides[1]),
    comparison && el("h2", { class: `outcome ${comparison.outcome}` }, comparison.headline),
    soft(
      comparison
        ? [comparison.summary, " The verdicts are those of ", el("code", {}, "rlxbench compare"), "."]
        : "A change is in colour if the history has a finding in that series between the two. The others may be noise.",
      cells.flat().some((row) => row.by && keyOf(row) === key) &&
        " Where the noise is cancelled, the change may differ from that of the two figures, which still have it.",
      !comparison &&
        rigs.length < site.rigs.length &&
        ` Only ${rigs.map((rig) => rig.name).join(" and ")} measured both commits.`,
    ),
    rowTables(cells, key, pair, rigs.length > 1 ? fullName : cellName),
    findings.length > 0 && [el("h2", {}, "Findings between them"), findingList(findings)],
    comparison && comparison.notes.length > 0 && el("div", { class: "notes" }, list(comparison.notes)),
    commandList(comparison?.commands ?? [["For a verdict and an interval on each change", command]]),
    otherComparisons(path),
  ];
}

/** @param {Rig[]} rigs */
const mainLabel = (rigs) =>
  rigs.every((rig) => rig.cells.every(({ figure }) => figure.unit === "seconds")) ? seriesLabel(MAIN) : "main figure";

/** @param {string} base @param {string} head */
function commitForm(base, head) {
  const commits = [...site.commits.values()].reverse();
  const options = [
    ...commits.flatMap((commit) => commit.tags.map((tag) => el("option", { value: tag }, shortHash(commit)))),
    ...commits.map((commit) => el("option", { value: shortHash(commit) }, commit.subject)),
  ];
  const inputs = Object.entries({ base, head }).map(([name, value]) =>
    el("input", {
      name,
      value,
      list: "commits",
      required: true,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
    }),
  );
  const labels = inputs.map((input) =>
    el("label", {}, input.name === "base" ? "from: a commit, a tag or a branch" : "to", input),
  );
  const form = el(
    "form",
    { class: "controls" },
    labels,
    el("button", { name: "compare" }, "Compare"),
    el("datalist", { id: "commits" }, options),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = hrefWith({ base: inputs[0].value.trim(), head: inputs[1].value.trim() });
  });
  return form;
}

/** @param {string | undefined} current */
function otherComparisons(current) {
  const others = siteIndex.comparisons.filter(([, , path]) => path !== current);
  const links = () => others.map(([from, to]) => [pairLink([from, to]), ` ${commitAt(to).subject}`]);
  return others.length > 0 && folded(`${counted(others.length, "pair")} with verdicts`, () => list(links()));
}
