// The log of one attempt.

import { call, download } from "../api.js";
import { h } from "../dom.js";
import { runRoute } from "../format.js";
import { action } from "../widgets.js";

const CHARS_KEPT = 200_000;
/** The text is kept in pieces, so that dropping the oldest leaves a selection in the others alone. */
const PIECE_CHARS = 10_000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: terminals' colour codes begin with the escape character
const [COLOURS, HALF_A_COLOUR] = [/\u001b\[[0-9;?]*[A-Za-z]/g, /\u001b(\[[0-9;?]{0,30})?$/];

export class Log {
  /** @type {{key: number, text: string}[]} */
  #pieces = [];
  #offset = 0;
  #isCut = false;
  #decoder = new TextDecoder();
  #unfinished = "";

  /** @param {string} run @param {string} path @param {number} attempt */
  constructor(run, path, attempt) {
    this.route = `${runRoute(run)}/log`;
    this.path = path;
    this.attempt = attempt;
  }

  /** @param {AbortSignal} signal */
  async catchUp(signal) {
    const { path, attempt } = this;
    const offset = this.#offset;
    const response = await call(`${this.route}/tail`, { path, attempt, offset }, { signal });
    const bytes = await response.arrayBuffer();
    if (offset !== this.#offset) return;
    this.#offset = Number(response.headers.get("droveway-next-offset"));
    if (response.headers.get("droveway-is-cut") === "true") [this.#pieces, this.#isCut] = [[], true];
    const text = this.#unfinished + this.#decoder.decode(bytes, { stream: true });
    this.#unfinished = text.match(HALF_A_COLOUR)?.[0] ?? "";
    this.#add(text.slice(0, text.length - this.#unfinished.length).replace(COLOURS, ""));
  }

  /** @param {string} text */
  #add(text) {
    const last = this.#pieces.at(-1);
    if (last && last.text.length < PIECE_CHARS) last.text += text;
    else if (text !== "") this.#pieces.push({ key: this.#offset, text });
    while (this.#pieces.slice(1).reduce((chars, piece) => chars + piece.text.length, 0) > CHARS_KEPT) {
      this.#pieces.shift();
      this.#isCut = true;
    }
  }

  view() {
    const { route, path, attempt } = this;
    const pieces = this.#pieces.map(({ key, text }) => h("span", { key }, text));
    const save = action("Download the log", () => download(route, { path, attempt }, `${path}.log`));
    return h(
      "section",
      { key: attempt, class: "card", "aria-label": `Log of attempt ${attempt}` },
      h("div", { class: "row" }, h("h2", {}, `Log of attempt ${attempt}`), h("span", { class: "push" }, save)),
      h(
        "pre",
        { tabindex: 0, role: "log", "aria-label": "Log", "data-tail": true },
        this.#isCut && "(the start is in the download)\n",
        pieces.length > 0 ? pieces : "(empty)",
      ),
    );
  }
}
