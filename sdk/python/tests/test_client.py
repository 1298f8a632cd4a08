"""The two clients on the real engine."""

import asyncio
import itertools
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flows
import pytest
from droveway import AsyncClient, Client, Denied, Invalid, NotFound, RunFailed, Unavailable

HAS_A_SERVER = bool(os.environ.get("DROVEWAY_SERVER"))
DIVIDING = """
name: dividing
inputs: {n: {type: integer}}
nodes: {a: {value: "${{ 100 // inputs.n }}"}}
outputs: {share: "${{ nodes.a.output }}"}
"""
GATED = """
nodes:
  make: {shell: 'echo out; printf err >&2; echo made > /out/file'}
  gate: {needs: make, approval: {payload: 1, schema: {type: [integer, 'null']}}}
outputs: {value: "${{ nodes.gate.output.value }}"}
"""


@pytest.fixture
def client():
    with Client() as client:
        yield client


@pytest.fixture
def dividing(tmp_path):
    (tmp_path / "dividing.yaml").write_text(DIVIDING)
    return tmp_path / "dividing.yaml"


def test_runs_are_started_found_and_deleted(client, dividing):
    labels = {"test": str(uuid.uuid4())}
    assert client.run(dividing, {"n": 4}, labels=labels) == {"share": 25}
    assert client.run(flows.doubled, {"numbers": [2]}) == {"result": 4}
    with pytest.raises(RunFailed, match="zero") as raised:
        client.run(dividing, {"n": 0}, labels=labels)
    failed, succeeded = client.list(labels=labels)
    assert (failed.id, failed.status, succeeded.status) == (raised.value.run.id, "failed", "succeeded")
    assert succeeded.created_at <= succeeded.ended_at and client.get(succeeded.id).inputs == {"n": 4}
    client.delete(failed.id)
    with pytest.raises(NotFound):
        client.get(failed.id)


def test_a_key_gives_the_same_run_and_threads_share_a_client(client, dividing):
    key = str(uuid.uuid4())
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: client.submit(dividing, {"n": 1}, key=key), range(8)))) == 1
    with pytest.raises(Invalid, match="key"):
        client.submit(dividing, {"n": 2}, key=key)


def test_approvals_logs_events_and_artifacts(client, tmp_path):
    (tmp_path / "gated.yaml").write_text(GATED)
    id = client.submit(tmp_path / "gated.yaml")

    def until_it_waits(after):
        events = client.events(id, follow=True, after=after)
        return next(event for event in events if event.type == "droveway.node.waiting")

    assert until_it_waits(0).node == "gate"
    with pytest.raises(Invalid):
        client.approve(id, "gate", value="text")
    client.reject(id, "gate", comment="not now")
    assert "not now" in client.wait(id).error.message
    seen = list(client.events(id))
    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    client.resume(id)
    until_it_waits(len(seen))
    client.approve(id, "gate", value=None, digest=client.get(id).nodes["gate"].approval.digest)
    assert client.wait(id).outputs == {"value": None}
    lines = sorted((line.node, line.stream, line.text) for line in client.logs(id))
    assert lines == [("make", "stderr", "err"), ("make", "stdout", "out")]
    [folder] = client.artifacts(id, tmp_path / "saved")
    assert (folder / "file").read_text() == "made\n"


