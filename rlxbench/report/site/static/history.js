// One cell over the commits, with others on the same graph, and the pattern's other devices beside it.

import { Controls, hrefWith } from "./controls.js";
import { commitAt, commitNamed, findingNamed, seriesOf, seriesThatShows, seriesWithKey, site } from "./data.js";
import { dotted, el, notice, soft, stackingTable } from "./dom.js";
import {
  badge,
  changeText,
  describeCheck,
  describeRate,
  drawFigure,
  leadingFigure,
  toneOf,
  urgencyOf,
} from "./figure.js";
import { levelsOf } from "./finding-list.js";
import { largeGraph, smallGraph, swatch } from "./graph.js";
import { extent, sortedBy } from "./lists.js";
import {
  addressOf,
  axisLabel,
  cellName,
  commitLink,
  familyOf,
  findingHref,
  fullName,
  href,
  rivalAxis,
  rivalName,
  seriesLabel,
  seriesTitle,
  shapeName,
  shortHash,
  sizeNamed,
} from "./names.js";

const DAYS_IN_SPAN = new Map([
  ["all", Infinity],
  ["year", 365],
  ["quarter", 91],
  ["month", 30],
  ["week", 7],
]);

export async function historyPage() {
  const controls = new Controls();
  const cell = chooseCell(controls);
  const own = await seriesOf(cell);
  const heading = [el("h1", {}, cellName(cell)), controls.notices, controls.menus];
  if (!own.length) {
    controls.pin();
    return [heading, drawFigure(cell.figure)];
  }

  const keys = own.map((each) => each.latest.series);
  const key = controls.choose("series", keys, {
    preferred: leadingFigure(cell).series,
    label: (each) => seriesLabel(each) || each,
  });
  const series = own[keys.indexOf(key)];
  const all = [series, ...(await addedSeries(controls, series))];
  const rivals = rivalsOf(cell);
  const [from, to] = chooseSpan(controls, all);
  await addCellMenu(controls, all);
  controls.pin({ span: controls.address.get("span") ?? undefined });

  /** @param {number} first @param {number} last */
  const zoom = (first, last) => {
    location.hash = hrefWith({ from: shortHash(commitAt(first)), to: shortHash(commitAt(last)) });
  };
  const hasRatio = ["p50", "value"].includes(key);
  const ratios = hasRatio ? await Promise.all(all.map((each) => seriesWithKey(each.latest.cell, "relative"))) : [];
  const facts =
    key === cell.figure.series &&
    [shapeName(cell), describeRate(cell), describeCheck(cell)].filter(Boolean).join(" · ");
  const graphs = [
    el("section", { class: "card" }, el("h2", {}, seriesTitle(series.latest)), await largeGraph(all, from, to, zoom)),
    ratios.length > 0 &&
      ratios.every((each) => each !== undefined) &&
      el(
        "section",
        { class: "card" },
        el("h2", {}, "Anchor ratio"),
        soft("The figure over that of a fixed commit, measured in turn with it. This cancels the rig's noise."),
        await largeGraph(ratios, from, to, zoom),
      ),
  ];
  return [
    heading,
    el(
      "div",
      { class: "latest" },
      all.map((each, at) => legendEntry(each, at, all, at === 0 && facts)),
    ),
    // The graph that shows the changes comes first.
    series.marks.some((mark) => mark.anchored) ? graphs.reverse() : graphs,
    soft(
      dotted([
        "Click a run for its commit, and drag to zoom",
        controls.address.has("from") &&
          el("a", { name: "zoom", href: hrefWith({ from: undefined, to: undefined }) }, "Zoom out"),
        siteIndex.isInAsvsSite &&
          location.protocol !== "file:" &&
          el("a", { href: asvGraphHref(series) }, "This graph on asv's page"),
      ]),
    ),
    eventTable(series),
    rivals.cells.length > 1 && [
      el("h2", {}, cell.isPlain ? "Side by side" : "On every device"),
      el(
        "div",
        { class: "cards" },
        await Promise.all(rivals.cells.map((each) => rivalCard(each, rivals.axis, all, controls))),
      ),
    ],
  ];
}

