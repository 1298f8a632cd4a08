// Each run has a map whose last item never ends, and a loop beside it that changes the run ten times a second.

import fs from "node:fs";
import {
  adminToken,
  cli,
  expression,
  finish,
  launch,
  origin,
  range,
  signedInTab,
  state,
  submit,
  until,
} from "../e2e/browser/harness.mjs";

const SIZES = [100, 100_000];
const [ROUNDS, UPDATES, CALLS] = [3, 10, 1000];
const median = (samples) => samples.toSorted((one, other) => one - other)[samples.length >> 1];

async function start(size) {
  const each = { map: range(size), sleep: expression(`'1h' if item == ${size - 1} else '0s'`) };
  const id = submit({ nodes: { each, clock: { loop: { until: expression("false"), max: 10_000 }, sleep: "100ms" } } });
  await until("the map has done all that it will", () => state(id).nodes.each.items?.succeeded === size - 1);
  return id;
}

/** Of all its threads, in milliseconds. */
function coordinatorCpu() {
  const threads = `/proc/${process.env.COORDINATOR}/task`;
  const ofThread = (thread) => Number.parseInt(fs.readFileSync(`${threads}/${thread}/schedstat`, "utf8"), 10);
  return fs.readdirSync(threads).reduce((sum, thread) => sum + ofThread(thread), 0) / 1e6;
}

/** The browser asks too seldom to tell its calls from the run's own work, so these come one after the other. */
async function atTheCoordinator(route) {
  const headers = { authorization: `Bearer ${adminToken.trim()}` };
  const before = coordinatorCpu();
  let bytes = 0;
  for (const _ of range(CALLS)) bytes = (await (await fetch(`${origin}/api/${route}`, { headers })).text()).length;
  return { "coordinator's CPU, ms": (coordinatorCpu() - before) / CALLS, "answer, kB": bytes / 1000 };
}

const ids = [await start(SIZES[0]), await start(SIZES[1])];
const context = await launch();
const { page, visit } = await signedInTab(context);
const devtools = await context.newCDPSession(page);
await devtools.send("Performance.enable", { timeDomain: "threadTicks" });

async function inTheBrowser(route) {
  const update = () => page.waitForResponse((response) => response.url().endsWith(route));
  const busyMs = async () => {
    const { metrics } = await devtools.send("Performance.getMetrics");
    return 1000 * metrics.find(({ name }) => name === "TaskDuration").value;
  };
  await visit(route);
  for (const _ of range(3)) await update();
  const before = await busyMs();
  for (const _ of range(UPDATES)) await update();
  return { "browser's CPU, ms": ((await busyMs()) - before) / UPDATES };
}

const opened = [];
for (const id of ids) {
  const began = performance.now();
  await visit(`runs/${id}`);
  await page.getByText(id).waitFor();
  opened.push(performance.now() - began);
}
const print = (name, [small, large]) =>
  console.log(
    `${name.padEnd(48)}${small.toFixed(2).padStart(11)}${large.toFixed(2).padStart(11)}${(large / small).toFixed(2).padStart(7)}x`,
  );
console.log(
  `\n${"An update of an open run, with a map of".padEnd(48)}${SIZES.map((size) => String(size).padStart(11)).join("")}   ratio`,
);
for (const [view, query] of Object.entries({ graph: "", items: "?path=each" })) {
  const samples = ids.map(() => []);
  for (const _ of range(ROUNDS)) {
    for (const [side, id] of ids.entries()) {
      samples[side].push({
        ...(await inTheBrowser(`runs/${id}${query}`)),
        ...(await atTheCoordinator(`runs/${id}${query}`)),
      });
    }
  }
  for (const name of Object.keys(samples[0][0]))
    print(
      `${view}: ${name}`,
      samples.map((own) => median(own.map((sample) => sample[name]))),
    );
}
print("opening it for the first time, ms", opened);
for (const id of ids) cli("cancel", id);
await finish(context);
