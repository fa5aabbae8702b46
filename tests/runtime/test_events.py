"""Events are stored, followed and logged."""

import asyncio
import logging

import pytest

from perdure import Agent, Done, Runtime, tool
from support.runs import PATIENCE, Box, Latch, agent_of, result_of, running, runtime_of


@tool
async def pay(card: str) -> str:
    return f"receipt for {card}"


async def paying(ctx):
    return await ctx.call(pay, "4242-secret")


async def test_events_are_gapless_and_can_be_read_from_any_point(database):
    async with running(paying, database) as run:
        followed = [event async for event in run.events(follow=True)]
        assert [(event.seq, event.kind) for event in followed] == [
            (1, "run.created"),
            (2, "run.started"),
            (3, "effect.opened"),
            (4, "effect.started"),
            (5, "effect.succeeded"),
            (6, "step.completed"),
            (7, "run.completed"),
        ]
        assert [event async for event in run.events(after=4)] == followed[4:]
    assert {(event.run_id, event.at.utcoffset().seconds) for event in followed} == {("run", 0)}
    assert followed[4].data["result"] == "receipt for 4242-secret"


async def test_a_follower_that_stalls_holds_nothing_up_and_misses_nothing():
    agent, latch = Agent("agent", Box), Latch()

    @agent.step
    async def count(ctx):
        await latch()
        ctx.state.value += 1
        return count if ctx.state.value < 1200 else Done()

    async with running(agent, state=Box(0)) as run:
        follower = run.events(follow=True)
        await anext(follower)
        latch.open()
        await run.result()
        assert [event.seq async for event in follower] == list(range(2, 1204))


async def test_a_follower_gets_what_is_stored_whether_it_keeps_up_or_lags(database):
    batches, made, followed = asyncio.Queue(), asyncio.Queue(), []

    async def paying_in_batches(ctx):
        await ctx.receive("go")
        while batch := await batches.get():
            await asyncio.gather(*(ctx.call(pay, card) for card in batch))
            made.put_nowait(None)

    async def make(*batch):
        batches.put_nowait(batch)
        await made.get()

    async def catch_up():
        last = [event async for event in run.events()][-1].seq
        while not followed or followed[-1].seq < last:
            followed.append(await anext(follower))

    agent = agent_of(paying_in_batches)
    async with runtime_of(agent, database=database) as worker, asyncio.timeout(PATIENCE):
        run = await worker.start(agent, {}, run_id="run")
        follower = run.events(follow=True)
        await catch_up()
        await run.send("go")
        for batch in ["a"], ["b"], ["large" * 20_000], map(str, range(100)), ["c"], ["d"]:
            await make(*batch)
            await catch_up()
        await make("e")
        batches.put_nowait(None)
        followed += [event async for event in follower]
        assert followed == [event async for event in run.events()]
    assert sum(event.kind == "effect.succeeded" for event in followed) == 106


@pytest.mark.parametrize("log_payloads", [False, True])
async def test_the_log_holds_no_payload_unless_asked(path, caplog, log_payloads):
    caplog.set_level(logging.DEBUG)
    await result_of(paying, path, log_payloads=log_payloads)

    [started] = [record for record in caplog.records if record.msg == "effect.started"]
    assert (started.run_id, started.seq, started.operation) == ("run", 4, "pay")
    logged = "".join(f"{record.getMessage()} {vars(record)}" for record in caplog.records)
    assert ("4242-secret" in logged) == log_payloads


@pytest.mark.logs_errors
async def test_a_listener_hears_each_commit_and_one_that_raises_harms_nothing():
    heard, agent = [], agent_of(paying)
    async with Runtime(":memory:", agents=[agent]) as runtime, asyncio.timeout(20):
        runtime.listen(lambda events, seconds: 1 / 0)
        stop = runtime.listen(lambda events, seconds: heard.extend(events))
        run = await runtime.start(agent, Box())
        await run.result()
        stop()
        await (await runtime.start(agent, Box())).result()
        assert heard == [event async for event in run.events()]
