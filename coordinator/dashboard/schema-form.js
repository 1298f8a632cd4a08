// A form for a JSON Schema. It gives JSON as text, and the coordinator checks that against the schema.

import { h } from "./dom.js";
import { dim, field, textOf } from "./widgets.js";

/** @import {Content} from "./dom.js" */
/**
 * @typedef {object} Schema
 * @property {string | string[]} [type]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {unknown} [default]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 */
/** @typedef {{view: Content, read: (form: HTMLFormElement) => string | undefined}} Control `read` gives JSON. */
/** @typedef {{name: string, label: string, schema: Schema, isRequired: boolean}} Slot */

/** A long number in a default or a choice keeps its digits. @param {string} text @returns {Schema} */
function parse(text) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (/** @type {unknown} */ (JSON));
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const keep = (_, value, context) =>
    typeof value === "number" && rawJSON && context ? rawJSON(context.source) : value;
  return JSON.parse(text, keep);
}

/** @param {Schema} schema */
const typesOf = (schema) => [schema.type ?? []].flat().filter((type) => type !== "null");

/** @param {Slot} slot @param {string} hint @param {Content} control */
function labelled({ label, schema, isRequired }, hint, control) {
  const notes = [hint, !isRequired && !("default" in schema) && "optional", schema.description].filter(Boolean);
  return [field(label, control), notes.length > 0 && h("p", { class: "hint" }, dim(notes.join("; ")))];
}

/** @param {Slot} slot @param {unknown[]} choices @returns {Control} */
function choiceControl(slot, choices) {
  /** @param {unknown} choice */
  const option = (choice) => {
    const value = JSON.stringify(choice);
    const selected = value === JSON.stringify(slot.schema.default);
    return h("option", { value, selected }, typeof choice === "string" ? choice : value);
  };
  const select = h("select", { name: slot.name }, h("option", { value: "" }), choices.map(option));
  return { view: labelled(slot, "", select), read: (form) => textOf(form, slot.name) || undefined };
}

/** @param {Slot} slot @returns {Control} */
function textControl(slot) {
  const usual = slot.schema.default;
  /** @param {HTMLFormElement} form */
  const read = (form) => {
    const text = textOf(form, slot.name);
    // Whoever clears a default means the empty text.
    return text !== "" || typeof usual === "string" ? JSON.stringify(text) : undefined;
  };
  const box = h("textarea", { name: slot.name, rows: 1 }, typeof usual === "string" && usual);
  return { view: labelled(slot, "", box), read };
}

/** @param {Slot} slot @returns {Control} */
function jsonControl(slot) {
  const types = typesOf(slot.schema);
  const isNumber = types.length > 0 && types.every((type) => type === "integer" || type === "number");
  /** @param {HTMLFormElement} form */
  const read = (form) => {
    const text = textOf(form, slot.name).trim();
    if (text === "") return undefined;
    try {
      JSON.parse(text);
    } catch {
      throw new Error(
        `${slot.label} must be ${isNumber ? "a plain number, such as 1500" : "JSON, with text in quotes"}`,
      );
    }
    return text;
  };
  const box = h("textarea", { name: slot.name, rows: 1 }, JSON.stringify(slot.schema.default));
  return {
    view: labelled(slot, isNumber ? types.join(" or ") : `${types.join(" or ") || "any value"}, as JSON`, box),
    read,
  };
}

/** @param {Slot} slot @param {Record<string, Schema>} properties @returns {Control} */
function objectControl({ name, schema, isRequired }, properties) {
  const members = Object.entries(properties).map(([key, own], at) => {
    const isNeeded = schema.required?.includes(key) ?? false;
    return { key, ...control({ name: `${name}.${at}`, label: key, schema: Object(own), isRequired: isNeeded }) };
  });
  /** @param {HTMLFormElement} form */
  const read = (form) => {
    const given = members.map((member) => ({ key: member.key, json: member.read(form) }));
    const entries = given.filter(({ json }) => json).map(({ key, json }) => `${JSON.stringify(key)}:${json}`);
    return entries.length > 0 || isRequired ? `{${entries.join(",")}}` : undefined;
  };
  return { view: members.map((member) => member.view), read };
}

/** @param {Slot} slot @returns {Control} */
function control(slot) {
  const { schema, label } = slot;
  const type = typesOf(schema).join();
  if (schema.enum) return choiceControl(slot, schema.enum);
  if (type === "boolean") return choiceControl(slot, [true, false]);
  if (type === "string") return textControl(slot);
  // A default may hold more than the properties name.
  if (!schema.properties || "default" in schema) return jsonControl(slot);
  const { view, read } = objectControl(slot, schema.properties);
  return { view: h("fieldset", {}, h("legend", {}, label), view), read };
}

/** @param {string} text The schema. @param {string} label */
export const schemaForm = (text, label) =>
  control({ name: "value", label, schema: Object(parse(text)), isRequired: true });