def test_a_batch_is_streamed_from_any_iterable(client, dividing):
    name = str(uuid.uuid4())

    def rows():
        yield {"n": 0}
        # The first row has its run while the rest are not made yet.
        while not client.list(labels={"test": name}):
            pass
        yield from ({"n": n} for n in range(1, 300))

    id = client.submit_batch(dividing, rows(), labels={"test": name})
    batch = client.wait_batch(id)
    assert (batch.counts.succeeded, batch.counts.failed, batch.failures[0].node) == (299, 1, "a")
    assert [row.outputs for row in client.export_batch(id)] == [None] + [{"share": 100 // n} for n in range(1, 300)]
    assert (client.resume_batch(id), client.wait_batch(id).status, client.cancel_batch(id)) == (1, "failed", 0)


@pytest.mark.parametrize("bad", [{"n": "x"}, {"n": {1}}, 5])
def test_a_bad_row_ends_its_batch_and_names_it(client, dividing, bad):
    rows = itertools.chain([{"n": 1}, {"n": 2}, bad], itertools.repeat({"n": 3}))
    with pytest.raises(Invalid, match="row 2") as raised:
        client.submit_batch(dividing, rows)
    assert client.wait_batch(raised.value.batch).counts.total == 2


def test_the_async_client_does_the_same(dividing):
    async def rows(last):
        for n in range(1, 4):
            yield {"n": n}
        while True:
            yield last
            if last["n"] == 4:
                return

    async def main():
        async with AsyncClient() as client:
            outputs = await asyncio.gather(*(client.run(dividing, {"n": n}) for n in range(1, 51)))
            assert outputs == [{"share": 100 // n} for n in range(1, 51)]
            id = await client.submit_batch(dividing, rows({"n": 4}))
            assert (await client.wait_batch(id)).status == "succeeded"
            assert [row.outputs["share"] async for row in client.export_batch(id)] == [100, 50, 33, 25]
            with pytest.raises(Invalid, match="row 3"):
                await client.submit_batch(dividing, rows({"n": "x"}))

            id = await client.submit(flows.napping, {"seconds": 600})
            with pytest.raises(TimeoutError):
                await client.wait(id, timeout=0.1)
            assert (await anext(client.logs(id, "nap", follow=True))).text == "asleep"
            await client.cancel(id)
            assert (await client.wait(id)).status == "cancelled"

    asyncio.run(main())


def test_stored_workflows_and_tokens_are_a_matter_of_the_server(client, dividing):
    if not HAS_A_SERVER:
        with pytest.raises(Invalid, match="need a coordinator"):
            client.register(dividing)
        return
    version = client.register(flows.doubled)
    assert client.run(f"@doubled:{version}", {"numbers": [1]}) == {"result": 2}
    with Client(token="dw_wrong") as stranger, pytest.raises(Denied):
        stranger.submit(dividing, {"n": 1})
    with Client(token="dw_wrong") as stranger, pytest.raises(Denied):
        stranger.list()
    with Client(["127.0.0.1:1", *os.environ["DROVEWAY_SERVER"].split(",")]) as listed:
        assert listed.run(dividing, {"n": 5}) == {"share": 20}


def test_a_server_that_is_not_there_is_named_and_a_dead_bridge_is_replaced(client, dividing):
    with Client("127.0.0.1:1") as lost, pytest.raises(Unavailable, match="127.0.0.1:1"):
        lost.submit(dividing, {"n": 1})
    id = client.submit(dividing, {"n": 1})
    client._bridge._process.kill()
    client._bridge._process.communicate()
    assert client.wait(id).outputs == {"share": 100}


def children_of(client):
    threads = Path(f"/proc/{client._bridge._process.pid}/task")
    return [child for thread in threads.iterdir() for child in (thread / "children").read_text().split()]


def test_a_client_lets_tasks_finish_beside_an_approval_and_a_later_one_acts_while_it_reads(tmp_path):
    (tmp_path / "w.yaml").write_text(
        "nodes: {gate: {approval: {}}, loud: {shell: sleep 0.5; seq 30000, at_most_once: true}}"
    )
    with Client() as first:
        id = first.submit(tmp_path / "w.yaml")
    with Client() as second:
        lines = second.logs(id, "loud", follow=HAS_A_SERVER)
        assert next(lines).text == "1"
        second.approve(id, "gate")
        assert (second.wait(id).status, len(list(lines))) == ("succeeded", 29999)


def test_keyed_runs_and_dropped_clients_leave_no_process(dividing):
    client = Client()
    for _ in range(3):
        client.run(dividing, {"n": 1}, key=str(uuid.uuid4()))
    assert children_of(client) == []
    process = client._bridge._process
    del client
    assert process.wait(60) == 0
