"""The stop button."""

import asyncio

import pytest

from perdure import Call, Done, Fail, NotApplied, RequestClosed, Retry, RunEnded, RunFailed, tool
from support.runs import Latch, agent_with, forever, idle, result, runtime_of, seen, waiting


def stopping(agent):
    @agent.on_interrupt
    async def stop(ctx, payload):
        return Done([payload, ctx.state.n])

    return agent


async def listen(ctx):
    ctx.state.n += 1
    return Done(await ctx.receive("go"))


async def test_it_cancels_a_read_and_keeps_its_charge_and_its_output(database):
    unwound = []

    @tool(effect="read")
    async def think(call: Call) -> str:
        call.charge(tokens=7, cost_usd=0.25)
        call.emit("half a")
        try:
            await forever()
        finally:
            call.emit("thought")
            unwound.append(True)

    async def step(ctx):
        ctx.state.n = 99
        await ctx.call(think)

    async with runtime_of(agent := stopping(agent_with(step)), database=database) as runtime:
        run = await runtime.start(agent, {})
        await seen(run, "effect.streamed")
        await run.interrupt({"why": "enough"}, by="user")
        assert (await result(run), unwound) == ([{"why": "enough"}, 0], [True])
        [effect], usage = await run.effects(), await run.usage()
        assert (effect.output, usage.tokens, usage.cost_usd) == (["half a", "thought"], 7, 0.25)
        assert [chunk.data async for chunk in run.chunks()] == ["half a", "thought"]
        assert (await seen(run, "run.interrupted")).data["by"] == "user"


async def test_it_lets_a_write_finish_before_the_hook_and_starts_no_other():
    latch, written = Latch(), []

    @tool
    async def write(what: str) -> str:
        await latch()
        written.append(what)
        return what

    async def step(ctx):
        await ctx.call(write, "first")
        await ctx.call(write, "second")

    agent = agent_with(step)

    @agent.on_interrupt
    async def report(ctx, payload):
        return Done([[effect.status, effect.result] for effect in ctx.effects])

    async with runtime_of(agent) as runtime:
        run = await runtime.start(agent, {})
        await latch.reached()
        await run.interrupt()
        assert (await run.snapshot()).status == "running"
        latch.open()
        assert (await result(run), written) == ([["succeeded", "first"]], ["first"])


async def test_it_withdraws_requests_even_one_approved_but_not_sent(database):
    sent = []

    @tool(approval=True)
    async def mail() -> None:
        sent.append("mail")

    async def step(ctx):
        await asyncio.gather(ctx.call(mail), ctx.ask("Well?"))

    async with runtime_of(agent := stopping(agent_with(step)), database=database) as runtime:
        run = await waiting(runtime, agent)
    async with runtime_of(database=database) as client:
        run = await client.get(run.id)
        approval, question = sorted(await run.pending(), key=lambda request: request.kind)
        await run.approve(approval.id)
        await run.interrupt()
        assert await client.pending() == []
        with pytest.raises(RequestClosed, match="withdrawn"):
            await run.answer(question.id, "late")
    async with runtime_of(agent, database=database) as runtime:
        assert (await result(await runtime.get(run.id)), sent) == ([None, 0], [])


async def test_with_no_hook_the_run_pauses_and_a_resume_repeats_no_write():
    written = []

    @tool
    async def write() -> None:
        written.append("once")

    async def step(ctx):
        await ctx.call(write)
        return await listen(ctx)

    async with runtime_of(agent := agent_with(step)) as runtime:
        run = await waiting(runtime, agent)
        await run.interrupt()
        await run.send("go", "again")
        snapshot = await idle(run)
        assert (snapshot.status, snapshot.state.n) == ("paused", 0)
        await run.resume()
        assert (await result(run), written) == ("again", ["once"])


async def test_the_hook_changes_the_state_once_for_each_interrupt_and_in_order(database):
    async def step(ctx):
        await ctx.receive("go")
        return Done(ctx.state.seen)

    agent = agent_with(step)

    @agent.on_interrupt
    async def steer(ctx, payload):
        ctx.state.seen.append(payload)
        return step

    async with runtime_of(agent, database=database) as runtime:
        run = await waiting(runtime, agent)
        await run.send("unrelated")
    async with runtime_of(database=database) as client:
        for payload in ("left", "right" * 10_000):
            await (await client.get(run.id)).interrupt(payload)
    async with runtime_of(agent, database=database) as runtime:
        await (run := await runtime.get(run.id)).send("go")
        assert await result(run) == ["left", "right" * 10_000]


async def test_the_hook_may_call_and_wait_and_survives_a_crash():
    told = []

    @tool
    async def tell(what: str) -> None:
        told.append(what)

    agent = agent_with(listen)

    @agent.on_interrupt
    async def confirm(ctx, payload):
        await ctx.call(tell, payload)
        return Fail("given up") if await ctx.ask("Give up?", bool) else listen

    async with runtime_of(agent) as runtime:
        run = await waiting(runtime, agent)
        await run.interrupt("stopping")
        await idle(run)
        await run.crash()
        await idle(run)
        [request] = await run.pending()
        await run.answer(request.id, True)
        with pytest.raises(RunFailed, match="given up"):
            await result(run)
    assert told == ["stopping"]


async def test_it_stops_step_code_that_is_in_no_call():
    latch = Latch()

    async def step(ctx):
        await latch()

    async with runtime_of(agent := stopping(agent_with(step))) as runtime:
        run = await runtime.start(agent, {})
        await latch.reached()
        await run.interrupt("now")
        assert await result(run) == ["now", 0]
        with pytest.raises(RunEnded):
            await run.interrupt()


async def test_an_approved_write_that_comes_back_to_be_retried_is_no_divergence_of_the_hook():
    latch = Latch()

    @tool(approval=True, retry=Retry(2, backoff=0))
    async def write() -> None:
        await latch()
        raise NotApplied

    async def step(ctx):
        await ctx.call(write)

    async with runtime_of(agent := stopping(agent_with(step))) as runtime:
        run = await runtime.start(agent, {})
        await run.approve((await seen(run, "request.opened")).data["request"])
        await latch.reached()
        await run.interrupt("stop")
        latch.open()
        assert await result(run) == ["stop", 0]
