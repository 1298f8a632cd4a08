// What the tests share. They use the server in DROVEWAY_SERVER, or else the embedded engine.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { after, test as unbounded } from "node:test";
import { Client } from "droveway";

const PATIENCE_MS = 120_000;

export const SERVER = process.env.DROVEWAY_SERVER ?? "";
export const PACKAGE = dirname(createRequire(import.meta.url).resolve("droveway/package.json"));
export const EXAMPLES = resolve(process.env.EXAMPLES ?? join(PACKAGE, "../../examples"));

/** Gives back its input, and needs no container. */
export const ECHO = {
  name: "echo",
  inputs: { value: {} },
  nodes: { echo: { echo: expression("inputs.value") } },
  outputs: { value: expression("nodes.echo.output") },
};

/** Goes on until someone decides. */
export const GATE = {
  name: "gate",
  nodes: { gate: { approval: { payload: "May I?" } } },
};

const scratch = mkdtempSync(join(tmpdir(), "droveway-test-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export function expression(code) {
  return `\${{ ${code} }}`;
}

export function test(name, body) {
  unbounded(name, { timeout: PATIENCE_MS }, body);
}

/** One for all tests of a file, since each start takes time. */
export function sharedClient() {
  const client = new Client();
  after(() => client.close());
  return client;
}

/** It is closed after the test. */
export function clientOf(context, options) {
  const client = new Client(options);
  context.after(() => client.close());
  return client;
}

/** A new folder with these files. */
export function folderWith(files = {}) {
  const folder = mkdtempSync(join(scratch, "folder-"));
  // A task runs as another user.
  chmodSync(folder, 0o755);
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

/** A new folder whose programs can import the package. */
export function projectWith(files) {
  const folder = folderWith(files);
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(PACKAGE, join(folder, "node_modules/droveway"));
  return folder;
}

/** Runs a program in its own process group. `ended` gives its status and what it has printed. */
export function startProgram(folder, file, variables = {}) {
  const env = { ...process.env, ...variables };
  const options = { cwd: folder, env, detached: true, timeout: PATIENCE_MS, killSignal: "SIGKILL" };
  const child = spawn(process.execPath, [file], options);
  const parts = [once(child, "exit"), text(child.stdout), text(child.stderr)];
  const ended = Promise.all(parts).then(([[status], stdout, stderr]) => ({ status, stdout, stderr }));
  return { child, ended };
}

/** Returns what a program prints, and throws unless it succeeds. */
export async function outputOf(folder, file, variables) {
  const { status, stdout, stderr } = await startProgram(folder, file, variables).ended;
  if (status !== 0) throw new Error(`${file} exited with ${status}: ${stderr}`);
  return stdout.trim();
}

export async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Waits until the run asks for a decision. */
export async function untilWaiting(client, id) {
  for await (const event of client.events(id, { follow: true })) {
    if (event.type === "droveway.node.waiting") return;
  }
  throw new Error(`the run ${id} has ended without waiting`);
}
