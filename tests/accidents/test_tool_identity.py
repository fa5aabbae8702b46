"""A write is reconciled, repeated and undone only by the tool that made it, whatever shares its name."""

import asyncio
import gc
import uuid
from decimal import Decimal

import msgspec
import pytest

from accidents import banks
from accidents.banks import WAYS, Bill, billing
from perdure import Agent, Call, Done, RunFailed, tool
from support.runs import agent_of, events, idle, result, result_of, running, runtime_of
from support.stores import eventually
from support.world import KILLED, World, run_python


@pytest.fixture
def kill(database, world, clock, tmp_path):
    """Has a worker die at the north bank, after this process has dealt with the south one."""

    async def kill(effect, point):
        run_python(banks.__file__, database, world.path, effect, point, expect=KILLED)
        for way in WAYS:
            elsewhere = World(tmp_path / "elsewhere")
            assert await result_of(billing, state=Bill(way, effect, "south"), deps=elsewhere) == "south"
        gc.collect()
        clock.advance(3600)
        async with runtime_of(database=database) as client:

            async def gone():
                return not await client.workers()

            await eventually(gone)

    return kill


@pytest.fixture
def worker(database, world, clock):
    return runtime_of(billing, database=database, deps=world, clock=clock)


async def books(runtime, world):
    """What the banks have done for each run's write."""
    keys = {way: (await (await runtime.get(way)).effects())[0].id for way in WAYS}
    return {way: [what for what, key in world.records() if key == keys[way]] for way in WAYS}


@pytest.mark.parametrize(
    ("effect", "point", "payments"),
    [("write", "after", 1), ("write", "before", 1), ("idempotent", "after", 2)],
)
async def test_after_a_kill_the_same_bank_is_asked(kill, worker, world, effect, point, payments):
    await kill(effect, point)
    async with worker:
        assert [await result(await worker.get(way)) for way in WAYS] == ["north"] * len(WAYS)
        assert await books(worker, world) == dict.fromkeys(WAYS, ["north paid"] * payments)


async def test_a_cancelled_run_is_reconciled_by_the_same_bank(kill, worker, world, database, clock):
    await kill("write", "after")
    async with runtime_of(database=database, clock=clock) as client:
        for way in WAYS:
            await (await client.get(way)).cancel()
    async with worker:
        for way in WAYS:
            run = await worker.get(way)
            assert (await idle(run)).status == "cancelled"
            assert [(each.status, each.result) for each in await run.effects()] == [("succeeded", "north")], (
                way
            )
        assert await books(worker, world) == {way: ["north paid"] for way in WAYS}


async def test_a_rollback_in_another_process_refunds_at_the_same_bank(kill, worker, world):
    await kill("write", "rollback")
    async with worker:
        for way in WAYS:
            await (await worker.get(way)).rollback()
        assert await books(worker, world) == {way: ["north paid", "north refunded"] for way in WAYS}


async def test_a_write_that_its_step_no_longer_asks_for_is_left_to_a_person(kill, world, database, clock):
    await kill("write", "after")
    rewritten = Agent("billing", Bill)

    @rewritten.step
    async def charge(ctx):
        return Done()

    async with runtime_of(rewritten, database=database, deps=world, clock=clock) as runtime:
        for way in WAYS:
            run = await runtime.get(way)
            snapshot = await idle(run)
            assert snapshot.status == "needs_attention"
            assert snapshot.reason.code in ("tool_ambiguous", "tool_missing")
            assert [effect.status for effect in await run.effects()] == ["unknown"]
    assert world.done() == ["north paid"] * len(WAYS)


def tool_of(bank):
    @tool
    async def transfer(call: Call) -> str:
        return call.deps.apply(bank)

    return transfer


async def test_two_tools_of_one_factory_may_be_called_in_turn(world):
    async def both(ctx):
        return [await ctx.call(tool_of(bank)) for bank in ("north", "south")]

    assert await result_of(both, deps=world) == ["did north", "did south"]


