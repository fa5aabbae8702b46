"""What a step or a listener sees is on disk, and what has been removed is gone."""

import asyncio
import contextlib
import sqlite3

import pytest

from perdure import Done, NotFound, Retention, tool
from perdure.testing import crash_test
from perdure_storage.connect import store_for
from support.postgres import query
from support.runs import (
    Latch,
    Tally,
    Wrapped,
    agent_of,
    agent_with,
    events,
    idle,
    result,
    running,
    runtime_of,
)


def holding(database, kind, latch):
    """A store in which each commit with an event of that kind waits at the latch."""

    async def commit(real, change):
        if any(event.kind == kind for event in change.events):
            await latch()
        await real(change)

    return Wrapped(store_for(database, fsync=False), commit=commit)


@tool
async def notify() -> str:
    return "sent"


@pytest.mark.parametrize(
    ("kind", "on_disk"), [("effect.started", []), ("effect.succeeded", [("started", None)])]
)
async def test_ctx_effects_shows_nothing_before_its_commit(database, kind, on_disk):
    latch = Latch()

    async def peek(ctx):
        call = asyncio.ensure_future(ctx.call(notify))
        await latch.reached()
        during = [(effect.status, effect.result) for effect in ctx.effects]
        latch.open()
        await call
        assert (during, [effect.result for effect in ctx.effects]) == (on_disk, ["sent"])
        return "as on disk"

    async with running(peek, holding(database, kind, latch)) as run:
        assert await result(run) == "as on disk"
        assert (await run.snapshot()).restarts == 0


# Memory


async def test_a_change_of_memory_gives_the_same_after_any_crash():
    async def keep(ctx):
        await ctx.memory.put("user", "coupon", "10%")
        return spend

    async def spend(ctx):
        return Done([await ctx.memory.delete("user", "coupon") for _ in range(2)])

    agent = agent_with(keep, spend)
    await crash_test(agent, Tally())
    async with running(agent) as run:
        assert await result(run) == [True, False]


@pytest.mark.parametrize(("verb", "after"), [("put", "new"), ("delete", None)])
async def test_a_memory_changes_in_the_commit_that_records_it(database, verb, after):
    latch = Latch()

    async def change(ctx):
        await (ctx.memory.put("user", "a", "new") if verb == "put" else ctx.memory.delete("user", "a"))

    async def value():
        return getattr(await runtime.memory.get("user", "a"), "value", None)

    async with runtime_of(agent_of(change), database=holding(database, "value.recorded", latch)) as runtime:
        await runtime.memory.put("user", "a", "old")
        run = await runtime.start("agent", {})
        await latch.reached()
        during = await value()
        latch.open()
        await result(run)
        assert (during, await value()) == ("old", after)


async def test_of_runs_that_delete_one_memory_only_one_is_told_that_it_was_there(database):
    together = asyncio.Barrier(4)
    arrivals = iter(range(4))

    async def all_four():
        if next(arrivals, None) is not None:
            await together.wait()

    agent = agent_of(lambda ctx: ctx.memory.delete("user", "coupon"))
    first, second = (runtime_of(agent, database=holding(database, "value.recorded", all_four)) for _ in "12")
    async with first, second:
        await first.memory.put("user", "coupon", "10%")
        runs = [await runtime.start(agent, {}) for runtime in (first, second) * 2]
        assert sorted([await result(run) for run in runs]) == [False, False, False, True]


# Listeners


async def test_a_listener_that_stops_itself_or_another_hides_nothing_from_the_rest():
    heard = {"first": [], "stopped": [], "last": []}

    def listener(name):
        return lambda new, seconds: heard[name].extend(event.seq for event in new)

    def first(new, seconds):
        listener("first")(new, seconds)
        for stop in stops * 2:
            stop()

    async with runtime_of(agent := agent_of(lambda ctx: ctx.call(notify))) as runtime:
        stops = [runtime.listen(first), runtime.listen(listener("stopped"))]
        runtime.listen(listener("last"))
        await idle(run := await runtime.start(agent, {}))
        assert heard["last"] == [event.seq for event in await events(run)]
    assert (heard["first"][0], heard["stopped"]) == (1, [])
    assert len(heard["first"]) < len(heard["last"])


# Removed runs


def tombstones(database):
    statement = "SELECT id, fingerprint FROM tombstones"
    if database.startswith("postgres"):
        return query(database, statement)
    with contextlib.closing(sqlite3.connect(database)) as db:
        return db.execute(statement).fetchall()


async def echo(ctx):
    return ctx.state.value


