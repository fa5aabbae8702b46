"""The simulation finds faults that are planted in the core."""

import re

import msgspec
import pytest

from perdure.client import requests
from perdure.core import calls, commands, fold, permits, waits
from perdure.core import events as e
from perdure.engine import inbox
from perdure.engine.wakeup import Wakeup
from perdure.runner import clockwatch
from perdure.runner.record import RunRecord
from perdure.steps import children
from perdure.stored import inheritance
from perdure_actors import SystemClock
from perdure_actors.clock import MonotonicClock
from perdure_storage.errors import StorageError
from perdure_storage.records import Receipt
from perdure_storage.sql import commits, granting, once, schedules
from perdure_storage.sqlite.presence import Presence
from simulation import programs
from simulation.simulate import Violation, simulate

pytestmark = pytest.mark.slow

BUGS = {}
UNEVENTFUL = dict.fromkeys(
    ["deaths", "kills", "shutdowns", "jumps", "clock_steps", "deploys", "flaky_tools", "meddling"], 0
)
UNSTEADY = {"clock_steps": 1, "flaky_tools": 0.4, "deep_families": 1, "cuts": 0, "jumps": 0}


def bug(symptom, *, slow=False, **weather):
    """`weather` only saves time, by passing over the seeds that lack what the bug needs."""

    def register(plant):
        marks = [pytest.mark.slow] if slow else []
        BUGS[plant.__name__] = pytest.param(
            plant, symptom, {"service": False} | weather, id=plant.__name__, marks=marks
        )

    return register


@bug("landed twice|ledger is wrong|has given up", deaths=0.03)
def a_write_in_flight_at_a_death_is_run_again(patch):
    patch(calls, "lost", lambda live, op, now, **_: iter([e.Deferred(op.id, op.intent.name, excused=True)]))


@bug("believed too soon")
def a_reconcile_is_believed_before_the_request_has_settled(patch):
    real = calls.reconciled

    def reconciled(run, live, report, now):
        op = run.journal.get(report.id)
        return real(run, live, msgspec.structs.replace(report, settled=op and op.changed), now)

    patch(calls, "reconciled", reconciled)


@bug("landed twice|ledger is wrong|has given up|believed too soon", cuts=0.5, **UNEVENTFUL, slow=True)
def an_owner_that_lost_its_session_is_thought_to_have_stopped(patch):
    real = calls.lost
    patch(calls, "lost", lambda *given, certain, **rest: real(*given, certain=True, **rest))


@bug("before its intent is on disk|published, but is not on disk")
def a_failed_commit_is_taken_for_a_success(patch):
    async def commit(self, commit):
        try:
            await self._store.commit(commit)
        except StorageError:
            return True
        except Exception:
            return await real(self, commit)
        if commit.extras:
            self.read, self.unread = commit.extras.read or self.read, []
        return True

    real = RunRecord.commit
    patch(RunRecord, "commit", commit)


@bug("whose owner is alive")
def a_live_owner_is_taken_for_dead(patch):
    patch(Presence, "alive", lambda self, owner: owner == self._worker.id)


@bug("was sent the signals", duplicates=0.4)
def message_ids_are_ignored(patch):
    real = inbox.Post
    patch(inbox, "Post", lambda *some, **more: msgspec.structs.replace(real(*some, **more), message_id=None))


@bug("was sent the signals|acknowledged, and then lost", failed_commits=0.1)
def a_command_that_was_not_stored_is_acknowledged(patch):
    async def store(*arguments):
        try:
            return await real(*arguments)
        except StorageError:
            return Receipt(0)

    real = inbox._store
    patch(inbox, "_store", store)


@bug("it took", deep_families=0, meddling=0.8, whims=("signal", "interrupt"))
def an_abandoned_receive_keeps_its_signal(patch):
    patch(fold, "_release", lambda run, op: None)


@bug("landed twice", meddling=0.8, whims=("fork",))
def a_fork_inherits_no_writes(patch):
    patch(inheritance, "_after", lambda original, checkpoint: [])


@bug("a timer fired early")
def timers_are_a_second_short(patch):
    real = waits.settle
    patch(waits, "settle", lambda run, now: real(run, now + 1))


@bug("never settles", failed_commits=0.1, deaths=0, kills=0, shutdowns=0)
def a_run_that_was_claimed_in_a_failed_commit_is_forgotten(patch):
    real = Wakeup.wake
    patch(Wakeup, "wake", lambda self, *, inbox=False, strays=False: real(self, inbox=inbox))


@bug("after cancel", deep_families=1, meddling=0.8, whims=("cancel",), latency=0.01)
def a_cancel_travels_down_one_generation_at_a_time(patch):
    async def deliver_below(db, at, body, run_ids):
        """Only a run that ends tells its children."""
        for run_id in run_ids:
            where = "parent IN (SELECT id FROM runs WHERE id = ? AND ended_at > 0) AND attached = 1"
            await commits.deliver(db, at, body, f"{where} AND ended_at IS NULL", run_id, urgent=True)

    patch(commits, "deliver_below", deliver_below)


