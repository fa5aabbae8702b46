"""Shared limits, fairness, queues and schedules under three workers, on either store."""

import asyncio
import bisect
import contextlib
import time
from pathlib import Path

from probe import DATABASE

from loads import copies
from loads.process import beside, command, cpu_seconds, memory_mb, ready, server_pids
from perdure import Limit, Runtime, current_context, tool, workflow

WORKERS, REAL_RUNS, CALL_SECONDS = 3, 100, 0.5
LOG = Path("calls")
PROVIDER = {"shared": "provider", "fair_by": "tenant"}
LIMITS = {
    "shut": Limit(1, per=3600, **PROVIDER),
    "rate": Limit(50, per=1, **PROVIDER),
    "at_once": Limit(concurrent=10, **PROVIDER),
}


def asker(limit):
    @tool(effect="read", limit=limit)
    async def ask_provider(tenant: str) -> None:
        began = time.time()
        await asyncio.sleep(CALL_SECONDS)
        with LOG.open("a") as log:
            print(began, time.time(), tenant, file=log)

    @workflow
    async def ask(tenant: str) -> None:
        await ask_provider(tenant)

    return ask


@workflow(queue=Limit(concurrent=1, shared="desk"))
async def queued(hold: bool) -> None:
    if hold:
        await current_context().receive("go")


async def serve_tenants(system, limit):
    async with Runtime(DATABASE, agents=[asker(LIMITS[limit]), queued]):
        await ready()


@contextlib.asynccontextmanager
async def workers(limit="shut"):
    """A client, and the ids of three worker processes that are up."""
    async with Runtime(DATABASE) as client, contextlib.AsyncExitStack() as stack:
        starts = (stack.enter_async_context(beside(*command("serve_tenants", limit))) for _ in range(WORKERS))
        yield client, [process.pid for process, _ in await asyncio.gather(*starts)]


async def make_backlog(agent, first, others, size):
    """One run takes the limit, and `size` wait behind it."""
    async with Runtime(DATABASE, agents=[agent]) as runtime:
        await (await runtime.start(agent.bind(first), run_id="first")).wait_idle()
        starts = (runtime.start(agent.bind(others), tags={"tenant": "large"}) for _ in range(REAL_RUNS))
        for run in await asyncio.gather(*starts):
            assert (await run.wait_idle()).reason.code == "limit"
    waiting, times = "IN (SELECT run FROM permits WHERE state = 'waiting')", size // REAL_RUNS - 1
    with copies.connected(DATABASE) as db:
        copies.add(db, "runs", times, f"key {waiting}", **copies.NEW_RUN)
        for table in ("events", "heads", "tags", "permits"):
            copies.add(db, table, times, f"run {waiting}", **copies.NEW_RUN | {"id": "id"})
        assert db.execute(f"SELECT count(*) FROM runs WHERE key {waiting}").fetchone()[0] == size
        if "://" in DATABASE:
            for table in ("runs", "permits"):
                db.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'key'), max(key)) FROM {table}")
            db.execute("ANALYZE runs, events, tags, permits")  # As autovacuum would have.


async def under_backlog(limit, seconds):
    """Each call's start, end and tenant, and when each of the small tenant's had joined the line."""
    LOG.write_text("")
    joined = []
    async with workers(limit) as (client, _):
        # The latest call to join the line sets its numbers, so this one opens the limit.
        await client.start("ask", {"tenant": "large"}, tags={"tenant": "large"})
        ends = time.time() + 1 + seconds + CALL_SECONDS
        await asyncio.sleep(1)
        while not joined or time.time() < ends - 1:
            run = await client.start("ask", {"tenant": "small"}, tags={"tenant": "small"})
            await run.result(30)
            joined += [event.at.timestamp() async for event in run.events() if event.kind == "permit.asked"]
        await asyncio.sleep(ends - time.time())
    lines = map(str.split, LOG.read_text().splitlines())
    return sorted((float(began), float(ended), tenant) for began, ended, tenant in lines), joined


async def shared_limit(system, name, backlog, seconds):
    """The most calls seen, the share of the limit that was used, and a small tenant's longest wait."""
    await make_backlog(asker(LIMITS["shut"]), "large", "large", backlog)
    calls, joined = await under_backlog(name, seconds)
    limit, starts, ends = LIMITS[name], [call[0] for call in calls], sorted(call[1] for call in calls)
    if limit.calls:
        allowed, turn = limit.calls, limit.per
        most = max(bisect.bisect_left(starts, at + turn) - n for n, at in enumerate(starts))
        # Whole turns, from a start to the one that took its place, so that no burst is cut in two.
        turns = [starts[n] - starts[n - allowed] for n in range(allowed, len(starts))]
        used = turn * len(turns) / (sum(turns) or 1)
    else:
        allowed, turn = limit.concurrent, CALL_SECONDS
        most = max(n - bisect.bisect_right(ends, at) for n, at in enumerate(starts, 1))
        since, until = starts[0] + 1, starts[0] + seconds
        busy = sum(max(0, min(ended, until) - max(began, since)) for began, ended, _ in calls)
        used = busy / (allowed * (until - since))
    small = [began for began, _, tenant in calls if tenant == "small"]
    waited = max(began - at for at, began in zip(joined, small, strict=True)) / turn
    return {"most": most, "used_percent": used * 100, "turns": waited}


async def idle_cost(pids, seconds):
    """The most MB that a worker holds, and the most CPU that one uses, with its share of the server's."""
    await asyncio.sleep(1)
    server = server_pids(DATABASE)
    before = {pid: cpu_seconds(pid) for pid in pids + server}
    await asyncio.sleep(seconds)
    percent = {pid: (cpu_seconds(pid) - used) / seconds * 100 for pid, used in before.items()}
    cpu = max(percent[pid] for pid in pids) + sum(percent[pid] for pid in server) / WORKERS
    return max(map(memory_mb, pids)), cpu


async def idle_workers(system, runs, schedules, seconds):
    """With nothing stored, and then with that many queued runs and schedules."""
    async with workers() as (client, pids):
        empty_mb, empty_cpu = await idle_cost(pids, seconds)
        await client.schedule("daily", queued.bind(hold=False), every=86400)
    await make_backlog(queued, True, False, runs)
    with copies.connected(DATABASE) as db:
        copies.add(db, "schedules", schedules - 1, id=copies.NEW_RUN["id"])
    async with workers() as (client, pids):
        mb, cpu = await idle_cost(pids, seconds)
        await (await client.get("first")).send("go")
        async with asyncio.timeout(30):  # The copies are a queue that works.
            while len(await client.list(status="completed")) < 3:
                await asyncio.sleep(0.05)
    return {
        "empty_mb": empty_mb,
        "empty_cpu": empty_cpu,
        "extra_mb": mb - empty_mb,
        "extra_cpu": cpu - empty_cpu,
    }
