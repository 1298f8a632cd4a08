// Uses the dashboard in headless Chromium. `dashboard.rs` starts the cluster, and gives the arguments.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import net from "node:net";

const [binary, modules, port, runs, screenshots] = process.argv.slice(2);
const { chromium } = createRequire(modules)("playwright-core");
const cli = (...args) => execFileSync(binary, args, { encoding: "utf8", maxBuffer: 1 << 28, stdio: "pipe" }).trim();
const state = (id) => JSON.parse(cli("get", id, "--json"));
const listening = (server) => new Promise((done) => server.listen(0, "127.0.0.1", () => done(server.address().port)));
function submit(workflow, ...args) {
  fs.writeFileSync("w.json", JSON.stringify(workflow));
  return cli("submit", "w.json", ...args);
}

// The browser comes through this, so that its connection can be cut.
const line = { isCut: false, sockets: new Set() };
const relay = net.createServer((inner) => {
  if (line.isCut) return inner.destroy();
  const outer = net.connect(Number(port), "127.0.0.1");
  for (const [from, to] of [
    [inner, outer],
    [outer, inner],
  ]) {
    line.sockets.add(from.on("error", () => {}).on("close", () => to.destroy()));
    from.pipe(to);
  }
});
const origin = `http://127.0.0.1:${await listening(relay)}`;

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const context = await browser.newContext({ viewport: { width: 1280, height: 760 } });
context.setDefaultTimeout(60_000);
const page = await context.newPage();
const faults = [];
let loads = 0;
page.on("load", () => loads++);
page.on("pageerror", (error) => faults.push(error.stack));
page.on(
  "console",
  (message) =>
    message.type() === "error" && !/Failed to load resource/.test(message.text()) && faults.push(message.text()),
);
page.on("request", (request) => new URL(request.url()).origin !== origin && faults.push(request.url()));
page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push(dialog.message())));

const see = (text, within = "body") => page.locator(within).getByText(text).first().waitFor();
const link = (name) => page.getByRole("link", { name }).first();
const button = (name) => page.getByRole("button", { name }).first();
const visit = (route) => page.goto(`${origin}/#/${route}`);
const shoot = (name) => screenshots && page.screenshot({ path: `${screenshots}/${name}.png` });
async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}
async function step(name, work) {
  const began = Date.now();
  await work().catch(async (error) => {
    console.error(`${name} failed on this page:\n${await page.innerText("body")}\n`, faults);
    throw error;
  });
  assert.deepEqual(faults, []);
  console.log(`${name}: ${Date.now() - began} ms`);
}

await step("sign in", async () => {
  await page.goto(origin);
  await signIn("dw_wrong");
  await see("does not know this token");
  await shoot("sign-in");
  await signIn(process.env.DROVEWAY_TOKEN);
  await see("No runs yet");
});

await step("watch a run, read its log and approve it", async () => {
  const id = submit({
    name: "nightly-report",
    labels: { team: "data" },
    nodes: {
      fetch: {
        shell: "echo 'fetching 3 sources'; sleep 1; echo '1,204 rows written' >&2; echo 1204; echo a > /out/rows.csv",
        capture: "text",
      },
      transform: { needs: ["fetch"], map: [...Array(24).keys()], shell: "sleep 0.1" },
      validate: {
        needs: ["fetch"],
        shell: "test $DROVEWAY_ATTEMPT = 2 || { echo 'timed out'; exit 1; }; echo 'schema is valid'",
        retry: { attempts: 2 },
      },
      review: { needs: ["transform", "validate"], approval: { payload: { rows: 1204, to: "warehouse" } } },
      publish: { needs: ["review"], shell: "echo published" },
    },
  });
  await link("nightly-report").click();
  await link("review, waiting").waitFor();
  await link("validate, succeeded").click();
  await see("schema is valid", "[role=log]");
  await shoot("run");
  await link("Attempt 1").click();
  await see("timed out", "[role=log]");
  await link("Timeline").click();
  await see("24 of 24");
  await shoot("timeline");
  await link("Runs").click();
  await see("review: waiting for approval");
  await link("Approvals").click();
  await see("warehouse");
  await shoot("approvals");
  await button("Approve").focus();
  await page.keyboard.press("Enter");
  await see("Nothing waits");
  await visit(`runs/${id}`);
  await link("publish, succeeded").waitFor();
  assert.equal(state(id).nodes.review.output.actor, "admin");
  assert.equal(loads, 1);
});

