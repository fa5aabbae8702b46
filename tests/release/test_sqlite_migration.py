"""From format 1 to today's, on SQLite, beside real processes of the released code."""

import contextlib
import hashlib
import shutil
import signal
import sqlite3

import pytest

from perdure import Runtime, StorageError
from perdure.testing import ManualClock
from perdure_storage.sql.tables import TABLES
from perdure_storage.sqlite import formats, tables
from release.format_1 import SAMPLE, WRITTEN_AT, job
from support.stores import opened, process


@pytest.fixture
def old(path):
    shutil.copy(SAMPLE, path)
    return path


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


def schema(path):
    described = sql(path, "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name")
    return sql(path, "PRAGMA user_version"), described


def rows(path):
    """What format 1 stored, but for what a migration clears: runs' owners, and deleted inputs' hashes."""
    with contextlib.closing(sqlite3.connect(f"{SAMPLE.as_uri()}?immutable=1", uri=True)) as db:
        columns = {t: [c[1] for c in db.execute(f"PRAGMA table_info({t})")] for t in TABLES}
    columns["runs"] = [name for name in columns["runs"] if name not in ("owner", "wake_at", "deaths")]
    columns["tombstones"].remove("fingerprint")
    found = {t: sql(path, f"SELECT {', '.join(names)} FROM {t}") for t, names in columns.items() if names}
    return found | {"tags": sorted(found["tags"])}


def with_inherited_tags(stored):
    """The sample's children have no tags of their own, and inherit one."""
    heirs = "SELECT 'a', 'b', key FROM runs WHERE parent IS NOT NULL"
    with contextlib.closing(sqlite3.connect(f"{SAMPLE.as_uri()}?immutable=1", uri=True)) as db:
        return stored | {"tags": sorted([*stored["tags"], *db.execute(heirs)])}


async def migrate(path):
    async with opened(path):
        pass


def test_the_statements_of_format_1_are_never_edited():
    assert hashlib.sha256(tables.MIGRATIONS[0].encode()).hexdigest()[:16] == "d7f54b054b44c79d"


async def test_a_migrated_file_has_a_new_files_schema_and_its_own_rows(old):
    before = rows(old)
    await migrate(old)
    await migrate(new := old.with_name("new.db"))
    assert schema(old) == schema(new)
    assert sql(old, "PRAGMA user_version") == [(tables.FORMAT,)]
    assert rows(old) == with_inherited_tags(before) != before
    assert sorted(sql(old, "SELECT name, value, run FROM tags WHERE NOT inherited")) == before["tags"]


async def test_reading_checking_and_backing_up_leave_the_file_as_it_was(old):
    await Runtime(old, agents=[job]).check()
    async with Runtime(old, clock=ManualClock(WRITTEN_AT)) as client:
        assert (await client.doctor()).ok
        for summary in await client.list():
            await (await client.get(summary.id)).explain()
        backup = await client.backup(old.with_name("backup.db"))
    assert schema(old)[0] == [(1,)]
    assert rows(old) == rows(shutil.copy(SAMPLE, old.with_name("sample.db")))
    assert (backup.runs, schema(backup.path)[0]) == (len(rows(old)["runs"]), [(tables.FORMAT,)])


async def test_a_client_migrates_before_its_first_write(old):
    async with Runtime(old, clock=ManualClock(WRITTEN_AT)) as client:
        await (await client.get("signal")).send("go", 1, message_id="first")
    assert sql(old, "PRAGMA user_version") == [(tables.FORMAT,)]


async def test_a_reader_sees_later_tables_and_columns_before_and_after_another_migrates(old, monkeypatch):
    more = "CREATE TABLE notes (text TEXT);\nALTER TABLE runs ADD COLUMN rank INTEGER DEFAULT 7;\n"
    monkeypatch.setattr(formats, "MIGRATIONS", (*tables.MIGRATIONS[:-1], tables.MIGRATIONS[-1] + more))
    question = "SELECT (SELECT count(*) FROM notes), max(rank) FROM runs"
    async with opened(old, agents=()) as reader:
        assert await reader._read(lambda db: db.rows(question)) == [(0, 7)]
        async with opened(old) as writer:
            await writer._write(lambda db: db.run("INSERT INTO notes VALUES ('new')"))
            await writer._write(lambda db: db.run("UPDATE runs SET rank = 8"))
        assert await reader._read(lambda db: db.rows(question)) == [(1, 8)]


