// Any two commits or tags: the verdicts of `rlxbench compare` if they were published, and otherwise plain ratios.

import { tagBadges } from "./commit.js";
import { currentAddress } from "./controls.js";
import { cellNamed, commitAt, commitNamed, figuresOf, isSameWork, load, seriesOf, site } from "./data.js";
import { commandList, dotted, el, folded, list, notice, soft, table } from "./dom.js";
import { badge, drawFigure, toneOf } from "./figure.js";
import { changeInValue, counted, day, describeChange, isRate, signedPercent, significant } from "./format.js";
import { distinct, grouped, sortedBy } from "./lists.js";
import { anchorNote, commitLink, fullName, graphHref, href, seriesLabel, shortHash } from "./names.js";

/**
 * @typedef {{base: Figure, head: Figure}} Pair One series at the two commits.
 * @typedef {Pair & {result: Content, isNotable: boolean}} Row
 */

const NOTABLE_RATIO = 1.1; // A plain ratio within this factor of 1 is folded away.
const NOISY_SERIES = ["p95", "first_call", "compile_time"]; // Two single runs of these often differ by more.
const MOST_OPEN_ROWS = 50; // If there are no more rows than this, none is folded.

export async function diffPage() {
  const address = currentAddress();
  const measured = distinct(site.rigs.flatMap((rig) => rig.places)).sort((a, b) => a - b);
  const [usualBase, usualHead] = siteIndex.comparisons[0] ?? [measured[0], measured[measured.length - 1]];
  const baseName = address.get("base") ?? shortHash(commitAt(usualBase));
  const headName = address.get("head") ?? shortHash(commitAt(usualHead));
  const notices = el("div");
  const heading = [el("h1", {}, "Compare commits"), commitForm(baseName, headName), notices];
  const [base, head] = [baseName, headName].map((name) => measuredCommit(name, measured, notices));
  if (!base || !head) return heading;
  if (base === head) return [heading, notice("Those are the same commit. Choose two.")];
  const rigs = site.rigs.filter((rig) => rig.places.includes(base.place) && rig.places.includes(head.place));
  if (!rigs.length) return [heading, notice("No rig has measured both commits.")];

  const pairs = await pairsOf(rigs, base, head);
  const path = siteIndex.comparisons.find(([first, second]) => first === base.place && second === head.place)?.[2];
  const sides = [base, head].map((commit, at) => [
    at ? "to " : "From ",
    commitLink(commit),
    tagBadges(commit),
    ` ${commit.subject} `,
    el("span", { class: "soft date" }, day(commit.date)),
  ]);
  const leftOut = site.rigs.filter((rig) => !rigs.includes(rig)).map((rig) => rig.name);
  return [
    heading,
    el("p", {}, sides[0], el("br"), sides[1]),
    path ? verdictSection(await load(path), pairs) : ratioSection(pairs, base, head, leftOut),
    otherComparisons(path),
  ];
}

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
  const labels = inputs.map((input) => el("label", {}, `${input.name}: a commit or a tag`, input));
  const form = el(
    "form",
    { class: "controls" },
    labels,
    el("button", { name: "compare" }, "Compare"),
    el("datalist", { id: "commits" }, options),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = href({ view: "diff", base: inputs[0].value.trim(), head: inputs[1].value.trim() });
  });
  return form;
}

/** Returns the commit with that name, or the last measured one before it, and says so. @param {string} name @param {number[]} measured @param {HTMLElement} notices */
function measuredCommit(name, measured, notices) {
  const commit = commitNamed(name);
  const place = commit && measured.findLast((each) => each <= commit.place);
  if (!commit || place === undefined) {
    notices.append(
      notice(
        commit
          ? `No rig has measured ${name}, or any commit before it.`
          : `“${name}” names no tag here, and no one measured commit.`,
      ),
    );
    return undefined;
  }
  if (place !== commit.place)
    notices.append(
      notice(
        `No rig has measured ${name}, so this shows ${shortHash(commitAt(place))}, the last measured commit before it.`,
      ),
    );
  return commitAt(place);
}

