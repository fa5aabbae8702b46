"""Erasure leaves nothing of a customer, survives being interrupted, and never repeats a write."""

import asyncio
import base64
import hashlib
import itertools
import json
import shutil
import signal
import sys

import pytest

from perdure import (
    InvalidValue,
    Limit,
    NotFound,
    Notice,
    RunCancelled,
    RunFailed,
    SyncRuntime,
    current_context,
    tool,
    workflow,
)
from perdure_storage.connect import store_for
from perdure_storage.keys import generate
from support import marked
from support.programs import ROOT, output_of, run_python
from support.records import clerk, full_run, sql
from support.runs import Latch, Wrapped, idle, result, runtime_of, waiting

pytestmark = pytest.mark.anyio

WORD = "zqxjkvw7marked7qzx"
ANN = {"customer": WORD}
sent = []


@pytest.fixture(autouse=True)
def nothing_sent():
    sent.clear()


@tool(effect="read", limit=Limit(100, per=3600, shared="stock", fair_by="customer"))
async def count_stock() -> None:
    pass


@tool(once=lambda order: order, limit=Limit(100, per=3600, shared="bank", each="customer"))
async def refund(order: str, note: str) -> str:
    sent.append(order)
    return note


@tool
async def wire(note: str) -> None:
    sent.append("wire")
    raise ConnectionError(note)


@workflow
async def alert(notice: Notice) -> None:
    pass


@workflow
async def pay(order: str, note: str) -> str:
    await count_stock()
    return await refund(order, note)


@workflow
async def doubt(note: str) -> None:
    await wire(note)


@workflow
async def ask(note: str) -> str:
    return await current_context().ask(note, str)


@workflow
async def ticket(note: str, child: str = "ask", tags: dict[str, str] | None = None) -> str:
    ctx = current_context()
    await ctx.spawn(child, {"note": note}, run_id=f"{ctx.run_id}/child", detached=True, tags=tags)
    return await ctx.receive("close", str)


@workflow
async def follow(run_id: str) -> str:
    return await current_context().join(run_id)


AGENTS = clerk, pay, doubt, ask, ticket, follow


def worker(database, *more):
    return runtime_of(*AGENTS, *more, database=database, notify=alert)


async def ids(runtime):
    return {run.id for run in await runtime.list(limit=1000)}


async def settle(runtime):
    for _ in range(2):  # Notices appear as their runs come to rest.
        for run_id in await ids(runtime):
            await idle(await runtime.get(run_id))


async def family(runtime, run_id, **options):
    """A waiting run, its waiting detached child, that child's fork, and a notice of each question."""
    await waiting(runtime, ticket, {"note": WORD}, run_id=run_id, **options)
    child = await runtime.get(f"{run_id}/child")
    await idle(child)
    await child.fork(1, run_id=f"{run_id}/fork")
    await settle(runtime)


def traces(data):
    """The forms of the marked word that are in `data`. A search index may store only the end of a word."""
    forms = [WORD[4:].encode()]
    for text in (WORD, json.dumps(WORD), f"large {WORD} " * 2000, json.dumps(f"large {WORD} " * 2000)):
        digest = hashlib.sha256(text.encode())
        forms += [digest.digest(), digest.hexdigest()[:24].encode(), base64.b64encode(digest.digest())]
    return [form for form in forms if form in data]


@pytest.mark.parametrize("keys", [[], [generate()]], ids=["without keys", "with keys"])
async def test_no_place_keeps_the_customers_words(database, keys):
    async with runtime_of(*marked.AGENTS, database=database, notify=marked.tell, keys=keys) as runtime:
        await marked.plant(runtime, "ann")
        assert marked.found(database, "ann") == (set() if keys else marked.everything("ann"))
        assert (await runtime.erase(tags={"customer": "ann"}, memory=["user:ann"])).kept == {}
        assert marked.found(database, "ann") == (set() if keys else {"hash of the business key"})
        assert b"ann-" not in marked.raw(database)
        for table in ("runs", "events", "heads", "logs", "inbox", "requests", "tags", "blobs", "memories"):
            assert marked.sql(database, f"SELECT * FROM {table}") == []

        paid = len(marked.paid)
        with pytest.raises(RunFailed, match="already been made"):
            await result(await runtime.start(marked.paying, marked.Customer("ann")))
        assert len(marked.paid) == paid


