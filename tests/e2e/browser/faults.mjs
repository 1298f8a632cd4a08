// What a page that changes by itself can get wrong.

import assert from "node:assert/strict";
import fs from "node:fs";
import net from "node:net";
import {
  adminToken,
  cli,
  expression,
  finish,
  launch,
  openTab,
  origin,
  pause,
  range,
  review,
  signedInTab,
  state,
  step,
  submit,
  until,
  withFile,
} from "./harness.mjs";

const context = await launch();
const { page, see, link, button, card, visit } = await signedInTab(context);
const TICKING = "n=0; while sleep 0.2; do n=$((n + 1)); echo tick $n; done";
const untilNode = (id, node, status) => until(`${node} is ${status}`, () => state(id).nodes[node].status === status);

async function centreOf(control) {
  const { x, y, width, height } = await control.boundingBox();
  return [x + width / 2, y + height / 2];
}

await step("a second click approves nothing else", async () => {
  const ids = range(3).map(() => submit({ nodes: { gate: { approval: {} } } }));
  await visit("approvals");
  await see("3 in all");
  const place = await centreOf(button("Approve"));
  await page.mouse.click(...place);
  // The worst moment: the second card has just come under the pointer.
  const hasMoved = ([id, [x, y]]) => document.elementFromPoint(x, y).closest("article")?.textContent.includes(id);
  await until("the second card has moved up", () => page.evaluate(hasMoved, [ids[1], place]));
  await page.mouse.click(...place);
  assert.deepEqual(await centreOf(button("Approve")), place);
  await pause(1200);
  assert.deepEqual(
    ids.map((id) => state(id).nodes.gate.status),
    ["succeeded", "waiting", "waiting"],
  );
  await page.mouse.click(...place);
  await pause(200);
  await page.mouse.click(...place);
  await see("1 in all");
  await pause(500);
  assert.equal(state(ids[2]).nodes.gate.status, "waiting");
  cli("cancel", ids[2]);
});

await step("an attempt's log holds only that attempt", async () => {
  const shell = "echo try $DROVEWAY_ATTEMPT; test $DROVEWAY_ATTEMPT = 3";
  const id = submit({ nodes: { a: { shell, retry: { attempts: 3, backoff: "100ms" } } } });
  await visit(`runs/${id}?path=a&attempt=1`);
  await link("a, succeeded").waitFor();
  await see("try 1", "[role=log]");
  assert.equal(await page.getByRole("log").innerText(), "try 1\n");
  assert.equal(cli("logs", id, "a", "--attempt", "1", "--follow"), "try 1");
});

await step("a failed task shows the settings that its last attempt had", async () => {
  const resources = { memory: expression("(100 * attempt) ~ 'MiB'") };
  const id = submit({ nodes: { a: { shell: "exit 1", resources, retry: { attempts: 2, backoff: "10ms" } } } });
  await untilNode(id, "a", "failed");
  await visit(`runs/${id}?path=a`);
  await card("Task").getByText("200.0 MiB").waitFor();
});

await step("no edge passes behind a node, and a large graph fits", async () => {
  const node = (...needs) => ({ value: 1, needs });
  const id = submit({
    nodes: { a: node(), x: node(), b: node("x"), y: node("x"), c: node("a", "y"), d: node("x", "c") },
  });
  await visit(`runs/${id}`);
  await link("d, succeeded").waitFor();
  const hidden = await page.evaluate(() => {
    const boxes = [...document.querySelectorAll(".graph .box")].map((box) => box.getBoundingClientRect());
    return [...document.querySelectorAll(".graph .edge")].map((edge) => {
      const along = Array.from({ length: 200 }, (_, at) => edge.getPointAtLength((at / 200) * edge.getTotalLength()));
      const points = along.map((point) => point.matrixTransform(edge.getScreenCTM()));
      return points.some(({ x, y }) =>
        boxes.some((box) => x > box.left + 2 && x < box.right - 2 && y > box.top && y < box.bottom),
      );
    });
  });
  assert.deepEqual(hidden, Array(6).fill(false));

  const chain = Object.fromEntries(range(30).map((at) => [`n${at}`, at === 0 ? node() : node(`n${at - 1}`)]));
  await visit(`runs/${submit({ nodes: chain })}`);
  await link("n29, succeeded").waitFor();
  const overflows = () => page.locator(".frame").evaluate((frame) => frame.scrollWidth > frame.clientWidth);
  assert.ok(await overflows());
  await button("Fit").click();
  await until("the graph fits", async () => !(await overflows()));
  await button("Zoom in").click();
  await until("the graph grows", overflows);
});

