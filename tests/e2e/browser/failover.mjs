// The main path in Firefox. `OWNER` is the process of the coordinator that has the namespace.

import assert from "node:assert/strict";
import { finish, launch, signedInTab, step, submit, until } from "./harness.mjs";
import { followTheMainPath } from "./main-path.mjs";

const context = await launch("firefox");
const tab = await signedInTab(context);
const { page, see, link, visit } = tab;
assert.match(await page.evaluate(() => `${location.protocol} ${navigator.userAgent}`), /^https: .*Firefox/);

async function killTheOwnerUnderALiveLog() {
  const id = submit({ nodes: { a: { shell: "n=0; while sleep 0.2; do n=$((n + 1)); echo tick $n; done" } } });
  await visit(`runs/${id}?path=a`);
  await see("tick 3", "[role=log]");
  const lines = async () => (await page.getByRole("log").innerText()).trim().split("\n");
  const before = (await lines()).length;
  process.kill(Number(process.env.OWNER), "SIGKILL");
  await until("the log goes on", async () => (await lines()).length > before + 25);
  const all = await lines();
  assert.deepEqual(
    all,
    all.map((_, at) => `tick ${at + 1}`),
  );
  await tab.button("Cancel run").click();
  await link("a, cancelled").waitFor();
}

await step("the main path, with a failover while the run waits", () =>
  followTheMainPath(
    tab,
    (control) => control.click(),
    (name) => name === "runs" && killTheOwnerUnderALiveLog(),
  ),
);
await finish(context);
