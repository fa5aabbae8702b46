"""Code in our own process reads the database's folder, and SQLite loses its locks."""

import contextlib
import os
import sqlite3

import pytest

from perdure_storage.errors import StorageError
from perdure_storage.sqlite.locks import Locks, identity
from support.neighbours import linux_only, outsider, read_folder
from support.stores import new_run, opened, process

pytestmark = linux_only

COUNT = "SELECT value + 0 FROM settings WHERE name = 'count'"
START = "INSERT INTO settings VALUES ('count', 0)"
ADD = "UPDATE settings SET value = value + 1 WHERE name = 'count'"


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "runs.db")


async def test_the_owner_stays_alive(database, store):
    await store.create(new_run("a"))
    read_folder(database)
    script = "async with opened(argv[0], ()) as s: print(await s.reap(), len(await s.workers()))"
    with process(script, database) as other:
        assert other.stdout.read() == "0 1\n"


async def test_whoever_opens_and_closes_the_file_leaves_the_log_and_a_kill_loses_nothing(database):
    script = """
from support.neighbours import read_folder
async with opened(argv[0]) as store:
    await store.create(new_run("before"))
    read_folder(argv[0])
    print(flush=True)
    sys.stdin.readline()
    await store.create(new_run("after"))
    os.kill(os.getpid(), 9)
"""
    with process(script, database) as worker:
        worker.stdout.readline()
        index = os.stat(f"{database}-shm")
        assert outsider(database, "SELECT id FROM runs") == "[('before',)]"
        assert outsider(database, "PRAGMA journal_mode = DELETE") == "database is locked"
        async with opened(database, ()):
            pass
        assert os.stat(f"{database}-shm").st_ino == index.st_ino
        worker.communicate("\n")
    assert outsider(database, "SELECT id FROM runs ORDER BY key") == "[('before',), ('after',)]"


async def test_nobody_else_can_write_during_a_transaction(database, store):
    async def work(db):
        await db.run(START)
        read_folder(database)
        return outsider(database, "BEGIN IMMEDIATE")

    assert await store._write(work) == "database is locked"
    assert outsider(database, ADD, COUNT) == "[(1,)]"


async def test_a_commit_that_slips_in_as_a_transaction_begins_is_kept(database, store, monkeypatch):
    await store._write(lambda db: db.run(START))
    share, slips = Locks.share_record_lock, [ADD, ADD]

    def late(self, start):
        if start == 120 and slips:  # SQLite's write lock, which is about to be backed by ours.
            read_folder(database)
            assert outsider(database, slips.pop()) == "[]"
        return share(self, start)

    monkeypatch.setattr(Locks, "share_record_lock", late)
    await store._write(lambda db: db.run(ADD))
    assert (slips, outsider(database, COUNT)) == ([], "[(3,)]")


async def test_a_read_sees_one_instant_though_the_log_is_emptied_under_it(database, store):
    await store.create(new_run("a"))
    outsider(database, START, "PRAGMA wal_checkpoint(TRUNCATE)")
    changes = ADD, "UPDATE runs SET steps = steps + 1", "PRAGMA wal_checkpoint(TRUNCATE)"

    async def work(db):
        [(before,)] = await db.rows(COUNT)
        read_folder(database)
        outsider(database, *changes)
        return before, (await db.rows("SELECT steps FROM runs"))[0][0]

    count, steps = await store._read(work)
    assert count == steps


@pytest.mark.slow
async def test_processes_that_read_the_folder_without_pause_lose_no_update(database):
    script = f"""
import threading
from perdure_storage.sqlite import wal
from support.neighbours import read_folder

def read_for_ever():
    while True:
        read_folder(argv[0])

async def add(db):
    [(count,)] = await db.rows({COUNT!r})
    await db.run("UPDATE settings SET value = ? WHERE name = 'count'", count + 1)

wal.LIMIT_BYTES = 50_000
threading.Thread(target=read_for_ever, daemon=True).start()
async with opened(argv[0], fsync=False) as store:
    print(flush=True)
    sys.stdin.readline()
    for _ in range(50):
        await store._write(add)
"""
    async with opened(database) as store:
        await store._write(lambda db: db.run(START))
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(process(script, database)) for _ in range(3)]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert outsider(database, f"SELECT ({COUNT}), * FROM pragma_integrity_check") == "[(150, 'ok')]"


async def test_closing_leaves_the_applications_own_connection_its_locks(database):
    async with opened(database):
        own = sqlite3.connect(database)
        own.execute("SELECT * FROM runs").fetchall()
    with contextlib.closing(own):
        outsider(database, START)
        assert identity(f"{database}-wal")
        assert own.execute(COUNT).fetchall() == [(0,)]


async def test_a_removed_log_that_the_applications_own_connection_still_uses_is_refused(database):
    async with opened(database):
        pass
    with contextlib.closing(sqlite3.connect(database)) as own:
        own.execute("SELECT * FROM runs").fetchall()
        read_folder(database)
        outsider(database, START)  # It takes itself for the last, and removes the log.
        with process("async with opened(argv[0]): print(flush=True); input()", database) as other:
            other.stdout.readline()
            with pytest.raises(StorageError, match="Close that connection"):
                async with opened(database):
                    pass


async def test_opening_and_closing_beside_a_worker_leaks_no_descriptors(database, store):
    counts = []
    for _ in range(6):
        async with opened(database) as visitor:
            await visitor.faults()
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[-1] <= counts[1]
