import asyncio
import contextlib
import json
import random
import sqlite3
from datetime import timedelta

import pytest

from perdure import Agent, Conflict, Done, NotFound, Retention, RunFailed, Runtime, StorageError, Usage, tool
from perdure.upkeep.prune import Pruned
from perdure_storage.connect import store_for
from support.records import DAY, SECRET, clerk, full_run, on_disk, sql
from support.runs import Box, Wrapped, agent_of

EVERYTHING = Retention(runs=0)


@tool(effect="read")
async def lookup() -> int:
    return 1


@tool
async def lost_write() -> None:
    raise ConnectionError("no answer")


async def behave(ctx):
    """Does what its state says."""
    await ctx.call(lookup)
    match ctx.state.value:
        case "wait":
            await ctx.receive("go")
        case "doubt":
            await ctx.call(lost_write)
        case {"child": child, "then": then}:
            await ctx.spawn(actor, Box(child), run_id=f"{ctx.run_id}/child", detached=True)
            await {"wait": ctx.receive, "doubt": lambda _: ctx.call(lost_write), "end": ctx.reply}[then]("go")
    return ctx.state.value


actor = agent_of(behave, "actor")


async def settled(runtime, run_id, value=None):
    run = await runtime.start(actor, Box(value), run_id=run_id)
    await run.wait_idle(20)
    if isinstance(value, dict):
        await (await runtime.get(f"{run_id}/child")).wait_idle(20)
        await run.wait_idle(20)
    return run


async def ids(runtime):
    return sorted(run.id for run in await runtime.list())


@pytest.fixture
async def runtime(database, clock):
    async with Runtime(database, agents=[actor, clerk], clock=clock, durability="process") as runtime:
        yield runtime


async def test_each_class_goes_at_its_own_age(runtime, clock):
    retention = Retention(payloads=DAY, artifacts=timedelta(days=2), runs=3 * DAY, ids=DAY)
    run = await full_run(runtime)
    assert await runtime.prune(retention) == Pruned()

    for expected in (Pruned(payloads=1), Pruned(artifacts=1), Pruned(runs=1), Pruned(ids=1)):
        clock.advance(DAY)
        assert await runtime.prune(retention, dry_run=True) == expected
        assert await runtime.prune(retention) == expected
        assert await runtime.prune(retention) == Pruned()
        assert (await runtime.doctor()).problems == []
        if expected.payloads:
            assert await run.artifact_content("a1") == b"a scan " * 1000
        if expected.artifacts:
            with pytest.raises(NotFound, match="pruned"):
                await run.artifact_content("a1")


async def test_no_age_keeps_everything(runtime, clock):
    await settled(runtime, "a")
    clock.advance(10_000 * DAY)
    assert await runtime.prune(Retention()) == Pruned()
    assert await ids(runtime) == ["a"]


@pytest.mark.parametrize("fail", [False, True])
async def test_a_run_without_its_payloads_still_says_what_happened(runtime, fail):
    run = await full_run(runtime, fail=fail)
    kinds = [event.kind async for event in run.events()]
    effects = await run.effects()
    assert await runtime.prune(Retention(payloads=0)) == Pruned(payloads=1)

    assert SECRET not in json.dumps(await run.export())
    assert [event.kind async for event in run.events()] == kinds
    assert [(e.id, e.tool, e.status, e.arguments_hash) for e in await run.effects()] == [
        (e.id, e.tool, e.status, e.arguments_hash) for e in effects
    ]
    snapshot, explanation = await run.snapshot(), await run.explain()
    assert (snapshot.status, snapshot.state, snapshot.result) == (
        "failed" if fail else "completed",
        None,
        None,
    )
    assert explanation.versions["model"] == "m-1"
    assert explanation.next_action.code == "none"
    assert [(a.by, a.verdict) for a in explanation.approvals] == [("ann", "approved")]
    assert await run.messages() == []
    await run.approve(explanation.approvals[0].request_id)
    with pytest.raises(RunFailed if fail else NotFound, match="pruned"):
        await run.result()
    for refused in (run.redrive, run.rollback, run.replay, lambda: run.fork(1)):
        with pytest.raises(Conflict, match="pruned"):
            await refused()
    for gone in (lambda: run.state_at(1), lambda: run.diff(1, 1)):
        with pytest.raises(NotFound, match="pruned"):
            await gone()


