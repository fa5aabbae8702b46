"""Shared limits, fairness, queues and schedules under three workers, on both stores.

    python benchmarks/service.py [--url URL] [--store sqlite|postgres] [--only SECTION]

Without a URL it starts a private PostgreSQL cluster with fsync on. It needs Linux, and takes under two
minutes. A large backlog is the rows of 100 real waiting runs, copied with SQL.
"""

import argparse
import asyncio
import bisect
import contextlib
import itertools
import multiprocessing
import os
import sqlite3
import tempfile
import time
import uuid
from pathlib import Path

import overhead
import psycopg

from perdure import Call, Limit, Runtime, current_context, tool, workflow
from postgres import private_cluster

WORKERS, REAL_RUNS = 3, 100
LOAD_SECONDS, IDLE_SECONDS, CALL_SECONDS = 5, 3, 0.5
PROVIDER = {"shared": "provider", "fair_by": "tenant"}
SHUT = Limit(1, per=3600, **PROVIDER)
RATE = Limit(50, per=1, **PROVIDER)
AT_ONCE = Limit(concurrent=10, **PROVIDER)


def asker(limit):
    @tool(effect="read", limit=limit)
    async def ask_provider(call: Call[Path], tenant: str) -> None:
        began = time.time()
        await asyncio.sleep(CALL_SECONDS)
        with call.deps.open("a") as log:
            print(began, time.time(), tenant, file=log)

    @workflow
    async def ask(tenant: str) -> None:
        await ask_provider(tenant)

    return ask


@workflow(queue=Limit(concurrent=1, shared="desk"))
async def queued(hold: bool) -> None:
    if hold:
        await current_context().receive("go")


def serve(database, limit, log, stop):
    async def until_stopped():
        async with Runtime(database, agents=[asker(limit), queued], deps=log):
            await asyncio.to_thread(stop.wait)

    asyncio.run(until_stopped())


@contextlib.asynccontextmanager
async def workers(database, limit=SHUT, log=None):
    """A client, and the ids of three worker processes that are up."""
    spawn = multiprocessing.get_context("spawn")
    stop = spawn.Event()
    processes = [spawn.Process(target=serve, args=(database, limit, log, stop)) for _ in range(WORKERS)]
    async with Runtime(database) as client:
        try:
            for process in processes:
                process.start()
            async with asyncio.timeout(60):
                while len(await client.workers()) < WORKERS:
                    await asyncio.sleep(0.05)
            yield client, [process.pid for process in processes]
        finally:
            stop.set()
            for process in processes:
                process.join()


@contextlib.contextmanager
def connected(database):
    """A connection that may change Perdure's rows."""
    server, _, schema = database.partition("?schema=")
    if schema:
        with psycopg.connect(server, options=f"-c search_path={schema} -c perdure.format=2") as db:
            yield db
    else:
        with contextlib.closing(sqlite3.connect(database)) as db, db:
            db.create_function("perdure_format", 0, lambda: 2)
            yield db


def copy_rows(db, table, where, copies, **changed):
    """Add that many copies of the rows. In the expressions of `changed`, `n` counts the copies from 1."""
    columns = [column[0] for column in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
    db.execute(
        f"INSERT INTO {table} WITH RECURSIVE copies (n) AS"
        f" (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {copies})"
        f" SELECT {', '.join(changed.get(column, column) for column in columns)}"
        f" FROM copies CROSS JOIN (SELECT * FROM {table} WHERE {where}) AS originals"
    )


async def make_backlog(database, agent, first, others, size, log=None):
    """One run takes the limit, and `size` wait behind it."""
    async with Runtime(database, agents=[agent], deps=log) as runtime:
        await (await runtime.start(agent.bind(first), run_id="first")).wait_idle()
        starts = (runtime.start(agent.bind(others), tags={"tenant": "large"}) for _ in range(REAL_RUNS))
        for run in await asyncio.gather(*starts):
            assert (await run.wait_idle()).reason.code == "limit"
    waiting = "IN (SELECT run FROM permits WHERE state = 'waiting')"
    key, run, copies = "key + n * 1000", "run + n * 1000", size // REAL_RUNS - 1
    with connected(database) as db:
        copy_rows(db, "runs", f"key {waiting}", copies, key=key, id="id || '.' || n")
        for table in ("events", "heads", "tags", "permits"):
            copy_rows(db, table, f"run {waiting}", copies, key=key, run=run)
        assert db.execute(f"SELECT count(*) FROM runs WHERE key {waiting}").fetchone()[0] == size
        if isinstance(db, psycopg.Connection):
            for table in ("runs", "permits"):
                db.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'key'), max(key)) FROM {table}")
            db.execute("ANALYZE runs, events, tags, permits")  # As autovacuum would have.


async def under_backlog(database, limit, log):
    """Each call's start, end and tenant, and when each of the small tenant's had joined the line."""
    log.write_text("")
    joined = []
    async with workers(database, limit, log) as (client, _):
        # The latest call to join the line sets its numbers, so this one opens the limit.
        await client.start("ask", {"tenant": "large"}, tags={"tenant": "large"})
        ends = time.time() + 1 + LOAD_SECONDS + CALL_SECONDS
        await asyncio.sleep(1)
        while time.time() < ends - 1:
            run = await client.start("ask", {"tenant": "small"}, tags={"tenant": "small"})
            await run.result(30)
            joined += [event.at.timestamp() async for event in run.events() if event.kind == "permit.asked"]
        await asyncio.sleep(ends - time.time())
    lines = map(str.split, log.read_text().splitlines())
    return sorted((float(began), float(ended), tenant) for began, ended, tenant in lines), joined


