// One level of a run, as a graph or as a timeline.

import { badge, h, svg, table } from "./dom.js";
import { took } from "./format.js";

/** @import {Run, Shape, Step} from "./types.js" */
/** @typedef {(path: string) => string} Link */

const [WIDTH, HEIGHT, COLUMN, ROW] = [184, 58, 236, 74];

/** Each node stands one column beyond all that it needs, and those of `finally` beyond the rest. @param {Shape[]} shapes */
function places(shapes) {
  /** @type {number[]} */
  const columns = [];
  /** @param {number} index @returns {number} */
  const column = (index) => {
    const { needs, final } = shapes[index];
    const before = final ? [...needs, ...shapes.flatMap((shape, other) => (shape.final ? [] : [other]))] : needs;
    columns[index] ??= Math.max(-1, ...before.map(column)) + 1;
    return columns[index];
  };
  /** @type {number[]} */
  const heights = [];
  const rows = shapes.map((_, index) => {
    heights[column(index)] = (heights[column(index)] ?? 0) + 1;
    return heights[column(index)] - 1;
  });
  const tallest = Math.max(...heights);
  const at = rows.map((row, index) => ({
    x: 4 + columns[index] * COLUMN,
    y: 4 + (row + (tallest - heights[columns[index]]) / 2) * ROW,
  }));
  return { at, width: (heights.length - 1) * COLUMN + WIDTH + 8, height: (tallest - 1) * ROW + HEIGHT + 8 };
}

/** @param {Step} step */
const tally = ({ items, succeeded, failed }) =>
  `${succeeded.toLocaleString()} of ${items?.toLocaleString()}${failed > 0 ? `, ${failed.toLocaleString()} failed` : ""}`;

/** @param {Step} step */
function progress({ items, succeeded, failed }) {
  if (!items) return null;
  const [good, bad] = [succeeded, failed].map((count) => (count / items) * (WIDTH - 24));
  return [
    svg("rect", { class: "part pending idle", x: 12, y: HEIGHT - 10, width: WIDTH - 24, height: 4 }),
    svg("rect", { class: "part succeeded", x: 12, y: HEIGHT - 10, width: good, height: 4 }),
    svg("rect", { class: "part failed", x: 12 + good, y: HEIGHT - 10, width: bad, height: 4 }),
  ];
}

/** @param {Run} run @param {Link} link */
export function graph({ level: { shapes, steps }, focus, now }, link) {
  const { at, width, height } = places(shapes);
  const edges = shapes.map(({ needs }, index) =>
    needs.map((need) => {
      const [x1, y1, x2, y2] = [at[need].x + WIDTH, at[need].y + HEIGHT / 2, at[index].x, at[index].y + HEIGHT / 2];
      return svg("path", {
        class: "edge",
        d: `M${x1} ${y1}C${x1 + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4`,
      });
    }),
  );
  const boxes = shapes.map(({ id, traits }, index) => {
    const step = steps[index];
    const note = step.items === null ? `${step.status} ${step.cached ? "(cached)" : took(step, now)}` : tally(step);
    return svg(
      "a",
      {
        href: link(step.path),
        class: step.status,
        "aria-label": `${id}, ${step.status}`,
        "aria-current": step.path === focus.path,
        transform: `translate(${at[index].x} ${at[index].y})`,
      },
      svg("title", {}, `${id} (${traits.join(", ")}) ${step.reason}`),
      svg("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { class: "name", x: 12, y: 23 }, id.length > 18 ? `${id.slice(0, 17)}…` : id),
      svg("text", { class: "note", x: 12, y: 41 }, note),
      progress(step),
    );
  });
  return svg("svg", { class: "graph", width, height, role: "group", "aria-label": "Graph" }, edges, boxes);
}

/** The pale part of a bar is time in a queue. @param {Run} run @param {Link} link */
export function timeline({ level: { steps }, now }, link) {
  const begun = steps.filter((step) => step.queued > 0);
  const first = Math.min(...begun.map((step) => step.queued));
  const span = Math.max(1, ...begun.map((step) => (step.ended || now) - first));
  /** @param {string} classes @param {number} from @param {number} to */
  const bar = (classes, from, to) => {
    const element = h("div", { class: `bar ${classes}` });
    Object.assign(element.style, {
      left: `${(100 * (from - first)) / span}%`,
      width: `${(100 * (to - from)) / span}%`,
    });
    return from > 0 && element;
  };
  const rows = steps.map((step) => [
    h("a", { href: link(step.path) }, step.path),
    h(
      "div",
      { class: "track" },
      bar("idle", step.queued, step.started || step.ended || now),
      bar(step.status, step.started, step.ended || now),
    ),
    [badge(step.status), step.items !== null && ` ${tally(step)}`],
    took(step, now),
  ]);
  return h(
    "div",
    { class: "timeline" },
    table(["Node", "Timeline", "Status", "Took"], rows, "Nothing here has begun."),
  );
}
