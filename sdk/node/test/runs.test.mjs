import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { DrovewayError, Invalid, NotFound, RunFailed } from "droveway";
import { collect, ECHO, EXAMPLES, expression, folderWith, GATE } from "./support.mjs";
import { SERVER, sharedClient, test, untilWaiting } from "./support.mjs";

const client = sharedClient();

test("a file runs by its path or its URL", async () => {
  const file = join(EXAMPLES, "hello.yaml");
  assert.deepEqual(await client.run(file, { who: "月" }), { greeting: "Hello, 月" });
  assert.deepEqual(await client.run(pathToFileURL(file)), { greeting: "Hello, world" });
});

test("a task gets its folder, files and secrets, and leaves logs and artifacts", async () => {
  const shell = 'cat /src/a /in/b > /out/both; echo "key $KEY"; printf unfinished >&2';
  const workflow = { nodes: { join: { shell, secrets: ["KEY"] } } };
  const folder = folderWith({ a: "source " });
  const files = { b: join(folderWith({ b: "file" }), "b") };
  const id = await client.submit(workflow, {}, { folder, files, secrets: { KEY: "a-long-secret-value" } });

  const followed = await collect(client.logs(id, { follow: true }));
  assert.deepEqual(followed, [
    { node: "join", attempt: 1, stream: "stdout", text: "key ***" },
    { node: "join", attempt: 1, stream: "stderr", text: "unfinished" },
  ]);
  assert.equal((await client.wait(id)).status, "succeeded");
  assert.deepEqual(await collect(client.logs(id, { node: "join", attempt: 1 })), followed);

  const to = folderWith();
  assert.deepEqual(await client.artifacts(id, to, { folders: [] }), []);
  assert.deepEqual(await client.artifacts(id, to), [join(to, "join")]);
  assert.equal(readFileSync(join(to, "join/both"), "utf8"), "source file");
});

test("a slow reader gets every line of a long log", async () => {
  const id = await client.submit({ nodes: { count: { shell: "seq 5000 | sed s/^/é/" } } });
  await client.wait(id);
  let count = 0;
  for await (const line of client.logs(id)) {
    assert.equal(line.text, `é${++count}`);
    await new Promise(setImmediate);
  }
  assert.equal(count, 5000);
});

test("a run that fails throws an error that carries it", async () => {
  const error = await client.run({ name: "broken", nodes: { quit: { shell: "exit 3" } } }).catch((error) => error);
  assert.ok(error instanceof RunFailed && error instanceof DrovewayError, error);
  assert.equal(error.name, "RunFailed");
  assert.equal(error.run.nodes.quit.error.exit_code, 3);
  assert.match(error.message, new RegExp(`${error.run.id} of broken failed: .*quit`));
});

test("a key gives the same run, which is then listed and deleted", async () => {
  const options = { key: randomUUID(), labels: { test: randomUUID() } };
  const id = await client.submit(ECHO, { value: 1 }, options);
  assert.equal(await client.submit(ECHO, { value: 1 }, options), id);
  await assert.rejects(client.submit(ECHO, { value: 2 }, options), Invalid);
  await client.wait(id);

  const listed = await client.list({ labels: options.labels, name: "echo", status: "succeeded" });
  assert.deepEqual(
    listed.map((run) => run.id),
    [id],
  );
  assert.deepEqual(await client.list({ labels: options.labels, status: "failed" }), []);
  await client.delete(id);
  await assert.rejects(client.get(id), NotFound);
});

test("an approval takes a value, and only for the payload that was seen", async () => {
  const approval = { payload: "How many?", schema: { type: ["integer", "null"] } };
  const id = await client.submit({ nodes: { gate: { approval } } });
  await untilWaiting(client, id);
  const { payload, digest } = (await client.get(id)).nodes.gate.approval;
  assert.equal(payload, "How many?");

  await assert.rejects(client.approve(id, "gate", { value: 1, digest: "0".repeat(64) }), Invalid);
  await client.approve(id, "gate", { value: null, comment: "none", digest });
  const { value, comment } = (await client.wait(id)).nodes.gate.output;
  assert.deepEqual([value, comment], [null, "none"]);
});

