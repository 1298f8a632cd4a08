// Finds the `droveway` command.

const { existsSync } = require("node:fs");
const { join } = require("node:path");
const { Unavailable } = require("./errors.js");

function findBinary() {
  if (process.env.DROVEWAY_BINARY) return process.env.DROVEWAY_BINARY;
  const bundled = join(__dirname, "..", "bin", "droveway");
  return existsSync(bundled) ? bundled : "droveway";
}

/** @param {string} binary @param {Error} cause */
function cannotStart(binary, cause) {
  const wayOut = "Put the droveway command on the PATH, or set DROVEWAY_BINARY to its path";
  return new Unavailable(`cannot start ${binary}: ${cause.message}. ${wayOut}`, { cause });
}

module.exports = { cannotStart, findBinary };
