import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { Invalid } from "droveway";
import { collect, ECHO, GATE, sharedClient, test } from "./support.mjs";

const client = sharedClient();

/** Rows with no end, of which the one at `badAt` is refused. `ended` resolves when they are let go. */
function endless(badAt) {
  const source = { taken: 0 };
  source.ended = new Promise((resolve) => {
    source.rows = (function* () {
      try {
        for (;;) yield { [source.taken++ === badAt ? "wrong" : "value"]: "x".repeat(1000) };
      } finally {
        resolve();
      }
    })();
  });
  return source;
}

test("a batch is submitted, awaited and exported in order", async () => {
  const key = randomUUID();
  const rows = Array.from({ length: 40 }, (_, index) => ({ value: 2n ** 60n + BigInt(index) }));
  const batch = await client.submitBatch(ECHO, rows, { key });
  assert.equal(await client.submitBatch(ECHO, new Set(rows), { key }), batch);

  const { status, counts } = await client.waitBatch(batch);
  assert.deepEqual([status, counts.total, counts.succeeded], ["succeeded", 40, 40]);
  const exported = await collect(client.exportBatch(key));
  assert.deepEqual(
    exported.map((row) => row.outputs),
    rows,
  );
  assert.equal((await client.list({ batch, limit: 3 })).length, 3);
});

test("rows start before their source has ended", async (t) => {
  const labels = { test: randomUUID() };
  async function* rows() {
    yield { value: 1 };
    let runs = [];
    while (runs.length === 0 && !t.signal.aborted) runs = await client.list({ labels });
    yield { value: runs[0].id };
  }
  const id = await client.submitBatch(ECHO, rows(), { labels });
  const [first, second] = await collect(client.exportBatch(id));
  assert.equal(second.inputs.value, first.id);
});

test("a source that throws ends the batch there", async () => {
  const fault = new RangeError("the database has gone");
  async function* rows(count) {
    for (let value = 0; value < count; value++) yield { value };
    throw fault;
  }
  await assert.rejects(client.submitBatch(ECHO, rows(0)), (error) => error === fault && !("batch" in error));
  await assert.rejects(client.submitBatch(ECHO, rows(2)), (error) => error === fault);
  assert.equal((await client.waitBatch(fault.batch)).counts.succeeded, 2);
});

test("a row that is no JSON object is refused by its place", async () => {
  for (const [row, message] of [
    [null, /^rows\[1\] must be a plain object/],
    [{ value: Number.NaN }, /^rows\[1\]\.value is NaN/],
  ]) {
    const error = await client.submitBatch(ECHO, [{ value: 0 }, row, { value: 2 }]).catch((error) => error);
    assert.match(error.message, message);
    assert.equal((await client.getBatch(error.batch)).counts.total, 1);
  }
  await assert.rejects(client.submitBatch(ECHO, []), /no rows/);
  await assert.rejects(client.submitBatch(ECHO, { value: 1 }), /rows must be an iterable/);
});

test("a refused row stops a source that has no end, which was not read far ahead", async () => {
  const source = endless(3);
  const error = await client.submitBatch(ECHO, source.rows).catch((error) => error);
  assert.ok(error instanceof Invalid, error);
  assert.match(error.message, /^row 3: .*wrong/);
  assert.equal((await client.getBatch(error.batch)).counts.total, 3);
  await source.ended;
  assert.ok(source.taken < 10_000, `${source.taken} rows were taken`);
});

test("the refusal of a workflow is not lost among the rows that follow it", async () => {
  for (let round = 0; round < 20; round++) {
    const source = endless();
    await assert.rejects(client.submitBatch({ nodes: { a: { ehco: 1 } } }, source.rows), /ehco/);
    await source.ended;
  }
});

test("a batch is cancelled and resumed", async () => {
  const id = await client.submitBatch(GATE, [{}, {}]);
  await assert.rejects(client.waitBatch(id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  assert.equal(await client.cancelBatch(id), 2);
  assert.equal((await client.waitBatch(id)).counts.cancelled, 2);
  assert.equal(await client.resumeBatch(id), 2);
  assert.equal((await client.getBatch(id)).counts.running, 2);
  await client.cancelBatch(id);
});
