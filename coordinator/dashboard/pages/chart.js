// One figure of the cluster over the last minutes.

import { h, svg } from "../dom.js";
import { duration } from "../format.js";

/** @typedef {{at: number, tasks: number, runs: number, backlog: number}} Sample */

const [LEFT, RIGHT, TOP, BOTTOM] = [44, 396, 10, 120];

/** @param {string} title @param {string} tone @param {Sample[]} samples @param {"tasks" | "runs" | "backlog"} key */
export function chart(title, tone, samples, key) {
  const [last, span] = [samples[samples.length - 1], Math.max(60_000, samples[samples.length - 1].at - samples[0].at)];
  const peak = Math.max(1, ...samples.map((sample) => sample[key]));
  const unit = 10 ** Math.floor(Math.log10(peak));
  const ceiling = Math.ceil(peak / unit) * unit;
  /** @param {Sample} sample */
  const x = (sample) => RIGHT - ((last.at - sample.at) / span) * (RIGHT - LEFT);
  const points = samples.map((sample) => `${x(sample)},${BOTTOM - (sample[key] / ceiling) * (BOTTOM - TOP)}`).join(" ");
  const rules = [0, 0.5, 1].map((share) => {
    const y = BOTTOM - share * (BOTTOM - TOP);
    return [
      svg("line", { class: "rule", x1: LEFT, x2: RIGHT, y1: y, y2: y }),
      svg("text", { class: "axis", x: LEFT - 6, y: y + 4, "text-anchor": "end" }, (share * ceiling).toLocaleString()),
    ];
  });
  const latest = last[key].toLocaleString([], { maximumFractionDigits: 1 });
  return h(
    "div",
    { class: `card chart ${tone}` },
    h("div", { class: "row" }, h("h2", {}, title), h("strong", { class: "push toned" }, latest)),
    svg(
      "svg",
      { viewBox: "0 0 400 140", role: "img", "aria-label": `${title}: ${latest} now, at most ${ceiling}` },
      rules,
      svg("polygon", { class: "area", points: `${x(samples[0])},${BOTTOM} ${points} ${RIGHT},${BOTTOM}` }),
      svg("polyline", { class: "curve", points }),
      svg("text", { class: "axis", x: LEFT, y: 136 }, `${duration(span)} ago`),
      svg("text", { class: "axis", x: RIGHT, y: 136, "text-anchor": "end" }, "now"),
    ),
  );
}
