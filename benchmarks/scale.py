"""The workloads that only Perdure is put through."""

import asyncio
import contextlib
import json
import os
import random
import sqlite3
import statistics
import sys
import time

import msgspec
import probe
from systems.perdure import AGENTS, State
from workloads import child, idle_cpu_percent, memory_mb, now

from perdure import Agent, Done, Runtime


async def waiting(system, runs):
    """A fresh process beside that many waiting runs."""
    child("park_some")
    multiply(runs // 1000)
    return child("beside_waiting", runs)


async def park_some(system):
    await system.open()
    await asyncio.gather(*(system.park(f"run-{number}") for number in range(1000)))
    await system.runtime.__aexit__()


def multiply(times):
    """Copy the rows of the 1,000 real waiting runs, which is far quicker than starting a million."""
    renamed = {"key": "key + :shift", "run": "run + :shift", "id": "id || '.' || :shift"}
    with contextlib.closing(sqlite3.connect("runs.db")) as db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000")
        for table, key in (("runs", "key"), ("events", "run"), ("requests", "run")):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            db.execute(f"CREATE TEMP TABLE some_{table} AS SELECT * FROM {table} ORDER BY {key}")
            values = ", ".join(renamed.get(column, column) for column in columns)
            shifts = ({"shift": copy * 1000} for copy in range(1, times))
            db.executemany(f"INSERT INTO {table} SELECT {values} FROM some_{table}", shifts)
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")
    with open("runs.db") as file:
        os.fsync(file.fileno())


async def beside_waiting(system, runs):
    async with Runtime("empty.db", agents=AGENTS.values()):
        empty = memory_mb()
    openings = []
    for _ in range(9):
        began = now()
        async with Runtime("runs.db", agents=AGENTS.values()):
            openings.append(now() - began)
    await system.open()
    cpu, pages, approvals = await idle_cpu_percent(), [], []
    for number in random.sample(range(1000), 21):
        began = now()
        assert len((await system.runtime.list(status="waiting_for_human")).items) == 100
        pages.append(now() - began)
        [request] = await (await system.runtime.get(f"run-{number}")).pending()
        system.parked[request.run_id], began = request.id, now()
        await system.approve(request.run_id)
        approvals.append(probe.starts[-1][1] - began)
    timings = {"open_ms": openings, "page_ms": pages, "approve_ms": approvals}
    figures = {name: statistics.median(seconds) * 1e3 for name, seconds in timings.items()}
    return figures | {"extra_mb": memory_mb() - empty, "idle_cpu_percent": cpu}


async def approve_remotely(system):
    """From an approval in another process to the next step here, with the run already owned by neither."""
    await system.open()
    for number in range(20):
        await system.park(f"run-{number}")
    command = [sys.executable, sys.argv[0], "perdure", "approve_all"]
    approver = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    sent = json.loads((await approver.communicate())[0])
    await system.resume("gate", "run-19")
    # perf_counter is the system's monotonic clock, so two processes' readings can be compared.
    delays = [(started - began) * 1e3 for began, (_, started) in zip(sent, probe.starts, strict=True)]
    return {"ms": statistics.median(delays), "worst_ms": max(delays)}


async def approve_all(system):
    sent = []
    async with Runtime("runs.db") as client:
        for request in await client.pending():
            await asyncio.sleep(random.uniform(0, 0.1))
            run = await client.get(request.run_id)
            sent.append(now())
            await run.approve(request.id)
            await run.result()
    return sent


async def lag(system):
    """How late a 1 ms timer of the host's fires while 200 runs step as fast as they can."""
    await system.open()
    load = asyncio.gather(*(system.run("count", f"run-{number}", 100) for number in range(200)))
    lags = []
    while not load.done():
        began = now()
        await asyncio.sleep(0.001)
        lags.append((now() - began - 0.001) * 1e3)
    return {"median_ms": statistics.median(lags), "p99_ms": statistics.quantiles(lags, n=100)[98]}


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
