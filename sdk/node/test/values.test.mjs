import assert from "node:assert/strict";
import { runInNewContext } from "node:vm";
import { ECHO, expression, sharedClient, test } from "./support.mjs";

const client = sharedClient();

const TEXTS = ['"12345678901234567890', "\\", "a\n\u2028\u0085\u007f\u{1F411}\ufeff", ":9007199254740993"];

test("values come back as they went", async () => {
  const shared = { twice: true };
  const value = {
    long: [2n ** 53n + 1n, -(2n ** 63n), 2n ** 64n - 1n, Number.MAX_SAFE_INTEGER],
    floats: [0.1 + 0.2, 1e-6, 1.5e-5, 1e-7, 2 ** 60, 1e20, 6.022e23, -1e300],
    texts: [...TEXTS, expression("1 + 1")],
    shared: [shared, shared],
    ...JSON.parse('{"__proto__": null}'),
  };
  assert.deepEqual(await client.run(ECHO, { value }), { value });
});

test("a workflow that is an object keeps its values", async () => {
  const value = [2n ** 60n + 1n, 1e20, ...TEXTS];
  const workflow = { nodes: { a: { echo: value } }, outputs: { value: expression("nodes.a.output") } };
  assert.deepEqual(await client.run(workflow), { value });
});

test("a long value passes", async () => {
  const value = { text: '"é\\'.repeat(60_000), id: 2n ** 60n };
  assert.deepEqual(await client.run(ECHO, { value }), { value });
});

test("plain objects of any make pass, without their undefined fields", async () => {
  const value = [runInNewContext("({a: [1]})"), Object.create(null), { absent: undefined }];
  assert.deepEqual(await client.run(ECHO, { value }), { value: [{ a: [1] }, {}, {}] });
});

test("what JSON cannot hold is refused by its place", async () => {
  const cycle = { next: [] };
  cycle.next.push(cycle);
  const cases = [
    [Number.NaN, "inputs.value is NaN"],
    [{ "a b": -Infinity }, 'inputs.value["a b"] is -Infinity'],
    [{ call() {} }, "inputs.value.call is a function"],
    [Symbol("s"), "inputs.value is a symbol"],
    [[new Map()], "inputs.value[0] is an instance of Map"],
    [{ when: new Date() }, "inputs.value.when is an instance of Date"],
    [new (class Sheep {})(), "inputs.value is an instance of Sheep"],
    [[1, undefined], "inputs.value[1] is undefined"],
    [new Array(1), "inputs.value[0] is undefined"],
    ["\u{1F411}".slice(1), "inputs.value is a text with half of a surrogate pair"],
    [cycle, "inputs.value.next[0] is a value that contains itself"],
  ];
  for (const [value, start] of cases) {
    const error = await client.submit(ECHO, { value }).catch((error) => error);
    assert.equal(error.name, "Invalid");
    assert.equal(error.message.split(",")[0], start);
  }
  await assert.rejects(client.submit({ nodes: { a: { echo: Number.NaN } } }), /workflow\.nodes\.a\.echo is NaN/);
  await assert.rejects(client.approve("id", "gate", { value: new Set() }), /value is an instance of Set/);
});

test("an integer that is too long for an input is refused, not rounded", async () => {
  await assert.rejects(client.submit(ECHO, { value: 10n ** 30n + 1n }), { name: "Invalid" });
});
