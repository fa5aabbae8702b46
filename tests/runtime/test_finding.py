"""Search, previews, unknown writes and counts, on both stores."""

import asyncio
import collections
import shutil
from pathlib import Path

import pytest

from perdure import (
    Call,
    InvalidValue,
    Retention,
    Runtime,
    StorageError,
    SyncRuntime,
    current_context,
    tool,
    workflow,
)
from perdure.testing import ManualClock
from perdure_storage import transfer
from perdure_storage.keys import generate
from perdure_storage.sql import listing
from release.format_1 import SAMPLE, WRITTEN_AT
from support.marked import sql
from support.stores import opened


@tool(effect="read")
async def appraise(call: Call) -> None:
    call.charge(cost_usd=0.25)


@tool
async def wire_money() -> str:
    raise ConnectionError("the bank hung up")


@workflow
async def claim(text: str, then: str = "") -> None:
    ctx = current_context()
    await appraise()
    if then == "wire":
        await wire_money()
    elif then == "wait":
        await ctx.receive("go")
    elif then == "spawn":
        await ctx.join(await ctx.spawn(claim.bind("part"), run_id="child"))


@pytest.fixture
async def runtime(database):
    async with Runtime(database, agents=[claim], shutdown_grace=0) as runtime:
        yield runtime


async def start(runtime, run_id, text="", then="", **tags):
    run = await runtime.start(claim.bind(text, then), run_id=run_id, tags=tags)
    await (run.wait_idle(20) if then in ("wire", "wait") else run.result(20))
    return run


async def ids(runtime, **filters):
    return [run.id for run in await runtime.list(**filters)]


async def require_true_counts(runtime):
    listed = collections.defaultdict(collections.Counter)
    for run in await runtime.list():
        listed[run.agent][run.status] += 1
    assert await runtime.counts() == listed


@pytest.mark.parametrize("few, many", [(2, 2), (2, 100), (100, 100)], ids=["walk", "nearby first", "index"])
async def test_search_matches_the_starts_of_words(runtime, monkeypatch, few, many):
    for name, value in {"FEW_ENTRIES": few, "MANY_ENTRIES": many, "NEWEST_RUNS": 2}.items():
        monkeypatch.setattr(listing, name, value)
    await start(runtime, "ticket-41", "Dear Zoë,\nkettle 100% broken", customer="c570")
    await start(runtime, "ticket-42", "kettle " + "x " * 600 + "late", "spawn", customer="c9")
    for search, expected in {
        "c57": ["ticket-41"],
        "57": [],
        "ZOE": ["ticket-41"],
        "kett": ["ticket-42", "ticket-41"],
        "kettle ticket-42": ["ticket-42"],
        "customer=c9": ["child", "ticket-42"],
        "late": [],
        "%": [],
        "\"' OR 1 --\0\ud800": [],
        " ": ["child", "ticket-42", "ticket-41"],
    }.items():
        assert await ids(runtime, search=search) == expected, search
    first = await runtime.list(search="kettle", limit=1)
    assert await ids(runtime, search="kettle", cursor=first.cursor) == ["ticket-41"]
    assert await ids(runtime, search="kettle", status="completed", tags={"customer": "c9"}) == ["ticket-42"]
    assert first.items[0].preview.startswith('{"text":"kettle x x') and len(first.items[0].preview) == 120
    for wrong in ({"search": 57}, {"search": "a " * 1000}, {"in_doubt": "no"}):
        with pytest.raises(InvalidValue):
            await runtime.list(**wrong)


async def test_a_run_is_in_doubt_until_its_write_is_resolved_even_if_it_has_ended(runtime):
    await start(runtime, "fine")
    run = await start(runtime, "wired", then="wire")
    assert await ids(runtime, in_doubt=True) == ["wired"]
    await run.cancel()
    assert (await run.wait_idle(20)).status == "cancelled"
    assert (await ids(runtime, in_doubt=True), await ids(runtime, in_doubt=False)) == (["wired"], ["fine"])
    await run.resolve((await run.effects())[-1].id, result="sent")
    await run.wait_idle(20)
    assert await ids(runtime, in_doubt=True) == []


