// The key to the words that the pages use, for a visitor who has not read the manual.

import { el, folded } from "./dom.js";

const MEANINGS = {
  cell: "One benchmark at one size, in one precision and on one device. Each has its own history.",
  rig: "A machine that measures.",
  pattern: "A benchmark, such as a model or a kernel.",
  policy: "The precision in which a cell runs, such as f32 or bf16.",
  series: "One kind of figure of a cell, such as its wall time or its peak memory.",
  finding:
    "Changes that seem to have one cause. It is open if it is a confirmed slowdown or a failure, and unconfirmed if it may yet be noise.",
  "wall time": "The median time of a call, with the cost of launching it and waiting for it.",
  "device clock": "The median time of a call on the GPU itself. The cold one starts with empty caches.",
  "anchor ratio":
    "A cell's time over that of a fixed commit, the anchor, which was measured in turn with it. A busy or a hot rig slows both, so this cancels its noise. A change that says “noise cancelled” comes from this ratio, and may differ from that of the two times.",
  derived: "A figure that is worked out from the change in the anchor ratio, or as the mean of runs that disagree.",
  "% of peak": "The cell's speed, beside the most that the rig's arithmetic and memory allow for that work.",
  unchecked: "No reference has shown that the output is right.",
  disturbed: "The rig was busy or throttled, so no finding rests on the figure.",
  stale: "The rig's last run did not try the cell, so the figure is an older one.",
  "first item, per item": "For a call that yields, such as tokens: the time to the first, and between the others.",
  "sustained, energy": "The time and the joules of a call under continuous load.",
};

export function keyToWords() {
  const entries = () => Object.entries(MEANINGS).map(([word, meaning]) => [el("dt", {}, word), el("dd", {}, meaning)]);
  const title = "What “cell” and other words mean";
  return el(
    "aside",
    { class: "words" },
    folded(title, () => el("dl", {}, entries())),
  );
}
