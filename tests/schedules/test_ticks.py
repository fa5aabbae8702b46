"""Which ticks start a run."""

import contextlib
from datetime import datetime, timedelta

import pytest

from perdure import (
    Budget,
    Conflict,
    Done,
    Fail,
    Limit,
    NotFound,
    Retention,
    SyncRuntime,
    current_context,
    workflow,
)
from perdure_actors import ManualClock
from schedules.kit import START, at, caught_up, find, job, run_of, started
from support.runs import PATIENCE, agent_of, agent_with, idle, result, runtime_of


async def test_three_workers_start_one_run_for_each_tick(worker, client, clock):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(worker())
        await client.schedule("s", "job", {"name": "acme"}, every=60, overlap="allow", tags={"tenant": "a"})
        for _ in range(5):
            clock.advance(60)
            schedule = await caught_up(client, clock)
        assert await started(client) == [at(minute) for minute in range(1, 6)]
        assert (schedule.skipped, schedule.every, schedule.cron, schedule.agent) == (0, 60, None, "job")
        run = await client.get(at(5))
        assert await result(run) == "acme"
        tags = {"tenant": "a", "schedule": "s", "scheduled_at": "2027-03-01T00:05:00Z"}
        assert (await run.snapshot()).tags == tags


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-26T12", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ("30 2 * * *", "2027-10-29T12", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["11-01T01:30"]),
        ("30 * * * *", "2027-10-30T23:45", ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
        ("0,30 2 * * *", "2027-03-27T12", ["03-28T01:00", "03-29T00:00"]),
    ],
    ids=["skipped", "repeated", "made in the repeated hour", "hourly", "two in the gap"],
)
async def test_a_change_of_the_local_clock_neither_drops_nor_doubles_a_tick(cron, start, expected):
    clock = ManualClock(datetime.fromisoformat(f"{start}+00:00"))
    async with runtime_of(job, clock=clock) as runtime:
        schedule = await runtime.schedule("s", job.bind(), cron=cron, zone="Europe/Berlin", overlap="allow")
        for _ in expected:
            clock.advance(schedule.next_at.timestamp() - clock.now())
            schedule = await caught_up(runtime, clock)
        assert (await started(runtime), schedule.skipped) == ([f"s@2027-{each}:00Z" for each in expected], 0)


@pytest.mark.parametrize("by_hand", [False, True], ids=["a tick's", "run_now's"])
async def test_a_tick_is_skipped_while_a_run_has_not_ended(worker, clock, by_hand):
    async with worker() as runtime:
        schedule = await runtime.schedule("s", job.bind(wait=True), every=60)
        clock.advance(0 if by_hand else 60)
        first = await (schedule.run_now() if by_hand else run_of(runtime, at(1)))
        clock.advance(120 - (clock.now() - START.timestamp()))
        assert (await caught_up(runtime, clock)).skipped == 1 + by_hand
        await first.send("go")
        await result(first)
        clock.advance(60)
        await caught_up(runtime, clock)
        assert await started(runtime) == [first.id, at(3)]


async def test_a_redriven_run_counts_as_an_overlap(worker, clock):
    mended = []

    async def step(ctx):
        return Done(await ctx.receive("go")) if mended else Fail("down")

    agent = agent_with(step)
    async with worker(agent) as runtime:
        await runtime.schedule("s", agent, {}, every=60)
        clock.advance(60)
        run = await run_of(runtime, at(1))
        assert (await idle(run)).status == "failed"
        mended.append(True)
        await run.redrive()
        clock.advance(60)
        assert (await caught_up(runtime, clock)).skipped == 1


@pytest.mark.parametrize("overlap", ["skip", "allow"])
async def test_missed_ticks_run_in_turn_across_restarts(worker, client, clock, overlap):
    await client.schedule("s", job.bind(wait=True), cron="* * * * *", catch_up=3, overlap=overlap)
    clock.advance(10 * 60 + 30)
    for minute in (8, 9, 10):
        async with worker() as runtime:
            run = await run_of(runtime, at(minute))
            await idle(run)
            assert await started(runtime) == [at(each) for each in range(8, minute + 1)]
            await run.send("go")
            await result(run)
    assert (await find(client)).skipped == 7


