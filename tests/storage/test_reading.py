"""The contract of every store: lists, events, logs, blobs, requests and memory."""

import asyncio

import pytest

from perdure_storage.errors import StorageError
from perdure_storage.records import Filter, LogRow, MemoryRow, RequestRow
from support.stores import change, new_run, opened, status_row


async def test_runs_are_listed_newest_first_by_any_filter(store):
    await store.create(new_run("a", tags={"team": "north", "tier": "1"}))
    await store.create(new_run("b", tags={"team": "north"}, status_row=status_row("paused"), parent="a"))
    last = await store.create(new_run("c", agent="other", status_row=status_row("completed", version=2)))
    await store.create(new_run("d", origin="a", tags={"team": "south", "tier": "1"}))

    for where, expected in [
        (Filter(), "dcba"),
        (Filter(limit=2), "dc"),
        (Filter(before=last), "ba"),
        (Filter(statuses=["running", "paused", "running"]), "dba"),
        (Filter(statuses=["running", "paused"], limit=2), "db"),
        (Filter(agent="other"), "c"),
        (Filter(version=2), "c"),
        (Filter(parent="a"), "b"),
        (Filter(origin="a"), "d"),
        (Filter(tags={"team": "north"}), "ba"),
        (Filter(tags={"tier": "1", "team": "north"}), "a"),
        (Filter(tags={"tier": "1"}, before=last, statuses=["running"]), "a"),
        (Filter(tags={"team": "%"}), ""),
    ]:
        assert "".join(found.id for found in await store.runs(where)) == expected, where


async def test_any_number_of_names_can_be_asked_for(store):
    await store.create(new_run("run-39999", events=1200, blobs={"run-7": b"large"}))
    many = [f"run-{n}" for n in range(40_000)]
    assert [found.id for found in await store.rows(many)] == ["run-39999"]
    assert await store.blobs(many) == {"run-7": b"large"}
    found = await store.events_at("run-39999", range(2000, 0, -1))
    assert [event.seq for event in found] == list(range(1, 1201))
    assert (await store.rows([]), await store.blobs([]), await store.events_at("a", [])) == ([], {}, [])


async def test_events_are_read_by_range_and_kind(store):
    key = await store.create(new_run("a"))
    await store.create(new_run("b", events=9))
    await store.commit(change(key, 1, events=2, kind="x"))
    await store.commit(change(key, 3, events=2, kind="y"))

    async def seqs(**where):
        return [event.seq for event in await store.events("a", **where)]

    assert await seqs() == [1, 2, 3, 4, 5]
    assert await seqs(after=1, until=4) == [2, 3, 4]
    assert await seqs(kinds=["run.created", "y"]) == [1, 4, 5]
    assert await seqs(after=2, limit=2) == [3, 4]
    assert await seqs(until=0) == await store.events("missing") == []


async def test_a_load_is_of_one_instant(store, other):
    key = await store.create(new_run("a", head=b"1"))

    async def write():
        for seq in range(1, 100):
            await store.commit(change(key, seq, head=b"%d" % (seq + 1) if seq % 2 else None))

    writing = asyncio.create_task(write())
    while not writing.done():
        stored = await other.load("a")
        assert int(stored.head) + len(stored.events) == stored.row.seq
    await writing


async def test_a_read_that_cannot_be_asked_spoils_no_other(store):
    await store.create(new_run("a"))
    reads = [store.load("a"), store.load("\ud800"), store.load("a")]
    before, refusal, after = await asyncio.gather(*reads, return_exceptions=True)
    assert isinstance(refusal, ValueError)
    assert before.row.id == after.row.id == "a"


async def test_a_fork_starts_with_a_part_of_its_origins_logs(store):
    notes = [LogRow("notes", n, b"%d" % n) for n in range(4)]
    await store.create(new_run("a", logs=[*notes, LogRow("facts", 0, b"fact")], blobs={"hash": b"large"}))
    own = [LogRow("notes", 2, b"own")]
    await store.create(new_run("fork", origin="a", copied={"notes": 2}, logs=own, blobs={"hash": None}))

    assert await store.log("a", "notes", 1, 3) == [b"1", b"2"]
    assert await store.log("fork", "notes", 0, 9) == [b"0", b"1", b"own"]
    assert await store.log("fork", "facts", 0, 9) == []