@pytest.mark.parametrize("retention", [Retention(payloads=0), EVERYTHING])
async def test_what_is_pruned_leaves_the_file_and_its_log(path, retention):
    async with Runtime(path, agents=[clerk], durability="process") as runtime:
        await full_run(runtime, "completed")
        await full_run(runtime, "failed", fail=True)
        assert SECRET.encode() in on_disk(path)
        await runtime.prune(retention)
        assert SECRET.encode() not in on_disk(path)


@pytest.mark.parametrize("retention", [Retention(payloads=0), EVERYTHING])
async def test_no_copy_stays_in_pages_that_are_shared_with_live_runs(path, retention):
    agent, sizes = Agent("grower", Box), random.Random(1)

    @agent.step
    async def grow(ctx):
        mark, turns, _ = ctx.state.value
        ctx.state.value = [mark, turns - 1, f"{mark}{turns}" * sizes.randrange(1, 200)]
        if not turns and mark == "kept":
            await ctx.receive("never")
        return grow if turns else Done(ctx.state.value)

    async with Runtime(path, agents=[agent], durability="process") as runtime:
        marks = [sizes.choice([SECRET, SECRET, "kept"]) for _ in range(150)]
        runs = await asyncio.gather(*(runtime.start(agent, Box([mark, 14, ""])) for mark in marks))
        for run in runs:
            await run.wait_idle(60)
        await runtime.prune(retention)
        assert on_disk(path).count(SECRET.encode()) == 0
        assert (await runtime.doctor()).problems == []


async def test_space_comes_back(path):
    async with Runtime(path, agents=[actor], durability="process") as runtime:
        for number in range(10):
            await settled(runtime, f"r{number}", random.Random(number).randbytes(200_000).hex())
        await runtime.prune(Retention())
        assert len(on_disk(path)) > 4_000_000
        await runtime.prune(Retention(payloads=0))
        assert len(on_disk(path)) < 300_000


async def test_a_long_read_is_reported_and_the_next_prune_finishes(path, monkeypatch):
    monkeypatch.setattr("perdure_storage.sqlite.store.CLEARING_ATTEMPTS", 2)
    async with Runtime(path, agents=[actor]) as runtime:
        await settled(runtime, "a", SECRET)
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM runs").fetchall()
            with pytest.raises(StorageError, match="Prune again"):
                await runtime.prune(EVERYTHING)
        assert await runtime.prune(EVERYTHING) == Pruned()
        assert SECRET.encode() not in on_disk(path)