@bug("diverged", deep_families=1, deploys=0.1)
def a_spawn_is_not_recognised_once_its_child_has_been_migrated(patch):
    async def as_recorded(port, agent, group, asked):
        return port.digest_for("spawn", agent, asked)

    patch(children, "_as_recorded", as_recorded)


@bug(
    "has settled attempt",
    stale_commands=1,
    flaky_tools=0.3,
    deaths=0.05,
    deep_families=1,
    meddling=0,
    slow=True,
)
def a_verdict_holds_for_whichever_attempt_is_in_doubt(patch):
    real = commands._resolve
    patch(commands, "_resolve", lambda run, said: real(run, msgspec.structs.replace(said, attempt=None)))


@bug("believed too soon", **UNSTEADY, kills=0.1, meddling=1, whims=("signal",))
def a_step_forward_of_the_clock_cuts_settle_short(patch):
    patch(calls, "retime", lambda run, live, now: iter(()))


@bug("believed too soon", **UNSTEADY, kills=0.1)
def a_step_of_the_clock_is_not_seen_by_the_next_owner(patch):
    real = calls.reconciled
    patch(clockwatch, "_boot", lambda: "")
    patch(
        calls,
        "reconciled",
        lambda run, live, *rest: real(run, msgspec.structs.replace(live, clock=None), *rest),
    )


@bug("has grown", **UNEVENTFUL | {"clock_steps": 0.2, "flaky_tools": 0.4, "cuts": 0}, slow=True)
def a_step_back_of_the_clock_delays_a_retry(patch):
    patch(calls, "retime", lambda run, live, now: iter(()))


@bug("timed out early", **UNSTEADY)
def timeouts_follow_the_system_clock(patch):
    patch(MonotonicClock, "now", SystemClock.now)
    patch(MonotonicClock, "sleep_until", SystemClock.sleep_until)


@bug("has hidden it", client_clock_error=3600)
def a_run_is_due_when_its_client_says_that_it_is_now(patch):
    patch(commits, "at_once", lambda now: now)


@bug("ticks, but has", scheduled=True)
def a_tick_moves_its_schedule_on_before_its_run_is_stored(patch):
    real = schedules._start

    async def start(db, *arguments):
        unstored.append(arguments)  # Until the next tick's transaction.
        for earlier in unstored[:-1]:
            await real(db, *earlier)
        del unstored[:-1]

    unstored = []
    patch(schedules, "_start", start)


@bug("its tick overlaps", scheduled=True)
def a_schedule_waits_only_for_runs_that_have_an_owner(patch):
    async def must_wait(db, row):
        return bool(await db.rows("SELECT 1 FROM runs WHERE schedule = ? AND owner IS NOT NULL", row.id))

    patch(schedules, "_must_wait", must_wait)


@bug("the limit is exceeded: too many", service=True, **UNEVENTFUL)
def a_permit_is_granted_whether_or_not_there_is_room(patch):
    real = granting._in_turn
    patch(granting, "_in_turn", lambda db, name, scope, room, taken: real(db, name, scope, room + 1, taken))


@bug(
    "still on its way",
    **UNEVENTFUL | {"flaky_tools": 0.3, "service": True, "scheduled": False},
    **dict.fromkeys(["cuts", "deep_families", "stalls", "outages", "failed_commits", "failed_reads"], 0),
)
def a_write_of_unknown_outcome_gives_its_permit_back_at_once(patch):
    real = permits._end_of_attempt
    patch(programs, "_OF_A_SERVICE", ["shared"] * 4)  # Or two such writes seldom meet.
    patch(permits, "_end_of_attempt", lambda op, permit: real(op, permit) and 0.0)


@bug("landed twice for its business key", service=True, **UNEVENTFUL)
def a_business_key_is_forgotten_once_its_write_has_succeeded(patch):
    async def change(db, run, now, what):
        await real(db, run, now, what)
        await db.run("DELETE FROM once_keys WHERE answer IS NOT NULL")

    real = once.change
    patch(once, "change", change)


@bug("has 0 notices", service=True)
def a_notice_is_made_only_by_a_commit_that_lets_the_run_go(patch):
    def prepare(self, *arguments):
        if (commit := real(self, *arguments)) and commit.extras and not self.releasing:
            commit.extras.notices = None
        return commit

    real = RunRecord.prepare
    patch(RunRecord, "prepare", prepare)


@bug("decided without the role", service=True, **UNEVENTFUL)
def any_role_will_do(patch):
    patch(requests, "checked_roles", lambda roles: ["finance"] if roles else [])


@pytest.mark.logs_errors
@pytest.mark.parametrize(("plant", "symptom", "weather"), BUGS.values())
def test_it_finds(plant, symptom, weather, monkeypatch):
    plant(monkeypatch.setattr)
    for seed in range(200):
        try:
            simulate(seed, **weather)
        except Violation as violation:
            if re.match(rf"Seed {seed}, .*({symptom})", str(violation)):
                assert f"PERDURE_SEEDS={seed} pytest" in str(violation)
                return
    pytest.fail("no seed has found it")
