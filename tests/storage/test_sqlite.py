"""What only the SQLite store promises."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import stat
import tempfile
from pathlib import Path

import aiosqlite
import pytest

from perdure_storage.connect import store_for
from perdure_storage.errors import StorageError
from perdure_storage.records import Filter, LogRow
from perdure_storage.sqlite import appending, connection, wal
from support.stores import change, new_run, opened, process, row, send


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "runs.db")


def sql(path, script):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in script.split(";")][-1]


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def hops(monkeypatch):
    """Everything that is sent to the thread of any aiosqlite connection."""
    sent, execute = [], aiosqlite.Connection._execute

    def counting(self, function, *arguments, **named):
        sent.append(function)
        return execute(self, function, *arguments, **named)

    monkeypatch.setattr(aiosqlite.Connection, "_execute", counting)
    return sent


async def test_each_verb_is_one_hop_to_the_thread(store, hops):
    key = await store.create(new_run("a", tags={"team": "north"}))
    await store.commit(change(key, 1, head=b"head", children=[new_run("b")], sent=[("b", b"x")]))
    await send(store, "a")
    await store.load("a")
    assert len(hops) == 4


async def test_many_commits_share_one_durable_transaction(store):
    keys = await asyncio.gather(*(store.create(new_run(f"run-{n}")) for n in range(200)))
    statements = []
    await store._writer.call(lambda db: db.set_trace_callback(statements.append))

    await asyncio.gather(*(store.commit(change(key, 1)) for key in keys))

    assert (statements.count("BEGIN IMMEDIATE"), statements.count("COMMIT")) == (1, 1)
    assert {found.seq for found in await store.runs(Filter(limit=999))} == {2}


@pytest.mark.parametrize(("fsync", "synchronous"), [(True, 2), (False, 1)])
async def test_the_log_is_flushed_at_each_commit_unless_that_is_turned_off(database, fsync, synchronous):
    async with opened(database, fsync=fsync) as store:
        both = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        assert await store._writer.call(lambda db: db.execute(both).fetchone()) == ("wal", synchronous)


async def test_the_drivers_debug_log_shows_no_payload(store, caplog):
    caplog.set_level(logging.DEBUG, "aiosqlite")
    await store.create(new_run("a", head=b"secret"))
    assert (await store.load("a")).head == b"secret"
    assert caplog.records
    assert "secret" not in caplog.text


async def test_a_database_in_memory_is_private_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with opened(":memory:") as one, opened(":memory:") as two:
        await one.create(new_run("a"))
        assert (await one.reap(), await two.load("a")) == (0, None)
        assert (await row(one, "a")).owner == one.owner
    assert contents(tmp_path) == {}


async def ours(path, then="SELECT 1"):
    async with opened(path) as store:
        await store.create(new_run("a", events=2000))
    sql(path, then)


async def foreign(path):
    sql(path, "CREATE TABLE orders (id); INSERT INTO orders VALUES (1)")


async def foreign_with_a_log(path):
    sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE runs (id)")


async def newer(path):
    await ours(path, "PRAGMA user_version = 99")


async def text(path):
    Path(path).write_text("order,cents\n" * 100)


async def one_byte(path):
    Path(path).write_text("\n")


async def truncated(path):
    await ours(path)
    os.truncate(path, os.path.getsize(path) // 2)


async def folder(path):
    os.mkdir(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (foreign, "another program's"),
        (foreign_with_a_log, "another program's"),
        (newer, "format 99.*Upgrade"),
        (text, "not a Perdure database"),
        (one_byte, "not a Perdure database"),
        (truncated, "damaged or cut short"),
        (folder, "is a folder"),
    ],
)
async def test_a_refused_file_is_left_as_it_was(database, tmp_path, make, message):
    await make(database)
    before = contents(tmp_path)
    with pytest.raises(StorageError, match=message) as refusal:
        await store_for(database).open(["refund"])
    assert database in str(refusal.value)
    assert contents(tmp_path) == before


async def test_a_missing_folder_is_not_created(tmp_path):
    with pytest.raises(StorageError, match="does not exist"):
        await store_for(tmp_path / "missing" / "runs.db").open()
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("name", ["", "mysql://ann:secret@db/runs"])
def test_what_names_no_database_is_refused(name):
    with pytest.raises(StorageError, match="names no database") as refusal:
        store_for(name)
    assert "secret" not in str(refusal.value)


async def test_a_read_only_file_is_refused_for_a_worker():
    script = """
