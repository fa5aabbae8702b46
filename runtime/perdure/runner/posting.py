"""What the transaction that stores a command decides about it.

It runs the rules, so that the sender hears of a refusal. For a run that only waits, that is also the turn
which its next actor would take first. The transaction then commits that turn itself. This saves a commit,
and in a process that cannot go on with the run, an actor.

On SQLite this runs on the store's thread, so it must call none of the user's code, such as a clock.
"""

import msgspec

from perdure.core import commands, decide, reports, timing, waits
from perdure.core import messages as m
from perdure.core.live import Live
from perdure.core.state import RunState
from perdure.core.turn import Turn
from perdure.runner.record import RunRecord
from perdure.services import Services
from perdure.stored.reading import Damaged, restored
from perdure_storage.records import Commit, InboxRow, Post, RunRow, Stored


def judge(services: Services, stored: Stored, command: m.Command, post: Post) -> bool | Commit:
    """Whether the command will change the run, once all that is ahead of it has been read. Or that change."""
    row, run, now = stored.row, restored(stored), post.at
    turn = Turn(run, now, {})
    if not (isinstance(command, m.Decide | m.Signal) and _only_waits(row, run)):
        _catch_up(services, stored, turn, command)
        return next(commands.obey(run, command), None) is not None
    record = RunRecord(services.store, services.clock, row.id, Live(), {})
    record.adopt(stored, run)
    record.unread = [InboxRow(row.posted + 1, now, post.body)]
    _catch_up(services, stored, turn, command)
    before = run.seq
    turn.take(commands.obey(run, command))
    return run.seq > before and (_finish(services, record, turn) or True)


def _catch_up(services: Services, stored: Stored, turn: Turn, command: m.Command) -> None:
    """Bring the run to where it will be when the command is read. Raises if it has no room for a signal."""
    row, run, now = stored.row, turn.run, turn.now
    if row.deaths > run.deaths:
        loaded = reports.Loaded(row.deaths, services.store.death_is_certain)
        turn.take(decide.decide(run, Live(), loaded, now))
    try:
        for unread in stored.unread:
            turn.take(decide.read(run, unread))
    except msgspec.DecodeError as error:
        raise Damaged(run.id, error) from error
    turn.take(waits.settle(run, now))
    if isinstance(command, m.Signal):
        commands.admit_signal(run, row.posted - row.read - len(stored.unread))


def _only_waits(row: RunRow, run: RunState) -> bool:
    """Whether nobody owns it, and it has nothing to recover, to retry, or to settle with other runs."""
    if row.owner is not None or row.posted > row.read or row.deaths > run.deaths:
        return False
    if run.crash or run.cancelling or run.permits or run.keys:
        return False
    return all(op.status == "pending" and not op.attempts for op in run.unfinished())


def _finish(services: Services, record: RunRecord, turn: Turn) -> Commit | None:
    """The turn as a commit. None if it concerns other runs too: an actor's commit locks those in order."""
    run, live, now = record.run, record.live, turn.now
    turn.take(decide.advance(run, live, now))
    wake_at = timing.wake_at(run, live, now)
    goes_on_here = (
        wake_at is not None and wake_at <= now and services.registry.code_for(run.agent, run.version)
    )
    record.releasing = not goes_on_here
    commit = record.prepare(turn, None, wake_at, again=False)
    return None if run.ended or turn.extras.reach_other_runs or turn.extras.notices else commit
