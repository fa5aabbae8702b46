"""A database of each released format opens whole, and its runs finish."""

import hashlib
import os
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from perdure import Agent, Done, NotAllowed, Runtime, Status, StorageError
from perdure.testing import ManualClock
from perdure.values.digest import digest
from perdure_storage import transfer
from perdure_storage.keys import generate
from release import format_2
from release.format_1 import SAMPLE, WRITTEN_AT, Job, World, job
from support.runs import idle, result
from support.stores import eventually

OF_FORMAT_2 = [pytest.param(format_2.PLAIN, marks=pytest.mark.slow), format_2.ENCRYPTED]


def of_each(samples):
    return pytest.mark.parametrize("sample", samples, indirect=True, ids=lambda sample: sample.stem)


@pytest.fixture
async def sample(request, database, path, monkeypatch):
    """A copy of the sample, in a file or on PostgreSQL."""
    shutil.copy(request.param, path)
    if request.param == format_2.ENCRYPTED:
        monkeypatch.setenv("PERDURE_KEYS", format_2.KEY)
    if database != str(path):
        await transfer.copy(str(path), database)
    return database


async def rekey(sample, monkeypatch):
    """Bring all that is stored under a new key, and drop any other."""
    monkeypatch.setenv("PERDURE_KEYS", key := generate())
    async with Runtime(sample, keys=[key, format_2.KEY], clock=ManualClock(WRITTEN_AT)) as client:
        assert (await client.rekey()).damaged == 0


rekeyed_or_not = pytest.mark.parametrize("rekeyed", [False, pytest.param(True, marks=pytest.mark.slow)])


@of_each([SAMPLE, *OF_FORMAT_2])
async def test_a_sample_can_be_read_with_none_of_its_code(sample):
    async with Runtime(sample, clock=ManualClock(WRITTEN_AT)) as client:
        runs = (await client.list()).items
        assert {run.status for run in runs} == set(Status)
        partly_plain = ["encryption"] if "PERDURE_KEYS" in os.environ else []
        assert [problem.code for problem in (await client.doctor()).problems] == partly_plain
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


@of_each([SAMPLE, *OF_FORMAT_2])
@rekeyed_or_not
async def test_an_agents_runs_finish_and_repeat_no_write(sample, rekeyed, monkeypatch):
    if rekeyed:
        await rekey(sample, monkeypatch)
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


@of_each(OF_FORMAT_2)
async def test_what_format_2_added_can_be_read_with_none_of_its_code(sample):
    async with Runtime(sample, clock=ManualClock(WRITTEN_AT)) as client:
        schedules = [(s.id, s.cron or s.every, s.zone, s.paused, s.skipped) for s in await client.schedules()]
        assert schedules == [
            ("minutely", 60, "UTC", False, 2),
            ("nightly", "0 2 * * *", "Europe/Berlin", False, 0),
            ("paused", 3600, "UTC", True, 0),
        ]
        reasons = {run.id: run.reason and run.reason.code for run in await client.list()}
        waiting = {"queued sync": "limit", "over the limit": "limit", "waiting claim": "once"}
        assert waiting.items() <= reasons.items()
        assert "erased claim" not in reasons
        assert (await client.counts())["alert"] == {"completed": 3, "waiting_for_external_event": 2}
        assert {run.id for run in await client.list(in_doubt=True)} == {"lost claim", "unknown"}
        assert [run.preview for run in await client.list(search="second cl")] == ['{"order":"o-1"}']

        [question] = await client.pending(approvers="stock")
        assert (question.details, question.tags) == ({"most": 5}, format_2.TAGS)
        [reused] = await (await client.get("second claim")).effects()
        assert reused.reused_from == (await (await client.get("claim")).effects())[0].id
        assert [chunk.data async for chunk in (await client.get("waiver")).chunks()] == ["Working on waiver"]
        lead = await client.get("lead")
        assert (await client.usage(tags=format_2.TAGS)).tokens == (await lead.usage()).tokens + 7
        [photo] = [each for message in await lead.messages() for each in message.attachments]
        assert await lead.artifact_content(photo) == format_2.PHOTO.data


async def test_the_encrypted_sample_hides_its_data_and_needs_its_key(path):
    assert b"Working on waiver" in format_2.PLAIN.read_bytes()
    assert b"Working on waiver" not in format_2.ENCRYPTED.read_bytes()
    with pytest.raises(StorageError, match="PERDURE_KEYS"):
        async with Runtime(shutil.copy(format_2.ENCRYPTED, path)):
            pass


@of_each(OF_FORMAT_2)
@rekeyed_or_not
async def test_format_2_workflows_finish_and_repeat_no_write(sample, rekeyed, monkeypatch):
    if rekeyed:
        await rekey(sample, monkeypatch)
    world, clock = World(broken=False), ManualClock(WRITTEN_AT + 86400)
    agents = [*format_2.AGENTS, format_2.alert]
    async with Runtime(sample, agents=agents, deps=world, clock=clock) as runtime:
        runs = {summary.id: await runtime.get(summary.id) for summary in await runtime.list()}
        [clerk], [child] = await runtime.list(parent="lead"), await runtime.list(parent="parent")
        for request in await runtime.pending(approvers="finance"):
            with pytest.raises(NotAllowed):
                await runs[request.run_id].approve(request.id)
            await runs[request.run_id].approve(request.id, roles=["finance"])
        [question] = await runs["stock question"].pending()
        await runs["stock question"].answer(question.id, 3, roles=["stock"])
        await runs["lost claim"].resolve((await runs["lost claim"].effects())[0].id, result="found")
        await runs["failure"].redrive()
        assert (await idle(runs["queued sync"])).status == "created"
        for run_id in ("first sync", "long", child.id):
            await runs[run_id].send("go", "gone")
        for run_id in ("counter", "early counter"):
            await runs[run_id].send("more", False)
        for order in ("early", "o-1"):
            runs[order] = await runtime.start(format_2.claim.bind(order))
        expected = {
            "waiver": 500,
            "lead": "Settled.",
            "stock question": 3,
            "lost claim": "found",
            "waiting claim": "found",
            "failure": "failure",
            "first sync": "gone",
            "queued sync": "synced",
            "long": "gone",
            "parent": "Europe/Berlin for acme",
            "counter": 1,
            "early counter": 10,
            "over the limit": "found",
            "early": "repaid early",
            "o-1": "repaid o-1",
        }
        assert {run_id: await result(runs[run_id]) for run_id in expected} == expected
        for notice in await runtime.list(agent="alert"):
            await result(runs[notice.id])

        async def ticks():
            found = await runtime.list(agent="report", status="completed")
            return len(found) >= 3 and sorted(run.id for run in found)

        assert await eventually(ticks) == [
            "minutely@2027-01-15T08:00:00Z",
            "minutely@2027-01-16T08:00:00Z",
            "nightly@2027-01-16T01:00:00Z",
        ]

        # What was erased is not run again, under its id or under its business key.
        await runtime.start(format_2.claim.bind("o-3"), run_id="erased claim")
        assert (await runtime.list(search="erased")).items == []
        refused = await idle(again := await runtime.start(format_2.claim.bind("o-2")))
        assert refused.status == "failed"

        # This runtime was given no notifier, so the stored one is used.
        [notice] = [each for each in await runtime.list(agent="alert") if each.id not in runs]
        assert (await idle(await runtime.get(notice.id))).state["notice"].run_id == again.id
    assert sorted(world.sent) == [
        (clerk.id, "waive"),
        ("failed of failure", "notice"),
        ("over the limit", "look up"),
        ("parked of lost claim", "notice"),
        ("waiver", "waive"),
    ]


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