async def limits(new_database):
    with tempfile.TemporaryDirectory() as folder:
        for limit in (RATE, AT_ONCE):
            database, log = new_database(), Path(folder, "calls")
            await make_backlog(database, asker(SHUT), "large", "large", 10_000, log)
            calls, joined = await under_backlog(database, limit, log)
            starts, ends = [call[0] for call in calls], sorted(call[1] for call in calls)
            if limit.calls:
                allowed, turn, name = limit.calls, limit.per, f"{limit.calls} calls a second"
                most = max(bisect.bisect_left(starts, at + turn) - n for n, at in enumerate(starts))
                # Whole turns, from a start to the one that took its place, so that no burst is cut in two.
                turns = [starts[n] - starts[n - allowed] for n in range(allowed, len(starts))]
                used = turn * len(turns) / (sum(turns) or 1)
            else:
                allowed, turn, name = limit.concurrent, CALL_SECONDS, f"{limit.concurrent} calls at once"
                most = max(n - bisect.bisect_right(ends, at) for n, at in enumerate(starts, 1))
                since, until = starts[0] + 1, starts[0] + LOAD_SECONDS
                busy = sum(max(0, min(ended, until) - max(began, since)) for began, ended, _ in calls)
                used = busy / (allowed * (until - since))
            small = [began for began, _, tenant in calls if tenant == "small"]
            waited = max(began - at for at, began in zip(joined, small, strict=True)) / turn
            yield f"{name}: the most seen", f"{most}", most <= allowed
            yield f"{name}: used", f"{used:.1%}", used >= 0.9
            yield f"{name}: a small tenant's longest wait", f"{waited:.2f} turns", waited <= 2


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def backends(database):
    """The server's processes that have this database open, if it is on this machine."""
    if "?schema=" not in database:
        return []
    with connected(database) as db:
        sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> %s"
        names = {pid: Path(f"/proc/{pid}/comm") for (pid,) in db.execute(sql, [db.info.backend_pid])}
    return [pid for pid, name in names.items() if name.exists() and name.read_text() == "postgres\n"]


async def idle_cost(database, pids):
    """The most MB that a worker holds, the busiest one's share of a core, and the server's for each."""
    await asyncio.sleep(1)
    server = backends(database)
    before = {pid: cpu_seconds(pid) for pid in pids + server}
    await asyncio.sleep(IDLE_SECONDS)
    core = {pid: (cpu_seconds(pid) - seconds) / IDLE_SECONDS for pid, seconds in before.items()}
    pages = max(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
    return megabytes, max(core[pid] for pid in pids), sum(core[pid] for pid in server) / WORKERS


async def idle(new_database):
    def row(name, cost):
        megabytes, core, server = cost[0] - empty[0], *cost[1:]
        figures = f"{megabytes:+.1f} MB, {core:.2%} of a core" + (f", server {server:.2%}" if server else "")
        return name, figures, megabytes < 20 and core + server - sum(empty[1:]) < 0.02

    async with workers(database := new_database()) as (client, pids):
        empty = await idle_cost(database, pids)
        yield row("An idle worker: nothing stored", empty)
        await client.schedule("daily", queued.bind(hold=False), every=86400)
    await make_backlog(database, queued, True, False, 100_000)
    with connected(database) as db:
        copy_rows(db, "schedules", "id = 'daily'", 9_999, id="id || '.' || n")
    async with workers(database) as (client, pids):
        yield row("An idle worker: 100,000 queued runs and 10,000 schedules", await idle_cost(database, pids))
        await (await client.get("first")).send("go")
        await asyncio.sleep(2)
        ended = len(await client.list(status="completed", limit=1000))
        yield "That queue, one empty run at a time", f"{ended / 2:.0f} runs a second", ended > 1


SECTIONS = {"limits": limits, "idle": idle, "overhead": overhead.compare}


@contextlib.contextmanager
def sqlite_files(_):
    with tempfile.TemporaryDirectory() as folder:
        numbers = itertools.count()
        yield lambda: f"{folder}/{next(numbers)}.db"


@contextlib.contextmanager
def postgres_schemas(url):
    name, numbers = f"bench_{uuid.uuid4().hex}", itertools.count()
    with (
        contextlib.nullcontext(url) if url else private_cluster() as server,
        psycopg.connect(server, autocommit=True) as db,
    ):
        db.execute(f"CREATE DATABASE {name}")
        try:
            yield lambda: f"{server.rpartition('/')[0]}/{name}?schema=part_{next(numbers)}"
        finally:
            db.execute(f"DROP DATABASE {name} WITH (FORCE)")


STORES = {"sqlite": sqlite_files, "postgres": postgres_schemas}


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", help="a server on which this user may create databases")
    parser.add_argument("--store", choices=STORES)
    parser.add_argument("--only", choices=SECTIONS)
    options, missed = parser.parse_args(), False
    for store in [options.store] if options.store else STORES:
        print(f"\n| | {store} |\n| --- | ---: |")
        with STORES[store](options.url) as new_database:
            for section in [options.only] if options.only else SECTIONS:
                async for name, figure, met in SECTIONS[section](new_database):
                    print(f"| {name} | {figure}{'' if met else ' (MISSED)'} |", flush=True)
                    missed |= not met
    return missed


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))
