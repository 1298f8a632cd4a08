// Each page and each action, from the keyboard.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import {
  adminToken,
  cli,
  expression,
  finish,
  launch,
  openTab,
  origin,
  range,
  review,
  signedInTab,
  state,
  step,
  submit,
  until,
  withFile,
} from "./harness.mjs";
import { followTheMainPath } from "./main-path.mjs";

const context = await launch();
const tab = await openTab(context);
const { page, see, link, button, card, visit, press, signIn } = tab;
const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";
const idInAddress = () => page.url().split("/").at(-1).split("?")[0];

async function saved(control) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(control)]);
  return download.path();
}

await page.goto(origin);
await signIn("dw_wrong");
await see("does not know this token");
await review(page, "sign-in");
await signIn(adminToken);
await see("No runs yet");

await step("the main path", () => followTheMainPath(tab, press, (name) => review(page, name)));

await step("a step's task, usage and services, and running again from it", async () => {
  const services = { helper: { image: "base", args: ["sleep", "100"] } };
  const work = { run: ["echo", "two words"], with: { n: 7 }, env: { MODE: "fast" }, services, needs: ["first"] };
  const id = submit({ nodes: { first: { shell: "echo > /out/a" }, work } });
  await visit(`runs/${id}?path=work`);
  await link("work, succeeded").waitFor();
  await see("echo 'two words'");
  const task = await card("Task").innerText();
  for (const part of [/Image\sbase/, /"n": 7/, /\/in\/first/, /MODE=fast/, /helper\sbase\ssleep 100/])
    assert.match(task, part);
  assert.match(await page.getByRole("group", { name: "Attempts" }).innerText(), /\d+ ms\s[\d.]+ [KM]iB/);
  assert.equal(fs.readFileSync(await saved(button("Download the log")), "utf8"), "two words\n");
  await press(button("Run again from here"));
  await link("Attempt 2").waitFor();
  assert.equal(state(id).nodes.first.attempts, 1);
  await press(button("Zoom out"));
  await press(button("Fit"));
});

await step("a child run, and an approval with a form", async () => {
  const properties = {
    amount: { type: "integer", minimum: 5 },
    urgent: { type: "boolean" },
    note: { type: "string", default: "as agreed" },
    tags: { type: "array" },
  };
  const schema = { type: "object", properties, required: ["amount"] };
  withFile({ name: "asking", nodes: { gate: { approval: { schema } }, last: { needs: ["gate"], approval: {} } } }, [
    "register",
  ]);
  const id = submit({ name: "caller", nodes: { ask: { call: "asking" } } });
  await visit(`runs/${id}`);
  await press(link("ask, running"));
  await see("It calls the run");
  const { child } = state(id).nodes.ask;
  await press(card("Details").getByRole("link", { name: child }));
  await press(link("gate, waiting"));
  for (const [amount, refusal] of [
    ["1,500", "amount must be a plain number"],
    ["4", "does not fit"],
  ]) {
    await page.getByLabel("amount").fill(amount);
    await press(button("Approve"));
    await see(refusal);
  }
  await page.getByLabel("amount").fill("9007199254740993");
  await page.getByLabel("urgent").selectOption("true");
  await review(page, "approval-form");
  await press(button("Approve"));
  await link("gate, succeeded").waitFor();
  await see('"amount": 9007199254740993');
  assert.match(cli("get", child, "--json"), /"value":\{"amount":9007199254740993,"urgent":true,"note":"as agreed"\}/);
  await press(link("last, waiting"));
  await page.getByLabel("Comment").fill("not today");
  await page.keyboard.press("Enter");
  await press(button("Reject"));
  await link("last, failed").waitFor();
  assert.match(state(child).nodes.last.error.message, /not today/);
  await press(link("The run that called it"));
  await link("ask, failed").waitFor();
  await press(button("Resume"));
  await press(button("Cancel run"));
  await link("ask, cancelled").waitFor();
});

await step("artifacts are a tree, and markup stays text", async () => {
  const picture =
    '<svg xmlns="http://www.w3.org/2000/svg" width="90" height="40" onload="alert(3)"><rect width="90" height="40" fill="teal"/></svg>';
  const shell = `cd /out; mkdir -p site/many; echo "$M" | tee site/index.html; echo "$P" > site/chart.svg; echo > "a $N"
    ln -s site/index.html link; cd site/many; for n in $(seq 100 159); do echo $n > $n; done`;
  const env = { M: MARKUP, P: picture, N: "<img src=x onerror=alert(4)>" };
  const id = submit({ name: MARKUP, labels: { note: MARKUP }, nodes: { a: { shell, env, capture: "text" } } });
  await visit("runs");
  await press(link(MARKUP));
  await press(link("a, succeeded"));
  await see(MARKUP, "[role=log]");
  for (const name of ["a/", "site/", "index.html"]) await press(button(name));
  assert.equal(await page.getByRole("group", { name: "site/index.html" }).innerText(), `${MARKUP}\n`);
  await see("→ site/index.html");
  assert.equal(await page.locator("main img, main script").count(), 0);
  await press(button("chart.svg"));
  const image = page.getByRole("img", { name: "site/chart.svg" });
  await until("the picture is drawn", async () => (await image.evaluate((own) => own.naturalWidth)) === 90);
  assert.match(await image.getAttribute("src"), /^data:/);
  await review(page, "artifacts");
  const answer = page.waitForResponse(/api\/blobs/);
  assert.equal(fs.readFileSync(await saved(button("Download index.html")), "utf8"), `${MARKUP}\n`);
  assert.equal((await answer).headers()["content-disposition"], "attachment");
  assert.match(String(execFileSync("tar", ["-tf", await saved(button("Download tar of a"))])), /site\/many\/159/);
  await press(button("many/"));
  await see("1 to 50 of 60");
  await button("Next").click();
  await button("159").waitFor();
  await visit(`runs/${id}?path=${encodeURIComponent(MARKUP)}`);
  await see(`the run has no node \`${MARKUP}`);
});

