// From airalogy-engine's variables and options to those of the bridge.

const { resolve } = require("node:path");
const { Invalid } = require("../errors.js");
const { checkTexts } = require("../requests.js");

/** @import { WorkflowRunOptions as Options } from "../../types/airalogy.js" */
/** @typedef {Record<string, string>} Variables */
/** @typedef {{variables: Variables, options: Options}} Given */

/** @type {(keyof Options)[]} */
const OPTIONS = [
  "allow",
  "assignerRuntime",
  "cpus",
  "debug",
  "fileBridge",
  "image",
  "logFile",
  "maxPasses",
  "memoryMib",
  "nodeIterations",
  "queue",
  "rootfsPath",
  "secrets",
  "timeout",
  "transitionIds",
  "transitionOutputs",
  "workflowId",
];

/** `MAX_TOKENS` and `KEYWORD` do not count, as a call fails if its result holds the value of a secret. */
const CREDENTIAL_WORD = /(KEYS?|TOKEN|SECRETS?|PASSWORDS?|^PASS(WD)?|^PAT|^AUTH(ORIZATION)?|^CREDENTIALS?)$/i;
const BETWEEN_WORDS = /[^A-Za-z]+|(?<=[a-z])(?=[A-Z])/;
const URL_WITH_A_PASSWORD = /:\/\/[^/@:]*:[^/@]+@/;

/** @param {string} name @param {string} value */
function isACredential(name, value) {
  return name.split(BETWEEN_WORDS).some((word) => CREDENTIAL_WORD.test(word)) || URL_WITH_A_PASSWORD.test(value);
}

/**
 * The variables may be left out, and then only their keys tell the options from them.
 * @param {Variables | Options | undefined} first
 * @param {Options | undefined} second
 * @returns {Given}
 */
function splitArguments(first, second) {
  const given = first ?? {};
  if (second === undefined && OPTIONS.some((name) => name in given)) return { variables: {}, options: given };
  return { variables: /** @type {Variables} */ (given), options: second ?? {} };
}

/**
 * @param {Variables} variables
 * @param {string[] | undefined} secretNames
 */
function splitVariables(variables, secretNames) {
  // Programs pass on variables of their own that may be unset.
  const entries = Object.entries(variables).filter(([, value]) => value !== undefined);
  checkTexts(Object.fromEntries(entries), "envVars");
  const missing = secretNames?.find((name) => !Object.hasOwn(variables, name));
  if (missing !== undefined) throw new Invalid(`the option secrets names ${missing}, which is not in envVars`);

  /** @param {[string, string]} entry */
  const isSecret = ([name, value]) => value !== "" && (secretNames?.includes(name) ?? isACredential(name, value));
  return {
    env: Object.fromEntries(entries.filter((entry) => !isSecret(entry))),
    secrets: Object.fromEntries(entries.filter(isSecret)),
  };
}

/** Makes paths absolute for the bridge, and remembers how the caller wrote them. */
class Paths {
  /** @type {Map<string, string>} */
  #written = new Map();

  /** @param {string} path */
  absolute(path) {
    const absolute = resolve(path);
    this.#written.set(absolute, path);
    return absolute;
  }

  /**
   * @param {Options} options
   * @returns {Options}
   */
  inOptions(options) {
    const { rootfsPath, logFile, fileBridge } = options;
    return {
      ...options,
      rootfsPath: rootfsPath && this.absolute(rootfsPath),
      logFile: options.debug ? this.absolute(logFile ?? "protocol_debug.log") : undefined,
      fileBridge: fileBridge && {
        inputs: fileBridge.inputs?.map((input) => ({ ...input, path: input.path && this.absolute(input.path) })),
        outputDir: fileBridge.outputDir ? this.absolute(fileBridge.outputDir) : undefined,
      },
    };
  }

  /**
   * The engine's messages end with a path as it was written.
   * @param {string} message
   */
  restore(message) {
    for (const [absolute, written] of this.#written) {
      if (message.endsWith(`: ${absolute}`)) return message.slice(0, -absolute.length) + written;
    }
    return message;
  }
}

module.exports = { Paths, splitArguments, splitVariables };
