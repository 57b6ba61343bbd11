"use strict";
// Each rig's last run, versions and ceilings, and every cell without a figure.

async function rigHealth(rig, number) {
  const health = await load(`health-${number}`);
  const facts = (environment) => Object.entries(environment).map(([name, value]) => `${name} ${value}`).join(" · ");
  const gaps = [...health.gaps].sort((a, b) => (a.state === "skipped") - (b.state === "skipped"));
  const cells = (names) => (names.length > 1 ? folded(`${names.length} cells`, () => el("ul", {}, names.map((name) => el("li", {}, name)))) : names[0]);
  const roof = (each) => `${each.what} ${figure(each.value, each.what === "copy" ? "GB/s" : "GFLOP/s")} on ${each.device}`;
  return [
    el("h2", {}, rig.name, " ", rig.isQuiet && badge("quiet")),
    el("p", {}, `Last run ${day(rig.measured)}. Its newest commit is `, commitLink(rig.commit),
      rig.behind ? `, ${rig.behind} behind.` : ", which is the latest.", ` It has measured ${rig.runs}.`),
    el("p", {}, health.ceilings.length ? `Ceilings: ${health.ceilings.map(roof).join(" · ")}` : "No ceilings yet: run rlxbench doctor on it."),
    table(["device", "versions"], Object.entries(health.environments).map(([device, own]) => [device || "all", facts(own)])),
    gaps.length ? [el("br"), table(["state", "reason", "cells"], gaps.map((gap) => [badge(gap.state), gap.reason, cells(gap.cells)]))]
      : el("p", {}, "Nothing was skipped, and nothing failed."),
  ];
}

pages.health = async () => [
  el("h1", {}, "Rig health"),
  site.notes.length > 0 && el("ul", {}, site.notes.map((note) => el("li", {}, note))),
  await Promise.all(site.rigs.map(rigHealth)),
];
