// The frame around the views, and showing the one that the address names.

import { commitPage } from "./commit.js";
import { currentAddress } from "./controls.js";
import { loadSite, site } from "./data.js";
import { diffPage } from "./diff.js";
import { el, notice, replaceContent } from "./dom.js";
import { findingPage } from "./finding.js";
import { minute } from "./format.js";
import { healthPage } from "./health.js";
import { historyPage } from "./history.js";
import { distinct } from "./lists.js";
import { href } from "./names.js";
import { overview } from "./overview.js";
import { scalingPage } from "./scaling.js";
import { sideBySidePage } from "./side-by-side.js";
import { keyToWords } from "./words.js";

/** @type {Map<string, {title: string, show: () => Promise<Content>, isListed?: boolean}>} By their names in an address. */
const VIEWS = new Map([
  ["overview", { title: "Overview", show: overview, isListed: true }],
  ["history", { title: "History", show: historyPage, isListed: true }],
  ["diff", { title: "Compare commits", show: diffPage, isListed: true }],
  ["compare", { title: "Side by side", show: sideBySidePage, isListed: true }],
  ["scaling", { title: "Scaling", show: scalingPage, isListed: true }],
  ["health", { title: "Rig health", show: healthPage, isListed: true }],
  ["finding", { title: "Finding", show: findingPage }],
  ["commit", { title: "Commit", show: commitPage }],
  ["asv", { title: "asv's pages", show: asvNeedsAServer }],
]);

const mainElement = el("main", { tabindex: -1 });
const navigationLinks = new Map(
  [...VIEWS]
    .filter(([, view]) => view.isListed)
    .map(([name, { title }]) => [name, el("a", { href: href({ view: name }) }, title)]),
);
const siteIsLoaded = loadSite();
let viewsAsked = 0;

async function asvNeedsAServer() {
  return [
    el("h1", {}, "asv's pages need a web server"),
    el(
      "p",
      {},
      "Unlike these, they do not work from a file. Run ",
      el("code", {}, "rlxbench serve"),
      " in the project, and open the address that it prints.",
    ),
  ];
}

/** @param {string} name */
async function contentOf(name) {
  try {
    await siteIsLoaded;
    if (!site.cells.length)
      return [el("h1", {}, "No results"), el("p", {}, "No commit of this branch has results yet.")];
    const view = VIEWS.get(name);
    return view
      ? await view.show()
      : [notice(`There is no view “${name}”, so this shows the overview.`), await overview()];
  } catch (error) {
    console.error(error);
    return el("p", { class: "notice", role: "alert" }, `This page cannot be shown. ${error}`);
  }
}

async function showView() {
  const turn = ++viewsAsked;
  const name = currentAddress().get("view") ?? "overview";
  mainElement.ariaBusy = "true";
  const content = await contentOf(name);
  if (turn !== viewsAsked) return; // The reader has gone on to another address meanwhile.

  const focused = mainElement.contains(document.activeElement) ? document.activeElement : null;
  const focusedName = focused?.getAttribute("name");
  // A link leads to the top of a page, and Back to where the reader was. A control that has a name leaves them in place.
  const isByLink = focused instanceof HTMLAnchorElement && !focusedName;
  const top = history.state?.scrollY ?? (mainElement.dataset.view === name && !isByLink ? scrollY : 0);
  replaceContent(mainElement, content);
  scrollTo(0, top);
  mainElement.dataset.view = name;
  if (focused) (document.getElementsByName(focusedName ?? "")[0] ?? mainElement).focus({ preventScroll: true });
  for (const [linked, link] of navigationLinks) link.ariaCurrent = linked === name ? "page" : null;
  const titles = [
    mainElement.querySelector("h1")?.textContent,
    VIEWS.get(name)?.title ?? "Overview",
    siteIndex.project,
  ];
  document.title = distinct(titles).filter(Boolean).join(" · ");
  mainElement.ariaBusy = "false";
}

const asvHref = location.protocol === "file:" ? href({ view: "asv" }) : "../index.html";
document.body.append(
  el(
    "header",
    {},
    el("a", { class: "project", href: href({ view: "overview" }) }, siteIndex.project),
    el(
      "nav",
      { "aria-label": "Pages" },
      [...navigationLinks.values()],
      siteIndex.isInAsvsSite && el("a", { href: asvHref }, "asv's pages"),
    ),
  ),
  keyToWords(),
  mainElement,
  el("footer", {}, `Published ${minute(siteIndex.published)} by rlxbench.`),
);
addEventListener("click", () => history.replaceState({ scrollY }, ""), { capture: true });
addEventListener("hashchange", showView);
showView();