async def test_no_identifier_stays_and_other_customers_lose_nothing(database, tmp_path):
    async with worker(database) as runtime:
        await runtime.memory.put("user:bob", "likes", "tea")
        await runtime.memory.put(f"user:{WORD}", WORD, f"likes {WORD}")
        await full_run(runtime, "bob's", "other")
        await full_run(runtime, f"full-{WORD}", WORD, fail=True)
        await result(await runtime.start(pay.bind("o-1", WORD), run_id=WORD, tags=ANN))
        await family(runtime, f"t-{WORD}", tags=ANN)
        await runtime.schedule(WORD, ask.bind(WORD), every=3600, tags=ANN)
        await runtime.schedule("bob's", ask.bind("other"), every=3600, tags={"customer": "bob"})
        await (await runtime.get(f"t-{WORD}")).send("other", WORD, message_id=WORD, by=WORD)
        await settle(runtime)
        before, usage = await ids(runtime), await runtime.usage()
        assert len(traces(marked.raw(database))) > 1

        planned = await runtime.erase(tags=ANN, memory=[f"user:{WORD}"], dry_run=True)
        assert await ids(runtime) == before
        assert (await idle(await runtime.get(f"t-{WORD}"))).status == "waiting_for_external_event"
        report = await runtime.erase(tags=ANN, memory=[f"user:{WORD}"])
        assert (sorted(report.runs), report.kept, report.memories) == (sorted(planned.runs), {}, 1)
        assert (len(report.runs), planned.memories) == (6, 1)
        assert report.schedules == planned.schedules == [WORD]
        assert [schedule.id for schedule in await runtime.schedules()] == ["bob's"]
        await runtime.erase(run_ids=[f"full-{WORD}"])

        assert traces(marked.raw(database)) == []
        if "://" not in database:
            await runtime.backup(tmp_path / "backup.db")
            assert traces(marked.raw(tmp_path / "backup.db")) == []
        assert await runtime.usage() == usage
        assert await runtime.pending() == []
        assert [found.value for found in await runtime.memory.search("user:bob", "tea")] == ["tea"]
        assert await result(await runtime.get("bob's")) == "other"
        assert (await runtime.doctor()).ok  # Bob's run shared an artifact with the erased one.


async def test_no_page_keeps_a_copy_of_rows_that_lay_among_others(path, monkeypatch, caplog):
    monkeypatch.setattr("perdure.upkeep.erase.ALWAYS_COMPACT_BYTES", 0)
    async with runtime_of(database=path) as runtime:
        for n in range(300):
            who = WORD if n % 3 == 0 else f"other{n}"
            name = hashlib.sha256(bytes(n)).hexdigest()[:6] + who
            await runtime.start(ask.bind(f"{who} " * (n % 17 + 1)), run_id=name, tags={"customer": who})
            await runtime.memory.put(who, name, who)
        report = await runtime.erase(tags=ANN, memory=[WORD])
        assert "compact=True" in report.warning
        assert report.warning in caplog.text
        schema, runs = set(sql(path, "SELECT sql FROM sqlite_master")), await ids(runtime)
        report = await runtime.erase(tags=ANN, compact=True)
        assert report.warning is None
        assert traces(marked.raw(path)) == []
        assert (set(sql(path, "SELECT sql FROM sqlite_master")), await ids(runtime)) == (schema, runs)
        assert len(runs) == 200
        assert len(await runtime.memory.search("other1", "other1")) == 1
        assert (await runtime.doctor()).ok


async def test_neither_a_redelivered_start_nor_another_run_pays_again(database):
    async with worker(database) as runtime:
        await result(await runtime.start(pay.bind("o-1", WORD), run_id="a", tags=ANN))
        await runtime.erase(tags=ANN)
        with pytest.raises(NotFound, match="runs nothing"):
            await result(await runtime.start(pay.bind("o-2", WORD), run_id="a"))
        with pytest.raises(RunFailed, match="already been made"):
            await result(await runtime.start(pay.bind("o-1", WORD)))
        assert sent == ["o-1"]

        await runtime.erase(run_ids=["a"], free_ids=True)
        assert await result(await runtime.start(pay.bind("o-1", "new"), run_id="a")) == "new"


