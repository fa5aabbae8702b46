"""A parent knows the children that it has spawned, though their state has had another shape since."""

from dataclasses import dataclass

import pytest

from perdure import Agent, Call, Done, Runtime, tool
from support.runs import agent_with, idle, result, runtime_of, waiting


@tool
async def pay_line(call: Call, amount: int) -> int:
    call.deps.apply(amount)
    return amount


@dataclass
class Cents:
    cents: int


@dataclass
class Amount:
    amount: int


@dataclass
class Priced:
    price: int
    currency: str = "EUR"


SHAPES = {1: Cents, 2: Amount, 3: Priced}


async def by_map(ctx, line, states):
    return await ctx.map(line, states)


async def by_spawn(ctx, line, states):
    return [await ctx.join(child) for child in [await ctx.spawn(line, state) for state in states]]


async def by_name(ctx, line, states):
    children = [await ctx.spawn(line, state, run_id=f"line {n}") for n, state in enumerate(states)]
    return [await ctx.join(child) for child in children]


ways = pytest.mark.parametrize("way", [by_map, by_spawn, by_name])


def family(version, way, amounts=(1, 1, 2), replans=()):
    """A parent that waits for "close" after its children, which each wait a minute and pay."""
    line = Agent("line", SHAPES[version], version=version)

    @line.step
    async def settle(ctx):
        await ctx.sleep(60)
        return Done(await ctx.call(pay_line, next(iter(vars(ctx.state).values()))))

    if version > 1:
        line.migrate(from_version=1)(lambda state: {"amount": state["cents"]})
    if version > 2:
        line.migrate(from_version=2)(lambda state: {"price": state["amount"]})

    async def fan_out(ctx):
        paid = await way(ctx, line, [SHAPES[version](amount) for amount in amounts])
        await ctx.receive("close")
        return Done(paid)

    batch = agent_with(fan_out, name="batch")

    @batch.on_resume
    async def replan(ctx):
        return replans.pop() if replans else None

    return batch, line


@pytest.fixture
def deploy(database, world, clock):
    return lambda *agents: runtime_of(*agents, database=database, deps=world, clock=clock)


async def begin(deploy, way, clock=None):
    """Leave a parent of the first version waiting: for its children, or with a `clock`, after them."""
    async with deploy(*family(1, way)) as runtime:
        run = await waiting(runtime, "batch", run_id="batch")
        children = [await runtime.get(child.id) for child in await runtime.list(parent="batch")]
        for child in children:
            await idle(child)
        if clock:
            clock.advance(60)
            for child in children:
                await result(child)
            assert (await idle(run)).reason.code == "signal"


async def finishes(run):
    await run.send("close")
    snapshot = await idle(run)
    assert (snapshot.status, snapshot.result) == ("completed", [1, 1, 2]), snapshot.reason


@ways
@pytest.mark.parametrize("version", [2, 3])
async def test_a_waiting_parent_finishes_and_each_child_pays_once(
    deploy, database, world, clock, way, version
):
    await begin(deploy, way)
    assert (await Runtime(database, agents=family(version, way)).check()).ok
    clock.advance(60)
    async with deploy(*family(version, way)) as runtime:
        for child in await runtime.list(parent="batch"):
            await result(await runtime.get(child.id))
        await finishes(await runtime.get("batch"))
    assert sorted(world.done()) == [1, 1, 2]


@ways
async def test_a_fork_reuses_the_children(deploy, world, clock, way):
    await begin(deploy, way, clock)
    async with deploy(*family(2, way)) as runtime:
        run = await runtime.get("batch")
        await finishes(run)
        await finishes(await run.fork(1))
        assert (await run.replay()).matches
    assert sorted(world.done()) == [1, 1, 2]


@ways
async def test_a_replan_reuses_the_children(deploy, world, clock, way):
    await begin(deploy, way, clock)
    async with deploy(*family(2, way, replans=(replans := ["fan_out"]))) as runtime:
        await finishes(await runtime.get("batch"))
    assert (sorted(world.done()), replans) == ([1, 1, 2], [])


@pytest.mark.parametrize("amounts", [(1, 1, 3), (1, 1), (1, 1, 2, 2)], ids=str)
async def test_other_children_are_still_a_divergence(deploy, world, clock, amounts):
    await begin(deploy, by_map, clock)
    async with deploy(*family(2, by_map, amounts)) as runtime:
        run = await runtime.get("batch")
        await run.send("close")
        assert (await idle(run)).reason.code == "diverged"
        assert len((await runtime.list(agent="line")).items) == 3
