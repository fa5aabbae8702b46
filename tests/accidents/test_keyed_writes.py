"""One key is one write, however the run comes back to its step."""

import pytest

from perdure import Call, Done, Fail, tool
from support.runs import agent_with, idle, result, runtime_of, waiting


@tool
async def pay_invoice(call: Call, reference: str) -> str:
    return call.deps.apply(reference)


def payer(key, reference, *, hook=True):
    """Pays and waits. `key` and `reference` are functions of `ctx`."""

    async def settle(ctx):
        receipt = await ctx.call(pay_invoice.keyed(key(ctx)), reference(ctx))
        return Done(receipt) if await ctx.receive("confirmed") else Fail("not confirmed")

    async def detour(ctx):
        return settle

    agent = agent_with(settle, detour)
    if hook:

        @agent.on_interrupt
        async def stopped(ctx, step):
            return step

    return agent


def same(ctx):
    return "invoice"


def changing(ctx):
    return str(ctx.uuid())


@pytest.mark.parametrize("way", ["settle", "detour", "no hook", "failure", "rollback"])
async def test_a_key_that_comes_back_with_other_arguments_parks(database, world, way):
    agent = payer(same, changing, hook=way != "no hook")
    async with runtime_of(agent, database=database, deps=world) as runtime:
        run = await waiting(runtime, agent)
        if way == "failure":
            await run.send("confirmed", False)
            assert (await idle(run)).status == "failed"
            await run.redrive()
        else:
            await (run.rollback() if way == "rollback" else run.interrupt(way))
            if (await idle(run)).status == "paused":
                await run.resume()
        assert (await idle(run)).reason.code == "diverged"
        await run.redrive()
        assert (await idle(run)).reason.code == "diverged"
        assert len(world.done()) == 1

        await run.redrive(accept_divergence=True)
        await run.send("confirmed", True)
        assert await result(run) == f"did {world.done()[1]}"


async def test_an_equal_call_is_reused_after_each_of_many_interrupts(database, world):
    agent = payer(same, same)
    async with runtime_of(agent, database=database, deps=world) as runtime:
        run = await waiting(runtime, agent)
        for step in ("settle", "detour", "settle"):
            await run.interrupt(step)
            await idle(run)
        await run.send("confirmed", True)
        assert (await result(run), world.done()) == ("did invoice", ["invoice"])


async def test_after_an_interrupt_another_key_is_another_write(database, world):
    agent = payer(changing, same)
    async with runtime_of(agent, database=database, deps=world) as runtime:
        run = await waiting(runtime, agent)
        await run.interrupt("settle")
        assert (await idle(run)).reason.code == "signal"
        assert world.done() == ["invoice", "invoice"]


async def test_accepting_one_divergence_does_not_accept_the_next(world):
    agent = payer(same, changing)
    async with runtime_of(agent, deps=world) as runtime:
        run = await waiting(runtime, agent)
        for payments in (1, 2):
            await run.interrupt("settle")
            assert ((await idle(run)).reason.code, len(world.done())) == ("diverged", payments)
            await run.redrive(accept_divergence=True)
            await idle(run)
