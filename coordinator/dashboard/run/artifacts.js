// The files that tasks have left, as a tree. A file is shown as text or as a picture, and never as a page.

import { call, download, get } from "../api.js";
import { h } from "../dom.js";
import { size } from "../format.js";
import { redraw } from "../updates.js";
import { action, badge, card, dim, notice, pager, pagerWith, textBox } from "../widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Artifact, Link, Paged} from "../types.js" */
/** @typedef {{name: string, size: number | null, target: string | null}} Entry */
/** @typedef {{artifact: Artifact, path: string}} Place */

const VIEWED_BYTES_MAX = 4 << 20;
/** @type {Record<string, string>} */
const PICTURES = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", svg: "svg+xml" };

/** @param {Place} place */
const keyOf = ({ artifact, path }) => `${artifact.folder} ${artifact.digest} ${path}`;

/** Opened by itself, a `data:` address has an origin of its own, which a `blob:` address has not. @param {Blob} blob @returns {Promise<string>} */
function dataAddress(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** @param {Place} place @returns {Promise<Content>} */
async function preview({ artifact, path }) {
  const content = await (await call(`blobs/${artifact.digest}/file`, { path })).blob();
  const ending = path.split(".").at(-1)?.toLowerCase() ?? "";
  if (Object.hasOwn(PICTURES, ending)) {
    const src = await dataAddress(new Blob([content], { type: `image/${PICTURES[ending]}` }));
    return h("img", { class: "picture", src, alt: path });
  }
  const text = await content.text();
  return text.includes("\0") ? h("p", { class: "dim" }, "This file is not text.") : textBox(path, text || "(empty)");
}

export class Artifacts {
  /** What is open, by its place. @type {Map<string, () => Content>} */
  #open = new Map();

  /** @param {Place} place @param {() => Promise<() => Content>} load */
  async #show(place, load) {
    const key = keyOf(place);
    if (!this.#open.has(key)) this.#open.set(key, () => dim("Loading…"));
    redraw();
    const view = await load().catch((error) => () => notice("failed", error.message));
    if (this.#open.has(key)) this.#open.set(key, view);
    redraw();
  }

  /** @param {Place} place @param {string} label @param {() => Promise<() => Content>} load @param {Content} beside */
  #branch(place, label, load, beside) {
    const key = keyOf(place);
    const view = this.#open.get(key);
    const onclick = () => (this.#open.delete(key) ? redraw() : this.#show(place, load));
    const toggle = h(
      "button",
      { type: "button", class: "branch", "aria-expanded": String(Boolean(view)), onclick },
      label,
    );
    return h("li", { key }, h("div", { class: "row" }, toggle, beside), view?.());
  }

  /** @param {Place} place @param {number} page @returns {Promise<() => Content>} */
  async #folder(place, page) {
    /** @type {Paged<Entry>} */
    const list = await get(`blobs/${place.artifact.digest}/folder`, { path: place.path, page });
    /** @param {number} other @param {string} label */
    const goTo = (other, label) =>
      h("button", { type: "button", onclick: () => this.#show(place, () => this.#folder(place, other)) }, label);
    return () => [
      h(
        "ul",
        { class: "tree" },
        list.items.map((entry) => this.#entry(place, entry)),
      ),
      (list.total === 0 || list.total > list.size) && pagerWith(list, "It is empty.", goTo),
    ];
  }

  /** @param {Place} folder @param {Entry} entry */
  #entry({ artifact, path: above }, { name, size: bytes, target }) {
    const place = { artifact, path: above ? `${above}/${name}` : name };
    if (target !== null) return h("li", { key: name }, name, " ", dim(`→ ${target}`));
    if (bytes === null) return this.#branch(place, `${name}/`, () => this.#folder(place, 0), null);
    const save = () => download(`blobs/${artifact.digest}/file`, { path: place.path }, name);
    const beside = [dim(size(bytes)), h("span", { class: "push" }, action("Download", save, { about: name }))];
    const load = async () => {
      const content = bytes > VIEWED_BYTES_MAX ? dim("It is too large to show here.") : await preview(place);
      return () => content;
    };
    return this.#branch(place, name, load, beside);
  }

  /** @param {Paged<Artifact>} list @param {Link} to */
  view(list, to) {
    if (list.total === 0) return null;
    const archives = list.items.map((artifact) => {
      const { folder, digest, of_failure } = artifact;
      const place = { artifact, path: "" };
      const save = action("Download tar", () => download(`blobs/${digest}`, {}, `${folder}.tar`), {
        about: `of ${folder}`,
      });
      const beside = [of_failure && badge("failed", "of a failure"), h("span", { class: "push" }, save)];
      return this.#branch(place, `${folder}/`, () => this.#folder(place, 0), beside);
    });
    return card(
      "Artifacts",
      h("ul", { class: "tree" }, archives),
      pager(list, "", (page) => to({ artifacts: page })),
    );
  }
}
