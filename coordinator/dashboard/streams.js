// What a node says while it runs: its log, or an agent's conversation.

import { download, events, persist, text } from "./api.js";
import { action, h, notice, tailing } from "./dom.js";
import { address } from "./format.js";

const LOG_CHARS = 200_000;
const LINES_KEPT = 2000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: terminals' colour codes begin with the escape character
const COLOURS = /\u001b\[[0-9;?]*[A-Za-z]/g;

/** @param {string} id @param {string} path @param {number} attempt @param {AbortSignal} signal */
export function log(id, path, attempt, signal) {
  const view = h("pre", { tabindex: 0, role: "log", "aria-label": "Log" });
  let [tail, isDue] = ["", false];
  const draw = () => {
    isDue = false;
    tailing(view, () => view.replaceChildren(tail.replace(COLOURS, "")));
  };
  const follow = async () => {
    tail = "";
    for await (const part of text(address(`runs/${id}/log`, { path, attempt, follow: "true" }), signal)) {
      tail += part;
      if (tail.length > LOG_CHARS) tail = `(the start is in the download)\n${tail.slice(-LOG_CHARS)}`;
      if (!isDue) setTimeout(draw, 100);
      isDue = true;
    }
    if (tail === "") view.replaceChildren("(empty)");
  };
  persist(signal, follow, (reason) => view.replaceChildren(reason));
  const save = action("Download the log", () => download(address(`runs/${id}/log`, { path, attempt }), `${path}.log`));
  return [h("h2", {}, `Log of attempt ${attempt}`), view, save];
}

/** @param {string} name @param {Record<string, any>} data */
function told(name, data) {
  /** @param {string} tone @param {string} summary @param {string} body */
  const folded = (tone, summary, body) =>
    h("details", {}, h("summary", { class: `toned ${tone}` }, summary.slice(0, 120)), h("pre", {}, body));
  if (name === "user_message") return notice("running", data.text);
  if (name === "error") return notice("failed", `${data.code}: ${data.message}`);
  if (name === "tool_call")
    return folded("running", `${data.name} ${JSON.stringify(data.arguments)}`, JSON.stringify(data.arguments, null, 2));
  if (name === "tool_result")
    return folded(data.ok ? "pending" : "failed", data.content || "(no output)", data.content);
  if (name === "session_end")
    return h("p", { class: "dim" }, `The turn is over; ${data.total_tokens ?? 0} tokens in all.`);
  if (name.endsWith("_decision")) return h("p", { class: "dim" }, `Decided by ${data.actor}.`);
  if (name.endsWith("_request")) {
    const items = (data.items ?? []).map(
      (/** @type {Record<string, string>} */ item) => `${item.action} ${item.summary}\n${item.diff ?? ""}`,
    );
    return notice("waiting", data.plan ?? data.question ?? `It asks to: ${items.join("\n").trim()}`);
  }
  const isNews =
    ["subagent", "todo_update", "transport_retry", "model_change", "interrupted"].includes(name) ||
    name.endsWith("_timeout");
  return isNews && folded("pending", name.replaceAll("_", " "), JSON.stringify(data, null, 2));
}

/** @param {string} id @param {string} path @param {AbortSignal} signal */
export function conversation(id, path, signal) {
  const view = h("div", { class: "talk", tabindex: 0, role: "log", "aria-label": "Conversation" });
  let [after, previous] = [0, ""];
  const follow = async () => {
    for await (const { id: number, name, data } of events(
      address(`runs/${id}/conversation`, { path, after }),
      signal,
    )) {
      tailing(view, () => {
        if (!name.endsWith("_delta")) view.append(told(name, data) || "");
        else if (name === previous) view.lastElementChild?.append(data.text);
        else view.append(h("p", { class: name === "text_delta" ? "said" : "said dim" }, data.text));
        if (view.childElementCount > LINES_KEPT) view.firstElementChild?.remove();
      });
      [after, previous] = [number, name];
    }
  };
  persist(signal, follow, (reason) => view.append(reason));
  return [h("h2", {}, "Conversation"), view];
}
