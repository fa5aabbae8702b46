"""The workloads that show cost growing in step with size. Each takes a size, and is run at two."""

import asyncio
import functools
import resource
import time

import msgspec
import probe
from systems.perdure import State

from loads.process import memory_mb
from perdure import Agent, Done, Limit, Runtime, tool


class Box(msgspec.Struct):
    size: int = 0
    items: list[dict[str, int]] = []


@tool
async def write(number: int) -> int:
    await asyncio.sleep(number % 50 / 1000 if number < 0 else 0)
    return number


@tool(limit=Limit(concurrent=10))
async def limited(number: int) -> int:
    await asyncio.sleep(0)
    return number


def measured(step):
    """Makes a workload of a step. One that waits for the signal "go" is sent it, and so is re-entered."""

    @functools.wraps(step)
    async def workload(system, size):
        agent, leaf = Agent("agent", Box), Agent("leaf", Box)
        agent.step(step, name="step")
        leaf.step(finish)
        async with Runtime("runs.db", agents=[agent, leaf], durability="process") as runtime:
            before, began = memory_mb(), time.process_time()
            run = await runtime.start(agent, Box(size))
            while (await run.wait_idle()).reason.code == "signal":
                for _ in range(size if step.__name__ == "signals" else 0):
                    await run.send("number", 1)
                await run.send("go")
            assert await run.result() == size
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        return {"cpu_seconds": time.process_time() - began, "peak_mb": max(peak - before, 0)}

    return workload


async def finish(ctx):
    return Done(1)


@measured
async def calls_in_turn(ctx):
    results = [await ctx.call(write, number) for number in range(ctx.state.size)]
    await ctx.receive("go")
    return Done(len(results))


@measured
async def calls_at_once(ctx):
    results = await asyncio.gather(*(ctx.call(write, -1 - number) for number in range(ctx.state.size)))
    await ctx.receive("go")
    return Done(len(results))


@measured
async def calls_queued(ctx):
    return Done(len(await asyncio.gather(*(ctx.call(limited, number) for number in range(ctx.state.size)))))


@measured
async def signals(ctx):
    await ctx.receive("go")
    return Done(sum(await ctx.drain("number", int)))


@measured
async def children(ctx):
    return Done(sum(await ctx.map("leaf", [Box()] * ctx.state.size)))


@measured
async def large_state(ctx):
    """Each of 20 steps changes one of `size` records."""
    items = ctx.state.items = ctx.state.items or [{"a": n, "b": 0} for n in range(ctx.state.size)]
    items[len(items) // 2]["b"] += 1
    return "step" if items[len(items) // 2]["b"] < 20 else Done(len(items))


async def state_cpu(system, steps):
    """The CPU of a run that adds 1 KB to a list at each step, against that of encoding each state once."""
    await system.open()
    await system.run("state", "warm-up", 2)
    began = time.process_time()
    assert await system.run("state", "run", steps) == steps
    ours, state = time.process_time() - began, State(steps)
    messages, began = [probe.message(index) for index in range(steps)], time.process_time()
    for message in messages:
        state.messages.append(message)
        msgspec.json.encode(state)
    encoding = time.process_time() - began
    return {"cpu_seconds": ours, "encoding_seconds": encoding, "ratio": ours / encoding}
