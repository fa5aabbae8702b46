"""The longest time for which a large operation keeps the host's event loop from a 1 ms timer."""

import asyncio
import time

import msgspec
from systems.perdure import AGENTS, State

from loads.process import now, prepare
from perdure import Agent, Done, Runtime


async def watched(operation):
    """Its result, and its figures. `cpu_ms` leaves out the time for which the machine ran something else."""
    task, gaps, began = asyncio.ensure_future(operation), [], now()
    while not task.done():
        wall, cpu = now(), time.process_time()
        await asyncio.sleep(0.001)
        gaps.append((now() - wall - 0.001, time.process_time() - cpu))
    longest = {"ms": max(wall for wall, _ in gaps) * 1e3, "cpu_ms": max(map(min, gaps)) * 1e3}
    return task.result(), longest | {"seconds": now() - began}


async def make_long_run(system, steps):
    async with Runtime("runs.db", agents=AGENTS.values(), durability="process") as runtime:
        await (await runtime.start(AGENTS["write"], State(steps), run_id="long")).result()


async def stall_export(system, steps):
    """Of a run of that many steps, with a write in each."""
    prepare("make_long_run", steps)
    await system.open()
    exported, figures = await watched((await system.runtime.get("long")).export())
    assert len(exported["events"]) > steps
    return figures


async def stall_effects(system, steps):
    prepare("make_long_run", steps)
    await system.open()
    effects, figures = await watched((await system.runtime.get("long")).effects())
    assert len(effects) == steps
    return figures


async def stall_pending(system, runs):
    prepare("make_waiting_runs", runs)
    await system.open()
    requests, figures = await watched(system.runtime.pending())
    assert len(requests) == runs
    return figures


class Box(msgspec.Struct):
    size: int = 0
    items: list[dict[str, int]] = []


leaf, parent, editor = (Agent(name, Box) for name in ("leaf", "parent", "editor"))


@leaf.step
async def finish(ctx):
    return Done(1)


@parent.step
async def fan_out(ctx):
    return Done(sum(await ctx.map(leaf, [Box()] * ctx.state.size)))


@editor.step
async def edit(ctx):
    """Each of 30 steps changes one record."""
    record = ctx.state.items[len(ctx.state.items) // 2]
    record["b"] += 1
    return edit if record["b"] < 30 else Done(len(ctx.state.items))


async def stall_map(system, children):
    async def whole_run():
        return await (await runtime.start(parent, Box(children))).result()

    async with Runtime("runs.db", agents=[parent, leaf]) as runtime:
        total, figures = await watched(whole_run())
    assert total == children
    return figures


async def stall_state(system, kilobytes):
    """While a run steps a state of small records, which come to that size as JSON."""
    records = kilobytes * 1000 // len('{"a":10000,"b":0},')
    async with Runtime("runs.db", agents=[editor]) as runtime:
        run = await runtime.start(editor, Box(items=[{"a": 10000 + n, "b": 0} for n in range(records)]))
        found, figures = await watched(run.result())
    assert found == records
    return figures
