"""One run whose record cannot be read, among healthy ones."""

import asyncio
import contextlib
import sqlite3

import pytest

from perdure import Call, Done, NotFound, PerdureError, tool
from support.runs import Tally, agent_with, idle, patrolled, result, runtime_of, waiting
from support.stores import eventually

pytestmark = pytest.mark.logs_errors

BAD = "(SELECT key FROM runs WHERE id = 'bad')"
DAMAGE = {
    "events that are not JSON": f"UPDATE events SET body = x'ff00' WHERE run = {BAD}",
    "an unknown kind of event": f"UPDATE events SET kind = 'run.teleported' WHERE run = {BAD} AND seq = 2",
    "a missing event": f"DELETE FROM events WHERE run = {BAD} AND seq = 2",
    "no events": f"DELETE FROM events WHERE run = {BAD}",
    "a head": f"INSERT OR REPLACE INTO heads SELECT key, seq, x'7b' FROM runs WHERE key = {BAD}",
    "a missing large value": "DELETE FROM blobs WHERE CAST(body AS TEXT) LIKE '%bad%'",
    "a large value": "UPDATE blobs SET body = x'7b' WHERE CAST(body AS TEXT) LIKE '%bad%'",
    "a command": f"INSERT INTO inbox VALUES ({BAD}, 1, 0, x'7b');"
    " UPDATE runs SET posted = 1 WHERE id = 'bad'",
}


@tool(approval=True)
async def sign_off() -> None:
    pass


async def nap(ctx):
    await ctx.sleep(60)
    return Done(ctx.state.seen[0][:4])


async def nap_and_ask(ctx):
    await asyncio.gather(ctx.sleep(60), ctx.call(sign_off))


agent = agent_with(nap)


async def prepare(path, clock, damage, agent=agent):
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        for run_id in ("left", "bad", "next"):
            await waiting(runtime, agent, Tally(seen=[run_id * 5000]), run_id=run_id)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(damage)
        assert db.total_changes


async def parked(runtime):
    """The damaged run, once the runtime has given up on it."""

    async def settled():
        return (await runtime.list(status=["needs_attention", "failed"])).items

    [bad] = await eventually(settled)
    assert (bad.id, bad.status, bad.reason.code) == ("bad", "needs_attention", "damaged")
    return bad


@pytest.mark.parametrize("damage", DAMAGE)
async def test_it_is_parked_with_the_reason_and_the_others_finish(path, clock, damage):
    await prepare(path, clock, DAMAGE[damage])
    clock.advance(60)
    async with runtime_of(agent, database=path, clock=clock, max_active=2) as runtime:
        assert [await result(await runtime.get(run_id)) for run_id in ("left", "next")] == ["left", "next"]
        assert "Restore a backup" in (await parked(runtime)).reason.message
        assert "bad" in str(await runtime.doctor())


@pytest.mark.parametrize("damage", ["events that are not JSON", "a missing large value", "a command"])
async def test_it_says_what_is_wrong_where_it_cannot_answer_and_can_be_deleted(path, clock, damage):
    await prepare(path, clock, DAMAGE[damage])
    clock.advance(60)
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        await parked(runtime)
        bad = await runtime.get("bad")

        async def history():
            return [event async for event in bad.events()]

        calls = bad.snapshot, bad.explain, bad.effects, bad.checkpoints, history, bad.export, bad.pause
        outcomes = await asyncio.gather(*(call() for call in calls), return_exceptions=True)
        for error in [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            assert (isinstance(error, PerdureError), "damaged" in str(error)) == (True, True), repr(error)
        await bad.delete()
        with pytest.raises(NotFound):
            await runtime.get("bad")


async def test_unreadable_tags_stop_no_run(path, clock):
    await prepare(path, clock, "UPDATE runs SET tags = x'7b' WHERE id = 'bad'")
    clock.advance(60)
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        results = [await result(await runtime.get(run.id)) for run in await runtime.list()]
    assert results == ["next", "badb", "left"]


async def test_a_step_is_never_given_nothing_in_place_of_a_lost_result(path, clock):
    @tool(effect="read")
    async def fetch(call: Call):
        return call.run_id * 5000

    async def step(ctx):
        page = await ctx.call(fetch)
        await ctx.sleep(60)
        return Done(page)

    damage = """DELETE FROM blobs WHERE CAST(body AS TEXT) LIKE '"bad%'"""
    await prepare(path, clock, damage, reader := agent_with(step))
    clock.advance(60)
    async with runtime_of(reader, database=path, clock=clock) as runtime:
        assert (await idle(await runtime.get("bad"))).reason.code == "damaged"


async def test_it_is_not_tried_again_and_again(path, clock):
    await prepare(path, clock, DAMAGE["a missing event"])
    clock.advance(60)
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        await parked(runtime)
    store, searches = patrolled(path)
    async with runtime_of(agent, database=store, clock=clock):
        await searches(2)
        [row] = await store.rows(["bad"])
        assert (row.owner, row.wake_at) == (None, None)


async def test_its_request_hides_no_other(path, clock):
    await prepare(path, clock, f"UPDATE requests SET body = x'7b' WHERE run = {BAD}", agent_with(nap_and_ask))
    async with runtime_of(database=path, clock=clock) as client:
        assert [request.run_id for request in await client.pending()] == ["left", "next"]
