// What the published types of the Airalogy functions accept, and what they refuse.

import {
  type AimdWorkflowField,
  assignVariable,
  isAimdWorkflowReference,
  migrateSchema,
  type ProtocolResult,
  parseProtocol,
  parseWorkflowContent,
  runWorkflow,
  runWorkflowTransition,
} from "droveway/airalogy";

(await parseProtocol("titration")) satisfies ProtocolResult;
await parseProtocol("titration", { timeout: 5 });
await parseProtocol("titration", undefined, { timeout: 5 });
await assignVariable("titration", "molarity", {}, { API_KEY: "k" }, { allow: [], secrets: ["API_KEY"] });
await runWorkflow("dilution", {}, { maxPasses: 3, assignerRuntime: "local" });
parseWorkflowContent("") satisfies AimdWorkflowField;

declare const value: unknown;
if (isAimdWorkflowReference(value)) value satisfies string;

// @ts-expect-error: the data is missing.
assignVariable("titration", "molarity");
// @ts-expect-error: a variable is a text.
parseProtocol("titration", { RETRIES: 3 }, {});
// @ts-expect-error: a migration takes no variables.
migrateSchema("titration", {}, {}, { API_KEY: "k" });
// @ts-expect-error: one transition has no passes.
runWorkflowTransition("dilution", "dilute", {}, { maxPasses: 3 });
