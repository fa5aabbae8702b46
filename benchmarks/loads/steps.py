"""The workloads that Perdure and its peers are all put through."""

import asyncio
import random
import statistics

import probe

from loads.process import child, file_mb, idle_cpu_percent, memory_mb, now, prepare


async def timed(system, kind, runs, steps):
    await system.open()
    await system.run(kind, "warm-up", 2)
    probe.starts.clear()
    began = now()
    results = await asyncio.gather(*(system.run(kind, f"run-{number}", steps) for number in range(runs)))
    seconds = now() - began
    assert results == [steps] * runs and len(probe.starts) == steps * runs
    return {"seconds": seconds, "steps_per_s": runs * steps / seconds}


async def count(system, runs, steps):
    return await timed(system, "count", runs, steps)


async def write(system, runs, steps):
    return await timed(system, "write", runs, steps)


async def chat(system, steps, kind="chat"):
    figures = await timed(system, kind, 1, steps)
    gaps = [later - earlier for (_, earlier), (_, later) in zip(probe.starts, probe.starts[1:], strict=False)]
    slowdown = statistics.median(gaps[-steps // 10 :]) / statistics.median(gaps[: steps // 10])
    return figures | {"file_mb": file_mb(), "slowdown": slowdown}


async def state(system, steps):
    return await chat(system, steps, "state")


async def resume(system, steps):
    """From opening the database to the start of the step that was killed."""
    prepare("make_killed_run", steps)
    began = now()
    await system.open()
    await system.resume("count", "run")
    assert [index for index, _ in probe.starts] == [steps, steps + 1]
    return {"ms": (probe.starts[0][1] - began) * 1e3}


async def make_killed_run(system, steps):
    child("die_at", steps, dies=True)


async def die_at(system, steps):
    probe.kill_at = steps
    await system.open()
    await system.run("count", "run", steps + 2)


async def park_runs(system, runs):
    for first in range(0, runs, 20):
        await asyncio.gather(*(system.park(f"run-{n}") for n in range(first, min(first + 20, runs))))


async def warm_up_approvals(system):
    await system.open()
    await system.park("warm-up")
    await system.approve("warm-up")


async def approve(system, runs):
    """From an approval to the start of the next step, and to the start of the approved work."""
    await warm_up_approvals(system)
    await park_runs(system, runs)
    delays, calls = [], []
    for number in random.sample(range(runs), runs):
        await asyncio.sleep(random.uniform(0, getattr(system, "longest_pause", 0.05)))
        probe.starts.clear()
        began = now()
        await system.approve(f"run-{number}")
        delays.append((probe.starts[0][1] - began) * 1e3)
        calls.append(((probe.approved_at or probe.starts[0][1]) - began) * 1e3)
    return {"ms": statistics.median(delays), "call_ms": statistics.median(calls)}


async def parked(system, runs, seconds):
    """What that many waiting runs cost the process that started them."""
    await warm_up_approvals(system)
    before = memory_mb()
    await park_runs(system, runs)
    return {"idle_cpu_percent": await idle_cpu_percent(seconds), "extra_mb": memory_mb() - before}


async def crash(system):
    """Kill the process just after a refund, resume, and count the refunds."""
    child("refund_and_die", dies=True)
    await system.open()
    await system.resume("refund", "run")
    return {"refunds": len(probe.refunds())}


async def refund_and_die(system):
    probe.kill_after_refund = True
    await system.open()
    await system.run("refund", "run", 1)