await step("approve a child run with a value", async () => {
  const gate = { approval: { schema: { type: "integer", maximum: 5 } } };
  fs.writeFileSync("asking.json", JSON.stringify({ name: "asking", nodes: { gate } }));
  cli("register", "asking.json");
  const id = submit({ name: "caller", nodes: { ask: { call: "asking" } } });
  await visit(`runs/${id}`);
  await link("ask, running").click();
  const { child } = state(id).nodes.ask;
  await page.getByRole("link", { name: child }).click();
  await link("gate, waiting").click();
  await page.getByLabel("Value", { exact: true }).fill("6");
  await button("Approve").click();
  await see("does not fit");
  await page.getByLabel("Value", { exact: true }).fill("3");
  await button("Approve").click();
  await link("gate, succeeded").waitFor();
  assert.equal(state(child).nodes.gate.output.value, 3);
  cli("workflow", "rm", "asking");
});

await step("follow a log, cancel, resume and reject", async () => {
  const id = submit({
    name: "slow",
    nodes: {
      a: { shell: "test $DROVEWAY_ATTEMPT = 1 || exit 0; while sleep 0.2; do echo tick $((++n)); done" },
      gate: { needs: ["a"], approval: {} },
    },
  });
  await visit(`runs/${id}?path=a`);
  await see("tick 1", "[role=log]");
  await see(`tick ${(await page.getByRole("log").innerText()).split("\n").length + 3}`, "[role=log]");
  await button("Cancel run").click();
  await link("a, cancelled").waitFor();
  await button("Resume").click();
  await link("gate, waiting").click();
  await page.getByLabel("Comment").fill("not today");
  await button("Reject").click();
  await link("gate, failed").waitFor();
  assert.match(state(id).nodes.gate.error.message, /not today/);
});

await step("markup stays text, and an artifact only downloads", async () => {
  const markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
  const shell = 'echo "$M" | tee /out/index.html';
  const id = submit({
    name: markup,
    labels: { note: markup },
    nodes: { a: { shell, env: { M: markup }, capture: "text" } },
  });
  await visit("runs");
  await link(markup).click();
  await link("a, succeeded").click();
  await see(markup, "[role=log]");
  assert.equal(await page.getByText(markup).count(), 4);
  assert.equal(await page.locator("main img, main script").count(), 0);
  const [saved, answer] = await Promise.all([
    page.waitForEvent("download"),
    page.waitForResponse(/api\/blobs/),
    button("a.tar").click(),
  ]);
  assert.equal(
    execFileSync("tar", ["-xOf", await saved.path(), "--wildcards", "*index.html"])
      .toString()
      .trim(),
    markup,
  );
  assert.equal(answer.headers()["content-disposition"], "attachment");
  await visit(`runs/${id}?path=${encodeURIComponent(markup)}`);
  await see(`the run has no node \`${markup}`);
});

