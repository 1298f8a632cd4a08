// A graph, as the coordinator has laid it out.

import { get } from "../api.js";
import { h, svg } from "../dom.js";
import { runRoute, took } from "../format.js";
import { redraw } from "../updates.js";
import { tally } from "./timeline.js";

/** @import {GraphLevel, ListLevel, Step} from "../types.js" */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{from: number, to: number, is_implied: boolean, points: Point[]}} Edge */
/** @typedef {{name: string, size: Point, node_size: Point, nodes: Point[], edges: Edge[]}} Layout */

const ZOOM_STEP = 1.3;
const [ZOOM_MIN, ZOOM_MAX] = [0.01, 2];
const NAME_CHARS = 18;
const PADDING = 12;

/** @param {Edge} edge */
function edgeView({ points, is_implied }) {
  const curves = points.slice(1).map(({ x, y }, at) => {
    const middle = (points[at].x + x) / 2;
    return `C${middle} ${points[at].y} ${middle} ${y} ${x} ${y}`;
  });
  const arrowhead = "m-6 -4l6 4l-6 4";
  const d = `M${points[0].x} ${points[0].y}${curves.join("")}${arrowhead}`;
  return svg("path", { class: is_implied ? "edge implied" : "edge", d });
}

/** @param {Step} step @param {Point} size */
function progress({ items, succeeded, failed }, size) {
  if (!items) return null;
  const [whole, y] = [size.x - 2 * PADDING, size.y - 10];
  const [good, bad] = [succeeded, failed].map((part) => (part / items) * whole);
  return [
    svg("rect", { class: "part pending idle", x: PADDING, y, width: whole, height: 4 }),
    svg("rect", { class: "part succeeded", x: PADDING, y, width: good, height: 4 }),
    svg("rect", { class: "part failed", x: PADDING + good, y, width: bad, height: 4 }),
  ];
}

/** @param {string} id @param {Step} step @param {Point} size */
function nodeView(id, step, size) {
  const note = step.items === null ? `${step.status} ${step.cached ? "(cached)" : took(step)}` : tally(step);
  return [
    svg("title", {}, [id, step.status, step.items !== null && note, step.reason].filter(Boolean).join(", ")),
    svg("rect", { class: "box", width: size.x, height: size.y, rx: 8 }),
    svg("text", { class: "name", x: PADDING, y: 23 }, id.length > NAME_CHARS ? `${id.slice(0, NAME_CHARS - 1)}…` : id),
    svg("text", { class: "note", x: PADDING, y: 41 }, note),
    progress(step, size),
  ];
}

export class Graph {
  /** @type {Map<string, Layout>} */
  #layouts = new Map();
  /** By the layout's name. @type {Map<string, number>} */
  #zooms = new Map();
  #shown = "";

  /** @param {string} run */
  constructor(run) {
    this.run = run;
  }

  /** @param {GraphLevel | ListLevel} level @param {string} path @param {AbortSignal} signal */
  async load(level, path, signal) {
    if (!("layout" in level) || this.#layouts.has(level.layout)) return;
    /** @type {Layout} */
    const layout = await get(`${runRoute(this.run)}/layout`, { path }, { signal });
    this.#layouts.set(layout.name, layout);
  }

  /** @param {(zoom: number, room: Point, size: Point) => number} change */
  #zoom(change) {
    const layout = this.#layouts.get(this.#shown);
    const frame = document.querySelector(".frame");
    if (!layout || !frame) return;
    const room = { x: frame.clientWidth, y: Number.parseFloat(getComputedStyle(frame).maxHeight) - PADDING };
    const zoom = change(this.#zooms.get(layout.name) ?? 1, room, layout.size);
    this.#zooms.set(layout.name, Math.min(ZOOM_MAX, Math.max(ZOOM_MIN, zoom)));
    redraw();
  }

  controls() {
    /** @param {string} label @param {string} text @param {(zoom: number, room: Point, size: Point) => number} change */
    const button = (label, text, change) =>
      h("button", { type: "button", "aria-label": label, onclick: () => this.#zoom(change) }, text);
    return [
      button("Zoom out", "−", (zoom) => zoom / ZOOM_STEP),
      button("Zoom in", "+", (zoom) => zoom * ZOOM_STEP),
      button("Fit", "Fit", (_, room, size) => Math.min(1, room.x / size.x, room.y / size.y)),
    ];
  }

  /** @param {GraphLevel} level @param {string} focus @param {(path: string) => string} toStep */
  view({ layout: name, ids, steps }, focus, toStep) {
    const layout = this.#layouts.get(name);
    if (!layout) return null;
    this.#shown = name;
    const nodes = steps.map((step, at) => {
      const { x, y } = layout.nodes[at];
      const attributes = {
        key: step.path,
        href: toStep(step.path),
        class: step.status,
        "aria-current": step.path === focus,
        transform: `translate(${x} ${y})`,
      };
      return svg("a", attributes, nodeView(ids[at], step, layout.node_size));
    });
    const { x, y } = layout.size;
    const zoom = this.#zooms.get(name) ?? 1;
    const sizes = { viewBox: `0 0 ${x} ${y}`, width: Math.floor(x * zoom), height: Math.floor(y * zoom) };
    const drawing = svg(
      "svg",
      { class: "graph", role: "group", "aria-label": "Graph", ...sizes },
      layout.edges.map(edgeView),
      nodes,
    );
    return h("div", { key: name, class: "frame" }, drawing);
  }
}
