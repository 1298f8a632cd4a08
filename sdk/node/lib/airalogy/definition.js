// The two functions that are synchronous, and so cannot use the bridge.

const { spawnSync } = require("node:child_process");
const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { cannotStart, findBinary } = require("../binary.js");
const { Invalid, Unavailable } = require("../errors.js");

const BAD_INPUT = 2;

/** @type {typeof import("../../types/airalogy.js").parseWorkflowContent} */
function parseWorkflowContent(content) {
  const folder = mkdtempSync(join(tmpdir(), "droveway-"));
  try {
    const file = join(folder, "workflow.aimd");
    writeFileSync(file, content);
    return check(file);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** @param {string} file */
function check(file) {
  const binary = findBinary();
  const done = spawnSync(binary, ["aimd", "check", file, "--json"], { encoding: "utf8", maxBuffer: Infinity });
  if (done.error) throw cannotStart(binary, done.error);
  if (done.status === 0) return JSON.parse(done.stdout);
  const message = done.stderr.trim().replace(/^error: /, "");
  if (done.status === BAD_INPUT) throw new Invalid(message);
  throw new Unavailable(message || `the droveway process ended with ${done.signal ?? done.status}`);
}

/**
 * @param {unknown} value
 * @returns {value is string}
 */
function isAimdWorkflowReference(value) {
  if (typeof value !== "string") return false;
  const ids =
    value
      .trim()
      .match(/^\$\{(.*)\}$/)?.[1]
      .split(".") ?? [];
  if (!ids.every((id) => /^[A-Za-z]\w*$/.test(id))) return false;
  return ids.length > 2 || ids[1] === "status" || ids[1] === "iteration";
}

module.exports = { isAimdWorkflowReference, parseWorkflowContent };