/** Returns the cell that the address names. Where it is silent, that is the one which needs most attention. @param {Controls} controls */
function chooseCell(controls) {
  const { address } = controls;

  /** Returns how far a cell is from the one asked for. Another pattern is furthest. @param {Cell} cell */
  function distance(cell) {
    const own = addressOf(cell);
    const asked = { ...own, ...Object.fromEntries(address) };
    if (!cell.isPlain) asked.size = sizeNamed(cell.pattern, asked.size);
    const missed = Object.keys(asked).filter((key) => (key in own || key.startsWith("p-")) && asked[key] !== own[key]);
    return asked.pattern === cell.pattern ? missed.length : Number.MAX_SAFE_INTEGER;
  }

  let cells = sortedBy(sortedBy(site.cells, urgencyOf), distance);
  cells = controls.narrow(controls.narrow(cells, "rig"), "pattern");
  for (const key of Object.keys(cells[0].axes)) cells = controls.narrow(cells, key);
  const unknown = [...address].filter(
    ([key]) => (key.startsWith("p-") || key === "variant") && !(key in cells[0].axes),
  );
  for (const [key, value] of unknown) controls.reportMissing(key, `${axisLabel(key)} “${value}”`, cellName(cells[0]));
  return cells[0];
}

/** Returns the places between which the graphs run. A span of time ends at the last commit that they show. @param {Controls} controls @param {Series[]} all */
function chooseSpan(controls, all) {
  const span = controls.choose("span", [...DAYS_IN_SPAN.keys()], {
    label: (each) => (each === "all" ? "all time" : `last ${each}`),
  });
  const [from, to] = ["from", "to"].map((key) => commitNamed(controls.address.get(key) ?? "")?.place ?? NaN);
  if (from < to) return [from, to];
  if (controls.address.has("from")) controls.notices.append(notice("The commits to zoom to are not in this history."));
  return placesInSpan(all, span);
}

/** @param {Series[]} all @param {string} span */
function placesInSpan(all, span) {
  const places = all.flatMap(({ latest, firstRun }) => latest.cell.rig.places.slice(firstRun));
  const [, last] = extent(places);
  const start = commitAt(last).date - 86400 * (DAYS_IN_SPAN.get(span) ?? Infinity);
  return extent(places.filter((place) => commitAt(place).date >= start));
}

/** Returns a cell's address as one value, for the key `with`. @param {Cell} cell */
const keyOfCell = (cell) => String(new URLSearchParams(addressOf(cell)));

/** Returns the address of this view with those series after the first on its graph. @param {Series[]} all */
const hrefShowing = (all) =>
  hrefWith({ ...addressOf(all[0].latest.cell), with: all.slice(1).map((each) => keyOfCell(each.latest.cell)) });

/** Returns the same series of the other cells that the address puts on the graph. @param {Controls} controls @param {Series} series */
async function addedSeries(controls, { latest }) {
  const added = [];
  for (const key of new Set(controls.address.getAll("with"))) {
    const cell = site.cells.find((each) => keyOfCell(each) === key);
    const found = cell && (await seriesWithKey(cell, latest.series));
    if (found?.latest.unit !== latest.unit) {
      const name = cell ? fullName(cell) : [...new URLSearchParams(key).values()].join(" ");
      controls.notices.append(notice(`${name} has no such series, and is not on the graph.`));
    } else if (cell !== latest.cell) {
      added.push(found);
    }
  }
  return added;
}

/** Adds a menu of the cells that can join the graph. For any series but a wall time, those are the pattern's own. @param {Controls} controls @param {Series[]} all */
async function addCellMenu(controls, all) {
  const { cell, series, unit } = all[0].latest;
  const shown = all.map((each) => each.latest.cell);
  const others = site.cells.filter((each) => !shown.includes(each));
  const ofPattern = await Promise.all(
    others.filter((each) => each.pattern === cell.pattern).map((each) => seriesWithKey(each, series)),
  );
  const candidates = [
    ...ofPattern.flatMap((each) => each?.latest ?? []),
    ...others.filter((each) => each.pattern !== cell.pattern).map((each) => each.figure),
  ].filter((figure) => figure.series === series && figure.unit === unit);
  if (!candidates.length) return;
  const options = candidates.map((figure) => el("option", { value: keyOfCell(figure.cell) }, fullName(figure.cell)));
  const menu = el("select", { name: "with", class: "narrow" }, options);
  const button = el("button", { name: "add" }, "Add");
  button.addEventListener("click", () => {
    location.hash = hrefWith({ ...controls.chosen, with: [...shown.slice(1).map(keyOfCell), menu.value] });
  });
  controls.menus.append(el("label", {}, "another cell on the graph", menu), button);
}

