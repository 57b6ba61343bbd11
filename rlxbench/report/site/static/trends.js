// Each device's overall trend, which trend.py has worked out.

import { commitAxis, percentAxis } from "./axes.js";
import { chart } from "./chart.js";
import { unpacked } from "./data.js";
import { el } from "./dom.js";
import { counted, describeChange } from "./format.js";
import { curveStyle, tagRules } from "./graph.js";

const RUNS_PER_END = 5; // The overall change is between the medians of these, as one run may be far off.

/** @param {number[]} values */
function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/** @param {Rig} rig @param {Rig["trends"][number]} trend */
export function trendCard(rig, trend) {
  const values = [...unpacked(trend.values, rig.places.length)];
  const points = values.flatMap((value, run) => (Number.isFinite(value) ? [[rig.places[run], value]] : []));
  const [from] = points[0];
  const [to] = points[points.length - 1];
  const count = Math.min(Math.ceil(points.length / 3), RUNS_PER_END);
  const [first, last] = [points.slice(0, count), points.slice(-count)].map((end) =>
    median(end.map(([, value]) => value)),
  );
  const change = describeChange(last / first - 1, { series: "p50", unit: "seconds" });
  const name = trend.device || "plain benchmarks";
  const about = `geometric mean of ${counted(trend.cells, "cell")}`;
  return el(
    "section",
    { class: "card trend" },
    el("h3", {}, name, " ", el("span", { class: "value" }, change)),
    el("small", {}, about, el("span", { class: "since" }, "overall")),
    chart({
      label: `The trend of ${name} on ${rig.name}`,
      isSmall: true,
      x: commitAxis(from, to),
      y: percentAxis(points.map(([, value]) => value)),
      dots: [],
      lines: [{ points, style: curveStyle(0) }],
      rules: tagRules(from, to),
    }),
  );
}