await step("a live run keeps the reader's place, and every click counts", async () => {
  const chain = range(9).map((at) => [`n${at}`, { value: 1, needs: [at === 0 ? "each" : `n${at - 1}`] }]);
  const nodes = { each: { map: range(5000), parallel: 1, sleep: "50ms" }, ...Object.fromEntries(chain) };
  const id = submit({ inputs: { rows: { default: range(200) } }, nodes });
  await visit(`runs/${id}`);
  const inputs = page.getByRole("group", { name: "Inputs" });
  await inputs.evaluate((box) => {
    box.scrollTop = 500;
    getSelection().setBaseAndExtent(box.firstChild, 4, box.firstChild, 10);
  });
  const tally = () => link("each, running").textContent();
  for (const _ of range(3)) {
    const before = await tally();
    await until("the page is updated", async () => (await tally()) !== before);
  }
  assert.deepEqual(await inputs.evaluate((box) => [box.scrollTop, String(getSelection())]), [500, '"rows"']);

  const frame = page.locator(".frame");
  const scrolled = await frame.evaluate((own) => {
    own.scrollLeft = own.scrollWidth;
    return own.scrollLeft;
  });
  assert.ok(scrolled > 500);
  for (const at of range(20)) {
    const name = `n${7 + (at % 2)}`;
    await page.mouse.click(...(await centreOf(link(`${name}, pending`))), { delay: 120 });
    await page.waitForURL(new RegExp(`path=${name}$`));
  }
  await card("Details").getByRole("heading", { name: "n8" }).waitFor();
  assert.equal(await frame.evaluate((own) => own.scrollLeft), scrolled);
  cli("cancel", id);
});

await step("every list has its total and its pages", async () => {
  const failing = range(12).map((at) => [`bad${at}`, { value: expression("1 // 0") }]);
  const id = submit({
    nodes: {
      ...Object.fromEntries(failing),
      files: { map: range(24), shell: "echo > /out/a" },
      slow: { map: range(200), parallel: 2, sleep: "1h" },
      gates: { map: range(120), approval: {} },
    },
  });
  await visit(`runs/${id}`);
  await link("files, succeeded").waitFor();
  await card("Artifacts").getByText("1 to 10 of 24").waitFor();
  await card("Artifacts").getByRole("link", { name: "Last" }).click();
  await button("files/23/").waitFor();
  await card("Failed or waiting").getByText("1 to 10 of 134").waitFor();
  await visit(`runs/${id}?attention=12`);
  await card("Failed or waiting").getByText("121 to 130 of 134").waitFor();
  assert.equal(await card("Failed or waiting").locator(".notice.failed").count(), 10);
  await link("slow, running").click();
  await link("198 pending").click();
  await card("Steps").getByText("1 to 50 of 198").waitFor();
  await card("Steps").getByRole("link", { name: "Last" }).click();
  await link("slow[199]").click();
  await card("Details").getByRole("heading", { name: "slow[199]" }).waitFor();
  await review(page, "map");
  await visit("approvals");
  await see("1 to 50 of 120");
  await link("Last").click();
  await see("101 to 120 of 120");
  assert.match(cli("get", id), /20 of 122 pieces/);
  await link("gates[119]").waitFor();
  cli("cancel", id);

  fs.writeFileSync("rows.jsonl", "{}\n".repeat(1200));
  submit({ name: "bulk", nodes: { a: { value: 1 } } }, "--batch", "rows.jsonl", "--wait");
  await visit("runs?name=bulk");
  await see("1,200 in all");
  const first = await link("bulk").getAttribute("href");
  await link("Next").click();
  await link("First").waitFor();
  assert.notEqual(await link("bulk").getAttribute("href"), first);
});