async def test_erasing_a_deleted_run_finds_its_forks_and_hides_its_id(database):
    async with worker(database) as runtime:
        run = await runtime.start(pay.bind("o-1", WORD), run_id=WORD)
        await result(run)
        await idle(await run.fork(1, run_id="fork"))
        await run.delete()
        assert (await runtime.erase(run_ids=[WORD])).runs == ["fork"]
        assert traces(marked.raw(database)) == []
        with pytest.raises(RunFailed, match="already been made"):
            await result(await runtime.start(pay.bind("o-1", "again")))


async def test_an_unknown_write_keeps_its_run_and_the_way_to_it(database):
    async with worker(database) as runtime:
        await waiting(runtime, ticket, {"note": WORD, "child": "doubt"}, run_id="t")
        await settle(runtime)
        report = await runtime.erase(run_ids=["t"])
        assert report.kept.keys() == {"t", "t/child"} == await ids(runtime)
        assert "Resolve effect" in report.kept["t/child"]
        assert WORD not in repr(report)

        child = await runtime.get("t/child")
        await child.resolve((await child.effects())[0].id, applied=False)
        assert (await runtime.erase(run_ids=["t"])).runs == ["t/child", "t"]
        assert sent == ["wire"]


async def test_a_write_in_flight_is_let_finish(database):
    latch = Latch()

    @tool
    async def slow() -> None:
        await latch()
        sent.append("slow")

    @workflow
    async def twice() -> None:
        await slow()
        await slow()

    async with worker(database, twice) as runtime, runtime_of(database=database) as client:
        run = await runtime.start(twice.bind(), tags=ANN)
        await latch.reached()
        assert "in flight" in (await client.erase(tags=ANN)).kept[run.id]
        latch.open()
        with pytest.raises(RunCancelled):
            await result(run)
        assert (await client.erase(tags=ANN)).runs == [run.id]
        assert sent == ["slow"]


async def test_a_write_that_its_worker_left_in_flight_keeps_its_run_and_its_key(database):
    latch = Latch()

    @tool(once=lambda: "only")
    async def hang() -> None:
        sent.append("hang")
        await latch()

    @workflow
    async def stuck() -> None:
        await hang()

    async with runtime_of(stuck, database=database) as runtime:
        await runtime.start(stuck.bind(), run_id="a", tags=ANN)
        await latch.reached()
    async with runtime_of(database=database) as client:
        assert "is not known" in (await client.erase(tags=ANN, free_ids=True)).kept["a"]
    async with runtime_of(stuck, database=database) as runtime:
        assert (await idle(await runtime.start(stuck.bind()))).reason.code == "once"
    assert sent == ["hang"]


async def test_a_live_parent_keeps_its_child_and_an_ended_one_is_reported(database):
    async with worker(database) as runtime:
        parent = await waiting(runtime, ticket, {"note": WORD, "tags": ANN}, run_id="t")
        follower = await waiting(runtime, follow, {"run_id": "t/child"}, run_id="f")
        await settle(runtime)
        assert "has not ended" in (await runtime.erase(tags=ANN)).kept["t/child"]
        assert (await idle(await runtime.get("t/child"))).status == "waiting_for_human"

        await parent.send("close", "done")
        await result(parent)
        report = await runtime.erase(tags=ANN)
        assert (report.runs, report.kept.keys()) == (["t/child"], {"t", "f"})
        with pytest.raises(RunFailed):
            await result(follower)


async def test_a_damaged_run_is_erased(path):
    async with worker(path) as runtime:
        await waiting(runtime, ask, {"note": WORD}, run_id="a", tags=ANN)
        await settle(runtime)
    sql(path, "UPDATE events SET body = x'00' WHERE seq = 2 AND run = 1")
    async with runtime_of(database=path) as client:
        assert "a" in (await client.erase(tags=ANN)).runs
    assert traces(marked.raw(path)) == []