async def test_nothing_of_a_pruned_run_is_left_in_any_table(path):
    async with Runtime(path, agents=[clerk]) as runtime:
        await full_run(runtime)
        await runtime.prune(Retention(runs=0, ids=0))
    tables = [name for (name,) in sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    left = [t for t in tables if "memory_words" not in t and sql(path, f"SELECT * FROM {t}")]
    assert left == ["settings", "totals"]
    assert sql(path, "SELECT DISTINCT runs FROM totals") == [(0,)]


async def test_a_large_value_that_two_runs_share_stays_for_the_younger(runtime, clock):
    await full_run(runtime, "old")
    clock.advance(DAY)
    young = await full_run(runtime, "young")
    assert await runtime.prune(Retention(runs=DAY)) == Pruned(runs=1)
    assert (await young.effects())[0].result.startswith("large")
    assert await young.artifact_content("a1") == b"a scan " * 1000


async def test_a_tombstone_stops_a_redelivered_start(runtime):
    await settled(runtime, "a", 1)
    await runtime.prune(EVERYTHING)
    again = await runtime.start(actor, Box(1), run_id="a")
    with pytest.raises(NotFound, match="pruned"):
        await again.result()
    with pytest.raises(NotFound, match="free_id"):  # No hash is kept to tell one input from another.
        await (await runtime.start(actor, Box(2), run_id="a")).result()
    assert await ids(runtime) == []

    assert await runtime.prune(Retention(ids=0)) == Pruned(ids=1)
    assert await (await settled(runtime, "a", 2)).result() == 2


async def test_what_live_runs_need_is_spared(runtime):
    await settled(runtime, "alone")
    await settled(runtime, "waiting", "wait")
    await settled(runtime, "live-parent", {"child": None, "then": "wait"})
    await settled(runtime, "ended-parent", {"child": "wait", "then": "end"})
    original = await settled(runtime, "original", {"child": None, "then": "end"})
    await (await original.fork(1, state=Box("wait"), run_id="fork")).wait_idle(20)
    doubtful = await settled(runtime, "doubtful", {"child": None, "then": "doubt"})
    await doubtful.cancel()
    assert (await doubtful.wait_idle(20)).status == "cancelled"
    before = await ids(runtime)

    assert await runtime.prune(Retention(runs=0, payloads=0), dry_run=True) == Pruned(runs=1, spared=6)
    assert await runtime.prune(Retention(runs=0, payloads=0)) == Pruned(runs=1, spared=6)
    assert await ids(runtime) == [run_id for run_id in before if run_id != "alone"]

    await doubtful.resolve((await doubtful.effects())[-1].id, result=None)
    for run_id in ("waiting", "live-parent", "ended-parent/child", "fork"):
        await (await runtime.get(run_id)).cancel()
    for run_id in await ids(runtime) * 2:
        await (await runtime.get(run_id)).wait_idle(20)
    assert await runtime.prune(EVERYTHING) == Pruned(runs=len(before) - 1)


async def test_a_child_is_kept_as_long_as_its_parent(runtime, clock):
    parent = await settled(runtime, "p", {"child": None, "then": "wait"})
    clock.advance(5 * DAY)
    await parent.send("go")
    await parent.wait_idle(20)
    assert await runtime.prune(Retention(runs=DAY)) == Pruned(spared=1)
    clock.advance(DAY)
    assert await runtime.prune(Retention(runs=DAY)) == Pruned(runs=2)


async def test_a_run_that_comes_back_to_life_during_a_prune_is_left_alone(database):
    async def fork_first(discard, *arguments):
        await (await run.fork(1, state=Box("wait"))).wait_idle(20)
        return await discard(*arguments)

    async with Runtime(Wrapped(store_for(database), discard=fork_first), agents=[actor]) as runtime:
        run = await settled(runtime, "a", 1)
        assert await runtime.prune(EVERYTHING) == Pruned(spared=1)
        assert await run.result() == 1


async def test_a_result_on_its_way_to_a_run_that_joins_it_survives(database):
    async def join(ctx):
        return await ctx.join("sender")

    async def send(ctx):
        return await ctx.receive("go") * 20_000

    joiner, sender = agent_of(join, "joiner"), agent_of(send, "sender")
    async with Runtime(database, agents=[joiner, sender]) as runtime:
        sending = await runtime.start(sender, Box(), run_id="sender")
        await (await runtime.start(joiner, Box(), run_id="joiner")).wait_idle(20)
        await sending.wait_idle(20)
    async with Runtime(database, agents=[sender]) as runtime:
        sending = await runtime.get("sender")
        await sending.send("go", "x")
        await sending.wait_idle(20)
        await runtime.prune(EVERYTHING)
    async with Runtime(database, agents=[joiner]) as runtime:
        assert await (await runtime.get("joiner")).result(20) == "x" * 20_000


@pytest.mark.parametrize("order", [("p", "p/child"), ("p/child", "p")])
async def test_usage_outlives_runs_in_whatever_order_they_go(runtime, order):
    assert await runtime.usage() == Usage()
    await full_run(runtime)
    await settled(runtime, "p", {"child": None, "then": "end"})
    total = Usage(steps=5, tool_calls=5, tokens=10, cost_usd=0.5)
    for run_id in order:
        assert await runtime.usage() == total
        await (await runtime.get(run_id)).delete()
    assert await runtime.prune(EVERYTHING) == Pruned(runs=1)
    assert await runtime.usage() == total


async def test_pruning_goes_in_batches_beside_live_work(database, monkeypatch):
    monkeypatch.setattr("perdure.upkeep.prune.BATCH_RUNS", 4)
    batches = []

    async def beside(discard, discards, now):
        batches.append(len(discards))
        assert (
            await (await settled(runtime, f"live{len(batches)}", "wait")).snapshot()
        ).reason.code == "signal"
        return await discard(discards, now)

    async with Runtime(Wrapped(store_for(database), discard=beside), agents=[actor]) as runtime:
        await asyncio.gather(*(settled(runtime, f"r{number}") for number in range(10)))
        assert await runtime.prune(EVERYTHING) == Pruned(runs=10)
        assert batches == [4, 4, 2]


async def test_a_damaged_run_does_not_stop_a_prune(path):
    async with Runtime(path, agents=[actor]) as runtime:
        await settled(runtime, "a")
        await settled(runtime, "b")
        sql(path, "UPDATE events SET body = x'00' WHERE run = 1")
        assert await runtime.prune(Retention(payloads=0)) == Pruned(payloads=1, spared=1)


async def test_pruning_in_memory():
    async with Runtime(":memory:", agents=[actor]) as runtime:
        await settled(runtime, "a")
        assert await runtime.prune(EVERYTHING) == Pruned(runs=1)


async def test_bad_ages_are_refused():
    with pytest.raises(ValueError, match="payloads must be finite and not negative"):
        Retention(payloads=-1)
    with pytest.raises(TypeError, match="runs must be a number of seconds or a timedelta"):
        Retention(runs="30d")
    async with Runtime(":memory:") as runtime:
        with pytest.raises(TypeError, match="takes a Retention"):
            await runtime.prune(30)


async def test_delete(runtime):
    run = await runtime.start(actor, Box(1), run_id="a")
    await run.wait_idle(20)
    await run.delete()
    for gone in (run.delete, run.result, run.export, lambda: runtime.get("a")):
        with pytest.raises(NotFound):
            await gone()
    await runtime.start(actor, Box(1), run_id="a")
    assert await ids(runtime) == []

    await (await settled(runtime, "b", 1)).delete(free_id=True)
    assert await (await settled(runtime, "b", 2)).result() == 2


async def test_delete_refuses_what_is_live_or_needed(runtime):
    await settled(runtime, "p", {"child": None, "then": "wait"})
    await (await (await settled(runtime, "original")).fork(1, state=Box("wait"), run_id="f")).wait_idle(20)
    doubtful = await settled(runtime, "doubtful", "doubt")
    await doubtful.cancel()
    await doubtful.wait_idle(20)
    refusals = {
        "p": "Cancel it",
        "p/child": "'p' still needs",
        "original": "'f' still",
        "doubtful": "Resolve",
    }
    for run_id, why in refusals.items():
        with pytest.raises(Conflict, match=why):
            await (await runtime.get(run_id)).delete()
    assert len(await ids(runtime)) == 5


async def test_a_damaged_run_can_be_deleted_from_the_file(path):
    async with Runtime(path, agents=[actor]) as runtime:
        run = await settled(runtime, "a", "wait")
        await run.send("other", SECRET)
        await run.wait_idle(20)
        sql(path, "DELETE FROM events WHERE seq = 2")
        await run.delete()
        assert await ids(runtime) == []
        assert SECRET.encode() not in on_disk(path)
