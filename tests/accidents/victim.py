"""A worker that dies in a write, or with "undo" in its compensation: victim.py DATABASE [undo]."""

import asyncio
import sys

from perdure import Call, NotApplied, tool
from support.runs import agent_of, forever, running
from support.world import die

SETTLE = 5


@tool(settle=SETTLE, timeout=60)
async def fatal(call: Call) -> int:
    if call.attempt == 1 and "undo" not in sys.argv:
        die()
    return call.attempt


@fatal.reconcile
async def find(call: Call) -> int:
    raise NotApplied


@fatal.compensate
async def undo(call: Call, result: int) -> None:
    die()


agent = agent_of(lambda ctx: ctx.call(fatal))


async def main(database):
    async with running(agent, database) as run:
        print(await run.result(), flush=True)
        await forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
