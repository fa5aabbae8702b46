"""The simulation finds faults that are planted in the core."""

import re

import msgspec
import pytest

from perdure.core import calls, fold, waits
from perdure.core import events as e
from perdure.engine import inbox
from perdure.engine.wakeup import Wakeup
from perdure.runner.record import RunRecord
from perdure.stored import inheritance
from perdure_storage.errors import StorageError
from perdure_storage.records import Receipt
from perdure_storage.sqlite.presence import Presence
from simulation.simulate import Violation, simulate

BUGS = {}
UNEVENTFUL = dict.fromkeys(["deaths", "kills", "shutdowns", "jumps", "flaky_tools", "meddling"], 0)


def bug(symptom, **weather):
    """`weather` only saves time, by passing over the seeds that lack what the bug needs."""

    def register(plant):
        BUGS[plant.__name__] = pytest.param(plant, symptom, weather, id=plant.__name__)

    return register


@bug("landed twice|ledger is wrong|has given up", deaths=0.03)
def a_write_in_flight_at_a_death_is_run_again(patch):
    patch(calls, "lost", lambda live, op, now, **_: iter([e.Deferred(op.id, op.intent.name, excused=True)]))


@bug("landed twice|ledger is wrong|has given up")
def a_reconcile_is_believed_before_the_request_has_settled(patch):
    real = calls.reconciled

    def reconciled(run, report, now):
        op = run.journal.get(report.id)
        return real(run, msgspec.structs.replace(report, settled=op and op.changed), now)

    patch(calls, "reconciled", reconciled)


@bug("landed twice|ledger is wrong|has given up", cuts=0.5, **UNEVENTFUL)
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


@bug("it took", meddling=0.8, whims=("signal", "interrupt"))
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