await step("another site can do nothing", async () => {
  const id = submit({ name: "train-model", nodes: { fit: { echo: 1, queue: "gpu" } } });
  await visit(`runs/${id}`);
  await see("no worker serves queue gpu");
  const target = `${origin}/api/runs/${id}/cancel`;
  const html = `<form method=post action=${target}><button>Go</button></form><iframe src=${origin}></iframe>`;
  const site = http.createServer((_, answer) => answer.setHeader("content-type", "text/html").end(html));
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${await listening(site)}`);
  assert.equal(await other.frameLocator("iframe").locator("header.top, form.sign-in").count(), 0);
  const attempt = ([url, token]) =>
    fetch(url, { method: "POST", headers: { authorization: `Bearer ${token}` } }).then(
      () => "sent",
      () => "blocked",
    );
  assert.equal(await other.evaluate(attempt, [target, process.env.DROVEWAY_TOKEN]), "blocked");
  await other.getByRole("button").click();
  await other.getByText("carries no token").waitFor();
  await other.close();
  assert.equal(state(id).status, "running");
});

await step("agents, schedules and the cluster", async () => {
  fs.writeFileSync("agent.yaml", "nodes: {agent: {agent: {prompt: 'Leave a note for the team.'}}}");
  cli("session", "create", "agent.yaml");
  await link("Agents").click();
  await see("pending approval");
  await shoot("agents");
  await link("Leave a note").click();
  await see("It asks to", "[role=log]");
  await button("Approve").click();
  await see("The note is in <b>note.txt</b>.", "[role=log]");
  await shoot("conversation");
  fs.writeFileSync(
    "s.yaml",
    "{name: backup, schedule: {cron: '0 3 * * *', timezone: Europe/Oslo}, nodes: {a: {echo: 1}}}",
  );
  cli("schedule", "apply", "s.yaml");
  await link("Schedules").click();
  await see("Europe/Oslo");
  await shoot("schedules");
  await link("Cluster").click();
  await see("worker-0");
  await see("no worker", "table");
  await page.getByRole("img", { name: "Backlog: 1 now" }).waitFor();
  await page.getByLabel("Theme").selectOption("dark");
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(18, 21, 26)");
  await shoot("cluster");
  await page.getByLabel("Theme").selectOption("light");
});

await step("a lost connection is shown, and the page catches up", async () => {
  await link("Runs").click();
  await see("train-model");
  await shoot("runs");
  line.isCut = true;
  for (const socket of line.sockets) socket.destroy();
  await see("connection to the coordinator is lost");
  submit({ name: "meanwhile", nodes: { a: { echo: 1 } } }, "--wait");
  line.isCut = false;
  await see("meanwhile");
  await page.getByText("is lost").waitFor({ state: "hidden" });
});

fs.writeFileSync("batch.jsonl", "{}\n".repeat(Number(runs)));
submit({ name: "bulk", nodes: { a: { value: 1 } } }, "--batch", "batch.jsonl", "--wait");
const wide = submit({ name: "wide", nodes: { each: { map: [...Array(10_000).keys()], echo: 1 } } });
cli("wait", wide);
await visit("schedules");
await see("Europe/Oslo");
await step(`the list of ${runs} runs`, async () => {
  await visit("runs");
  await link("Older runs").waitFor();
});
await step("a filter that passes over all of them", async () => {
  await page.getByLabel("Name or id").fill("nightly");
  await page.keyboard.press("Enter");
  await link("nightly-report").waitFor();
  assert.equal(await page.locator("tbody tr").count(), 1);
});
await step("a run with a map of 10,000", async () => {
  await visit(`runs/${wide}`);
  await see("10,000 of 10,000");
});
await step("a page of its items", async () => {
  await link("each, succeeded").click();
  await see("10,000 succeeded");
  assert.equal(await page.locator(".timeline tbody tr").count(), 50);
});
await shoot("map");

await step("a token that expires is shown, and the link survives it", async () => {
  await button("Sign out").click();
  await signIn(cli("token", "create", "viewer", "--role", "read", "--ttl", "10s"));
  await see("viewer");
  await link("Cluster").click();
  await see("only for the namespace default");
  await visit(`runs/${wide}`);
  await see("the token viewer has expired");
  await signIn(process.env.DROVEWAY_TOKEN);
  await see("10,000 of 10,000");
});

await browser.close();
process.exit(0);