@pytest.mark.parametrize("way", ["prune", "delete"])
async def test_a_tombstone_tells_nothing_of_the_input(database, way):
    async with runtime_of(agent := agent_of(echo), database=database) as runtime:
        await idle(run := await runtime.start(agent, {"value": 7}, run_id="pin"))
        await (runtime.prune(Retention(runs=0)) if way == "prune" else run.delete())
        for guess in (6, 7):
            with pytest.raises(NotFound, match="free_id=True"):
                await (await runtime.start(agent, {"value": guess}, run_id="pin")).snapshot()
    assert tombstones(database) == [("pin", "")]


async def test_nor_does_one_that_the_release_left(database, released):
    program = """
        from support.runs import agent_of, idle, runtime_of
        async with runtime_of(agent := agent_of(lambda ctx: asyncio.sleep(0)), database=argv[0]) as runtime:
            await idle(run := await runtime.start(agent, {"value": 7}, run_id="pin"))
            await run.delete()
    """
    released.run(program, database)
    [(_, fingerprint)] = tombstones(database)
    async with runtime_of(agent := agent_of(echo), database=database) as runtime:
        await runtime.start(agent, {"value": 6}, run_id="pin")
        assert not (await runtime.list()).items
    assert fingerprint and tombstones(database) == [("pin", "")]
    if not database.startswith("postgres"):
        with open(database, "rb") as file:
            assert fingerprint.encode() not in file.read()


async def test_a_deleted_id_says_how_to_free_it(database):
    async with runtime_of(agent := agent_of(echo), database=database) as runtime:
        await idle(run := await runtime.start(agent, {"value": 1}, run_id="id"))
        await run.delete()
        run = await runtime.start(agent, {"value": 2}, run_id="id")
        calls = [run.result, run.wait_idle, run.effects, run.explain, run.export, run.cancel, run.delete]
        for call in [
            *calls,
            run.checkpoints,
            lambda: run.send("go"),
            lambda: events(run),
            lambda: runtime.get("id"),
        ]:
            with pytest.raises(NotFound, match=r"has been deleted or pruned.*delete\(free_id=True\)"):
                await call()

        await run.delete(free_id=True)
        with pytest.raises(NotFound, match="There is no run"):
            await run.delete(free_id=True)
        assert await result(await runtime.start(agent, {"value": 2}, run_id="id")) == 2


# Message ids

LONG = "long " * 9000


@pytest.mark.parametrize(
    ("first", "second", "conflicts"),
    [
        (("add", 1), ("add", 2), 1),
        (("add", 1), ("take", 1), 1),
        (("add", 1), ("add", True), 1),
        (("add", LONG), ("add", LONG + "!"), 1),
        (("add", LONG), ("add", LONG), 0),
        (("add", {"a": 1, "b": 2}), ("add", {"b": 2, "a": 1}), 0),
    ],
    ids=["payload", "name", "type", "long", "equal and long", "equal in another order"],
)
async def test_a_message_id_with_other_content_leaves_an_event(database, first, second, conflicts):
    async def collect(ctx):
        await ctx.receive("close")
        return await ctx.drain("add") + await ctx.drain("take")

    async with running(collect, database) as run:
        await run.send(*first, "m")
        await run.send(*second, "m", by="webhook")
        await run.send("close")
        assert await result(run) == [first[1]]
        said = {"name": second[0], "message_id": "m", "by": "webhook"}
        assert [event.data for event in await events(run, "signal.conflicted")] == [said] * conflicts


async def test_a_conflicting_message_to_an_ended_run_is_dropped_without_an_error(database):
    async with running(lambda ctx: ctx.receive("add"), database) as run:
        await run.send("add", 1, "m")
        await idle(run)
        await run.send("add", 2, "m")
        assert (await idle(run)).result == 1
        assert len(await events(run, "signal.conflicted")) == 1


async def test_a_message_whose_payload_has_been_pruned_conflicts_with_nothing(database):
    async with runtime_of(agent := agent_of(lambda ctx: ctx.receive("add")), database=database) as runtime:
        run = await runtime.start(agent, {})
        await run.send("add", 1, "m")
        await idle(run)
        await runtime.prune(Retention(payloads=0))
        await run.send("add", 1, "m")
        await idle(run)
        assert not await events(run, "signal.conflicted")


async def test_a_page_has_a_length_and_is_true_even_if_empty():
    async with runtime_of() as client:
        empty = await client.list()
        await client.start("agent", {})
        assert (len(empty), bool(empty), len(await client.list())) == (0, True, 1)
