// Each device's overall trend, which trend.py has worked out.

import { commitAxis, percentAxis } from "./axes.js";
import { chart } from "./chart.js";
import { unpacked } from "./data.js";
import { el } from "./dom.js";
import { counted, describeChange } from "./format.js";
import { curveStyle, tagRules } from "./graph.js";
import { nameOf } from "./names.js";

/** @param {Rig} rig @param {Rig["trends"][number]} trend */
export function trendCard(rig, trend) {
  const values = [...unpacked(trend.values, rig.places.length)];
  const points = values.flatMap((value, run) => (Number.isFinite(value) ? [[rig.places[run], value]] : []));
  const [from] = points[0];
  const [to] = points[points.length - 1];
  const change = describeChange(points[points.length - 1][1] / points[0][1] - 1, "seconds");
  const name = trend.device || (rig.trends.length > 1 ? "other benchmarks" : "all benchmarks");
  const about = `geometric mean of ${counted(trend.cells, "cell")}`;
  return el(
    "section",
    { class: "card trend" },
    el("h3", {}, name, " ", el("span", { class: "value" }, change)),
    el("small", {}, about, el("span", { class: "since" }, `since ${nameOf(from)}`)),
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
