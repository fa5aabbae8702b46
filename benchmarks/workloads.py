"""One measurement of one system, in a process of its own and in the current folder. Linux only.

    python workloads.py SYSTEM WORKLOAD [NUMBER ...]

The last line printed is JSON.
"""

import asyncio
import gc
import importlib
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import time
import traceback
from pathlib import Path

import probe

now = time.perf_counter


def child(workload, *numbers, dies=False):
    """Run another workload of this system in this folder."""
    command = [sys.executable, __file__, sys.argv[1], workload, *map(str, numbers)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600, check=not dies)
    assert not dies or done.returncode == -9, done
    return None if dies else json.loads(done.stdout.splitlines()[-1])


def memory_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


async def idle_cpu_percent(seconds=5):
    await asyncio.sleep(1)
    began = time.process_time()
    await asyncio.sleep(seconds)
    return (time.process_time() - began) / seconds * 100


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
    sqlite3.connect("runs.db").execute("PRAGMA wal_checkpoint(TRUNCATE)")
    slowdown = statistics.median(gaps[-200:]) / statistics.median(gaps[:200])
    return figures | {"file_mb": os.path.getsize("runs.db") / 1e6, "slowdown": slowdown}


async def state(system, steps):
    return await chat(system, steps, "state")


async def resume(system, steps):
    """From opening the database to the start of the step that was killed."""
    child("die_at", steps, dies=True)
    began = now()
    await system.open()
    await system.resume("count", "run")
    assert [index for index, _ in probe.starts] == [steps, steps + 1]
    return {"ms": (probe.starts[0][1] - began) * 1e3}


async def die_at(system, steps):
    probe.kill_at = steps
    await system.open()
    await system.run("count", "run", steps + 2)


async def approve(system, runs):
    """From an approval to the start of the next step, and what waiting runs cost meanwhile."""
    await system.open()
    await system.park("warm-up")
    await system.approve("warm-up")
    before = memory_mb()
    for first in range(0, runs, 20):
        await asyncio.gather(*(system.park(f"run-{number}") for number in range(first, first + 20)))
    figures = {"idle_cpu_percent": await idle_cpu_percent(3), "kb_each": (memory_mb() - before) * 1e3 / runs}
    delays, calls, slow = [], [], hasattr(system, "longest_pause")
    for number in random.sample(range(runs), 5 if slow else 20):
        await asyncio.sleep(random.uniform(0, system.longest_pause if slow else 0.05))
        probe.starts.clear()
        began = now()
        await system.approve(f"run-{number}")
        delays.append((probe.starts[0][1] - began) * 1e3)
        calls.append(((probe.approved_at or probe.starts[0][1]) - began) * 1e3)
    return figures | {"ms": statistics.median(delays), "call_ms": statistics.median(calls)}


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


def ours(workload):
    """A workload that only Perdure is put through."""
    modules = map(importlib.import_module, ("scale", "linear", "remote", "stalls"))
    return next(getattr(module, workload) for module in modules if hasattr(module, workload))


def main():
    name, workload, *numbers = sys.argv[1:]
    system = importlib.import_module(f"systems.{name}").System()
    measure = globals().get(workload) or ours(workload)
    try:
        print(
            json.dumps(asyncio.new_event_loop().run_until_complete(measure(system, *map(int, numbers)))),
            flush=True,
        )
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # The peers' threads and waiting runs would hold up a normal exit.


if __name__ == "__main__":
    main()
