"""Moving a SQLite database to PostgreSQL."""

import contextlib
import signal
import sqlite3
from pathlib import Path

import pytest

from perdure_storage.errors import StorageError
from perdure_storage.postgres import arrival
from perdure_storage.records import Allowance, Filter, LogRow, MemoryRow, Usage
from perdure_storage.transfer import copy
from support.postgres import fresh_database
from support.stores import WANT, change, new_run, opened, process, send, status_row

KILLED = """
from perdure_storage.postgres.arrival import Arrival
from perdure_storage.sqlite.departure import Departure
from perdure_storage.transfer import copy
async def die(*_):
    os.kill(os.getpid(), 9)
setattr(Departure if argv[2] == "seal" else Arrival, argv[2], die)
await copy(argv[0], argv[1])
"""


@pytest.fixture
async def source(tmp_path):
    async with opened(tmp_path / "runs.db") as store:
        key = await store.create(
            new_run(
                "root", tags={"team": "nul\0"}, status_row=status_row(budget=Allowance(steps=9)), events=450
            )
        )
        await send(store, "root", message_id="m")
        child = new_run("child", parent="root", requests=[("q", b"?", None)], release=True, wake_at=7.25)
        logs, charge = [LogRow("notes", 0, b"\xff")], Usage(cost_usd=0.1)
        await store.commit(
            change(key, 450, head=b"head", logs=logs, charge=charge, blobs={"x": b"large"}, children=[child])
        )
        await store.remember(MemoryRow("ann", "drink", "likes tea", b"{}", 1.0))
    return tmp_path / "runs.db"


async def everything(database):
    async with opened(database, agents=(), create=False) as store:
        return [
            [(await store.load(run.id), await store.events(run.id)) for run in await store.runs(Filter())],
            await store.runs(Filter(tags={"team": "nul\0"})),
            await store.log("root", "notes", 0, 9),
            await store.blobs(["x"]),
            await store.requests(None),
            await store.memories("ann", ["tea"], 9),
        ]


async def holds_runs(database):
    """Whether a runtime could open it and find runs to go on with."""
    try:
        return bool((await everything(database))[0])
    except StorageError:
        return False


async def test_a_copy_holds_everything_and_goes_on(source, url):
    before = await everything(source)
    report = await copy(source, f"{url}&password=hunter2")

    assert all(before)
    assert await everything(url) == before
    assert (report.runs, report.rows["events"], report.source) == (2, 452, str(source))
    async with opened(url) as store:
        assert (await send(store, "root", message_id="m")).position is None
        assert await store.reap() == 1
        assert [stored.row.id for stored in await store.claim(WANT, 8.0, 9, 1)] == ["root", "child"]
        assert await store.create(new_run("new", requests=[("r", b"?", None)])) == 3
        await store.remember(MemoryRow("ann", "city", "Oslo", b"{}", 2.0))

    with pytest.raises(StorageError, match="go on there") as refusal:
        await everything(source)
    assert report.target in str(refusal.value)
    assert "hunter2" not in repr(report)
    assert b"hunter2" not in source.read_bytes()


async def test_a_finished_copy_can_be_repeated_but_not_sent_elsewhere(source, url):
    first = await copy(source, url)
    assert await copy(source, url) == first
    with fresh_database() as elsewhere:
        with pytest.raises(StorageError, match="two places"):
            await copy(source, elsewhere)
        assert not await holds_runs(elsewhere)


@pytest.mark.parametrize(("point", "source_lives"), [("_read_back", True), ("seal", True), ("admit", False)])
async def test_a_killed_copy_leaves_one_place_at_most_and_can_be_finished(source, url, point, source_lives):
    with process(KILLED, source, url, point) as child:
        assert child.wait() == -signal.SIGKILL
    assert (await holds_runs(source), await holds_runs(url)) == (source_lives, False)
    if source_lives:
        async with opened(source) as store:
            await store.create(new_run("since"))
    else:
        with pytest.raises(StorageError, match="Run the same copy again"):
            await everything(url)

    assert (await copy(source, url)).runs == 2 + source_lives
    assert (await holds_runs(source), await holds_runs(url)) == (False, True)


async def test_an_abandoned_copy_is_never_opened_nor_overwritten_by_a_stranger(source, url, tmp_path):
    with process(KILLED, source, url, "seal") as child:
        child.wait()
    async with opened(tmp_path / "stranger.db"):
        pass
    with pytest.raises(StorageError, match="cut short"):
        await copy(tmp_path / "stranger.db", url)

    with fresh_database() as elsewhere:
        await copy(source, elsewhere)
        with pytest.raises(StorageError, match="two places"):
            await copy(source, url)
    assert not await holds_runs(url)


async def test_a_copy_that_reads_back_differently_moves_nothing(source, url, monkeypatch):
    monkeypatch.setattr(arrival, "escaped", lambda row: [b"wrong" if v == b"large" else v for v in row])
    async with opened(source) as store:
        await store._write(lambda db: db.run("DELETE FROM tags"))
    with pytest.raises(StorageError, match="blobs read back"):
        await copy(source, url)
    assert (await holds_runs(source), await holds_runs(url)) == (True, False)


async def test_a_file_or_a_schema_in_use_is_refused(source, url):
    worker = "async with opened(argv[0]):\n    print(flush=True)\n    sys.stdin.read()"
    with process(worker, source) as child:
        child.stdout.readline()
        with pytest.raises(StorageError, match=f"in use by process {child.pid}"):
            await copy(source, url)
    async with opened(url, agents=()) as store:
        with pytest.raises(StorageError, match="is in use"):
            await copy(source, url)
        await store.create(new_run("native"))
    with pytest.raises(StorageError, match="not empty"):
        await copy(source, url)
    assert await holds_runs(source)


async def test_a_client_that_had_the_file_open_cannot_write_after_the_copy(source, url):
    async with opened(source, agents=()) as client:
        await copy(source, url)
        for write in (client.create(new_run("late")), send(client, "child"), client.forget("ann", "drink")):
            with pytest.raises(StorageError, match="copied to PostgreSQL"):
                await write


async def test_a_wrong_source_is_refused_and_left_alone(url, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "foreign.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    (tmp_path / "empty.db").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for source, target, message in [
        (tmp_path / "missing.db", url, "no database at"),
        (tmp_path / "foreign.db", url, "another program's"),
        (tmp_path / "empty.db", url, "is empty"),
        (url, str(tmp_path / "new.db"), "Give the file first"),
        (Path(__file__), url, "not a Perdure database"),
    ]:
        with pytest.raises(StorageError, match=message):
            await copy(source, target)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
