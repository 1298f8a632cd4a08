// Steps as bars along the time.

import { h } from "../dom.js";
import { count, took } from "../format.js";
import { badge, table } from "../widgets.js";

/** @import {Step} from "../types.js" */

/** @param {Step} step */
export const tally = ({ items, succeeded, failed }) =>
  `${count(succeeded)} of ${count(items ?? 0)}${failed > 0 ? `, ${count(failed)} failed` : ""}`;

/**
 * The pale part of a bar is time in a queue, or before a resume.
 * @param {Step[]} steps @param {string} focus @param {number} now @param {(path: string) => string} toStep
 */
export function timeline(steps, focus, now, toStep) {
  const begun = steps.filter((step) => step.queued > 0);
  /** @param {Step} step */
  const endOf = (step) => step.ended || now || step.queued;
  const first = Math.min(...begun.map((step) => step.queued));
  const span = Math.max(1, ...begun.map((step) => endOf(step) - first));
  /** @param {string} classes @param {number} from @param {number} to */
  const bar = (classes, from, to) => {
    const style = { left: `${(100 * (from - first)) / span}%`, width: `${(100 * (to - from)) / span}%` };
    return h("div", { class: `bar ${classes}`, style });
  };
  /** @param {Step} step */
  const track = (step) => {
    const start = endOf(step) - step.elapsed;
    const bars = [
      step.queued > 0 && bar("idle", step.queued, start),
      step.started > 0 && bar(step.status, start, endOf(step)),
    ];
    return h("div", { class: "track" }, bars);
  };
  /** @type {Record<string, (step: Step) => import("../dom.js").Content>} */
  const columns = {
    Step: (step) => h("a", { href: toStep(step.path), "aria-current": step.path === focus }, step.path),
    Status: (step) => [badge(step.status), step.items !== null && ` ${tally(step)}`],
    Took: took,
    Timeline: track,
  };
  return h(
    "div",
    { class: "timeline" },
    table("Timeline", columns, steps, (step) => step.path),
  );
}
