// From the client's arguments to what the bridge takes.

const { resolve } = require("node:path");
const { fileURLToPath } = require("node:url");
const { Invalid } = require("./errors.js");
const { encode, isPlainObject } = require("./json.js");

/** @import { ClientOptions, Path, SubmitOptions, Workflow } from "../types/index.js" */

/**
 * Refuses a misspelt option, which would else do nothing.
 * @template {object} Options
 * @param {Options} options
 * @param {(keyof Options & string)[]} names
 */
function checkOptions(options, names) {
  if (!isPlainObject(options)) throw new Invalid("the options must be a plain object");
  const unknown = Object.keys(options).find((key) => !names.some((name) => name === key));
  if (unknown !== undefined) throw new Invalid(`there is no option ${unknown}; there are ${names.join(", ")}`);
}

/**
 * The bridge stays in the folder where it began, so it is given no relative path.
 * @param {Path} path
 * @param {string} place
 */
function absolute(path, place) {
  if (path instanceof URL && path.protocol === "file:") return fileURLToPath(path);
  if (typeof path !== "string" || path === "") throw new Invalid(`${place} must be a path or a file: URL`);
  return resolve(path);
}

/** @param {Record<string, Path>} paths @param {string} place */
function eachAbsolute(paths, place) {
  if (!isPlainObject(paths)) throw new Invalid(`${place} must be a plain object of names and paths`);
  return Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, absolute(path, `${place}.${name}`)]));
}

/**
 * @param {ClientOptions} options
 * @returns {import("./bridge-process.js").Settings}
 */
function settingsOf(options) {
  checkOptions(options, ["server", "token", "namespace", "tlsCa", "slots", "volumes", "allowNet", "limits"]);
  const { server, token, namespace, tlsCa, slots, volumes = {}, allowNet = [], limits = {} } = options;
  const flags = [];
  if (server !== undefined) flags.push(`--server=${[server].flat().join(",")}`);
  if (namespace !== undefined) flags.push(`--namespace=${namespace}`);
  if (tlsCa !== undefined) flags.push(`--tls-ca=${absolute(tlsCa, "tlsCa")}`);
  if (slots !== undefined) flags.push(`--slots=${slots}`);
  for (const [name, path] of Object.entries(eachAbsolute(volumes, "volumes"))) flags.push(`--volume=${name}=${path}`);
  for (const range of [allowNet].flat()) flags.push(`--allow-net=${range}`);
  for (const [name, value] of Object.entries(limits)) flags.push(`--limit=${name}=${value}`);
  return { flags, token };
}

/** @param {Workflow} workflow @param {Path | undefined} folder */
function sourceOf(workflow, folder) {
  if (typeof workflow !== "string" && !(workflow instanceof URL)) {
    if (!isPlainObject(workflow)) throw new Invalid('a workflow is a path, "@NAME" or a plain object');
    const text = asYaml(encode(workflow, "workflow"));
    return { text: { text, file_name: "workflow", folder: folder === undefined ? null : absolute(folder, "folder") } };
  }
  if (folder !== undefined) throw new Invalid("the option folder is only for a workflow that is an object");
  if (typeof workflow === "string" && workflow.startsWith("@")) return { stored: workflow.slice(1) };
  return { file: absolute(workflow, "the workflow") };
}

/**
 * A workflow is read as YAML, which refuses or changes a few characters that JSON leaves unescaped.
 * @param {string} json
 */
function asYaml(json) {
  const escaped = (/** @type {string} */ character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return json.replace(/[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g, escaped);
}

/** @param {Workflow} workflow @param {SubmitOptions} options */
function jobOf(workflow, options) {
  checkOptions(options, ["key", "files", "labels", "secrets", "folder", "signal"]);
  const { key, files = {}, labels = {}, secrets = {}, folder } = options;
  checkTexts(labels, "labels");
  checkTexts(secrets, "secrets");
  return { workflow: sourceOf(workflow, folder), key, files: eachAbsolute(files, "files"), labels, secrets };
}

/**
 * The bridge's own refusal would not name the place, and would repeat a secret.
 * @param {Record<string, string>} texts
 * @param {string} place
 */
function checkTexts(texts, place) {
  if (!isPlainObject(texts)) throw new Invalid(`${place} must be a plain object of strings`);
  const wrong = Object.keys(texts).find((name) => typeof texts[name] !== "string");
  if (wrong !== undefined) throw new Invalid(`${place}.${wrong} must be a string`);
}

/** @param {unknown} inputs @param {string} place */
function checkInputs(inputs, place) {
  if (!isPlainObject(inputs)) throw new Invalid(`${place} must be a plain object, with a field for each input`);
}

/**
 * Each field is encoded by itself, so that an error names a place as the caller knows it, such as `inputs.when`.
 * @param {string} call
 * @param {Record<string, unknown>} fields
 */
function requestOf(call, fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  const encoded = given.map(([name, value]) => `"${name}":${encode(value, name)}`);
  return `{"${call}":{${encoded.join(",")}}}`;
}

module.exports = { absolute, checkInputs, checkOptions, checkTexts, jobOf, requestOf, settingsOf, sourceOf };