if os.geteuid() == 0:  # Root may write to anything.
    os.setuid(65534)
try:
    await store_for(argv[0]).open([AGENT])
except Exception as error:
    print(repr(error))
"""
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o777)
        await ours(f"{public}/runs.db")
        os.chmod(f"{public}/runs.db", 0o444)
        before = contents(public)
        with process(script, f"{public}/runs.db") as child:
            assert child.stdout.read().startswith(f"StorageError('{public}/runs.db is read-only")
        assert contents(public) == before


async def test_every_file_is_private(database, tmp_path):
    umask = os.umask(0)
    try:
        async with opened(database) as store:
            await store.create(new_run("a"))
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    files = ["runs.db", "runs.db-wal", "runs.db-shm", f"{store.owner:016x}"]
    assert modes == {**dict.fromkeys(files, 0o600), "runs.db-owners": 0o700}


async def test_two_names_for_one_file_see_the_same_owners(database, store, tmp_path):
    (tmp_path / "link.db").symlink_to(database)
    await store.create(new_run("a"))
    with process("async with opened(argv[0]) as s: print(await s.reap())", tmp_path / "link.db") as child:
        assert child.stdout.read() == "0\n"


async def test_a_busy_file_fails_the_group_and_loses_nothing(database, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_TIMEOUT_SECONDS", 0.05)
    async with opened(database) as store:
        key = await store.create(new_run("a"))
        with contextlib.closing(sqlite3.connect(database, isolation_level=None)) as intruder:
            intruder.execute("BEGIN IMMEDIATE")
            with pytest.raises(StorageError, match="holds its write lock"):
                await store.commit(change(key, 1))
            assert (await row(store, "a")).seq == 1
        await store.commit(change(key, 1))


async def test_a_full_disk_fails_the_group_and_loses_nothing(store):
    small, large = await store.create(new_run("small")), await store.create(new_run("large"))
    commits = [change(small, 1), change(large, 1, logs=[LogRow("notes", 0, bytes(2**20))])]

    await store._writer.call(lambda db: db.execute("PRAGMA max_page_count = 100").fetchall())
    results = await asyncio.gather(*map(store.commit, commits), return_exceptions=True)
    assert all(isinstance(result, StorageError) and "Free some space" in str(result) for result in results)

    await store._writer.call(lambda db: db.execute("PRAGMA max_page_count = 100000").fetchall())
    await asyncio.gather(*map(store.commit, commits))


async def test_the_log_stays_bounded_under_two_writing_processes(database):
    script = """
async with opened(argv[0], fsync=False) as store:
    key, largest = await store.create(new_run(argv[1])), 0
    print(flush=True)
    sys.stdin.readline()
    for seq in range(1, 301):
        await store.commit(change(key, seq, blobs={f"{argv[1]}{seq}": os.urandom(100_000)}))
        largest = max(largest, os.path.getsize(argv[0] + "-wal"))
    print(largest)
"""
    with process(script, database, "a") as first, process(script, database, "b") as second:
        for child in (first, second):
            child.stdout.readline()
        for child in (first, second):
            child.stdin.close()
        largest = max(int(child.stdout.read()) for child in (first, second))

    assert wal.LIMIT_BYTES < largest < 2 * wal.LIMIT_BYTES < os.path.getsize(database) / 5
    assert sql(database, "PRAGMA integrity_check") == [("ok",)]
    assert sql(database, "SELECT (SELECT count(*) FROM blobs), sum(seq) FROM runs") == [(600, 602)]


@pytest.mark.parametrize("rows", [1, 2, appending.MAX_ROWS])
async def test_a_batch_finds_its_runs_by_their_keys(path, rows):
    """Some versions of SQLite would walk every owned run for each row of the batch."""
    async with opened(path) as store:
        await store.create(new_run("a"))
        with contextlib.closing(sqlite3.connect(path)) as db:
            sql = appending._statement(appending._ADVANCE, rows, 13)
            plan = [row[3] for row in db.execute(f"EXPLAIN QUERY PLAN {sql}", [1] * 13 * rows)]
    assert any("runs USING INTEGER PRIMARY KEY (rowid=?)" in step for step in plan), plan