async def test_two_tools_of_one_factory_are_refused_equal_calls_at_once(world):
    async def both(ctx):
        await asyncio.gather(*(ctx.call(tool_of(bank)) for bank in ("north", "south")))

    with pytest.raises(RunFailed, match="Give each its own name="):
        await result_of(both, deps=world)
    assert "south" not in world.done()


async def test_two_tools_of_one_factory_are_refused_one_key(world):
    async def both(ctx):
        return [await ctx.call(tool_of(bank).keyed("invoice")) for bank in ("north", "south")]

    with pytest.raises(RunFailed, match="Give each its own name="):
        await result_of(both, deps=world)
    assert world.done() == ["north"]


def paying_in_turn(tools):
    async def body(ctx):
        for each in tools():
            await ctx.call(each)
            await ctx.receive("next")

    return body


class Branch(msgspec.Struct):
    name: str


BANKS_AS = {
    "a name": str,
    "an object": banks.Bank,
    "an object with slots": Branch,
    "a tuple": lambda name: ("bank", name),
    "a UUID": lambda name: uuid.uuid5(uuid.NAMESPACE_DNS, name),
    "a float": {"north": 0.5, "south": 1.5}.get,
    "a Decimal": {"north": Decimal("0.5"), "south": Decimal("1.5")}.get,
}


@pytest.mark.parametrize("given", BANKS_AS.values(), ids=BANKS_AS)
async def test_two_tools_of_one_factory_are_not_swapped_when_their_order_changes(database, world, given):
    def make(bank):
        @tool
        async def transfer(call: Call) -> str:
            return call.deps.apply(next(name for name, each in call.deps.banks.items() if each is bank))

        return transfer

    order = ["north", "south"]
    world.banks = {name: given(name) for name in order}
    body = paying_in_turn(lambda: (make(world.banks[name]) for name in order))
    async with running(body, database, deps=world) as run:
        await idle(run)
        order.reverse()
        await run.send("next")
        await run.send("next")
        assert ((await idle(run)).reason.code, world.done()) == ("diverged", ["north"])
        order.reverse()
        await run.redrive()
        await run.result()
    assert world.done() == ["north", "south"]


async def test_an_approval_is_not_used_by_another_tool_of_the_factory(world):
    def make(bank):
        @tool(approval=True)
        async def wire(call: Call) -> str:
            return call.deps.apply(bank)

        return wire

    tools = [make("north"), make("south")]
    async with running(paying_in_turn(lambda: tools), deps=world) as run:
        await idle(run)
        tools.reverse()
        await run.approve((await run.pending())[0].id)
        assert ((await idle(run)).reason.code, world.done()) == ("diverged", [])


async def test_a_tool_whose_closure_changes_between_entries_is_still_the_same(world):
    tokens = iter(range(100))
    async with running(paying_in_turn(lambda: [tool_of(f"token {next(tokens)}")] * 2), deps=world) as run:
        for _ in range(2):
            await idle(run)
            await run.send("next")
        await run.result()
    assert len(world.done()) == 2


async def test_a_replaced_tool_that_awaits_the_collector_parks_no_run(world):
    def make(token):
        @tool(approval=True)
        async def wire(call: Call) -> str:
            return call.deps.apply(token)

        wire.cycle = wire  # So only the collector can free it.
        return wire

    tools = []
    gc.disable()
    try:
        async with runtime_of(agent := agent_of(lambda ctx: ctx.call(tools[0])), deps=world) as runtime:
            tools[:] = [make("old token")]
            await idle(run := await runtime.start(agent, {}))
            tools[:] = [make("new token")]
            await run.approve((await run.pending())[0].id)
            assert ((await idle(run)).status, world.done()) == ("completed", ["new token"])
    finally:
        gc.enable()


async def test_what_is_stored_of_a_closure_cannot_confirm_a_guess_at_its_secret(world):
    async def stored(password):
        async with running(lambda ctx: ctx.call(tool_of(password)), deps=world) as run:
            await run.result()
            [opened] = await events(run, "effect.opened")
            return opened.data["intent"]["captured"]

    assert await stored("pin 139") == await stored("pin 342") != await stored("pin 0")
