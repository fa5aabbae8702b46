"""A database of each released format opens whole, and its runs finish."""

import hashlib
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from perdure import Agent, Done, Runtime, Status
from perdure.testing import ManualClock
from perdure.values.digest import digest
from perdure_storage import transfer
from perdure_storage.keys import generate
from release.format_1 import SAMPLE, WRITTEN_AT, Job, World, job
from support.runs import idle, result


@pytest.fixture
async def sample(database, path):
    """The sample itself, or its copy on PostgreSQL."""
    shutil.copy(SAMPLE, path)
    if database != str(path):
        await transfer.copy(str(path), database)
    return database


async def test_format_1_can_be_read_with_none_of_its_code(sample):
    async with Runtime(sample, clock=ManualClock(WRITTEN_AT)) as client:
        runs = (await client.list()).items
        assert {run.status for run in runs} == set(Status)
        assert (await client.doctor()).problems == []
        for summary in runs:
            run = await client.get(summary.id)
            assert summary.id in str(await run.explain())
            assert await run.export()

        run = await client.get("completed")
        assert (await run.result(), (await run.usage()).cost_usd) == ("done", 0.5)
        assert [len((await run.state_at(each.id))["notes"]) for each in await run.checkpoints()] == [
            0,
            1,
            2,
            3,
            3,
        ]
        assert [message.content for message in await run.messages()] == [
            "message 1",
            "message 2",
            "message 3",
        ]
        assert [len(effect.result) for effect in await run.effects()] == [9013, 9]
        assert ((await run.goal()).constraints, (await run.budget()).steps) == (["Never twice"], 20)
        assert [item.description for item in (await run.plan()).items] == ["Pay the deposit"]
        assert [guess.text for guess in (await run.scratchpad()).hypotheses] == ["The bank is up"]
        assert [seen.data for seen in await run.observations()] == [{"cents": 5}]
        assert await run.artifact_content((await run.artifacts())[0]) == b"\x00receipt"
        assert [memory.name for memory in await client.memory.search("user:1", "answer")] == ["tone"]
        assert len((await client.list(tags={"a": "b"})).items) == 11


@pytest.mark.parametrize("encrypted", [False, True])
async def test_format_1_runs_finish_and_repeat_no_write(sample, encrypted, monkeypatch):
    if encrypted:
        monkeypatch.setenv("PERDURE_KEYS", generate())
        async with Runtime(sample, clock=ManualClock(WRITTEN_AT)) as client:
            await client.rekey()
    later, world, clock = Agent("later", Job), World(broken=False), ManualClock(WRITTEN_AT + 86400)

    @later.step
    async def finish(ctx):
        return Done(ctx.state.does)

    async with Runtime(sample, agents=[job, later], deps=world, clock=clock) as runtime:
        runs = {summary.id: await runtime.get(summary.id) for summary in await runtime.list()}
        requests = {request.run_id: request.id for request in await runtime.pending()}
        await runs["approval"].approve(requests["approval"])
        await runs["question"].answer(requests["question"], 3)
        await runs["paused"].send("go", 8, message_id="m-1")
        await runs["paused"].resume()
        await runs["failed"].redrive()
        await runs["unknown"].resolve((await runs["unknown"].effects())[-1].id, result="sent")
        for run_id in ["signal", *(child.id for child in await runtime.list(parent="children"))]:
            await runs[run_id].send("go", 1)
        expected = {
            "approval": 500,
            "question": 3,
            "signal": 1,
            "timer": None,
            "children": [1, 1, 1],
            "paused": 7,
            "unknown": "sent",
            "killed": "found",
            "failed": "done",
            "created": "completed",
        }
        assert {run_id: await result(runs[run_id]) for run_id in expected} == expected
        assert ((await idle(runs["fork"])).reason.code, (await idle(runs["cancelled"])).status) == (
            "diverged",
            "cancelled",
        )
        assert "signal.received" in [event.kind async for event in runs["killed"].events()]

        for again in ("completed", "deleted"):
            goal = await runs["completed"].goal()
            await runtime.start(job, Job(again), run_id=again, goal=goal)
        assert len((await runtime.list()).items) == len(runs)
    assert world.sent == [("approval", "refund")]


def test_digests_are_derived_as_they_were():
    """If a release of a library changed one, users' re-entered writes would park as diverged."""
    values = {
        "floats": [0.1, 1.0, 1e16, 1e-7, -0.0],
        "times": [datetime(2030, 1, 2, 3, 4, 5, 600, UTC), date(2030, 1, 2), timedelta(days=1, seconds=1.5)],
        "sets": {frozenset({"b", "a"}), frozenset({"c"}), 2**70},
        "others": {
            1: Decimal("1.50"),
            "é\U0001fae8\n": b"\x00\xff",
            None: UUID(int=5),
            (1, 2): Status.PAUSED,
        },
        "record": Job("pay", ["note"]),
    }
    assert {name: digest(value)[:8] for name, value in values.items()} == {
        "floats": "c4a502c3",
        "times": "47139fdc",
        "sets": "fb362ddf",
        "others": "616e046d",
        "record": "37b5697f",
    }


def test_a_released_postgresql_migration_is_never_edited():
    from perdure_storage.postgres.schema import MIGRATIONS

    assert hashlib.sha256(MIGRATIONS[0][0].encode()).hexdigest()[:16] == "094dae9b4357bc41"
