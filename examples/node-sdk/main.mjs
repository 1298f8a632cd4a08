// Runs a workflow once, and then for each of several texts. Install the package droveway, and run `node main.mjs`.

import { Client } from "droveway";

const client = new Client();
const workflow = new URL("count.yaml", import.meta.url);

const { words } = await client.run(workflow, { text: "the flock takes the road" }, { progress: true });
console.log(`The text has ${words} words.`);

const rows = ["sheep may graze", "drovers walk", "rest"].map((text) => ({ text }));
const batch = await client.submitBatch(workflow, rows);
await client.waitBatch(batch);
for await (const { inputs, outputs, error } of client.exportBatch(batch)) {
  console.log(`${outputs ? outputs.words : error?.message}: ${inputs.text}`);
}

await client.close();