@pytest.mark.parametrize(("overlap", "minutes"), [("skip", [1, 2]), ("allow", [1, 3, 2])])
async def test_a_new_tick_during_catching_up_follows_the_overlap_rule(clock, overlap, minutes):
    async with runtime_of(job, clock=clock) as runtime:
        await runtime.schedule("s", job.bind(wait=True), every=60, catch_up=2, overlap=overlap)
        clock.advance(150)
        first = await run_of(runtime, at(1))
        clock.advance(30)
        await caught_up(runtime, clock)
        await first.send("go")
        await run_of(runtime, at(2))
        assert await started(runtime) == list(map(at, minutes))


@pytest.mark.parametrize(
    ("overlap", "catch_up", "minutes"),
    [("skip", 10, [1, 2, 3, 5, 6]), ("allow", 10, [1, 4, 2, 3, 5, 6]), ("skip", 3, [1, 3, 5, 6])],
)
async def test_ticks_that_are_missed_during_catching_up_join_those_that_wait(
    worker, clock, overlap, catch_up, minutes
):
    async with worker() as runtime:
        await runtime.schedule("s", job.bind(wait=True), every=60, catch_up=catch_up, overlap=overlap)
        for seconds in (210, 30, 150):  # Three ticks are missed, one is on time, and two more are missed.
            clock.advance(seconds)
            schedule = await caught_up(runtime, clock)
        assert schedule.skipped == 6 - len(minutes)
        for minute in minutes:
            await (await run_of(runtime, at(minute))).send("go")
        assert await started(runtime) == list(map(at, minutes))


@pytest.mark.parametrize("when", [{"every": 60}, {"cron": "* * * * *"}], ids=["every", "cron"])
@pytest.mark.parametrize(("catch_up", "runs"), [(0, []), (1, ["s@2027-03-11T00:00:00Z"])])
async def test_long_downtime_is_counted_exactly(worker, client, clock, when, catch_up, runs):
    await client.schedule("s", job.bind(), catch_up=catch_up, **when)
    clock.advance(timedelta(days=10, seconds=30))
    async with worker() as runtime:
        assert (await caught_up(runtime, clock)).skipped == 10 * 24 * 60 - catch_up
        assert await started(runtime) == runs


async def test_a_tick_that_a_live_worker_sees_late_has_not_been_missed(clock):
    async with runtime_of(job, clock=clock) as runtime:
        await runtime.schedule("s", job.bind(), every=60, catch_up=0)
        clock.advance(100)
        assert (await caught_up(runtime, clock)).skipped == 0
        assert await started(runtime) == [at(1)]


async def test_scheduling_again_replaces_the_definition_and_keeps_the_place_and_the_pause(
    worker, client, clock
):
    await client.schedule("s", job.bind("old"), every=60)
    clock.advance(70)
    assert (await client.schedule("s", job.bind("new"), every=60)).next_at == START + timedelta(seconds=60)
    async with worker() as runtime:
        assert await result(await run_of(runtime, at(1))) == "new"
        await (await find(runtime)).pause()
        clock.advance(300)
        schedule = await runtime.schedule("s", job.bind("newer"), every=120)
        assert (schedule.paused, schedule.next_at) == (True, None)
        await schedule.resume()
        assert (schedule.paused, schedule.next_at) == (False, START + timedelta(minutes=8))
        clock.advance(110)
        assert await result(await run_of(runtime, at(8))) == "newer"
        assert await started(runtime) == [at(1), at(8)]


async def test_resuming_what_is_not_paused_loses_no_tick(client, clock):
    schedule = await client.schedule("s", job.bind(), every=60)
    clock.advance(90)
    await schedule.resume()
    assert schedule.next_at == START + timedelta(seconds=60)


