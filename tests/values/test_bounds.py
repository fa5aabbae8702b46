"""Past a stated limit there is a clear refusal, and the run is unharmed. Just below it, all is well."""

import asyncio
import sys

import pytest

from perdure import Conflict, InvalidValue, RunFailed, bounds
from perdure.core import commands, decide
from perdure.steps import port
from support.programs import output_of, run_python
from support.runs import Box, Latch, result_of, running, seen


def nested(depth):
    value = ['[[[ in a "string]]" \\', "", "]"]
    for _ in range(depth - 1):
        value = [value]
    return value


async def echo(ctx):
    return await ctx.receive("value")


async def test_a_state_a_signal_and_a_result_may_be_only_so_large():
    huge = "x" * bounds.MAX_VALUE_BYTES

    async def inflate(ctx):
        return huge

    with pytest.raises(InvalidValue, match=r"state takes .* the limit is 67,108,864"):
        await result_of(echo, state=Box(huge))
    with pytest.raises(RunFailed, match=r"result takes .* as an artifact"):
        await result_of(inflate)
    async with running(echo) as run:
        with pytest.raises(InvalidValue, match="payload takes"):
            await run.send("value", huge)
        await run.send("value", huge[:5_000_000])
        assert await run.result() == huge[:5_000_000]


CAPPED = """
import asyncio, resource
from dataclasses import dataclass
import pydantic
from perdure import Agent, Done, InvalidValue, Runtime, tool

PAGES = ["x" * 2**20] * 4000  # 1 MB in memory, and 4 GB as JSON.

class Book(pydantic.BaseModel):
    pages: list[str] = []

@dataclass
class Shelf:
    pages: list[str]

@tool
async def bind(book: Book | str) -> list[str]:
    return PAGES

async def refused(work):
    try:
        await work
    except InvalidValue as error:
        print(error)

agent = Agent("binder", Shelf)

@agent.step
async def go(ctx):
    await refused(ctx.call(bind, Book(pages=PAGES)))
    await refused(ctx.call(bind, "small"))
    await ctx.ask("Well?", list[str])
    return Done(PAGES)

async def main():
    async with Runtime(":memory:", agents=[agent]) as runtime:
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        await refused(runtime.start(agent, Shelf(PAGES)))
        await refused(runtime.start(agent, {"pages": PAGES}))
        run = await runtime.start(agent, Shelf([]))
        await run.wait_idle()
        [request] = await run.pending()
        await refused(run.send("book", Book(pages=PAGES)))
        await refused(run.answer(request.id, PAGES))
        await run.answer(request.id, [])
        print((await run.wait_idle()).reason.message)

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS")
@pytest.mark.slow
def test_a_value_that_would_not_fit_in_memory_is_refused_by_every_way_in():
    refusals = output_of(run_python("-c", CAPPED, env={"MALLOC_ARENA_MAX": "2"})).splitlines()
    assert ["the limit is 67,108,864" in line for line in refusals] == [
        True
    ] * 9  # The step is entered twice.


@pytest.mark.parametrize("depth", [bounds.MAX_NESTING + 1, 100_000])
async def test_a_value_may_nest_only_so_deep(database, depth):
    async with running(echo, database) as run:
        with pytest.raises(InvalidValue, match="200 levels deep"):
            await run.send("value", nested(depth))
        await run.send("value", nested(bounds.MAX_NESTING))
        assert await run.result() == nested(bounds.MAX_NESTING)


async def test_only_so_many_signals_may_wait(database, monkeypatch):
    monkeypatch.setattr(commands, "MAX_WAITING_SIGNALS", 5)
    latch = Latch()

    async def body(ctx):
        await latch()
        return await ctx.drain("number")

    async with running(body, database) as run:
        for number in range(5):
            await run.send("number", number)
        with pytest.raises(Conflict, match="5 signals waiting"):
            await run.send("number", 5)
        latch.open()
        assert await run.result() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("operations", [20, 21])
async def test_a_visit_may_have_only_so_many_operations(monkeypatch, operations):
    monkeypatch.setattr(port, "MAX_OPERATIONS", 20)

    async def body(ctx):
        return len({ctx.uuid() for _ in range(operations)})

    async with running(body) as run:
        snapshot = await run.wait_idle()
    assert (snapshot.result, "To loop, return the step" in snapshot.reason.message) in [
        (20, False),
        (None, True),
    ]
    assert (snapshot.status == "completed") == (operations == 20)


async def test_only_so_many_requests_may_wait_for_a_reply(monkeypatch):
    monkeypatch.setattr(decide, "MAX_UNANSWERED", 2)

    async def hoard(ctx):
        while True:
            await ctx.receive("question")

    async with running(hoard) as run:
        oldest = asyncio.create_task(run.request("question"))
        await seen(run, "signal.received")
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await run.request("question", timeout=0.01)
        with pytest.raises(InvalidValue, match="2 more without replying"):
            await oldest
