"""Once a cancel has returned, no attached descendant starts a call, however deep it is."""

import asyncio
from dataclasses import dataclass

import pytest

from perdure import Agent, Call, Done, Fail, tool
from support.runs import PATIENCE, Latch, agent_with, idle, runtime_of
from support.stores import eventually


@tool
async def pay_leaf(call: Call) -> None:
    call.deps.apply(call.run_id)


@dataclass
class Tree:
    widths: list[int]


tree = Agent("tree", Tree)
DEEP = Tree([2, 1, 1, 2])
LEAVES = 4


@tree.step
async def grow(ctx):
    """A leaf pays in a minute."""
    if not ctx.state.widths:
        await ctx.sleep(60)
        return Done(await ctx.call(pay_leaf))
    width, *rest = ctx.state.widths
    return Done(await ctx.map(tree, [Tree(rest)] * width))


async def trees(runtime):
    return (await runtime.list(agent="tree", limit=1000)).items


async def grown(runtime, leaves=LEAVES):
    async def asleep():
        return sum(bool(run.reason and run.reason.code == "timer") for run in await trees(runtime)) == leaves

    await eventually(asleep)
    for run in await trees(runtime):
        await idle(await runtime.get(run.id))


async def fates(runtime):
    """The statuses of the trees, once they have all ended."""

    async def ended():
        statuses = {run.status for run in await trees(runtime)}
        return all(status.ended for status in statuses) and statuses

    return await eventually(ended)


@pytest.fixture
def deploy(database, world, clock):
    return lambda *agents: runtime_of(*agents, database=database, deps=world, clock=clock)


async def test_with_no_worker_up(deploy, world, clock):
    async with deploy(tree) as runtime:
        await runtime.start(tree, DEEP, run_id="root")
        await grown(runtime)
    async with deploy() as client:
        await (await client.get("root")).cancel()
    clock.advance(60)
    async with deploy(tree) as runtime:
        assert (await fates(runtime), world.done()) == ({"cancelled"}, [])


async def test_while_the_root_cannot_end_for_a_write_in_flight(deploy, world, clock):
    latch = Latch()

    @tool
    async def slow() -> None:
        await latch()

    async def spawn_and_write(ctx):
        await ctx.spawn(tree, DEEP)
        return Done(await ctx.call(slow))

    async with deploy(root := agent_with(spawn_and_write), tree) as runtime:
        run = await runtime.start(root, {})
        await latch.reached()
        await grown(runtime)
        await run.cancel()
        clock.advance(60)
        assert (await fates(runtime), world.done()) == ({"cancelled"}, [])
        latch.open()
        assert (await idle(run)).status == "cancelled"
        assert [effect.status for effect in await run.effects()] == ["succeeded"]


@pytest.mark.parametrize("born", [2, 8, 30])
async def test_while_the_family_is_still_growing_on_two_workers(deploy, world, clock, born):
    async with deploy(tree) as first, deploy(tree), deploy() as client:
        await first.start(tree, Tree([2, 2, 2, 2, 2]), run_id="root")

        async def enough():
            return len(await trees(client)) >= born

        await eventually(enough)
        await (await client.get("root")).cancel()
        family = len(await trees(client))
        clock.advance(60)
        assert (await fates(client), world.done()) == ({"cancelled"}, [])
        assert len(await trees(client)) == family


@pytest.mark.parametrize("end", ["completion", "failure", "sibling", "interrupt", "rollback"])
async def test_when_the_parent_lets_go_in_any_other_way(deploy, world, clock, end):
    """The trees' worker is down meanwhile, so nothing passes the news from one generation to the next."""

    async def parent(ctx):
        if end == "sibling":
            return Done(await ctx.map("tree", [DEEP, Tree([1])]))
        await ctx.spawn("tree", DEEP)
        await ctx.receive("go")
        return Fail("no") if end == "failure" else Done()

    async with deploy(root := agent_with(parent)) as runtime:
        async with deploy(tree) as worker:
            run = await runtime.start(root, {})
            await grown(worker, LEAVES + (end == "sibling"))
        if end == "sibling":
            [youngest, _] = await runtime.list(parent=run.id)
            await (await runtime.get(youngest.id)).cancel()
        else:
            await {"interrupt": run.interrupt, "rollback": run.rollback}.get(end, lambda: run.send("go"))()
        await idle(run)
    clock.advance(60)
    async with deploy(tree) as runtime:
        assert (await fates(runtime), world.done()) == ({"cancelled"}, [])


async def test_a_detached_child_goes_on_with_its_own_family(deploy, world, clock):
    async def parent(ctx):
        await ctx.spawn(tree, DEEP, detached=True)
        return Done(await ctx.receive("go"))

    async with deploy(root := agent_with(parent), tree) as runtime:
        run = await runtime.start(root, {})
        await grown(runtime)
        await run.cancel()
        clock.advance(60)
        assert (await fates(runtime), len(world.done())) == ({"completed"}, LEAVES)


async def test_a_descendant_whose_step_is_already_running_starts_no_call(deploy, world):
    latch = Latch()

    async def hesitate(ctx):
        await latch()
        return Done(await ctx.call(pay_leaf))

    async def descend(ctx):
        below = ("agent", {"n": ctx.state.n - 1}) if ctx.state.n else ("leaf", {})
        return Done(await ctx.join(await ctx.spawn(*below)))

    async with deploy(agent_with(descend), agent_with(hesitate, name="leaf")) as worker, deploy() as client:
        await worker.start("agent", {"n": 3}, run_id="root")
        await asyncio.wait_for(latch.reached(), PATIENCE)
        await (await client.get("root")).cancel()
        latch.open()
        [leaf] = await client.list(agent="leaf")
        assert ((await idle(await client.get(leaf.id))).status, world.done()) == ("cancelled", [])