async def test_run_now_is_safe_to_repeat_and_deleting_leaves_the_runs(worker, clock):
    async with worker() as runtime:
        schedule = await runtime.schedule("s", job.bind("x" * 20_000), every=60)
        await schedule.pause()
        assert await result(await schedule.run_now("once")) == "x" * 20_000
        await schedule.run_now("once")
        await runtime.start(job.bind(), run_id="other")
        with pytest.raises(Conflict, match="not of schedule 's'"):
            await schedule.run_now("other")
        await schedule.delete()
        with pytest.raises(NotFound, match="no schedule 's'"):
            await schedule.resume()
        assert (await runtime.schedules(), await started(runtime)) == ([], ["once"])


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_clock_that_was_far_ahead_repeats_no_tick_and_scheduling_again_recovers(
    worker, database, clock, pruned
):
    async with worker() as runtime:
        await runtime.schedule("s", job.bind(), cron="* * * * *", overlap="allow")
        clock.advance(60)
        await result(await run_of(runtime, at(1)))
        if pruned:
            assert (await runtime.prune(Retention(runs=0))).runs == 1
        clock.advance(timedelta(days=2))
        skipped = (await caught_up(runtime, clock)).skipped
        before = await started(runtime)
    clock = ManualClock(START)
    async with runtime_of(job, database=database, clock=clock) as runtime:
        await runtime.schedule("s", job.bind(), cron="* * * * *", overlap="allow")
        for _ in range(2):
            clock.advance(60)
            schedule = await caught_up(runtime, clock)
        assert (await started(runtime), schedule.skipped) == ([*before, at(2)], skipped + 1)


async def test_each_run_gets_the_whole_budget(worker, clock):
    async with worker() as runtime:
        await runtime.schedule("s", job.bind(), every=60, budget=Budget(steps=3, deadline=20))
        clock.advance(60)
        budget = await (await run_of(runtime, at(1))).budget()
        assert budget == Budget(steps=3, deadline=START + timedelta(seconds=80))


async def test_a_tick_waits_in_its_agents_queue(worker, clock):
    @workflow(queue=Limit(concurrent=1, shared="line"))
    async def queued() -> None:
        await current_context().receive("go")

    async with worker(queued) as runtime:
        first = await runtime.start(queued.bind())
        await runtime.schedule("s", queued.bind(), every=60)
        clock.advance(60)
        run = await run_of(runtime, at(1))
        await run.send("go")
        assert (await run.snapshot()).status == "created"
        await first.send("go")
        await result(run)


async def test_the_input_migrates_with_its_agent(worker, client, clock):
    async def value(ctx):
        return ctx.state.value

    old, new = agent_of(value), agent_of(value, version=2)
    new.migrate(from_version=1)(lambda state: {"value": state["value"] * 100})
    await client.schedule("s", old, {"value": 3}, every=60)
    async with worker(new) as runtime:
        clock.advance(60)
        assert await result(await run_of(runtime, at(1))) == 300


async def test_only_a_worker_that_has_the_agent_fires(worker, client, clock):
    await client.schedule("s", "elsewhere", {}, every=60)
    await client.schedule("t", job.bind(), every=60)
    async with worker() as runtime:
        clock.advance(60)
        await caught_up(runtime, clock, "t")
        assert await started(runtime) == []


def test_the_blocking_runtime_has_schedules(database):
    with SyncRuntime(database, agents=[job]) as runtime:
        runtime.schedule("s", job.bind("hello"), cron="0 0 1 1 *").pause()
        [schedule] = runtime.schedules()
        assert (schedule.id, schedule.paused, schedule.zone) == ("s", True, "UTC")
        schedule.resume()
        assert not schedule.paused
        assert schedule.run_now().result(PATIENCE) == "hello"
        schedule.delete()
        assert runtime.schedules() == []
        assert runtime.health().ok
    assert [problem.code for problem in runtime.health().problems] == ["stopped"]