test("a run is rejected, resumed and cancelled, and its events tell so", async () => {
  const id = await client.submit(GATE);
  await untilWaiting(client, id);
  await client.reject(id, "gate", { comment: "not today" });
  assert.match((await client.wait(id)).nodes.gate.error.message, /not today/);
  const last = (await collect(client.events(id))).at(-1);
  assert.equal(last.type, "droveway.run.failed");

  await client.resume(id);
  await client.cancel(id);
  assert.equal((await client.wait(id)).status, "cancelled");
  const later = await collect(client.events(id, { after: last.data.sequence }));
  assert.deepEqual([later[0].type, later.at(-1).type], ["droveway.run.resumed", "droveway.run.cancelled"]);
});

test("a signal ends a wait or a stream, and leaves the run", async () => {
  const id = await client.submit(GATE);
  await assert.rejects(client.wait(id, { signal: AbortSignal.abort("early") }), (reason) => reason === "early");
  await assert.rejects(client.wait(id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  const events = client.events(id, { follow: true, signal: AbortSignal.timeout(50) });
  await assert.rejects(collect(events), { name: "TimeoutError" });
  assert.equal((await client.get(id)).status, "running");
  await client.cancel(id, { force: true });
});

test("a signal cancels what `run` has started", async (t) => {
  const labels = { test: randomUUID() };
  const controller = new AbortController();
  const refused = assert.rejects(client.run(GATE, {}, { labels, signal: controller.signal }), { name: "AbortError" });
  let runs = [];
  while (runs.length === 0 && !t.signal.aborted) runs = await client.list({ labels });
  await untilWaiting(client, runs[0].id);
  controller.abort();
  await refused;
  assert.equal((await client.wait(runs[0].id)).status, "cancelled");

  const early = new AbortController();
  const submitting = client.run(GATE, {}, { labels, signal: early.signal });
  early.abort();
  await assert.rejects(submitting, { name: "AbortError" });
  const [newest, older] = await client.list({ labels });
  assert.deepEqual([(await client.wait(newest.id)).status, older.id], ["cancelled", runs[0].id]);
});

test("a workflow is stored on a server, and only there", async () => {
  const name = `echo-${randomUUID()}`;
  const registering = client.register({ ...ECHO, name });
  if (!SERVER) return assert.rejects(registering, { name: "Invalid", message: /DROVEWAY_SERVER/ });
  assert.deepEqual(await registering, { name, version: 1 });
  assert.deepEqual(await client.run(`@${name}:1`, { value: 7 }), { value: 7 });
  await assert.rejects(client.submit(`@${name}:2`), NotFound);
});

test("a wrong call says what is wrong", async () => {
  const invalid = (call, message) => assert.rejects(call, { name: "Invalid", kind: "invalid", message });
  const file = join(folderWith({ "bad.yaml": "nodes:\n  a:\n    ehco: 1\n" }), "bad.yaml");
  await assert.rejects(client.submit(file), { name: "Invalid", line: 3, message: /ehco/ });
  await invalid(client.submit(`${file}.missing`), /bad\.yaml\.missing/);
  await invalid(client.submit({ nodes: { a: { echo: expression("inputs.nothing") } } }), /nothing/);
  await invalid(client.submit(ECHO, { valeu: 1 }), /valeu/);
  await invalid(client.submit(ECHO, [1]), /inputs must be a plain object/);
  await invalid(client.submit(undefined), /a workflow is a path/);
  await invalid(client.submit(file, {}, { folder: "." }), /only for a workflow that is an object/);
  await invalid(client.run(ECHO, {}, { label: {} }), /no option label; there are .*labels/);
  await invalid(client.submit(ECHO, {}, { secrets: { PIN: 1234 } }), /^secrets\.PIN must be a string$/);
  await invalid(client.list({ status: "done" }), /done/);
});
