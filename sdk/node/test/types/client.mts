// What the published types of the client accept, and what they refuse.

import { Client, DrovewayError, type Json, RunFailed, type RunStatus } from "droveway";

interface Inputs {
  who: string;
}
declare const inputs: Inputs;
declare const rows: AsyncIterable<Inputs>;

const client = new Client({ server: ["a:7420", "b:7420"], volumes: { data: new URL("file:///data") } });
const id: string = await client.submit("hello.yaml", inputs, { key: "once", signal: AbortSignal.timeout(1) });
(await client.run({ nodes: {} }, {}, { folder: "." })).greeting satisfies Json;
(await client.run<{ greeting: string }>("@hello")).greeting satisfies string;
(await client.wait(id)).status satisfies RunStatus;
(await client.submitBatch("hello.yaml", rows)) satisfies string;
for await (const line of client.logs(id, { follow: true })) line.stream satisfies "stdout" | "stderr";

declare const error: unknown;
if (error instanceof RunFailed) error.run.error?.exit_code satisfies number | undefined;
if (error instanceof DrovewayError) error.batch satisfies string | undefined;

// @ts-expect-error: a server is a text or a list.
new Client({ server: 7420 });
// @ts-expect-error: a workflow has nodes.
client.submit({ name: "empty" });
// @ts-expect-error: inputs are an object.
client.submit("hello.yaml", "world");
// @ts-expect-error: there is no such option.
client.submit("hello.yaml", {}, { label: {} });
// @ts-expect-error: a label is a text.
client.submit("hello.yaml", {}, { labels: { try: 1 } });
// @ts-expect-error: a row is an object.
client.submitBatch("hello.yaml", ["world"]);
// @ts-expect-error: only a node can be waiting.
client.list({ status: "waiting" });
// @ts-expect-error: a rejection has no value.
client.reject(id, "gate", { value: 1 });
// @ts-expect-error: an output may be any JSON.
(await client.run("hello.yaml")).greeting satisfies string;
for await (const row of client.exportBatch(id)) {
  // @ts-expect-error: a row that has failed has no outputs.
  row.outputs.greeting;
}
for await (const event of client.events(id)) {
  // @ts-expect-error: there is no such event.
  if (event.type === "droveway.run.finished") break;
}
