import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { assignVariable, isAimdWorkflowReference, migrateSchema, parseProtocol } from "droveway/airalogy";
import { parseWorkflowContent, runWorkflow, runWorkflowTransition, validateVariables } from "droveway/airalogy";
import { EXAMPLES, folderWith, outputOf, PACKAGE, projectWith, test } from "./support.mjs";

const { imageFor, needsScience } = createRequire(import.meta.url)(join(PACKAGE, "lib/airalogy/image.js"));

const TITRATION = join(EXAMPLES, "airalogy/titration");
const DILUTION = join(EXAMPLES, "airalogy/dilution");

const READER = `version: airalogy.workflow.v1
id: reader
nodes: [{id: a, protocol: none}]
assigners: [{id: read, runtime: python, entrypoint: "read.py:read"}]
transitions: [{id: read, from: a, to: a, run: read, inputs: {name: "\${a.var.name}"}}]
`;

const sample = (volume) => ({ sample: { data: { var: { volume_ml: volume } } } });

test("a protocol is parsed, validated, assigned and migrated", async () => {
  const parsed = await parseProtocol(TITRATION, { timeout: 60 });
  assert.equal(parsed.data.meta_data.id, "acid_titration");

  const assigned = await assignVariable(
    TITRATION,
    "molarity",
    { volume_ml: 20, titrant_molarity: 0.1 },
    { timeout: 60 },
  );
  assert.deepEqual(assigned.data.assigned_fields, { molarity: 0.08 });

  const validated = await validateVariables(TITRATION, { sample_id: "S-1", titrant_molarity: 0.1, volume_ml: 51 });
  assert.equal(validated.success, true);
  assert.deepEqual(
    validated.data.errors.map((error) => error.loc),
    [["volume_ml"]],
  );

  const operations = [{ op: "rename", from: "var.old", to: "var.new" }];
  const manifest = { version: "airalogy.migration.v1", from: "1.0.0", to: "2.0.0", operations };
  const migrated = await migrateSchema(TITRATION, { var: { old: new Date(0) } }, manifest);
  assert.deepEqual(migrated.data.data, { var: { new: "1970-01-01T00:00:00.000Z" } });
});

test("a workflow runs whole or by transition", async () => {
  const whole = await runWorkflow(DILUTION, sample(400), { maxPasses: 2 });
  assert.equal(whole.data.records.sample.data.var.volume_ml, 100);
  const skipped = await runWorkflowTransition(join(DILUTION, "workflow.aimd"), "dilute", sample(10), undefined, {});
  assert.equal(skipped.data.skipped_transitions.length, 1);
  const unknown = await runWorkflowTransition(DILUTION, "boil", {});
  assert.deepEqual(unknown, { success: false, message: "workflow transition not found: boil" });
});

test("variables that look like credentials are secrets, unless the caller says otherwise", async () => {
  const code = "import os\ndef read(name):\n    return {'value': os.environ[name]}\n";
  const folder = folderWith({ "workflow.aimd": READER, "read.py": code });
  const variables = { API_KEY: "a-long-credential", MAX_TOKENS: "1000", EMPTY_KEY: "", UNSET: undefined };
  const read = (name, options) => runWorkflow(folder, { a: { data: { var: { name } } } }, variables, options);
  const seen = (result) => result.data?.transition_outputs.read?.value;

  assert.equal(seen(await read("MAX_TOKENS")), "1000");
  Object.assign(variables, { DB_PASS: "another-credential", tokenValue: "a-third-one", DB: "pg://me:a-fourth@h" });
  for (const name of ["DB_PASS", "tokenValue", "DB"]) assert.match((await read(name)).message, /secret/);
  const leaking = await read("API_KEY");
  assert.equal(leaking.success, false);
  assert.match(leaking.message, /secret/);
  assert.doesNotMatch(JSON.stringify(leaking), /a-long-credential/);
  assert.equal(seen(await read("API_KEY", { secrets: [], allow: [] })), "a-long-credential");
  await assert.rejects(read("API_KEY", { secrets: ["OTHER"] }), /OTHER, which is not in envVars/);
});

