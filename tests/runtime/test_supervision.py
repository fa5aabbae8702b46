"""A crash stays with its own actor, which comes back from disk."""

import asyncio

import pytest

from perdure import Agent, Done, Reason, Restart, RunCancelled, RunFailed, Runtime, tool
from perdure.core.events import encode
from perdure.core.messages import Cancel, Crash
from support.runs import Box, Latch, agent_of, kinds, result_of, running, seen
from support.stores import opened, send


@pytest.mark.parametrize(
    "error", [ValueError("boom"), SystemExit(3), asyncio.CancelledError(), MemoryError()]
)
async def test_a_step_that_keeps_raising_fails_alone_with_its_traceback(error):
    entries, latch = [], Latch()

    async def explode(ctx):
        entries.append(True)
        raise error

    bad, good = agent_of(explode, "bad"), agent_of(lambda ctx: latch(), "good")
    async with Runtime(":memory:", agents=[bad, good]) as runtime:
        sibling, run = await runtime.start(good, Box()), await runtime.start(bad, Box())
        with pytest.raises(RunFailed, match=type(error).__name__) as failed:
            await run.result(20)
        assert (failed.value.code, len(entries), (await run.snapshot()).restarts) == ("crashed", 4, 3)
        assert "in explode" in failed.value.traceback
        latch.open()
        assert await sibling.result(20) is None


async def test_restarts_back_off_and_their_count_outlives_the_process(database, clock):
    entries, began = [], clock.now()

    async def explode(ctx):
        entries.append(clock.now() - began)
        raise OSError

    agent = agent_of(explode, restart=Restart(max_restarts=2, backoff=10))
    async with running(agent, database, clock=clock) as run:
        await seen(run, "actor.crashed")
        await run.snapshot()
        clock.advance(10)
        await seen(run, "actor.crashed", 2)
    with pytest.raises(RunFailed, match="3 times"):
        await result_of(agent, database, clock=clock)
    assert entries == [0, 10, 10]


async def test_progress_resets_the_count():
    agent, entries = Agent("agent", Box, restart=Restart(max_restarts=1, backoff=0)), []

    @agent.step
    async def limp(ctx):
        entries.append(True)
        if len(entries) % 2:
            raise OSError
        ctx.state.value += 1
        return limp if ctx.state.value < 5 else Done()

    async with running(agent, state=Box(0)) as run:
        await run.result()
        assert (await run.snapshot()).restarts == 5


async def test_reads_that_differ_on_every_entry_are_no_progress():
    entries = []

    @tool(effect="read")
    async def look(n: int) -> None: ...

    async def body(ctx):
        entries.append(True)
        await ctx.call(look, len(entries))
        raise OSError

    with pytest.raises(RunFailed):
        await result_of(body)
    assert len(entries) == 4


async def test_a_crashed_actor_comes_back_and_repeats_no_write(database):
    latch, paid = Latch(), []

    @tool
    async def pay() -> str:
        paid.append(True)
        return "receipt"

    async def body(ctx):
        receipt = await ctx.call(pay)
        await latch()
        return receipt

    async with running(body, database) as run:
        await latch.reached()
        await run.crash()
        await seen(run, "actor.restarted")
        latch.open()
        assert (await run.result(), len(paid), (await run.snapshot()).restarts) == ("receipt", 1, 1)


async def test_a_run_that_is_being_cancelled_does_not_fail_by_its_last_crash(path):
    agent = agent_of(lambda ctx: ctx.receive("go"), restart=Restart(max_restarts=0))
    async with running(agent, path) as run:
        await run.wait_idle()
    async with opened(path, agents=()) as store:  # An owner that has read neither command when it goes.
        for command in (Crash(), Cancel(Reason("cancelled", "Someone asked for it."))):
            await send(store, "run", encode(command), urgent=True)
    async with running(agent, path) as run:
        with pytest.raises(RunCancelled):
            await run.result()


async def test_a_crash_in_the_middle_of_a_write_leaves_it_to_reconcile():
    latch, paid = Latch(), []

    @tool
    async def pay() -> str:
        paid.append(True)
        await latch()

    @pay.reconcile
    async def find() -> str:
        return "found"

    async with running(lambda ctx: ctx.call(pay)) as run:
        await latch.reached()
        await run.crash()
        assert (await run.result(), len(paid)) == ("found", 1)
        assert "effect.reconciled" in await kinds(run)
