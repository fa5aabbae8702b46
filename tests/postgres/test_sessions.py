"""What only the PostgreSQL store promises: about its sessions, its locks and its schema."""

import asyncio
import contextlib
import socket
import sqlite3

import pytest

from perdure_storage.connect import store_for
from perdure_storage.errors import Stale, StorageError
from perdure_storage.postgres import notifier, schema
from perdure_storage.postgres.connection import Connection
from perdure_storage.records import LogRow
from perdure_storage.sql import claims
from perdure_storage.sql.tables import TABLES
from support.postgres import Cluster, connect, end_session, fresh_database, query
from support.stores import AGENT, WANT, change, eventually, new_run, opened, row, send


async def setting(store, name):
    return (await store._write(lambda db: db.rows("SELECT current_setting(?)", name)))[0][0]


@contextlib.asynccontextmanager
async def intruding(url, sql):
    """Another program's open transaction."""
    intruder = await connect(url)
    try:
        await intruder.execute(f"BEGIN; {sql}")
        yield intruder
    finally:
        await intruder.close()


async def blocks_someone(intruder):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    await eventually(lambda: intruder.fetchval(waiting))


async def test_an_owner_whose_session_ended_commits_nothing_and_returns_as_another(url, store, other):
    key, before = await store.create(new_run("a")), store.owner
    end_session(url, before)

    with pytest.raises((StorageError, Stale)):
        await store.commit(change(key, 1))
    with contextlib.suppress(StorageError):
        await store.create(new_run("b"))
    with pytest.raises(Stale):
        await store.commit(change(key, 1))

    assert (store.owner != before, store.death_is_certain) == (True, False)
    assert await store.reap() == 1
    [claimed] = await other.claim(WANT, 0.0, 9, 1)
    assert (claimed.row.id, claimed.row.seq, claimed.row.deaths) == ("a", 1, 1)


async def test_what_was_asked_of_a_lost_owner_is_not_done_by_the_next(url, store, other):
    key = await store.create(new_run("a"))
    end_session(url, store.owner)
    query(url, "UPDATE runs SET owner = NULL, wake_at = 0")  # As another worker's reaping would.
    claiming = store._write(lambda db: claims.claim(db, store.owner, WANT, 1.0, 9, 0))
    committing = store.commit(change(key, 1, read=0))
    store._writer.driver.terminate()  # The news arrives before either is sent.

    results = await asyncio.gather(claiming, committing, return_exceptions=True)
    assert [type(result) for result in results] == [StorageError] * 2
    assert (await row(other, "a")).seq == 1


async def test_an_idle_worker_comes_back_when_it_reaps(url, store, other):
    before = store.owner
    end_session(url, before)

    async def listed():
        with contextlib.suppress(StorageError):
            await store.reap()
        return store.owner in {worker.id for worker in await other.workers()}

    await eventually(listed)
    assert set(query(url, "SELECT id FROM workers")) == {(store.owner,), (other.owner,)}


async def test_a_session_that_ends_inside_a_transaction_leaves_none_of_it(url, store, other):
    key = await store.create(new_run("a"))
    async with intruding(url, "LOCK requests") as intruder:
        committing = store.commit(change(key, 1, requests=[("q", b"?", None)]))
        await blocks_someone(intruder)
        end_session(url, store.owner)
        with pytest.raises(StorageError):
            await committing
    assert (await row(other, "a")).seq == 1


async def test_a_store_outlasts_a_crash_of_its_server():
    with Cluster() as cluster:
        async with opened(cluster.url) as store:
            await store.commit(change(await store.create(new_run("a")), 1))
            cluster.crash()
            for verb in (store.reap, lambda: store.load("a"), lambda: send(store, "a")):
                with pytest.raises(StorageError, match=f"127.0.0.1:{cluster.port}"):
                    await verb()
            cluster.start()
            assert await store.reap() == 1
            assert [stored.row.seq for stored in await store.claim(WANT, 0.0, 9, 1)] == [2]


