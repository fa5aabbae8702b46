"""Several processes on one database."""

import asyncio
import contextlib
import os
import signal
import sqlite3

import pytest

from perdure import RunCancelled
from processes.worker import AGENTS, Site, release, workers
from support.runs import PATIENCE, events, idle, kinds, patrolled, result, runtime_of, seen
from support.stores import eventually
from support.world import KILLED, run_python


async def test_processes_that_start_together_share_the_runs_and_repeat_nothing(database, world):
    async with workers(database, world, 3, held_at="paid") as team, runtime_of(database=database) as client:
        assert {worker.pid for worker in await client.workers()} == {process.pid for process in team}
        runs = await asyncio.gather(*(client.start("payer", {}, run_id=str(n)) for n in range(60)))
        for process in team:
            release(process)
        assert {await result(run) for run in runs} <= {process.pid for process in team}
        for run in runs:
            history = await kinds(run)
            assert (history.count("run.started"), history.count("effect.started")) == (1, 2)
    assert world.counts() == {f"{n} payment": 1 for n in range(60)}


async def test_a_dead_owners_run_is_taken_over_at_the_next_search(path, world):
    store, searches = patrolled(path)
    async with workers(path, world, held_at="payment") as [owner], runtime_of(database=path) as client:
        await seen(followed := await client.start("payer", {}, run_id="r"), "effect.streamed")
        async with runtime_of(*AGENTS, database=store, deps=Site(world)) as survivor:
            owner.kill()
            owner.wait()
            await searches(2)  # The first may have begun before the death.
            assert (await store.rows(["r"]))[0].owner in (None, store.owner)
            assert await result(followed) == os.getpid()
            assert [worker.pid for worker in await survivor.workers()] == [os.getpid()]
        assert {"run.recovered", "effect.reconciled"} <= set(await kinds(followed))
    assert world.done() == ["r payment"]


async def test_a_frozen_owner_keeps_its_run_and_reads_its_messages_when_it_thaws(database, world):
    store, searches = patrolled(database)
    async with (
        workers(database, world, held_at="payment") as [owner],
        runtime_of(database=database) as client,
    ):
        await seen(run := await client.start("payer", {}, run_id="r"), "effect.streamed")
        await client.start("nobody's", {})  # Having written, we know that the owner is in no transaction.
        owner.send_signal(signal.SIGSTOP)
        os.waitpid(owner.pid, os.WUNTRACED)
        async with runtime_of(*AGENTS, database=store, deps=Site(world)) as rival:
            before = await events(run)
            await asyncio.gather((await rival.get("r")).pause(), searches(5))
            assert await result(await rival.start("payer", {}, run_id="other")) == os.getpid()
            assert await events(run) == before
            owner.send_signal(signal.SIGCONT)
            release(owner)
            assert (await idle(run)).status == "paused"
            await run.resume()
            await result(run)
        assert not {"run.recovered", "effect.unknown"} & set(await kinds(run))
    assert world.done() == ["r payment", "other payment"]


async def test_commands_reach_an_owner_in_another_process_and_followers_see_every_event(database, world):
    async with workers(database, world, held_at="paid"), runtime_of(database=database) as client:
        run = await client.start("payer", {}, run_id="r")

        async def follow():
            return [event async for event in run.events(follow=True)]

        follower = asyncio.create_task(follow())
        await seen(run, "effect.streamed")
        await run.crash()
        await seen(run, "effect.streamed", 2)
        await run.interrupt()
        assert (await idle(run)).status == "paused"
        await run.resume()
        await seen(run, "effect.streamed", 3)
        await run.cancel("enough", by="operator")
        with pytest.raises(RunCancelled, match="enough"):
            await result(run)
        followed = await asyncio.wait_for(follower, PATIENCE)
        assert followed == await events(run)
        assert [event.seq for event in followed] == list(range(1, len(followed) + 1))
    assert world.done() == ["r payment"]


async def test_a_worker_that_leaves_hands_its_runs_over_with_no_blame(database, world):
    async with workers(database, world, held_at="paid") as [owner], runtime_of(database=database) as client:
        await seen(run := await client.start("payer", {}), "effect.streamed")
        async with runtime_of(*AGENTS, database=database, deps=Site(world)):
            owner.stdin.close()
            assert await result(run) == os.getpid()
        assert await asyncio.to_thread(owner.wait) == 0
        assert not {"run.recovered", "actor.crashed"} & set(await kinds(run))


@pytest.mark.slow
async def test_nothing_acknowledged_is_lost_while_writers_fill_the_log_and_are_killed(path, world):
    async with workers(path, world, 3) as team, runtime_of(database=path) as client:
        runs = [await client.start("clerk", {}, run_id=str(n)) for n in range(6)]
        for turn in range(24):
            await asyncio.gather(*(run.send("note", 150_000) for run in runs))
            if turn in (8, 16):
                await seen(runs[0], "step.completed", turn)
                team[turn // 8].kill()
        for run in runs:
            await run.send("note", None)
        assert [await result(run) for run in runs] == [24] * 6
        assert os.path.getsize(f"{path}-wal") < os.path.getsize(path)
    assert world.counts() == {f"{n} note {turn}": 1 for n in range(6) for turn in range(24)}
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_the_log_is_checkpointed_only_while_no_process_can_commit(path, world, monkeypatch):
    """The race of a checkpoint with a commit is what loses writes on SQLite up to 3.51.2."""
    connect, writers, locked_out = sqlite3.connect, [], []

    def others_are_locked_out():
        with contextlib.closing(connect(path, timeout=0, isolation_level=None)) as other:
            try:
                other.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def traced(*arguments, **options):
        db = connect(*arguments, **options | {"check_same_thread": False})

        def trace(statement):
            if "wal_checkpoint" in statement:
                locked_out.append(others_are_locked_out())
            elif statement == "BEGIN IMMEDIATE":
                writers.append(db)

        db.set_trace_callback(trace)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with runtime_of(*AGENTS, database=path, deps=Site(world)), runtime_of(database=path) as client:
        run = await client.start("clerk", {})
        for _ in range(4):
            await run.request("note", 3_000_000, timeout=PATIENCE)
        await idle(run)
        assert [db.execute("PRAGMA wal_autocheckpoint").fetchone() for db in set(writers)] == [(0,)] * 2
    assert set(locked_out) == {True}


FORKING_OWNER = """
import asyncio, os, sys, time
from processes.worker import AGENTS, Site, World, runtime_of
from support.runs import seen
from support.world import die

async def main(path, world):
    async with runtime_of(*AGENTS, database=path, deps=Site(World(world), "paid")) as runtime:
        await seen(await runtime.start("payer", {}, run_id="r"), "effect.streamed")
        if pid := os.fork():
            print(pid, flush=True)
            die()
        os.closerange(0, 3)
        time.sleep(60)
        os._exit(0)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_forked_child_does_not_keep_a_dead_owner_alive(path, world):
    orphan = int(run_python("-c", FORKING_OWNER, path, world.path, expect=KILLED).stdout)
    try:
        async with runtime_of(*AGENTS, database=path, deps=Site(world)) as runtime:
            assert await result(await runtime.get("r")) == os.getpid()
    finally:
        os.kill(orphan, signal.SIGKILL)


async def test_a_command_for_a_dead_owners_run_holds_with_no_worker_up(database, world):
    async with runtime_of(database=database) as client:
        async with workers(database, world, held_at="paid"):
            await seen(run := await client.start("payer", {}), "effect.streamed")

        async def nobody_is_up():
            return not await client.workers()

        await eventually(nobody_is_up)
        await run.cancel()
        assert (await idle(run)).status == "cancelled"
