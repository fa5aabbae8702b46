"""A step of the system clock changes no duration, and a client's wrong clock hides no work."""

import asyncio
import itertools
import time

import pytest

from accidents import victim
from perdure import Call, Limit, NotApplied, Restart, Retry, RunFailed, tool
from perdure.core.operations import ClockMark
from perdure.runner import clockwatch
from perdure.testing import ManualClock
from support.runs import PATIENCE, agent_of, forever, idle, result, running, runtime_of, seen, waiting
from support.stores import eventually
from support.world import KILLED, run_python

HOUR = 3600
both_ways = pytest.mark.parametrize("step", [HOUR, -HOUR], ids=["forward", "back"])


class Machine:
    """The system's two clocks. They run as ever, and can also be moved by hand."""

    def __init__(self, monkeypatch):
        self._stepped = self._skipped = 0
        wall, monotonic = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + self._skipped + self._stepped)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + self._skipped)

    def step(self, seconds):
        """Set the wall clock, as NTP would."""
        self._stepped += seconds

    def skip(self, seconds):
        """Let time pass at once."""
        self._skipped += seconds

    async def hurry(self, run):
        """The run's result, with time passing fast for at most half an hour."""
        ending = asyncio.ensure_future(run.result())
        for _ in range(HOUR // 2):
            if (await asyncio.wait([ending], timeout=0.01))[0]:
                return ending.result()
            self.skip(1)
        ending.cancel()
        raise AssertionError("The run is late by the step.")


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def gap(moments):
    [(first, second)] = itertools.pairwise(moments)
    return second - first


@both_ways
@pytest.mark.parametrize("seconds", [5, 12], ids=["in memory", "on disk"])
@pytest.mark.parametrize("delay", ["settle", "retry"])
async def test_the_time_before_a_second_attempt(database, machine, step, seconds, delay):
    attempts = []

    @tool(settle=seconds, retry=Retry(backoff=seconds) if delay == "retry" else None)
    async def flaky(call: Call) -> None:
        attempts.append(time.monotonic())
        if call.attempt == 1:
            raise NotApplied if delay == "retry" else ConnectionError

    @flaky.reconcile
    async def find(call: Call) -> None:
        raise NotApplied

    async with runtime_of(agent := agent_of(lambda ctx: ctx.call(flaky)), database=database) as runtime:
        run = await runtime.start(agent, {})
        async with asyncio.timeout(PATIENCE):
            await seen(run, "effect.deferred" if delay == "retry" else "effect.checked")
            machine.step(step)
            machine.skip(1)
            await seen(run, "effect.rescheduled")
        machine.skip(seconds)
        await result(run)
    assert seconds - 0.1 <= gap(attempts) < HOUR / 2


async def test_settle_when_the_run_changes_hands_after_a_step(database, machine, monkeypatch):
    attempts = []

    @tool(settle=60)
    async def flaky(call: Call) -> None:
        attempts.append(time.monotonic())
        if call.attempt == 1:
            raise ConnectionError

    @flaky.reconcile
    async def find(call: Call) -> None:
        raise NotApplied

    def on_machine(name):
        monkeypatch.setattr(clockwatch, "mark", lambda _: ClockMark(name))
        return running(lambda ctx: ctx.call(flaky), database)

    async with on_machine("first") as run:
        await seen(run, "effect.checked")
    machine.step(HOUR)
    async with on_machine("second") as run:
        await seen(run, "effect.checked", count=2)
        assert len(attempts) == 1
    machine.skip(60)
    async with on_machine("third") as run:  # It does not start over yet again.
        await run.result()
    assert 60 <= gap(attempts) < 120


@both_ways
async def test_a_timeout(machine, step):
    moments = []

    @tool(effect="read", timeout=20)
    async def silent() -> None:
        moments.append(time.monotonic())
        machine.step(step)
        try:
            await forever()
        finally:
            moments.append(time.monotonic())

    async with runtime_of(agent := agent_of(lambda ctx: ctx.call(silent))) as runtime:
        with pytest.raises(RunFailed, match="took longer than 20 s"):
            await machine.hurry(await runtime.start(agent, {}))
    assert gap(moments) >= 18


@both_ways
async def test_a_limit(machine, step):
    calls = []

    @tool(effect="read", limit=Limit(1, per=20))
    async def ping() -> None:
        calls.append(time.monotonic())

    async def twice(ctx):
        await ctx.call(ping)
        machine.step(step)
        await ctx.call(ping)

    async with runtime_of(agent := agent_of(twice)) as runtime:
        await machine.hurry(await runtime.start(agent, {}))
    assert gap(calls) >= 18


@both_ways
async def test_the_backoff_before_a_restart(machine, step):
    entries = []

    async def crash_once(ctx):
        entries.append(time.monotonic())
        assert len(entries) > 1

    async with runtime_of(agent := agent_of(crash_once, restart=Restart(backoff=20))) as runtime:
        run = await runtime.start(agent, {})
        await seen(run, "actor.crashed")
        await run.effects()  # By the time that this is answered, the backoff has begun.
        machine.step(step)
        await machine.hurry(run)
    assert gap(entries) >= 20


async def test_a_timer_is_a_moment_and_follows_the_system_clock(machine):
    async with runtime_of(agent := agent_of(lambda ctx: ctx.sleep(HOUR))) as runtime:
        run = await waiting(runtime, agent)
        machine.step(HOUR)
        assert await machine.hurry(run) is None


async def test_a_clock_that_the_user_supplies_is_the_authority(clock):
    began = asyncio.Event()

    @tool(effect="read", timeout=HOUR)
    async def silent() -> None:
        began.set()
        await forever()

    async with runtime_of(agent := agent_of(lambda ctx: ctx.call(silent)), clock=clock) as runtime:
        run = await runtime.start(agent, {})
        await began.wait()
        clock.advance(HOUR)
        assert "took longer" in (await idle(run)).reason.message


@tool(approval=True)
async def doubtful(call: Call) -> str:
    if call.attempt == 1:
        raise ConnectionError
    return "sent"


@both_ways
async def test_a_worker_takes_up_all_that_a_client_with_a_wrong_clock_sets_going(database, clock, step):
    async def errand(ctx):
        await ctx.receive("go")
        return await ctx.call(doubtful)

    async def work():
        async with runtime_of(agent_of(errand), database=database, clock=clock) as worker:
            return await idle(await worker.get("run"))

    async with runtime_of(database=database, clock=ManualClock(clock.now() + step)) as client:
        run = await client.start("agent", {}, run_id="run")
        assert (await work()).reason.code == "signal"
        await run.pause()
        await run.send("go")
        await run.resume()
        assert (await work()).reason.code == "approval"
        await run.approve((await run.pending())[0].id)
        assert (await work()).reason.code == "unknown_outcome"
        await run.resolve((await run.effects())[0].id, applied=False)
        assert (await work()).result == "sent"


@pytest.mark.slow
@both_ways
async def test_a_client_that_finds_a_dead_worker_leaves_settle_to_the_next_one(database, clock, step):
    run_python(victim.__file__, database, expect=KILLED)
    clock.advance(10 * HOUR)
    async with runtime_of(database=database, clock=ManualClock(clock.now() + step)) as client:

        async def gone():
            return not await client.workers()

        await eventually(gone)
        await (await client.get("run")).set_budget(None)
    async with runtime_of(victim.agent, database=database, clock=clock) as worker:
        run = await worker.get("run")
        await asyncio.wait_for(seen(run, "effect.checked"), PATIENCE)
        assert [effect.attempts for effect in await run.effects()] == [1]
        clock.advance(victim.SETTLE)
        assert await result(run) == 2