/** @param {Series} series @param {number} at @param {Series[]} all @param {Content} facts */
function legendEntry(series, at, all, facts) {
  const remove = at > 0 && el("a", { href: hrefShowing(all.filter((each) => each !== series)) }, "remove");
  const name = all.length > 1 && el("small", {}, swatch(at), dotted([fullName(series.latest.cell), remove]));
  return el("div", {}, name, drawFigure(series.latest, { below: facts }));
}

/** @param {Series} series */
function asvGraphHref({ benchmark, latest: { cell } }) {
  const values = cell.stored ?? Object.values(cell.axes).map((value) => `'${value}'`);
  const keys = cell.call ? ["p-benchmark"] : Object.keys(cell.axes).map((key) => (cell.isPlain ? key : `p-${key}`));
  const params = keys.map((key, at) => [key, values[at]]);
  const query = [["machine", cell.rig.machine], ...params].map((pair) => pair.map(encodeURIComponent).join("="));
  return `../index.html#${encodeURIComponent(benchmark)}?${query.join("&")}`;
}

/** Returns the series' findings, and the changes in its environment and its output, the newest first. @param {Series} series */
function eventTable({ marks, breaks = [], latest }) {
  const places = latest.cell.rig.places;
  const findings = marks.map((mark) => {
    const finding = /** @type {Finding} */ (findingNamed(mark.finding));
    const change = el("span", { class: `change ${toneOf(mark.state)}` }, changeText(mark, latest));
    const link = el("a", { class: "hash", href: findingHref(finding.id) }, finding.id);
    return {
      place: finding.until,
      row: [
        link,
        badge(mark.state),
        [change, el("small", {}, levelsOf({ ...mark, unit: latest.unit }))],
        finding.where,
      ],
    };
  });
  const upgrades = breaks
    .filter(([, text]) => !marks.some((mark) => mark.reason === text))
    .map(([run, text]) => ({
      place: places[run],
      row: ["", badge("environment"), "", [`${text}, seen at `, commitLink(commitAt(places[run]))]],
    }));
  const outputs = (latest.cell.changedOutputs ?? []).map(([since, until]) => ({
    place: until,
    row: [
      "",
      badge("different", "output"),
      "it computes something else",
      [until - since > 1 ? ["after ", commitLink(commitAt(since)), ", up to "] : "at ", commitLink(commitAt(until))],
    ],
  }));
  const rows = sortedBy([...findings, ...upgrades, ...outputs], ({ place }) => -place).map(({ row }) => row);
  return (
    rows.length > 0 && [
      el("h2", {}, "Changes"),
      el("div", { class: "events" }, stackingTable(["finding", "state", "change", "where"], rows)),
    ]
  );
}

/** Returns the cells that differ from this one only in their rig and on one axis. @param {Cell} cell */
function rivalsOf(cell) {
  const ofPattern = site.cells.filter((each) => familyOf(each) === familyOf(cell));
  const axis = rivalAxis(ofPattern) ?? Object.keys(cell.axes).at(-1);
  const isAlike = (/** @type {Cell} */ each) =>
    Object.keys(cell.axes).every((key) => key === axis || each.axes[key] === cell.axes[key]);
  return { axis, cells: ofPattern.filter(isAlike) };
}

/** @param {Cell} cell @param {string | undefined} axis @param {Series[]} all Those on the large graph. @param {Controls} controls */
async function rivalCard(cell, axis, all, controls) {
  const key = all[0].latest.series;
  const series = await seriesWithKey(cell, key);
  const link = el(
    "a",
    { class: "whole", href: href({ view: "history", ...addressOf(cell), series: series && key }) },
    rivalName(cell, axis),
  );
  const add =
    series &&
    !all.includes(series) &&
    el("a", { class: "aside", href: hrefShowing([...all, series]) }, "add to the graph");
  const lacks = cell.figure.value === undefined ? drawFigure(cell.figure) : soft(`It has no ${seriesLabel(key)}.`);
  return el(
    "section",
    { class: series === all[0] ? "card rival current" : "card rival" },
    el("h3", {}, link, series?.latest.mark?.anchored && el("small", {}, "anchor ratio")),
    series
      ? [
          await smallGraph(
            await seriesThatShows(series, series.latest.mark),
            ...placesInSpan([series], controls.chosen.span),
          ),
          drawFigure(series.latest),
          add,
        ]
      : lacks,
  );
}