@pytest.mark.slow
async def test_an_erasure_stopped_at_any_commit_is_finished_by_the_next(database, monkeypatch):
    """No worker is up. From the chosen commit on, the eraser's store takes no other."""
    monkeypatch.setattr("perdure.upkeep.prune.BATCH_RUNS", 1)
    verbs = "post", "erase", "erase_ids", "erase_memories", "compact_memory_index", "compact", "reclaim"
    for point in itertools.count():
        name, commits = f"{point}-{WORD}", itertools.count()
        async with worker(database) as runtime:
            await family(runtime, name)
            await runtime.memory.put(WORD, "likes", WORD)

        async def mortal(real, *arguments, commits=commits, point=point):
            if next(commits) >= point:
                raise InterruptedError
            return await real(*arguments)

        dying = Wrapped(store_for(database, fsync=False), **dict.fromkeys(verbs, mortal))
        try:
            async with runtime_of(database=dying) as client:
                await client.erase(run_ids=[name], memory=[WORD])
            break
        except InterruptedError:
            pass
        async with runtime_of(database=database) as client:
            assert (await client.erase(run_ids=[name], memory=[WORD])).kept == {}
            assert await ids(client) == set()
        if "://" not in database:
            assert traces(marked.raw(database)) == []
    assert point > 10
    assert traces(marked.raw(database)) == []


ERASER = """
import asyncio, os, signal, sys
from perdure import Runtime
from perdure.upkeep import prune
from perdure_storage.sqlite.store import SqliteStore

prune.BATCH_RUNS, left, transact = 1, int(sys.argv[2]), SqliteStore._transact

async def mortal(store, jobs):
    global left
    results = await transact(store, jobs)
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return results

SqliteStore._transact = mortal

async def main():
    async with Runtime(sys.argv[1], durability="process") as client:
        await client.erase(run_ids=["t"], memory=["ann"])

asyncio.run(main())
"""


@pytest.mark.slow
async def test_an_eraser_killed_after_any_commit_is_finished_by_the_next(tmp_path):
    for point in itertools.count():
        path = tmp_path / f"{point}.db"
        async with worker(path) as runtime:
            await family(runtime, "t")
            await runtime.memory.put("ann", "likes", WORD)
        eraser = await asyncio.create_subprocess_exec(sys.executable, "-c", ERASER, path, str(point))
        assert await eraser.wait() in (0, -signal.SIGKILL)
        async with runtime_of(database=path) as client:
            assert (await client.erase(run_ids=["t"], memory=["ann"])).kept == {}
            assert await ids(client) == set()
            assert traces(marked.raw(path)) == []
        if eraser.returncode == 0:
            break
    assert point > 10


@pytest.mark.parametrize("filters", [{}, {"tags": {}, "run_ids": []}, {"tags": ANN, "run_ids": ["a"]}])
async def test_a_missing_or_ambiguous_filter_is_refused(filters):
    async with runtime_of() as client:
        with pytest.raises(InvalidValue, match="ids"):
            await client.erase(**filters)


def test_from_blocking_code_and_the_command_line(path):
    with SyncRuntime(path) as client:
        for name in "abc":
            client.start("clerk", {"secret": WORD}, run_id=name, tags={"customer": name})
        assert client.erase(run_ids="a").runs == ["a"]
    erase = "-m", "perdure", "erase", "--db", path
    assert "Erased 1 run," in output_of(run_python(*erase, "--tag", "customer=b"))
    assert json.loads(output_of(run_python(*erase, "c", "--json")))["runs"] == ["c"]
    assert traces(marked.raw(path)) == []


def test_the_command_warns_of_fragments_even_beside_json(path):
    with SyncRuntime(path) as client:
        client.start("clerk", {"secret": WORD}, run_id="a")
    sql(path, "CREATE TABLE ballast AS SELECT zeroblob(9000000) AS body")
    erase = "-m", "perdure", "erase", "--db", path, "a"
    warned = run_python(*erase, "--json")
    assert "--compact" in json.loads(output_of(warned))["warning"]
    assert warned.stderr.count("may still be readable") == 1
    assert run_python(*erase, "--compact").stderr == ""


async def test_a_released_database_is_erased_from_and_keeps_its_guards(path):
    shutil.copy(ROOT / "tests/release/format-1.db", path)
    async with runtime_of(database=path) as client:
        before = await ids(client)
        await client.memory.put("any", "write", "migrates")
        schema = set(sql(path, "SELECT sql FROM sqlite_master"))
        report = await client.erase(run_ids=[run.id for run in await client.list(status="completed")])
        assert report.runs
        assert report.warning is None
        assert await ids(client) == before - set(report.runs)
        assert set(sql(path, "SELECT sql FROM sqlite_master")) == schema
        assert (await client.doctor()).ok
