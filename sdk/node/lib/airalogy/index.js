// The functions of airalogy-engine.

const { perform } = require("./call.js");
const { isAimdWorkflowReference, parseWorkflowContent } = require("./definition.js");
const { splitArguments } = require("./options.js");

/** @import { SandboxOptions, WorkflowRunOptions, WorkflowTransitionOptions } from "../../types/airalogy.js" */
/** @import { Variables } from "./options.js" */
/** @typedef {Record<string, unknown>} Fields */

/**
 * @param {string} protocolPath
 * @param {Variables | SandboxOptions} [envVars]
 * @param {SandboxOptions} [options]
 */
async function parseProtocol(protocolPath, envVars, options) {
  return perform(protocolPath, { parse: {} }, splitArguments(envVars, options));
}

/**
 * @param {string} protocolPath
 * @param {string} varName
 * @param {Fields} dependentData
 * @param {Variables | SandboxOptions} [envVars]
 * @param {SandboxOptions} [options]
 */
async function assignVariable(protocolPath, varName, dependentData, envVars, options) {
  return perform(protocolPath, { assign: { var: varName, data: dependentData } }, splitArguments(envVars, options));
}

/**
 * @param {string} protocolPath
 * @param {Fields} vars
 * @param {Variables | SandboxOptions} [envVars]
 * @param {SandboxOptions} [options]
 */
async function validateVariables(protocolPath, vars, envVars, options) {
  return perform(protocolPath, { validate: { data: vars } }, splitArguments(envVars, options));
}

/**
 * @param {string} protocolPath
 * @param {Fields} data
 * @param {Fields} manifest
 * @param {SandboxOptions} [options]
 */
async function migrateSchema(protocolPath, data, manifest, options = {}) {
  return perform(protocolPath, { migrate: { data, manifest } }, { variables: {}, options });
}

/**
 * @param {string} workflowPath
 * @param {Fields} records
 * @param {Variables | WorkflowRunOptions} [envVars]
 * @param {WorkflowRunOptions} [options]
 */
async function runWorkflow(workflowPath, records, envVars, options) {
  return perform(workflowPath, { run_workflow: { records } }, splitArguments(envVars, options));
}

/**
 * @param {string} workflowPath
 * @param {string} transitionId
 * @param {Fields} records
 * @param {Variables | WorkflowTransitionOptions} [envVars]
 * @param {WorkflowTransitionOptions} [options]
 */
async function runWorkflowTransition(workflowPath, transitionId, records, envVars, options) {
  return perform(workflowPath, { run_transition: { id: transitionId, records } }, splitArguments(envVars, options));
}

module.exports = {
  assignVariable,
  isAimdWorkflowReference,
  migrateSchema,
  parseProtocol,
  parseWorkflowContent,
  runWorkflow,
  runWorkflowTransition,
  validateVariables,
};
