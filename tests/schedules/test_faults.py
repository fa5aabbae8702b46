"""Bad definitions, damage, backups and kills."""

import asyncio
import random
import sys
from datetime import timedelta

import pytest

from perdure import Conflict, InvalidValue, NotFound
from perdure_storage import transfer
from schedules.kit import at, caught_up, find, job, run_of, started, until
from support.postgres import fresh_database
from support.programs import ROOT
from support.runs import result, runtime_of
from support.stores import opened


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "either cron= or every="),
        ({"cron": "* * * * *", "every": 5}, "not both"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */31 2 1#5"}, "matches no date"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": 5}, "five fields"),
        ({"cron": "0 2 * * *", "zone": "Europe/Berlim"}, "Did you mean 'Europe/Berlin'"),
        ({"cron": "0 2 * * *", "zone": "../UTC"}, "no time zone"),
        ({"cron": "0 2 * * *", "zone": "Europe"}, "no time zone"),
        ({"cron": "0 2 * * *", "zone": ""}, "no time zone"),
        ({"every": 60, "zone": "Europe/Berlin"}, "has no zone"),
        ({"every": 0.5}, "at least a second"),
        ({"every": 1e300}, "at most a century"),
        ({"every": float("nan")}, "finite"),
        ({"every": "60"}, "number of seconds"),
        ({"every": 60, "overlap": "queue"}, '"skip" or "allow"'),
        ({"every": 60, "catch_up": -1}, "from 0 to 1000"),
        ({"every": 60, "catch_up": True}, "from 0 to 1000"),
        ({"every": 60, "tags": {"schedule": "x"}}, "tag 'schedule' itself"),
        ({"every": 60, "state": {"name": 5}}, "name"),
        ({"every": 60, "schedule_id": "x" * 500}, "480 bytes"),
        ({"every": 60, "schedule_id": ""}, "not empty"),
        ({"every": 60, "agent": "jov"}, "Did you mean 'job'"),
    ],
)
async def test_a_bad_definition_is_refused_and_nothing_is_stored(options, said):
    async with runtime_of(job) as runtime:
        with pytest.raises((InvalidValue, NotFound), match=said):
            await runtime.schedule(**{"schedule_id": "s", "agent": job, "state": {}} | options)
        assert await runtime.schedules() == []


@pytest.mark.parametrize("column", ["timing", "tags", "body"])
async def test_a_damaged_definition_troubles_no_other_and_can_be_replaced(
    database, worker, client, clock, column
):
    for name in "st":
        await client.schedule(name, job.bind(), every=60)
    async with opened(database) as store:
        await store._write(lambda db: db.run(f"UPDATE schedules SET {column} = ? WHERE id = 's'", b"{"))
    clock.advance(60)
    async with worker() as runtime:
        await run_of(runtime, at(1, "t"))
        damaged = await find(runtime)
        assert damaged.reason.code == "damaged"
        assert [problem.code for problem in (await runtime.health()).problems] == ["schedule_damaged"]
        with pytest.raises(Conflict, match="Schedule it again"):
            await (damaged.resume() if column == "timing" else damaged.run_now())
        assert (await runtime.schedule("s", job.bind("mended"), every=60)).reason is None
        clock.advance(60 * (column == "timing"))
        assert await result(await run_of(runtime, at(1 + (column == "timing")))) == "mended"


async def test_a_restored_backup_repeats_no_tick(path, tmp_path, clock):
    async with runtime_of(job, database=path, clock=clock) as runtime:
        await runtime.schedule("s", job.bind(), every=60)
        await runtime.backup(tmp_path / "backup.db")
        clock.advance(70)
        await run_of(runtime, at(1))
    async with runtime_of(job, database=tmp_path / "backup.db", clock=clock) as runtime:
        schedule = await runtime.schedule("s", job.bind(), every=60)
        assert (schedule.paused, schedule.reason.code) == (True, "restored")
        await schedule.resume()
        clock.advance(50)
        assert (await caught_up(runtime, clock)).reason is None
        assert await started(runtime) == [at(2)]


async def test_a_copy_to_postgresql_carries_on_where_the_file_was(path, clock):
    async with runtime_of(job, database=path, clock=clock) as runtime:
        await runtime.schedule("s", job.bind(wait=True), every=60, catch_up=2)
        clock.advance(150)
        await run_of(runtime, at(1))
    with fresh_database() as url:
        await transfer.copy(path, url)
        async with runtime_of(job, database=url, clock=clock) as runtime:
            await (await runtime.get(at(1))).send("go")
            await run_of(runtime, at(2))


WORKER = """
import asyncio, sys
from perdure import Runtime
from schedules.kit import job

class Stopped:
    now = lambda self: float(sys.argv[2])
    sleep_until = lambda self, moment: asyncio.Event().wait()

async def main():
    async with Runtime(sys.argv[1], agents=[job], clock=Stopped(), durability="process"):
        print("up", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_workers_that_are_killed_while_firing_lose_and_repeat_no_tick(database, worker, client, clock):
    names, chance = [f"s{number}" for number in range(20)], random.Random(1)
    await asyncio.gather(*(client.schedule(name, job.bind(), every=60, catch_up=10) for name in names))
    clock.advance(timedelta(minutes=6))

    async def count():
        return len((await client.list(limit=1000)).items)

    async def work_until_killed(runs):
        arguments = "-c", WORKER, database, str(clock.now())
        process = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, cwd=ROOT / "tests", stdout=asyncio.subprocess.PIPE
        )
        try:
            assert await process.stdout.readline() == b"up\n"
            await until(lambda: reached(runs))
            await asyncio.sleep(chance.uniform(0, 0.01))
        finally:
            process.kill()
            await process.wait()

    async def reached(runs):
        return await count() >= runs

    await asyncio.gather(work_until_killed(1), work_until_killed(40))
    async with worker():
        await until(lambda: reached(6 * len(names)))
    expected = {at(minute, name) for name in names for minute in range(1, 7)}
    assert {run.id for run in await client.list(limit=1000)} == expected
    assert {schedule.skipped for schedule in await client.schedules()} == {0}