await step("a resume's gap does not count, and a run that is being cancelled says so", async () => {
  const nodes = { a: { shell: "sleep 0.5; test $DROVEWAY_ATTEMPT = 2" }, b: { needs: ["a"], sleep: "1h" } };
  const id = submit({
    name: "gappy",
    nodes,
    finally: { tidy: { when: expression("run.status == 'cancelled'"), sleep: "1h" } },
  });
  await visit(`runs/${id}?path=a`);
  await button("Resume").waitFor();
  const gapMs = 4000;
  await pause(gapMs);
  await button("Resume").click();
  await link("b, waiting").waitFor();
  const events = cli("events", id, "--json").split("\n").map(JSON.parse);
  const ofA = events.filter(({ subject, type }) => subject === "a" && /started|failed|succeeded/.test(type));
  const [began, failed, beganAgain, ended] = ofA.map(({ time }) => Date.parse(time));
  const took = `${((failed - began + ended - beganAgain) / 1000).toFixed(1)} s`;
  await card("Details").getByText(`took ${took}`).waitFor();
  const inTheCli = Number(cli("get", id).match(/ a +succeeded +2 +([\d.]+) ?s/)[1]);
  assert.ok(Math.abs(inTheCli - Number.parseFloat(took)) <= 0.11, `${inTheCli} is not ${took}`);

  await button("Cancel run").click();
  await see("cancelling", "main");
  assert.equal(await button("Cancel run").count(), 0);
  assert.match(cli("get", id), /cancelling/);
  assert.match(cli("list", "--name", "gappy"), /cancelling/);
  assert.deepEqual([state(id).status, state(id).stopping], ["running", "cancelled"]);
  await button("Force stop").click();
  await button("Resume").waitFor();
  const { created_at, ended_at, stopping } = state(id);
  const answer = await fetch(`${origin}/api/runs/${id}`, { headers: { authorization: `Bearer ${adminToken.trim()}` } });
  assert.ok((await answer.json()).summary.elapsed <= Date.parse(ended_at) - Date.parse(created_at) - gapMs);
  assert.equal(stopping, undefined);
});

await step("a link holds its namespace, and a tab its token", async () => {
  const token = cli("token", "create", "blue-team", "--role", "submit", "--namespace", "blue");
  const id = submit({ name: "of-blue", nodes: { a: { sleep: "1h" } } }, "--namespace", "blue");
  const blue = await signedInTab(context, token);
  await blue.link("of-blue").click();
  await blue.see("blue-team in");
  const copied = blue.page.url();

  const own = submit({ name: "of-default", nodes: { a: { sleep: "1h" } } });
  await page.reload();
  await visit(`runs/${own}`);
  await see("admin in");
  await button("Cancel run").click();
  await button("Resume").waitFor();
  assert.equal(JSON.parse(cli("audit", own, "--json").split("\n")[0]).actor, "admin");

  const admin = await signedInTab(context);
  await admin.page.goto(copied);
  await admin.see(id);
  await admin.see("admin in");
  await admin.page.close();
  await blue.page.close();
});

await step("eight tabs with live logs all go on", async () => {
  const id = submit({ nodes: { a: { shell: TICKING } } });
  const tabs = [];
  for (const _ of range(8)) {
    const tab = tabs[tabs.push(await openTab(context)) - 1];
    await tab.page.goto(`${origin}/?namespace=default#/runs/${id}?path=a`);
    await tab.see("tick 1", "[role=log]");
  }
  await tabs[0].button("Cancel run").click();
  for (const tab of tabs) {
    await tab.link("a, cancelled").waitFor();
    await tab.page.close();
  }
});

