// Usage: conformance.mjs CASE.json. Makes the call of one case for tests/conformance.py, and prints its result.

import { readFileSync } from "node:fs";
import airalogy from "droveway/airalogy";

const LEADING = {
  parseProtocol: [],
  assignVariable: ["varName", "dependentData"],
  validateVariables: ["vars"],
  runWorkflow: ["records"],
  runWorkflowTransition: ["transitionId", "records"],
};

const { operation, path, arguments: given } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const leading = LEADING[operation].map((name) => given[name]);
const trailing = [given.envVars, given.options].filter((argument) => argument !== undefined);
const result = await airalogy[operation](path, ...leading, ...trailing).catch((error) => ({ thrown: error.message }));
console.log(JSON.stringify(result));