async def test_a_deadlock_is_retried_inside_the_store(url, store):
    key = await store.create(new_run("a"))
    # The session that has waited longer looks for the deadlock first, and is the one undone.
    async with intruding(url, "SET deadlock_timeout = '1min'; LOCK requests") as intruder:
        committing = store.commit(change(key, 1, requests=[("q", b"?", None)]))
        await blocks_someone(intruder)
        await intruder.execute("SELECT FROM runs FOR UPDATE")
    await committing
    assert [request.id for request in await store.requests("a")] == ["q"]


async def test_batches_that_cross_do_not_deadlock(store, other, monkeypatch):
    monkeypatch.setattr("perdure_storage.postgres.locks.DEADLOCK_RETRIES", 1)
    ids = [f"run-{n}" for n in range(20)]
    keys = [await store.create(new_run(run_id)) for run_id in ids]
    for seq in range(1, 11):
        posts = [send(other, run_id) for run_id in reversed(ids)]
        await asyncio.gather(*posts, *(store.commit(change(key, seq, read=0)) for key in keys))
    assert {(found.seq, found.posted) for found in await store.rows(ids)} == {(11, 10)}


async def test_a_claim_passes_over_locked_runs(url, store):
    for run_id in "ab":
        await store.create(new_run(run_id, release=True, wake_at=0.0))
    async with intruding(url, "SELECT FROM runs WHERE id = 'a' FOR UPDATE"):
        assert [stored.row.id for stored in await store.claim(WANT, 1.0, 9, 0)] == ["b"]


async def test_a_lock_held_too_long_is_a_fault_that_keeps_the_session(url):
    async with opened(f"{url}&lock_timeout=50ms") as store:
        key = await store.create(new_run("a"))
        async with intruding(url, "SELECT FROM runs FOR UPDATE"):
            with pytest.raises(StorageError, match="holds a lock"):
                await store.commit(change(key, 1))
        await eventually(lambda: asyncio.to_thread(query, url, "SELECT 1 FROM runs FOR UPDATE SKIP LOCKED"))
        await store.commit(change(key, 1))


async def test_work_that_must_be_alone_keeps_other_writers_out(url, store, other):
    async with intruding(url, "LOCK tombstones") as intruder:
        alone = store._write_alone(lambda db: db.rows("SELECT count(*) FROM tombstones"))
        await blocks_someone(intruder)
        posting = asyncio.create_task(send(other, "a"))
        blocked, pid = "SELECT pg_blocking_pids($1)", other._writer.driver.get_server_pid()
        await eventually(lambda: intruder.fetchval(blocked, pid))
        assert not posting.done()
    await asyncio.gather(alone, posting)


async def test_a_group_of_plain_commits_is_one_statement(store):
    keys = await asyncio.gather(*(store.create(new_run(f"run-{n}")) for n in range(50)))
    statements = []
    store._writer.driver.add_query_logger(statements.append)
    logs = [LogRow("notes", 0, b"note")]
    await asyncio.gather(*(store.commit(change(key, 1, head=b"head", logs=logs)) for key in keys))
    await asyncio.sleep(0)
    assert len(statements) == 1


async def test_a_write_wakes_the_others_without_polling_and_not_the_writer(store, other, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 3600)
    await asyncio.gather(store.changed(), other.changed())
    ours, theirs = asyncio.create_task(store.changed()), asyncio.create_task(other.changed())
    await store.create(new_run("a"))
    await asyncio.wait_for(theirs, 30)
    assert not ours.done()
    await send(other, "a")
    await asyncio.wait_for(ours, 30)


async def test_a_client_that_writes_and_leaves_still_wakes_the_others(url, store, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 3600)
    monkeypatch.setattr(notifier, "PAUSE_SECONDS", 0.5)
    await store.changed()
    async with opened(url, agents=()) as client:
        await client.create(new_run("a"))
        await store.changed()
        await client.create(new_run("b"))
    await asyncio.wait_for(store.changed(), 30)


