"""Runs that wait for approval: what many of them cost, and how soon one goes on."""

import asyncio
import json
import random
import statistics

import probe
from systems.perdure import AGENTS

from loads import copies
from loads.process import child, command, file_mb, idle_cpu_percent, memory_mb, now
from perdure import Runtime

REAL_RUNS = 200


async def waiting(system, runs, seconds):
    """A fresh process beside that many waiting runs."""
    await make_waiting_runs(system, runs)
    return child("beside_waiting", seconds) | {"file_mb": file_mb()}


async def make_waiting_runs(system, runs):
    await system.open()
    await asyncio.gather(*(system.park(f"run-{number}") for number in range(REAL_RUNS)))
    await system.runtime.__aexit__()
    with copies.connected("runs.db") as db:
        for table in ("runs", "events", "requests"):
            copies.add(db, table, runs // REAL_RUNS - 1, **copies.NEW_RUN)
        assert db.execute("SELECT count(*) FROM requests").fetchone()[0] == runs


async def beside_waiting(system, seconds):
    async with Runtime("empty.db", agents=AGENTS.values()):
        empty = memory_mb()
    openings = []
    for _ in range(9):
        began = now()
        async with Runtime("runs.db", agents=AGENTS.values()):
            openings.append(now() - began)
    await system.open()
    cpu, pages, approvals = await idle_cpu_percent(seconds), [], []
    for number in random.sample(range(REAL_RUNS), 21):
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
    approver = await asyncio.create_subprocess_exec(*command("approve_all"), stdout=asyncio.subprocess.PIPE)
    sent = json.loads((await approver.communicate())[0])
    await system.resume("gate", "run-19")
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
