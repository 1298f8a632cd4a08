// The list of stored workflows, and one of them with a form that starts it.

import { get, newKey, post } from "../api.js";
import { h } from "../dom.js";
import { address, pageOf, when } from "../format.js";
import { schemaForm } from "../schema-form.js";
import { action, badge, card, form, heading, link, pager, table, textBox } from "../widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Page, Paged, Visit} from "../types.js" */
/** @typedef {{name: string, version: number, registered: number, registered_by: string}} Version */

/** @type {Record<string, (version: Version) => Content>} */
const HISTORY = {
  Registered: ({ registered }) => h("time", {}, when(registered)),
  By: ({ registered_by }) => registered_by,
};

/** @type {Record<string, (version: Version) => Content>} */
const WORKFLOW_COLUMNS = {
  Workflow: ({ name }) => link(pageOf("workflows", name), name),
  Version: ({ version }) => version,
  ...HISTORY,
};

/** @type {Record<string, (version: Version) => Content>} */
const VERSION_COLUMNS = {
  Version: ({ name, version }) => link(pageOf("workflows", name, { version }), `Version ${version}`),
  ...HISTORY,
};

/** @returns {Page} */
export const workflowsPage = () => async (query, signal) => {
  /** @type {Paged<Version>} */
  const list = await get("workflows", query, { signal });
  const none = "No workflow is stored. `droveway register FILE` adds one.";
  const view = () => [
    heading("Workflows"),
    h(
      "div",
      { class: "card" },
      table("Workflows", WORKFLOW_COLUMNS, list.items, ({ name }) => name),
      pager(list, none, (page) => address("#/workflows", { page })),
    ),
  ];
  return { view };
};

/** @param {Version} shown @param {string} schema @param {string} key */
function startForm({ name, version }, schema, key) {
  const inputs = schemaForm(schema, "Inputs");
  /** @param {HTMLFormElement} filled */
  const start = async (filled) => {
    const { id } = await post("workflow/start", { name, version, inputs: inputs.read(filled), key });
    location.hash = pageOf("runs", id);
  };
  const hasInputs = Object.keys(JSON.parse(schema).properties).length > 0;
  // A new version with the same inputs keeps what has been typed.
  return form(
    schema,
    hasInputs && inputs.view,
    h("p", {}, action(`Start version ${version}`, start, { primary: true })),
  );
}

/** @param {Visit} visit @returns {Page} */
export function workflowPage({ me, id: name }) {
  const key = newKey();
  return async (query, signal) => {
    /** @type {{shown: Version, text: string, schema: string, versions: Paged<Version>}} */
    const { shown, text, schema, versions } = await get("workflow", { ...query, name }, { signal });
    const history = card(
      "Versions",
      table("Table of versions", VERSION_COLUMNS, versions.items, ({ version }) => version),
      pager(versions, "", (page) => pageOf("workflows", name, { ...query, page })),
    );
    const view = () => [
      heading(
        name,
        badge("pending", `version ${shown.version}`),
        link(address("#/runs", { workflow: name }), "Its runs"),
      ),
      h(
        "div",
        { class: "columns" },
        h("div", {}, me.submits && card("Start a run", startForm(shown, schema, key)), history),
        card("Definition", textBox("Text", text)),
      ),
    ];
    return { view };
  };
}
