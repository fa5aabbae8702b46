"""Far more calls at once than their limit lets through."""

import asyncio

from perdure import Limit, tool
from support.runs import Latch, idle, running

CALLS = 200


async def test_they_go_out_once_each_and_in_order_though_few_are_open(path):
    sent, latch = [], Latch()

    @tool(limit=Limit(concurrent=1))
    async def send(n: int) -> int:
        await latch()
        sent.append(n)
        return n

    async def body(ctx):
        results = await asyncio.gather(*map(send, range(CALLS)))
        await ctx.receive("go")
        return results

    async with running(body, path) as run:
        await latch.reached()
        assert len(await run.effects()) < CALLS / 2
        latch.open()
        await idle(run)
    async with running(body, path) as run:
        await run.send("go")
        assert await run.result() == sent == list(range(CALLS))


async def test_those_that_the_step_has_given_up_are_not_sent_on_re_entry():
    sent = []

    @tool(limit=Limit(1, per=3600))
    async def send(n: int) -> None:
        sent.append(n)

    async def body(ctx):
        calls = [asyncio.ensure_future(send(n)) for n in range(CALLS)]
        await calls[0]
        for call in calls:
            call.cancel()
        await ctx.receive("go")

    async with running(body) as run:
        await idle(run)
        await run.send("go")
        await run.result()
        assert (sent, [effect.status for effect in await run.effects()].count("succeeded")) == ([0], 1)