await step("a coordinator that is cut off or silent is shown, and the page catches up", async () => {
  const line = { state: "open", sockets: new Set() };
  const relay = net.createServer((inner) => {
    if (line.state === "cut") return inner.destroy();
    const outer = net.connect(Number(new URL(origin).port), "127.0.0.1");
    for (const [from, to] of [
      [inner, outer],
      [outer, inner],
    ]) {
      line.sockets.add(from.on("error", () => {}).on("close", () => to.destroy()));
      from.on("data", (data) => line.state === "open" && to.write(data));
    }
  });
  await new Promise((listens) => relay.listen(0, "127.0.0.1", listens));
  const far = await signedInTab(context, adminToken, `http://127.0.0.1:${relay.address().port}`);
  const breakAll = () => line.sockets.forEach((socket) => void socket.destroy());
  for (const trouble of ["cut", "silent"]) {
    line.state = trouble;
    if (trouble === "cut") breakAll();
    await far.see("may be out of date");
    submit({ name: `while ${trouble}`, nodes: { a: { value: 1 } } });
    line.state = "open";
    breakAll();
    await far.see(`while ${trouble}`);
    await far.page.getByText("may be out of date").waitFor({ state: "hidden" });
  }
  await far.page.close();
});

await step("a schedule shows its own runs and their results", async () => {
  const schedule = { cron: "0 3 * * *", timezone: "Asia/Tokyo" };
  withFile({ name: "nightly-other", schedule, nodes: { a: { value: 1 } } }, ["schedule", "apply"]);
  withFile({ name: "nightly", schedule, nodes: { a: { value: expression("1 // 0") } } }, ["schedule", "apply"]);
  const ids = ["nightly", "nightly", "nightly-other"].map((name) => cli("schedule", "run", name));
  cli("submit", "@nightly");
  await untilNode(ids[1], "a", "failed");
  await visit("schedules");
  const own = page.getByRole("article", { name: "nightly", exact: true });
  await own.getByText("2 of the last 2 failed").waitFor();
  await own.getByText(/next on .* 3:00:00\sAM GMT\+9/).waitFor();
  assert.match(cli("schedule", "list"), /nightly .* 03:00:00 JST .* failed; 2 of the last 2 failed/);
  await own.getByRole("link", { name: "nightly" }).click();
  await see("Runs of the schedule nightly");
  assert.deepEqual(await page.locator("tbody code").allInnerTexts(), [ids[1], ids[0]]);
});

await step("a session's owner approves with submit alone, and a message in mid-turn appears", async () => {
  const token = cli("token", "create", "writer", "--role", "submit");
  const agent = { nodes: { agent: { agent: { prompt: "Leave a note for the team." } } } };
  fs.writeFileSync("../writer.token", token);
  withFile(agent, ["--token-file", "../writer.token", "session", "create"]);
  const owner = await signedInTab(context, token);
  await owner.link("Agents").click();
  await owner.see("pending approval");
  await review(owner.page, "agents");
  await owner.link("Leave a note").click();
  await owner.see("It asks to", "[role=log]");
  await owner.page.getByLabel("Message", { exact: true }).fill("and sign it");
  await owner.button("Send").click();
  await owner.see("Queued: and sign it");
  await review(owner.page, "conversation");
  await owner.button("Approve").click();
  await owner.see("The note is in <b>note.txt</b>, and signed.", "[role=log]");
  assert.deepEqual(await owner.page.locator(".person").allInnerTexts(), ["Leave a note for the team.", "and sign it"]);
  await owner.see("Approved by writer", "[role=log]");
  assert.equal(await owner.page.getByText("Queued:").count(), 0);
  await owner.page.close();
});

await finish(context);
