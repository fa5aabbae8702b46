"""A re-entered step that asks for other writes than before sends none of them."""

import pytest

from perdure import Agent, Done, Fail, tool
from perdure.core import timing
from support.runs import Box, agent_of, idle, result_of, running, runtime_of, seen


@pytest.fixture
def bank(monkeypatch):
    monkeypatch.setattr(timing, "DIVERGENCE_SECONDS", 0.05)
    paid = []

    @tool
    async def pay(cents: int) -> int:
        paid.append(cents)
        return cents

    return pay, paid


def changing(pay, first, later):
    """A step that pays `first` and crashes, then pays `later`."""
    entries = []

    async def body(ctx):
        entries.append(True)
        receipts = [await ctx.call(pay, cents) for cents in (first if len(entries) == 1 else later)]
        if len(entries) == 1:
            raise OSError("once")
        return receipts

    return body


async def test_a_write_with_other_arguments_parks_with_both_calls_shown(database, bank):
    pay, paid = bank
    async with running(changing(pay, [5], [6]), database) as run:
        snapshot = await run.wait_idle()
        assert (snapshot.status, snapshot.reason.code, paid) == ("needs_attention", "diverged", [5])
        assert '{"cents":5}' in snapshot.reason.message
        assert '{"cents":6}' in snapshot.reason.message

        await run.redrive()
        assert ((await run.wait_idle()).reason.code, paid) == ("diverged", [5])
        await run.redrive(accept_divergence=True)
        assert (await run.result(), paid) == ([6], [5, 6])


async def test_a_step_that_returns_without_an_earlier_write_parks(bank):
    pay, paid = bank
    async with running(changing(pay, [5], [])) as run:
        assert (await run.wait_idle()).reason.code == "diverged"
        await run.redrive(accept_divergence=True)
        assert (await run.result(), paid) == ([], [5])


async def test_a_new_write_goes_out_once_the_earlier_ones_have_been_asked_for(bank):
    pay, paid = bank
    assert (await result_of(changing(pay, [5, 6], [6, 5, 7])), paid) == ([6, 5, 7], [5, 6, 7])


async def test_reads_may_differ_freely():
    looked = []

    @tool(effect="read")
    async def look(page: int) -> int:
        looked.append(page)
        return page

    assert (await result_of(changing(look, [1], [2])), looked) == ([2], [1, 2])


async def test_stop_and_resume_does_not_pay_again_under_a_new_reference(bank):
    pay, paid = bank

    async def body(ctx):
        await ctx.call(pay, ctx.uuid().int % 10**9)
        await ctx.receive("never")

    async with running(body) as run:
        await idle(run)
        await run.interrupt()
        await idle(run)
        await run.resume()
        assert ((await idle(run)).reason.code, len(paid)) == ("diverged", 1)


async def test_an_interrupt_hook_is_held_to_its_own_writes(bank):
    pay, paid = bank
    agent = agent_of(lambda ctx: ctx.receive("never"))

    @agent.on_interrupt
    async def stopped(ctx, payload):
        await ctx.call(pay, len(paid))
        return Done(await ctx.receive("go"))

    async with running(agent) as run:
        await run.interrupt()
        await idle(run)
        await run.send("go")
        assert ((await idle(run)).reason.code, paid) == ("diverged", [0])


@pytest.mark.parametrize("how", ["stop", "steered stop", "replan", "redrive"])
async def test_a_batch_that_was_cut_short_is_not_paid_again(bank, how):
    (pay, paid), parent, replans = bank, Agent("parent", Box), [True] * (how == "replan")

    async def pay_one(ctx):
        await ctx.call(pay, ctx.state.value)
        if ctx.state.value == 2 and paid.count(2) == 1:
            await ctx.receive("never", timeout=0 if how == "redrive" else None)

    @parent.step
    async def batch(ctx):
        results = await ctx.map("child", map(Box, range(3)), concurrency=1, return_exceptions=True)
        return Fail("One failed.") if any(results) else Done()

    @parent.on_resume
    async def replan(ctx):
        return batch if len(paid) == 3 and replans and replans.pop() else None

    async def again(ctx, payload):
        return batch

    if how == "steered stop":
        parent.on_interrupt(again)
    async with runtime_of(parent, agent_of(pay_one, "child")) as runtime:
        run = await runtime.start(parent, Box())
        await seen(run, "child.ended", 2)
        await idle(await runtime.get((await runtime.list(parent=run.id)).items[0].id))
        if how == "redrive":
            await seen(run, "run.failed")
        await {"redrive": run.redrive, "replan": run.crash}.get(how, run.interrupt)()
        if (await idle(run)).status == "paused":
            await run.resume()
        assert ((await idle(run)).reason.code, paid) == ("diverged", [0, 1, 2])

        await run.redrive(accept_divergence=True)
        await run.result(20)
        assert paid == [0, 1, 2] * 2
