"""What can be read in a database, with keys and without."""

import asyncio
import threading

import pytest

from perdure import Conflict, Retention
from perdure.web import inspector
from perdure_storage import transfer
from perdure_storage.keys import generate
from perdure_storage.sql import memory, payloads
from support import marked
from support.marked import Customer, found, sql, word
from support.postgres import fresh_database
from support.runs import idle, result, runtime_of
from web.serving import client_of

KEY = generate()


def worker(database, keys):
    return runtime_of(*marked.AGENTS, database=database, notify=marked.tell, keys=keys)


async def test_every_column_is_declared_once(database, store):
    if "://" in database:
        columns = (
            "SELECT table_name, column_name FROM information_schema.columns"
            " WHERE table_schema = current_schema"
        )
    else:
        columns = (
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.name NOT LIKE 'memory_words%'"  # The index of memories.text.
        )
    declared = [(each.table, each.column) for each in (*payloads.SEALED, *payloads.MASKED)]
    declared += [(table, column) for table, names in payloads.PLAIN.items() for column in names.split()]
    assert len(declared) == len(set(declared))
    assert set(sql(database, columns)) - set(declared) == set(), "Declare it in sql/payloads.py."


@pytest.mark.parametrize("keys", [[], [KEY]], ids=["without keys", "with keys"])
async def test_words_and_hashes_can_be_found_only_without_keys(database, keys, tmp_path):
    readable = set() if keys else marked.everything("ann")
    async with worker(database, keys) as runtime:
        await marked.plant(runtime, "ann")
        assert found(database, "ann") == readable
        assert (await runtime.doctor()).problems == []
        if "://" not in database:
            await runtime.backup(tmp_path / "backup.db")
            assert found(tmp_path / "backup.db", "ann") == readable
    assert found(database, "ann") == readable


async def test_an_encrypted_database_does_all_that_a_plain_one_does(database):
    async with worker(database, [KEY]) as runtime:
        await marked.plant(runtime, "bob")
    async with worker(database, [KEY]) as runtime:
        assert (await runtime.check()).ok
        assert word("bob", "openquestion") in str(await runtime.pending())
        assert word("bob", "failure") in str((await runtime.list(status="failed")).items)
        assert word("bob", "message") in str(await (await runtime.get("bob-fork")).messages())
        assert word("bob", "large") in str(await (await runtime.get("bob-talk")).export())

        await runtime.start(marked.failing, Customer("bob"), run_id="bob-failing")
        with pytest.raises(Conflict):
            await runtime.start(marked.failing, Customer("eve"), run_id="bob-failing")
        marked.paid.clear()
        assert word("bob", "large") in await result(await runtime.start(marked.paying, Customer("bob")))
        assert marked.paid == []

        await runtime.memory.put("user:bob", "drink", "He drinks green teas")
        assert [memory.name for memory in await runtime.memory.search("user:bob", "tea")] == ["drink"]
        assert await runtime.memory.search("user:eve", "tea") == []

        [schedule] = await runtime.schedules()
        assert await result(await schedule.run_now()) == word("bob", "childresult")

        fork = await runtime.get("bob-fork")
        await fork.cancel()
        await idle(fork)
        assert (await runtime.prune(Retention(payloads=0))).payloads
        assert (await runtime.doctor()).problems == []
        assert (await runtime.prune(Retention(runs=0))).runs
    assert sql(database, "SELECT count(*) FROM blobs") == [(0,)]


async def test_a_backup_parks_its_runs_and_a_copy_goes_on(path, tmp_path):
    async with worker(path, [KEY]) as runtime:
        await marked.plant(runtime, "ann")
        await runtime.backup(tmp_path / "backup.db")
    async with worker(tmp_path / "backup.db", [KEY]) as runtime:
        assert "is a backup" in str((await runtime.list(status="needs_attention")).items)
        assert (await runtime.doctor()).problems == []
    with fresh_database() as url:
        await transfer.copy(path, url)
        assert found(url, "ann") == set()
        async with worker(url, [KEY]) as runtime:
            run = await runtime.get("ann-asking")
            await run.answer((await run.pending())[0].id, "yes")
            assert await result(run) == "yes"
            assert (await runtime.doctor()).problems == []


async def test_a_memory_search_holds_up_neither_the_loop_nor_other_reads(database, monkeypatch):
    scanning, go_on, any_of = threading.Event(), threading.Event(), memory.any_of

    def held(words):
        scanning.set()
        assert go_on.wait(30)
        return any_of(words)

    monkeypatch.setattr(memory, "any_of", held)
    async with runtime_of(database=database, keys=[KEY]) as runtime:
        await runtime.memory.put("ann", "likes", "tea")
        search = asyncio.ensure_future(runtime.memory.search("ann", "tea"))
        assert await asyncio.to_thread(scanning.wait, 30)
        assert (await runtime.memory.get("ann", "likes")).value == "tea"
        go_on.set()
        assert [each.value for each in await search] == ["tea"]


async def test_the_inspector_shows_plain_text(path):
    async with worker(path, [KEY]) as runtime:
        await marked.plant(runtime, "ann")
        async with client_of(inspector(runtime, authorize=lambda request: "ann")) as api:
            assert word("ann", "openquestion") in (await api.get("inbox")).text
            assert word("ann", "result") in (await api.get("run", params={"id": "ann-talk"})).text


async def test_an_erased_customer_leaves_no_ciphertext_and_her_business_key_stays_taken(database):
    async with worker(database, [KEY]) as runtime:
        await marked.plant(runtime, "ann")
        assert (await runtime.erase(tags={"customer": "ann"}, memory=["user:ann"])).kept == {}
        for table in {column.table for column in payloads.SEALED} - {"once_keys"}:
            assert sql(database, f"SELECT count(*) FROM {table}") == [(0,)], table
        marked.paid.clear()
        await idle(await runtime.start(marked.paying, Customer("ann")))
        assert marked.paid == []
        assert (await runtime.doctor()).problems == []