await step("a batch shows its causes and rows, resumes and exports", async () => {
  const words = ["=1+1", MARKUP, ...range(58).map(String)];
  fs.writeFileSync("rows.jsonl", words.map((word, n) => JSON.stringify({ word, n })).join("\n"));
  const nodes = {
    flaky: { when: expression("inputs.n < 3"), shell: "test $DROVEWAY_ATTEMPT = 2 || exit 7" },
    odd: { when: expression("inputs.n == 4"), value: expression("1 // 0") },
    slow: { when: expression("inputs.n == 5"), sleep: "1h" },
  };
  const workflow = { name: "scoring", inputs: { word: { type: "string" }, n: { type: "integer" } }, nodes };
  submit({ ...workflow, outputs: { twice: expression("inputs.n * 2") } }, "--batch", "rows.jsonl", "--key", "scoring");
  await press(link("Batches"));
  await see("59 of 60 ended, 4 failed");
  await review(page, "batches");
  await press(link("scoring"));
  assert.match(await page.getByRole("group", { name: "Causes" }).innerText(), /3\sflaky\sexit 7.*\n1\sodd/s);
  await link("Next").click();
  await see('{"word":"57","n":59}');
  await press(link("4 failed"));
  await see("4 in all");
  await see(MARKUP);
  await review(page, "batch");
  await press(button("Resume failed rows"));
  await see("59 of 60 ended, 1 failed");
  await press(button("Cancel batch"));
  await link("1 cancelled").waitFor();
  for (const [name, format] of [
    ["Export CSV", "csv"],
    ["Export JSON Lines", "jsonl"],
  ]) {
    assert.equal(
      fs.readFileSync(await saved(button(name)), "utf8").trim(),
      cli("batch", "export", "scoring", "--format", format),
    );
  }
});

await step("an agent is asked, answered, stopped and hurried", async () => {
  const id = withFile({ nodes: { agent: { agent: { prompt: "Paint the wall." } } } }, ["session", "create"]);
  await visit(`runs/${id}?path=agent`);
  await press(page.getByLabel("Red"), "ArrowDown");
  await review(page, "question");
  await press(button("Answer"));
  await see("Blue it is.", "[role=log]");
  await see("The turn is over", "[role=log]");
  const say = async (text) => {
    await page.getByLabel("Message", { exact: true }).fill(text);
    await press(button("Send"));
    await page.getByText(text).last().waitFor();
  };
  await say("Think hard");
  await press(button("Stop"));
  await see("the turn was stopped", "[role=log]");
  await say("Think hard again");
  await until("the model is asked", () => fs.readFileSync("../requests.jsonl", "utf8").includes("Think hard again"));
  await say("Never mind");
  await press(button("Withdraw"));
  await page.getByText("Never mind").waitFor({ state: "detached" });
  await say("Hurry");
  await press(button("Deliver now"));
  await see("Done at once.", "[role=log]");
});

await step("an agent that runs again shows its new conversation", async () => {
  const id = submit({ nodes: { poet: { agent: { prompt: "Rhyme" } } } });
  await visit(`runs/${id}?path=poet`);
  await see("The first verse.", "[role=log]");
  await press(button("Run again from here"));
  await see("The second verse.", "[role=log]");
  assert.equal(await page.getByText("The first verse.").count(), 0);
});

await step("a schedule is paused, run and backfilled", async () => {
  const name = "backup / <b>?";
  withFile({ name, schedule: { cron: "0 3 * * *", timezone: "Europe/Oslo" }, nodes: { a: { value: 1 } } }, [
    "schedule",
    "apply",
  ]);
  await press(link("Schedules"));
  await press(button("Pause"));
  await button("Unpause").waitFor();
  assert.equal(
    JSON.parse(
      cli("schedule", "list", "--json")
        .split("\n")
        .find((line) => line.includes("Oslo")),
    ).paused,
    true,
  );
  await press(button("Unpause"));
  await press(button("Run now"));
  await link("a, succeeded").waitFor();
  assert.equal(state(idInAddress()).labels.schedule, name);
  await press(link("Version 1"));
  await see("Europe/Oslo", "pre");
  await press(link("Schedules"));
  await press(page.getByText("Backfill", { exact: true }));
  await page.getByLabel("From").fill("2026-03-01");
  await page.getByLabel("To", { exact: true }).fill("2026-03-03");
  await review(page, "schedules");
  await press(button("Start backfill"));
  await see("3 of 3 ended");
});