test("relative paths follow the working folder, in a CommonJS program that then exits", async () => {
  const program = `
    const { assignVariable, parseProtocol } = require("droveway/airalogy");
    const variables = { AIRALOGY_BASE_URL: "unused", AIRALOGY_API_KEY: "not-a-real-key" };
    const id = "airalogy.id.file.readings.csv";
    const fileBridge = { inputs: [{ id, path: "readings.csv" }], outputDir: "charts" };
    parseProtocol("absent").catch(async () => {
      process.chdir("inner");
      const options = { fileBridge, debug: true };
      const result = await assignVariable(${JSON.stringify(TITRATION)}, "curve", { readings: id }, variables, options);
      console.log(JSON.stringify(result));
    });`;
  const readings = readFileSync(join(EXAMPLES, "airalogy/readings.csv"));
  const project = projectWith({ "main.cjs": program, "inner/readings.csv": readings });
  const { files } = JSON.parse(await outputOf(project, "main.cjs"));
  assert.equal(dirname(files[0].path), join(project, "inner/charts"));
  assert.match(readFileSync(files[0].path, "utf8"), /^<svg/);
  assert.match(readFileSync(join(project, "inner/protocol_debug.log"), "utf8"), /curve/);
});

test("a wrong path is thrown as it was written", async () => {
  const throws = (call, message) => assert.rejects(call, { message });
  const fileBridge = { inputs: [{ id: "a", path: "./absent.csv" }] };
  await throws(parseProtocol("./absent"), "protocol_path must be a directory: ./absent");
  await throws(runWorkflow("absent.aimd", {}), "workflow_path must be a workflow file: absent.aimd");
  await throws(parseProtocol(TITRATION, { rootfsPath: "no" }), "rootfs_path must be an OCI layout directory: no");
  await throws(parseProtocol(TITRATION, { fileBridge }), "fileBridge input must be a file: ./absent.csv");
});

test("a workflow's text is parsed at once", () => {
  const { id, transitions, raw } = parseWorkflowContent(READER);
  assert.deepEqual([id, transitions[0].from, raw], ["reader", ["a"], READER]);
  assert.throws(() => parseWorkflowContent("version: 2"), { message: "workflow.version must be a non-empty string" });
  assert.throws(() => parseWorkflowContent("a: ["), { message: /^Invalid workflow YAML: / });
});

test("references are told from other values", () => {
  const reference = (path) => `\${${path}}`;
  const good = ["a.var.x", "t.outputs.b.c_1", "a.status", "a.iteration"].map(reference);
  const bad = ["", "a", "a.var", "status", "a.var.", "a.var.0", "a.var.x y", "_a.var.x"].map(reference);
  const others = [`${good[0]}${good[0]}`, `x${good[0]}`, "a.var.x", 1, null, [good[0]]];
  const padded = ` ${good[0]}\n`;
  assert.deepEqual([...good, padded, ...bad, ...others].filter(isAimdWorkflowReference), [...good, padded]);
});

test("the large image is chosen only for code that imports its libraries", async () => {
  const needing = [
    "import numpy as np",
    "\ufeffimport os, scipy.stats\r\n",
    "def f():\n\tfrom PIL import Image",
    "from Bio.Seq import (\n  Seq,\n)",
    "import os; import pandas",
    "try: import openai",
    "import os, \\\n  dashscope",
    "from airalogy import convert",
  ];
  const plain = ["import numpy_like", "from . import numpy", "# import numpy", "We import numpy.", "import os # , PIL"];
  assert.deepEqual([...needing, ...plain].filter(needsScience), needing);

  const nested = folderWith({ "flow.aimd": "", "lib/plot.py": "import matplotlib" });
  assert.equal(await imageFor(join(nested, "flow.aimd")), "airalogy-science");
  assert.equal(await imageFor(folderWith({ "protocol.aimd": "```assigner\nimport scipy\n```" })), "airalogy-science");
  const unrelated = { "notes.txt": "import numpy", "env/pyvenv.cfg": "", "env/a.py": "import numpy" };
  assert.equal(await imageFor(folderWith(unrelated)), "airalogy");
});
