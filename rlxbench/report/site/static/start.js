"use strict";
// The address after # says which page is shown, and what is chosen on it.

const TITLES = { overview: "Overview", history: "History", compare: "Side by side", scaling: "Scaling", health: "Rig health" };

async function show() {
  const asked = location.hash;
  const state = Object.fromEntries(new URLSearchParams(asked.slice(1)));
  const view = Object.hasOwn(pages, state.view ?? "") ? state.view : "overview";
  const main = document.getElementById("main");
  let content;
  try {
    site ??= await load("site");
    content = site.rigs.length ? await pages[view](state) : el("p", {}, "No commit of this branch has results yet.");
  } catch (error) {
    content = el("p", { role: "alert" }, `This page cannot be shown: ${error.message}`);
    console.error(error);
  }
  if (asked !== location.hash) return;
  const [focused, isNewPage] = [document.activeElement?.name, main.dataset.view !== view];
  main.querySelectorAll(".chart").forEach((node) => Plotly.purge(node));
  main.replaceChildren(el("div", {}, content));
  main.dataset.view = view;
  if (isNewPage) scrollTo(0, 0);
  [...main.querySelectorAll("select")].find((select) => select.name === focused)?.focus();
  const links = Object.entries(TITLES).map(([name, title]) =>
    el("a", { href: href({ view: name, rig: state.rig }), ariaCurrent: name === view ? "page" : null }, title));
  document.getElementById("nav").replaceChildren(...links, el("a", { href: "../index.html" }, "asv's pages"));
  if (site) {
    document.title = `${TITLES[view] ?? "Commit"} · ${site.project}`;
    document.getElementById("project").textContent = site.project;
    document.getElementById("footer").textContent = `Published ${day(site.published)} by rlxbench.`;
  }
  await Promise.all([...main.querySelectorAll(".chart")].map((node) => node.draw()));
}

addEventListener("hashchange", show);
show();