KILLED_AT_EACH_STATEMENT = """
import itertools, shutil, sqlite3
from perdure_storage.sqlite import formats

def dying_at(count, migrate=formats.migrate):
    def dying(db, *rest):
        seen = itertools.count()
        db.execute("PRAGMA cache_size = 1")  # So that unfinished work reaches the log.
        db.set_trace_callback(lambda _: next(seen) == count and os.kill(os.getpid(), 9))
        migrate(db, *rest)
    return dying

async def migrate(path):
    async with opened(path):
        os.kill(os.getpid(), 15)

for count in itertools.count():
    shutil.copy(argv[0], copy := f"{argv[0]}.{count}")
    if not (child := os.fork()):
        formats.migrate = dying_at(count)
        asyncio.run(migrate(copy))
    print(copy, ending := os.waitpid(child, 0)[1], flush=True)
    if ending != 9:
        break
"""


@pytest.mark.slow
async def test_a_kill_at_any_statement_loses_nothing(old):
    before = schema(old), rows(old)
    with process(KILLED_AT_EACH_STATEMENT, old) as child:
        *cut_short, (finished, ending) = map(str.split, child.stdout)
    assert len(cut_short) > 10
    assert int(ending) == signal.SIGTERM
    for copy, _ in cut_short:
        assert (schema(copy), rows(copy)) == before
    await migrate(retried := cut_short[-1][0])
    assert schema(retried) == schema(finished) != before[0]
    assert rows(retried) == rows(finished) == with_inherited_tags(before[1])


OLD_WORKER = """
from support.stores import opened
async with opened(argv[0], ["refund"]):
    print("up")
    sys.stdin.readline()
"""


async def test_a_live_worker_of_format_1_is_named_and_can_be_watched(old, released):
    with released.process(OLD_WORKER, old) as worker:
        assert worker.stdout.readline() == "up\n"
        named = f"format 1.*process {worker.pid} on .*, for refund"
        with pytest.raises(StorageError, match=named):
            await migrate(old)
        async with Runtime(old) as client:
            assert [each.pid for each in await client.workers()] == [worker.pid]
            with pytest.raises(StorageError, match=named):
                await client.start("job", {}, run_id="new")
            assert sql(old, "PRAGMA user_version") == [(1,)]
            worker.kill()
            worker.wait()
            await client.start("job", {}, run_id="new")
    assert sql(old, "PRAGMA user_version") == [(tables.FORMAT,)]


OLD_CLIENT = """
from perdure import Retention, Runtime, StorageError
from perdure.testing import ManualClock
from perdure_storage.records import MemoryRow
from support.stores import change, new_run, opened

async with Runtime(argv[0], clock=ManualClock(4e9)) as client, opened(argv[0], ()) as store:
    key = await store.create(new_run("held", agent="job"))
    waiting, ended = await client.get("signal"), await client.get("cancelled")
    print("connected")
    sys.stdin.readline()
    for write in (
        lambda: client.start("job", {}),
        lambda: waiting.send("go", 1),
        waiting.cancel,
        ended.delete,
        lambda: client.prune(Retention(payloads=1)),
        lambda: client.prune(Retention(artifacts=1)),
        lambda: store.free_ids(5e9, 10),
        lambda: store.forget("user:1", "tone"),
        lambda: store.remember(MemoryRow("user:1", "new", "text", b"{}", 1.0)),
        lambda: store.commit(change(key, 1)),
    ):
        try:
            print("written", await write())
        except Exception as error:
            print(type(error).__name__, "Upgrade Perdure" in str(error))
    await store.reclaim()
"""


async def test_a_client_of_format_1_that_is_still_connected_cannot_write(old, released):
    with released.process(OLD_CLIENT, old) as client:
        assert client.stdout.readline() == "connected\n"
        await migrate(old)
        before, migrated = rows(old), schema(old)
        said = client.communicate("\n")[0].splitlines()
    assert said == ["StorageError True"] * 9 + ["Stale False"]
    assert rows(old) == before

    await migrate(old)  # Its `reclaim` put its own format's number in the header.
    assert schema(old) == migrated
