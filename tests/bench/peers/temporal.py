"""Usage: temporal.py ADDRESS PORT. A Temporal worker, with a door on PORT that starts its workflows over HTTP."""

import asyncio
import sys
import uuid
from datetime import timedelta

from aiohttp import web
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker


@activity.defn
async def add(n):
    return n + 1


def step(n):
    return workflow.execute_activity(add, n, start_to_close_timeout=timedelta(minutes=5))


@workflow.defn(name="dispatched", sandboxed=False)
class Chain:
    @workflow.run
    async def run(self, order):
        n = order["n"]
        for _ in range(order["length"]):
            n = await step(n)
        return n


@workflow.defn(name="fan", sandboxed=False)
class Fan:
    @workflow.run
    async def run(self, order):
        return sum(await asyncio.gather(*(step(0) for _ in range(order["length"]))))


async def main():
    client = await Client.connect(sys.argv[1])

    async def start(request):
        name, order = request.match_info["name"], await request.json()
        return web.json_response(await client.execute_workflow(name, order, id=uuid.uuid4().hex, task_queue="q"))

    door = web.Application()
    door.router.add_post("/steps/{name}", start)
    runner = web.AppRunner(door)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(sys.argv[2]), backlog=512).start()
    print("listening", flush=True)
    await Worker(client, task_queue="q", workflows=[Chain, Fan], activities=[add], max_concurrent_activities=500).run()


asyncio.run(main())