/** Returns each cell's series at the two commits. @param {Rig[]} rigs @param {Commit} base @param {Commit} head */
async function pairsOf(rigs, base, head) {
  const all = (await Promise.all(rigs.flatMap((rig) => rig.cells.map(seriesOf)))).flat();
  const pairs = all.map(async (series) => {
    const [[before], [after]] = await Promise.all([base, head].map(({ place }) => figuresOf(series, place, place)));
    return { base: before, head: after };
  });
  return grouped(await Promise.all(pairs), (pair) => pair.head.cell);
}

/** @param {Comparison} comparison @param {Map<Cell, Pair[]>} pairs */
function verdictSection(comparison, pairs) {
  const cells = [...grouped(comparison.rows, cellNamed)].map(([cell, judgements]) =>
    judgements.map((judgement) => {
      const pair = /** @type {Pair} */ (pairs.get(cell)?.find((each) => each.head.series === judgement.series));
      // A commit that was measured in two environments is judged by its figure from the one that both sides have.
      const base = { ...pair.base, value: judgement.base ?? pair.base.value };
      const head = { ...pair.head, value: judgement.head ?? pair.head.value };
      const isDoubtful = [base, head].some((figure) => figure.state !== "measured");
      return {
        base,
        head,
        result: verdictResult(judgement, head),
        verdict: judgement.verdict,
        isNotable:
          isDoubtful || !["same", "unsure"].includes(judgement.verdict) || (judgement.change ?? 0) >= NOTABLE_RATIO - 1,
      };
    }),
  );
  const counts = [...grouped(cells, ([lead]) => lead.verdict)].map(([verdict, own]) =>
    badge(verdict, `${own.length} ${verdict}`),
  );
  return [
    el("h2", { class: `outcome ${comparison.outcome}` }, comparison.headline),
    el(
      "p",
      { class: "chips" },
      el("span", { class: "soft" }, "The verdicts of ", el("code", {}, "rlxbench compare")),
      counts,
    ),
    rowTables(cells, "verdict", "that did not clearly change"),
    comparison.notes.length > 0 && el("div", { class: "notes" }, list(comparison.notes)),
    commandList(comparison.commands),
  ];
}

/** @param {Judgement} judgement @param {Figure} figure */
function verdictResult({ verdict, change, interval, anchored, reason }, figure) {
  const ends = interval?.map((end) => changeInValue(end, figure.unit)).sort((a, b) => a - b);
  return [
    badge(verdict),
    change !== undefined && [
      " ",
      el(
        "span",
        { class: `change ${["worse", "better"].includes(verdict) ? toneOf(verdict) : "plain"}` },
        describeChange(change, figure),
      ),
    ],
    el(
      "small",
      {},
      dotted([ends && `95 %: ${ends.map(signedPercent).join(" to ")}`, anchored && anchorNote(figure.series)]),
    ),
    reason !== figure.reason && el("small", {}, reason),
  ];
}

/** @param {Map<Cell, Pair[]>} pairs @param {Commit} base @param {Commit} head @param {string[]} leftOut */
function ratioSection(pairs, base, head, leftOut) {
  const tried = [...pairs.values()].map((own) =>
    own.filter((pair) => pair.base.state !== "not run" || pair.head.state !== "not run"),
  );
  const cells = tried.filter((own) => own.length > 0).map((own) => withLeadFirst(own.map(ratioRow)));
  return [
    el("h2", {}, "Plain ratios"),
    notice("No verdicts were published for this pair. Each ratio is of two single runs, and holds all of their noise."),
    commandList([["For the verdicts", `rlxbench compare ${shortHash(base)} ${shortHash(head)}`]]),
    leftOut.length > 0 && soft(`Left out, for want of both commits: ${leftOut.join(", ")}.`),
    rowTables(
      sortedBy(cells, ([lead]) => -lead.rank),
      "plain ratio",
      `within ${Math.round(100 * (NOTABLE_RATIO - 1))} %`,
    ),
  ];
}

