"""What many runs cost the process that hosts them."""

import asyncio
import statistics

import probe
from systems.perdure import State

from loads.process import memory_mb, now
from perdure import Agent, Done, Runtime


async def lag(system, steps):
    """How late a 1 ms timer of the host's fires while 200 runs step as fast as they can."""
    await system.open()
    load = asyncio.gather(*(system.run("count", f"run-{number}", steps) for number in range(200)))
    lags = []
    while not load.done():
        began = now()
        await asyncio.sleep(0.001)
        lags.append((now() - began - 0.001) * 1e3)
    return {
        "median_ms": statistics.median(lags),
        "p99_ms": statistics.quantiles(lags, n=100, method="inclusive")[98],
    }


async def active(system, runs):
    """Memory while that many runs are each in the middle of a step."""
    agent, inside, go = Agent("busy", State), asyncio.Semaphore(0), asyncio.Event()

    @agent.step
    async def hold(ctx):
        inside.release()
        await go.wait()
        return Done()

    async with Runtime("runs.db", agents=[agent], max_active=runs) as runtime:
        before = memory_mb()
        for _ in range(runs // 100):
            await asyncio.gather(*(runtime.start(agent, State()) for _ in range(100)))
        for _ in range(runs):
            await inside.acquire()
        figures = {"extra_mb": memory_mb() - before}
        go.set()
    return figures


async def churn(system, runs):
    """Memory after a tenth of that many runs have finished, and after all of them."""
    await system.open()
    readings = []
    for first in range(0, runs, 200):
        await asyncio.gather(
            *(system.run("count", f"run-{number}", 1) for number in range(first, first + 200))
        )
        probe.starts.clear()
        if first + 200 in (runs // 10, runs):
            readings.append(memory_mb())
    return {"early_mb": readings[0], "late_mb": readings[1]}