async def test_polling_makes_up_for_a_lost_notification(store, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 0.01)
    for _ in range(3):
        await asyncio.wait_for(store.changed(), 30)


async def test_both_ends_of_the_session_keep_it_alive(store):
    ours = store._writer.driver.socket
    assert ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 2
    theirs = [await setting(store, f"tcp_keepalives_{name}") for name in ("idle", "interval", "count")]
    assert theirs == ["4", "2", "3"]


@pytest.mark.parametrize(
    ("fsync", "server", "expected"),
    [(True, "off", "on"), (True, "remote_apply", "remote_apply"), (False, "on", "off")],
)
async def test_durability_is_never_less_than_was_asked(url, fsync, server, expected):
    async with opened(f"{url}&synchronous_commit={server}", fsync=fsync) as store:
        assert await setting(store, "synchronous_commit") == expected


async def test_a_value_too_long_for_an_index_is_refused_alone(store):
    endless = "".join(f"{hash(str(n)):x}" for n in range(1000))
    refusal, key = await asyncio.gather(
        store.create(new_run(endless)), store.create(new_run("a")), return_exceptions=True
    )
    assert isinstance(refusal, ValueError)
    assert (await row(store, "a")).key == key


async def test_schemas_are_strangers(store):
    await store.create(new_run("a"))
    with fresh_database() as elsewhere:
        async with opened(elsewhere) as stranger:
            assert await stranger.load("a") is None
            assert [worker.id for worker in await stranger.workers()] == [stranger.owner]


async def test_another_programs_schema_is_refused_and_left_alone(url):
    query(url, f"CREATE SCHEMA {url.rpartition('=')[2]} CREATE TABLE runs (id int)")
    with pytest.raises(StorageError, match="another program's"):
        await store_for(url).open([AGENT])
    assert query(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema") == [("runs",)]


async def test_workers_that_start_at_once_migrate_once_and_old_code_is_then_refused(url, monkeypatch):
    async with opened(url) as store:
        await store.create(new_run("a"))
    with monkeypatch.context() as upgraded:
        upgraded.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["UPDATE runs SET steps = steps + 1"]])
        stores = [store_for(url) for _ in range(6)]
        await asyncio.gather(*(each.open([AGENT]) for each in stores))
        assert (await row(stores[0], "a")).usage.steps == 1
        await asyncio.gather(*(each.close() for each in stores))
    with pytest.raises(StorageError, match="Upgrade Perdure"):
        await store_for(url).open()


async def test_a_failed_migration_leaves_nothing(url, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["not SQL"]])
    with pytest.raises(StorageError, match="syntax"):
        await store_for(url).open()
    assert query(url, "SELECT current_schema") == [(None,)]


async def test_the_two_stores_have_the_same_tables(store, tmp_path):
    async with opened(tmp_path / "runs.db"):
        pass
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        theirs = {found for found in db.execute(columns) if not found[0].startswith("memory_words")}
    async with Connection.opening(store.address) as db:
        ours = await db.rows(
            "SELECT table_name, column_name FROM information_schema.columns"
            " WHERE table_schema = current_schema AND is_generated = 'NEVER'"
        )
        await db.close()
    assert {(table, column) for table, column in ours if table not in ("workers", "perdure_format")} == theirs
    assert {table for table, _ in theirs} == {*TABLES, "totals"}


async def test_a_change_of_status_waits_for_no_other_transactions_count(url):
    async with opened(url) as store:
        await store.create(new_run("a"))
        async with intruding(url, "SELECT FROM totals FOR UPDATE"), asyncio.timeout(20):
            await store.create(new_run("b"))
        assert [(total.status, total.runs) for total in await store.totals({})] == [("running", 2)]