/**
 * Returns a cell's rows with the one that stands for it first: its wall time, unless only another series moved.
 * @param {ReturnType<typeof ratioRow>[]} rows
 */
function withLeadFirst(rows) {
  const lead = rows.find((row) => row.isNotable && row.rank > 0 && !NOISY_SERIES.includes(row.head.series)) ?? rows[0];
  return [lead, ...rows.filter((row) => row !== lead)];
}

/** Returns a pair with its ratio, and a rank that is higher for worse news. @param {Pair} pair */
function ratioRow({ base, head }) {
  const isBroken = toneOf(head.state) === "bad";
  if (base.value === undefined || head.value === undefined || !(head.value / base.value > 0 && base.value !== 0)) {
    return { base, head, result: el("small", {}, "no ratio"), isNotable: true, rank: isBroken ? Number.MAX_VALUE : 0 };
  }
  if (!isSameWork(base, head)) {
    return {
      base,
      head,
      result: [badge("incomparable"), el("small", {}, "the two runs measured other versions")],
      isNotable: true,
      rank: 0,
    };
  }
  const ratio = head.value / base.value;
  const cost = isRate(head.unit) ? 1 / ratio : ratio;
  const result = [
    el("strong", { class: "ratio" }, `${significant(ratio, 4)}×`),
    el(
      "small",
      {},
      dotted([describeChange(cost - 1, head), base.environment !== head.environment && "the environment changed too"]),
    ),
  ];
  const isDoubtful = [base, head].some((figure) => figure.state !== "measured");
  return { base, head, result, isNotable: isDoubtful || Math.max(ratio, 1 / ratio) >= NOTABLE_RATIO, rank: cost };
}

/** @param {Row[][]} cells The first row of each stands for it. @param {string} resultName @param {string} restName */
function rowTables(cells, resultName, restName) {
  /** @param {Row[][]} shown */
  const tableOf = (shown) =>
    el("div", { class: "heat pairs" }, table(["cell", resultName, "base", "head"], shown.map(cellRow)));
  const notable = cells.filter(([lead]) => lead.isNotable || cells.length <= MOST_OPEN_ROWS);
  const rest = cells.filter((rows) => !notable.includes(rows));
  return [
    notable.length > 0 && tableOf(notable),
    rest.length > 0 && folded(`${counted(rest.length, "cell")} ${restName}`, () => tableOf(rest)),
  ];
}

/** @param {Row[]} rows */
function cellRow([lead, ...others]) {
  const line = (/** @type {Row} */ row) => [
    el("a", { href: graphHref(row.head) }, seriesLabel(row.head.series)),
    row.result,
    ...[row.base, row.head].map((figure) => drawFigure(figure, { isRunNamed: true })),
  ];
  const more =
    others.length > 0 &&
    folded(`${others.length} more series`, () => table(["series", "", "base", "head"], others.map(line)));
  return [[el("a", { href: graphHref(lead.head) }, fullName(lead.head.cell)), more], ...line(lead).slice(1)];
}

/** @param {string | undefined} current */
function otherComparisons(current) {
  const others = siteIndex.comparisons.filter(([, , path]) => path !== current);
  const links = () =>
    others.map(([base, head]) => {
      const [from, to] = [base, head].map((place) => commitAt(place).tags[0] ?? shortHash(commitAt(place)));
      return [
        el("a", { class: "hash", href: href({ view: "diff", base: from, head: to }) }, `${from}..${to}`),
        ` ${commitAt(head).subject}`,
      ];
    });
  return others.length > 0 && folded(`${counted(others.length, "other pair")} with verdicts`, () => list(links()));
}
