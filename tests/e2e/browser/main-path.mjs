// Starts a stored workflow from its form, watches it, reads its logs and approves it.

import assert from "node:assert/strict";
import { expression, range, state, withFile } from "./harness.mjs";

const WORKFLOW = {
  name: "nightly-report",
  labels: { team: "data" },
  inputs: {
    region: { enum: ["eu", "us"] },
    rows: { type: "integer", default: 1204, description: "How many to fetch" },
  },
  nodes: {
    fetch: {
      shell: 'echo "fetching from $REGION"; sleep 1; echo "$ROWS rows written" >&2; echo a > /out/rows.csv',
      env: { REGION: expression("inputs.region"), ROWS: expression("inputs.rows") },
    },
    transform: { needs: ["fetch"], map: range(12), shell: "sleep 0.1" },
    validate: {
      needs: ["fetch"],
      shell:
        "test $DROVEWAY_ATTEMPT = 2 || { echo 'timed out'; exit 1; }; echo 'schema is valid' | tee /out/report.txt",
      retry: { attempts: 2 },
    },
    review: { needs: ["transform", "validate"], approval: { payload: { rows: 1204, to: "warehouse" } } },
    publish: { needs: ["review", "fetch"], shell: "echo published" },
  },
};

/** `pauses` gets the name of each page that is worth a look. */
export async function followTheMainPath({ page, see, link, button }, use, pauses) {
  withFile(WORKFLOW, ["register"]);
  await use(link("Workflows"));
  await link("nightly-report").waitFor();
  await pauses("workflows");
  await use(link("nightly-report"));
  await use(button("Start version 1"));
  await see("the input `region` is required");
  await page.getByLabel("region").selectOption("eu");
  await pauses("workflow");
  await use(button("Start version 1"));
  await link("review, waiting").waitFor();
  const id = page.url().split("/").at(-1);
  await use(link("fetch, succeeded"));
  await see("fetching from eu", "[role=log]");
  await use(link("validate, succeeded"));
  await see("schema is valid", "[role=log]");
  await see("DROVEWAY_ATTEMPT", "[aria-label=Command]");
  await pauses("run");
  await use(link("Timeline"));
  await see("12 of 12");
  await pauses("timeline");
  await use(link("Runs"));
  await see("review: waiting for approval");
  await pauses("runs");
  await use(link("Approvals"));
  await see("warehouse");
  await page.getByLabel("Comment").fill("looks right");
  await pauses("approvals");
  await use(button("Approve"));
  await see("Nothing waits");
  await use(link("Runs"));
  await use(link("nightly-report"));
  await link("publish, succeeded").waitFor();
  const { actor, comment } = state(id).nodes.review.output;
  assert.deepEqual([actor, comment], ["admin", "looks right"]);
}