await step("the cluster shows quotas and coordinators, and a worker is drained", async () => {
  cli("quota", "set", "blue", "--active-runs", "4", "--weight", "3");
  submit({ nodes: { a: { echo: 1, queue: "gpu" } } }, "--namespace", "blue");
  await press(link("Cluster"));
  await page.getByRole("row", { name: /blue 3 1 of 4/ }).waitFor();
  await card("Coordinators").getByText("default").waitFor();
  await see("no worker", "table");
  await page.getByRole("img", { name: "Backlog: 1 now" }).waitFor();
  await press(button("Drain worker-1"));
  await see("drained");
  assert.match(cli("workers", "list"), /worker-1.*drained/);
  await review(page, "cluster");
  await press(button("Undrain worker-1"));
  await button("Drain worker-1").waitFor();
  await page.getByLabel("Theme").selectOption("dark");
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(18, 21, 26)");
  await page.getByLabel("Theme").selectOption("system");
});

await step("a role sees only its own actions", async () => {
  const waiting = submit({ nodes: { gate: { approval: {} } } });
  withFile({ name: "roles", schedule: { cron: "0 0 1 1 *" }, nodes: { a: { value: expression("1 // 0") } } }, [
    "register",
  ]);
  fs.writeFileSync("rows.jsonl", "{}\n");
  const { id: failed, batch } = JSON.parse(cli("submit", "@roles", "--batch", "rows.jsonl", "--json"));
  const pages = [
    [`runs/${waiting}?path=gate`, "It waits for you", { approve: ["Approve", "Reject"], submit: ["Cancel run"] }],
    [`runs/${failed}?path=a`, "by zero", { submit: ["Resume", "Run again from here"] }],
    [`batches/${batch}`, "Failures by cause", { submit: ["Resume failed rows"] }],
    ["workflows/roles", "Definition", { submit: ["Start version 1"] }],
    ["schedules", "0 0 1 1 *", { submit: ["Pause", "Run now", "Start backfill"] }],
    ["cluster", "Active runs", {}],
  ];
  for (const role of ["read", "approve", "submit"]) {
    const other = await signedInTab(
      context,
      cli("token", "create", `only-${role}`, "--role", role, "--all-namespaces"),
    );
    for (const [route, text, actions] of pages) {
      await other.visit(route);
      await other.see(text);
      const offered = new Set(await other.page.locator(".action").allTextContents());
      assert.deepEqual(
        [...offered].filter((label) => !label.startsWith("Export")).sort(),
        actions[role] ?? [],
        `${role} ${route}`,
      );
    }
    await other.page.close();
  }
});

await step("another site can do nothing", async () => {
  const id = submit({ name: "train-model", nodes: { fit: { echo: 1, queue: "gpu" } } });
  await visit(`runs/${id}`);
  await see("no worker serves queue gpu");
  const target = `${origin}/api/runs/${id}/cancel`;
  const html = `<form method=post action=${target}><button>Go</button></form><iframe src=${origin}></iframe>`;
  const site = http.createServer((_, answer) => answer.setHeader("content-type", "text/html").end(html));
  await new Promise((listens) => site.listen(0, "127.0.0.1", listens));
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${site.address().port}`);
  assert.equal(await other.frameLocator("iframe").locator("header.top, form.sign-in").count(), 0);
  const attempt = ([url, token]) =>
    fetch(url, { method: "POST", headers: { authorization: `Bearer ${token}` } }).then(
      () => "sent",
      () => "blocked",
    );
  assert.equal(await other.evaluate(attempt, [target, adminToken.trim()]), "blocked");
  await other.getByRole("button").click();
  await other.getByText("carries no token").waitFor();
  await other.close();
  assert.equal(state(id).status, "running");
});

await step("signing out reaches the token's other tabs, and a link survives a token that lapses", async () => {
  const id = submit({ name: "kept", nodes: { a: { value: 1 } } });
  const other = await signedInTab(context);
  const away = await signedInTab(context);
  await away.page.goto(`${origin}/healthz`);
  await press(button("Sign out"));
  await other.see("Sign in to Droveway");
  await away.page.goto(origin);
  await away.see("Sign in to Droveway");
  await away.page.close();
  await other.page.close();
  await signIn(cli("token", "create", "viewer", "--role", "read"));
  await link("Cluster").click();
  await see("token of the whole cluster");
  await visit(`runs/${id}`);
  cli("token", "revoke", "viewer");
  await see("the token viewer was revoked");
  await signIn(adminToken);
  await link("a, succeeded").waitFor();
});

await finish(context);
