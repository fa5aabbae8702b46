"""What health() reports, and what it leaves alone."""

import asyncio
import contextlib
import sqlite3

import pytest

from perdure import Budget, Notice, StorageError, current_context, workflow
from perdure.client import health
from perdure_storage.connect import store_for
from schedules.kit import at, job, run_of, until
from support.runs import Wrapped, forever, idle, result, runtime_of, waiting
from support.stores import opened


async def codes(runtime):
    found = await runtime.health()
    assert found.ok == (not found.problems)
    return [problem.code for problem in found.problems]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.3)


@workflow
async def nap() -> None:
    await current_context().sleep(3600)


async def test_a_runtime_is_healthy_only_while_it_is_open(worker):
    runtime = worker()
    assert await codes(runtime) == ["stopped"]
    async with runtime:
        await waiting(runtime, job, {"wait": True})
        assert await codes(runtime) == []
    assert await codes(runtime) == ["stopped"]


@pytest.mark.parametrize("work", ["a new run", "a timer", "a tick"])
async def test_work_that_is_due_is_a_problem_only_with_no_worker(worker, client, clock, work):
    if work == "a timer":
        async with worker(nap) as runtime:
            await waiting(runtime, nap)
        clock.advance(3600)
    elif work == "a tick":
        await client.schedule("s", nap.bind(), every=3600)
        clock.advance(3600)
    else:
        await client.start(nap.bind())
    assert await codes(client) == []
    clock.advance(31)
    async with worker(job):
        [problem] = (await client.health()).problems
        assert (problem.code, "'nap'" in problem.message) == ("no_worker", True)
    async with worker(nap):
        assert await codes(client) == []


async def test_a_parked_tick_blocks_only_a_schedule_that_waits_for_it(worker, clock):
    async with worker() as runtime:
        for name, overlap in {"s": "skip", "t": "allow"}.items():
            await runtime.schedule(name, job.bind(), every=60, overlap=overlap, budget=Budget(steps=0))
        clock.advance(60)
        for name in "ts":
            run = await run_of(runtime, at(1, name))
            assert (await idle(run)).status == "needs_attention"
        [problem] = (await runtime.health()).problems
        assert (problem.code, at(1) in problem.message) == ("schedule_blocked", True)
        await run.set_budget(None)
        await result(run)
        assert await codes(runtime) == []


async def test_a_notice_that_fails_is_a_problem_and_the_run_that_it_is_about_is_not(worker):
    @workflow
    async def alert(notice: Notice) -> None:
        await current_context().receive("unheard", timeout=0)

    async with worker(job, notify=alert) as runtime:
        await idle(await runtime.start(job.bind(), budget=Budget(steps=0)))
        assert await until(lambda: codes(runtime)) == ["notice_stuck"]


@contextlib.asynccontextmanager
async def locked(database):
    if database.startswith("postgres"):
        async with opened(database) as store:
            db = await store._writing()
            async with db.transaction():
                await db.run("LOCK runs IN EXCLUSIVE MODE")
                yield
    else:
        with contextlib.closing(sqlite3.connect(database, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield


async def test_a_locked_database_cannot_be_written(worker, database, impatient):
    async def well():
        return not await codes(runtime)

    async with worker() as runtime:
        async with locked(database):
            assert "unwritable" in await codes(runtime)
        await until(well)


async def test_a_store_that_never_answers_is_not_waited_for(path, impatient):
    store = Wrapped(store_for(path), probe=lambda *_: forever(), neglect=lambda *_: forever())
    async with runtime_of(database=store) as runtime:
        assert await codes(runtime) == ["unwritable", "unreadable"]


async def test_a_worker_that_cannot_claim_has_stopped_taking_work(path):
    mended = asyncio.Event()

    async def due(real, *arguments):
        if not mended.is_set():
            raise StorageError("The index is damaged.")
        return await real(*arguments)

    async def well():
        return not await codes(runtime)

    async with runtime_of(job, database=Wrapped(store_for(path), due=due)) as runtime:
        assert await until(lambda: codes(runtime)) == ["stopped"]
        mended.set()
        await until(well)


async def test_a_database_of_the_release_is_not_migrated(released, database):
    start = """
        from perdure import Runtime
        async with Runtime(argv[0]) as runtime:
            await runtime.start("job", {})
    """
    released.run(start, database)
    async with runtime_of(database=database) as runtime:
        assert (await codes(runtime), await runtime.schedules()) == ([], [])
    released.run(start, database)