async def test_counts_and_cost_follow_every_change(runtime, store):
    async def cost(**tags):
        return sum(total.cost_usd for total in await store.totals(tags))

    assert await runtime.counts() == {}
    parent = await start(runtime, "parent", then="spawn", tenant="a")
    waiting = await start(runtime, "waiting", then="wait", tenant="b")
    assert await runtime.counts() == {"claim": {"completed": 2, "waiting_for_external_event": 1}}
    assert await runtime.counts({"tenant": "a"}) == {"claim": {"completed": 2}}
    assert (await cost(), await cost(tenant="a")) == (0.75, 0.5)
    await waiting.cancel()
    await waiting.wait_idle(20)
    await parent.delete()
    await require_true_counts(runtime)
    assert await cost() == 0.5


async def test_workers_that_finish_runs_together_keep_the_counts(database, runtime):
    async with Runtime(database, agents=[claim]) as other:
        await asyncio.gather(*(start((runtime, other)[n % 2], f"r{n}") for n in range(40)))
    assert await runtime.counts() == {"claim": {"completed": 40}}


@pytest.mark.parametrize("how", ["payloads", "runs", "erase"])
async def test_pruning_and_erasure_remove_what_was_indexed(runtime, store, database, how):
    await start(runtime, "ticket", "xylophone", customer="ann")
    assert await ids(runtime, search="xylo") == ["ticket"]
    await (
        runtime.erase(tags={"customer": "ann"}) if how == "erase" else runtime.prune(Retention(**{how: 0}))
    )
    assert await ids(runtime, search="xylo") == []
    assert [run.preview for run in await runtime.list(search="ann")] == [""] * (how == "payloads")
    kept = {row[0] for row in await store._read(lambda db: db.rows("SELECT word FROM words"))}
    assert kept == ({"ticket", "customer", "ann"} if how == "payloads" else set())
    if not database.startswith("postgres"):
        for file in Path(database).parent.glob(f"{Path(database).name}*"):
            assert file.is_dir() or b"xylophone" not in file.read_bytes()
    await require_true_counts(runtime)


async def test_with_keys_the_input_is_not_searched_and_a_rekey_removes_its_older_words(database):
    async with Runtime(database, agents=[claim]) as runtime:
        await start(runtime, "before", "xylophone")
    async with Runtime(database, agents=[claim], keys=[generate()]) as runtime:
        await start(runtime, "after", "xylophone", customer="ann")
        assert (await ids(runtime, search="xylo"), await ids(runtime, search="ann")) == ([], ["after"])
        await runtime.rekey()
        assert ["xylophone" in run.preview for run in await runtime.list()] == [True, True]
    assert sql(database, "SELECT word FROM words WHERE of_input = 1") == []
    assert "xylophone" not in str(sql(database, "SELECT preview FROM runs"))


async def test_the_runs_of_format_1_are_counted_and_found(database, path):
    shutil.copy(SAMPLE, path)
    backup = path.with_name("backup.db")
    async with Runtime(path, clock=ManualClock(WRITTEN_AT)) as client:
        await require_true_counts(client)
        assert await ids(client, in_doubt=True) == ["unknown"]
        with pytest.raises(StorageError, match="format 1"):
            await client.list(search="appr")
        await client.backup(backup)
    if database != str(path):
        await transfer.copy(str(path), database)
    async with opened(database):
        pass
    for migrated in (database, backup):
        async with Runtime(migrated, clock=ManualClock(WRITTEN_AT)) as client:
            await require_true_counts(client)
            assert await ids(client, in_doubt=True) == ["unknown"]
            [found] = await client.list(search="does approval b")
            assert found.id == "approval" and found.preview.startswith('{"does":"approval"')


def test_a_sync_runtime_counts_and_searches(path):
    with SyncRuntime(path, agents=[claim]) as runtime:
        runtime.start(claim.bind("kettle"), run_id="a").result(20)
        assert runtime.counts() == {"claim": {"completed": 1}}
        assert [run.id for run in runtime.list(search="ket", in_doubt=False)] == ["a"]