async def test_a_blob_is_stored_once_for_all_who_name_it(store, other):
    large = bytes(range(256)) * 8000
    await asyncio.gather(
        store.create(new_run("a", blobs={"x": large}, artifacts={"x": large, "empty": b""})),
        other.create(new_run("b", blobs={"x": large})),
    )
    await store.create(new_run("c", blobs={"x": None}))
    assert await store.blobs(["x", "empty", "missing"]) == {"x": large, "empty": b""}


async def test_requests_are_open_until_decided_and_listed_with_descendants(store):
    root = await store.create(new_run("root"))
    await store.create(new_run("child", parent="root"))
    await store.create(new_run("leaf", parent="child", requests=[("z", b"first", None)]))
    await store.create(new_run("stranger", requests=[("y", b"second", None)]))
    await store.commit(change(root, 1, requests=[("x", b"third", None)]))

    async def listed(run_id, limit=None):
        return "".join(request.id for request in await store.requests(run_id, limit))

    assert [await listed(run_id) for run_id in (None, "root", "child", "missing")] == ["zyx", "zx", "z", ""]
    assert (await listed(None, 2), await listed("root", 1)) == ("zy", "z")
    assert await store.request("z") == RequestRow("z", "leaf", b"first", None)

    await store.commit(change(root, 2, decisions=[("x", b"approved")]))
    assert (await listed(None), await listed("root")) == ("zy", "z")
    assert await store.request("x") == RequestRow("x", "root", b"third", b"approved")
    assert await store.request("missing") is None


def note(name, text, scope="ann", at=1.0):
    return MemoryRow(scope, name, text, b"{}", at)


async def search(store, *words, limit=9):
    return [memory.name for memory in await store.memories("ann", words, limit)]


async def test_a_memory_is_replaced_by_name_and_kept_to_its_scope(store):
    await store.remember(note("drink", "likes tea"))
    await store.remember(note("drink", "likes tea", scope="bob"))
    await store.remember(note("city", "lives in Oslo", at=2.0))
    await store.remember(note("drink", "likes coffee", at=3.0))

    assert await store.recall("ann", "drink") == note("drink", "likes coffee", at=3.0)
    assert [memory.name for memory in await store.memories("ann", None, 9)] == ["drink", "city"]
    assert (await search(store, "tea"), await search(store, "coffee")) == ([], ["drink"])

    assert [await store.forget("ann", "drink"), await store.forget("ann", "drink")] == [True, False]
    assert (await store.recall("ann", "drink"), await search(store, "coffee")) == (None, [])
    assert await store.recall("bob", "drink")


async def test_a_search_ranks_by_words_and_knows_their_forms(store):
    await store.remember(note("one", "asked about shipping today"))
    await store.remember(note("both", "asked about shipping refunds"))
    await store.remember(note("none", "Café in May, see ann@example.org/menu, not\0here"))
    await store.remember(note("long", " ".join(f"word{n}" for n in range(200_000))))

    assert await search(store, "refunded", "ships") == ["both", "one"]
    assert await search(store, "refunded", "ships", limit=1) == ["both"]
    for word in ("cafe", "CAFÉ", "may", "not", "here", "example", "example.org"):
        assert await search(store, word) == ["none"], word
    assert await search(store, "word7") == ["long"]
    assert await search(store) == []


@pytest.mark.parametrize("word", ['"', "'", "a:*", "NEAR(", "x OR y", "!&|", "\\", "", "-", "x\0y"])
async def test_a_search_word_is_never_syntax(store, word):
    await store.remember(note("drink", "likes tea"))
    assert await search(store, word) == []
    assert await search(store, word, "tea") == ["drink"]


async def test_a_database_that_nobody_has_used_is_not_created_for_a_reader(database):
    for _ in range(2):
        with pytest.raises(StorageError, match="Check the"):
            async with opened(database, agents=(), create=False):
                pass
    async with opened(database) as store, opened(database, agents=(), create=False) as reader:
        await store.create(new_run("a"))
        assert await reader.load("a")
