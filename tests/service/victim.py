"""A worker that dies in a call that has a shared permit: python victim.py DATABASE WORLD KIND."""

import asyncio
import sys

from perdure import Call, Limit, NotApplied, Runtime, tool, workflow
from support.world import World, die

ONE = Limit(concurrent=1, shared="provider")


def act(call, what):
    receipt = call.deps.apply(what, call.idempotency_key)
    if __name__ == "__main__":
        die()
    return receipt


@tool(effect="read", limit=ONE, name="victims_read")
async def read(call: Call, what: str) -> str:
    return act(call, what)


@tool(limit=ONE, settle=30, once=lambda what: what, name="victims_write")
async def write(call: Call, what: str) -> str:
    return act(call, what)


@write.reconcile
async def find(call: Call, what: str) -> str:
    if found := call.deps.find(call.idempotency_key):
        return found
    raise NotApplied


async def either(kind: str, what: str) -> str:
    return await (read if kind == "read" else write)(what)


doomed, survivor = workflow(name="doomed")(either), workflow(name="survivor")(either)


async def main(database, world, kind):
    async with Runtime(database, agents=[doomed], deps=World(world)) as runtime:
        await (await runtime.start(doomed.bind(kind, "first"), run_id="first")).result()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
