// Makes an Airalogy call. All share one bridge, which the DROVEWAY_ variables configure.

const { Bridge } = require("../bridge.js");
const { Invalid } = require("../errors.js");
const { requestOf } = require("../requests.js");
const { imageFor } = require("./image.js");
const { Paths, splitVariables } = require("./options.js");

const bridge = new Bridge({ flags: [] });

/**
 * Values pass through the built-in JSON functions, as programs written for the engine expect: a `Date` becomes its
 * text, and no result holds a `bigint`.
 * @param {string} packagePath
 * @param {object} operation
 * @param {import("./options.js").Given} given
 * @returns {Promise<import("../../types/airalogy.js").ProtocolResult>}
 */
async function perform(packagePath, operation, given) {
  const paths = new Paths();
  const path = paths.absolute(packagePath);
  const { allow = ["*"], secrets, queue, ...options } = paths.inOptions(given.options);
  const variables = splitVariables(given.variables, secrets);
  const fields = JSON.parse(JSON.stringify({ path, operation, ...variables, allow, queue, options }));
  if (!options.image && !options.rootfsPath) fields.options.image = await imageFor(path);
  try {
    return await bridge.call(requestOf("airalogy", fields), { parse: JSON.parse });
  } catch (error) {
    throw error instanceof Invalid ? new Invalid(paths.restore(error.message)) : error;
  }
}

module.exports = { perform };
