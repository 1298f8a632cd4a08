// The client's process: how it is set up, how it ends, and what happens if it dies.

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { Denied, Unavailable } from "droveway";
import { clientOf, ECHO, EXAMPLES, expression, folderWith, GATE, outputOf, projectWith } from "./support.mjs";
import { SERVER, startProgram, test, untilWaiting } from "./support.mjs";

const NAP = JSON.stringify({ nodes: { nap: { sleep: "300ms" } } });

function readIfThere(path) {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/** The ids of the bridges that this process has started. */
function bridges() {
  const isChild = (id) => readIfThere(`/proc/${id}/status`).includes(`\nPPid:\t${process.pid}\n`);
  const isBridge = (id) => readIfThere(`/proc/${id}/cmdline`).split("\0")[1] === "bridge";
  return readdirSync("/proc").map(Number).filter(isChild).filter(isBridge);
}

test("the first call starts one process, and `close` ends it", async (t) => {
  const client = clientOf(t);
  assert.deepEqual(bridges(), []);
  const values = Array.from({ length: 20 }, (_, value) => ({ value }));
  assert.deepEqual(await Promise.all(values.map((inputs) => client.run(ECHO, inputs))), values);
  assert.equal(bridges().length, 1);
  await Promise.race([client.close(), client.close()]);
  assert.deepEqual(bridges(), []);
});

test("`close` fails a call that is open, and the client works again", async (t) => {
  const client = clientOf(t);
  const id = await client.submit(GATE);
  const events = client.events(id, { follow: true });
  while ((await events.next()).value.type !== "droveway.node.waiting");
  await client.close();
  await assert.rejects(events.next(), { name: "Unavailable", message: /client was closed/ });
  await client.approve(id, "gate");
  assert.equal((await client.wait(id)).status, "succeeded");
});

test("a process that dies fails its calls, and the next one goes on with the run", async (t) => {
  const client = clientOf(t);
  const id = await client.submit(GATE);
  const events = client.events(id, { follow: true });
  while ((await events.next()).value.type !== "droveway.node.waiting");
  process.kill(bridges()[0], "SIGKILL");
  await assert.rejects(events.next(), { name: "Unavailable", message: /killed by SIGKILL/ });
  await untilWaiting(client, id);
  await client.approve(id, "gate");
  assert.equal((await client.wait(id)).status, "succeeded");
});

test("a program waits for its open call, and then exits with no `close`", async () => {
  const program = `
    const { Client } = require("droveway");
    new Client().run(${NAP}).then(async () => console.log(Client === (await import("droveway")).Client));`;
  assert.equal(await outputOf(projectWith({ "main.cjs": program }), "main.cjs"), "true");
});

test("a program stays until its embedded runs have ended", async (t) => {
  const client = clientOf(t, { server: "" });
  for (const ending of ["", "await client.close(); process.exit();"]) {
    const program = `
      import { Client } from "droveway";
      const client = new Client({ server: "" });
      console.log(await client.submit(${NAP}));
      ${ending}`;
    const id = await outputOf(projectWith({ "main.mjs": program }), "main.mjs");
    assert.equal((await client.get(id)).status, "succeeded");
  }
});

test("Ctrl-C reaches only the program, which can still cancel", async () => {
  const program = `
    import { Client } from "droveway";
    const client = new Client();
    const id = await client.submit(${JSON.stringify(GATE)});
    process.once("SIGINT", () => client.cancel(id));
    const waiting = client.wait(id);
    console.log("waiting");
    console.log((await waiting).status);`;
  const { child, ended } = startProgram(projectWith({ "main.mjs": program }), "main.mjs");
  await once(child.stdout, "readable");
  process.kill(-child.pid, "SIGINT");
  const { status, stdout, stderr } = await ended;
  assert.deepEqual([status, stdout], [0, "waiting\ncancelled\n"], stderr);
});

test("a relative path starts at the working folder of the call", async () => {
  const program = `
    import { Client } from "droveway";
    const client = new Client();
    await client.list({ limit: 1 });
    process.chdir("inner");
    console.log((await client.run("echo.yaml", { value: "inside" })).value);`;
  const project = projectWith({ "main.mjs": program, "inner/echo.yaml": JSON.stringify(ECHO) });
  assert.equal(await outputOf(project, "main.mjs"), "inside");
});

test("a binary that is missing or refuses its options is an error", async (t) => {
  const program = `
    import { Client } from "droveway";
    console.log(await new Client().list().catch(String));`;
  const project = projectWith({ "main.mjs": program });
  const said = await outputOf(project, "main.mjs", { DROVEWAY_BINARY: join(project, "absent") });
  assert.match(said, /^Unavailable: cannot start .*absent.* set DROVEWAY_BINARY/);
  await assert.rejects(clientOf(t, { slots: 0 }).list(), { name: "Unavailable", message: /exited with status 2/ });
});

test("the options reach the embedded engine", async (t) => {
  const data = folderWith({ word: "mounted" });
  const options = { server: "", slots: 1, volumes: { data }, allowNet: ["127.0.0.1/32"], limits: { value: "1MiB" } };
  const client = clientOf(t, options);
  const read = { shell: "cat /data/word", volumes: { data: "/data" }, capture: "text" };
  const outputs = await client.run({ nodes: { read }, outputs: { word: expression("nodes.read.output") } });
  assert.deepEqual(outputs, { word: "mounted" });
  const own = createServer((socket) => socket.once("data", () => socket.end("HTTP/1.1 204 No Content\r\n\r\n")));
  await once(own.listen(0, "127.0.0.1"), "listening");
  t.after(() => own.close());
  await client.run({ nodes: { ask: { http: { url: `http://127.0.0.1:${own.address().port}/` } } } });
  await assert.rejects(client.run(ECHO, { value: "x".repeat(2 << 20) }), /limit/);
});

test("a coordinator that is down is passed over, if there is another", async (t) => {
  const down = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  t.after(() => down.close());
  await once(down, "listening");
  const server = [`127.0.0.1:${down.address().port}`, SERVER].filter(Boolean);
  const running = clientOf(t, { server }).run(ECHO, { value: 1 });
  if (SERVER) assert.deepEqual(await running, { value: 1 });
  else await assert.rejects(running, Unavailable);
});

test("the token is used, and is not on the command line", async (t) => {
  const listing = clientOf(t, { token: "a-wrong-token" }).list({ name: "nothing" });
  if (SERVER) await assert.rejects(listing, Denied);
  else assert.deepEqual(await listing, []);
  assert.doesNotMatch(readFileSync(`/proc/${bridges()[0]}/cmdline`, "utf8"), /a-wrong-token/);
});

test("the example counts its words", async () => {
  const project = projectWith({});
  cpSync(join(EXAMPLES, "node-sdk"), project, { recursive: true });
  const lines = (await outputOf(project, "main.mjs")).split("\n");
  assert.deepEqual(lines, ["The text has 5 words.", "3: sheep may graze", "2: drovers walk", "1: rest"]);
});
