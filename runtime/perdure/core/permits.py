"""A run's use of limits that are counted in the database: for a call, or as its place in a queue.

The run asks for a permit in a commit, and is granted it through its inbox. In between it has
nothing to do, and rests on disk like a run that waits for a signal.
"""

from perdure.core import events as e
from perdure.core.live import Live
from perdure.core.messages import Grant
from perdure.core.operations import CLIENT, Operation
from perdure.core.outputs import Outputs
from perdure.core.reports import Begun
from perdure.core.state import PLACE, Permit, RunState
from perdure.core.status import held
from perdure_storage.records import PermitChange, Quota


def has_permit(run: RunState, op: Operation) -> bool:
    """Whether the call has been granted a permit that it has not used."""
    return (permit := run.permits.get(op.id)) is not None and permit.granted and permit.attempt is None


def ask(run: RunState, purpose: str, quota: Quota, *, harmless: bool = False) -> Outputs:
    if purpose not in run.permits:
        yield e.PermitAsked(purpose, quota.name.partition(":")[2])
        yield PermitChange(purpose, "ask", quota, harmless)


def use(purpose: str, attempt: int = 0) -> Outputs:
    yield e.PermitUsed(purpose, attempt)
    yield PermitChange(purpose, "dispatch")


def heard(run: RunState, news: Grant) -> Outputs:
    permit = run.permits.get(news.purpose)
    if news.granted and (permit or news.purpose == PLACE):
        yield e.PermitGranted(news.purpose)
    elif permit and permit.attempt is None:
        yield e.PermitRevoked(news.purpose)


def begun(run: RunState, report: Begun) -> Outputs:
    if (permit := run.permits.get(report.id)) and permit.attempt == report.attempt:
        yield PermitChange(report.id, "begin", at=report.at)


def join_queue(run: RunState, live: Live) -> Outputs:
    """A run that is about to work needs a place: at its start, and again after a redrive or a rollback."""
    if live.queue and PLACE not in run.permits and not (held(run) or run.queued):
        yield from ask(run, PLACE, live.queue)
        if live.current(run):  # It was entered to see whether today's code fits.
            yield e.RunSuspended()


def review(run: RunState, live: Live, now: float) -> Outputs:
    """Give back each permit that the run has finished with, or can no longer use."""
    for purpose, permit in list(run.permits.items()):
        if purpose == PLACE:
            yield from _review_place(run, live, permit, now)
            continue
        op = run.journal.get(purpose)
        if permit.attempt is None:
            useless = op is None or op.final or op.id in run.dropped or held(run)
            if useless or (op and permit.granted and _out_of_reach(run, live, op)):
                yield from _give_back(purpose, None)
        elif (ends_at := _end_of_attempt(op, permit)) is not None:
            yield from _give_back(purpose, ends_at)


def _out_of_reach(run: RunState, live: Live, op: Operation) -> bool:
    """Whether the step cannot get to the call until something is over that may need this permit."""
    if op.status != "pending" or live.current(run):
        return False
    return run.waiting or any(other.status == "unknown" for other in run.unfinished())


def _review_place(run: RunState, live: Live, place: Permit, now: float) -> Outputs:
    if place.attempt is not None:
        if run.ended:
            yield from _give_back(PLACE, 0.0)
    elif place.granted and run.started and live.current(run):
        yield from use(PLACE)
        yield PermitChange(PLACE, "begin", at=now)
    elif held(run):  # A run that cannot start must not keep the others waiting.
        yield from _give_back(PLACE, None)


def _end_of_attempt(op: Operation | None, permit: Permit) -> float | None:
    """From when the attempt no longer counts as in flight. None while nobody can say."""
    if op is None or op.attempts != permit.attempt or op.status not in ("started", "unknown"):
        return 0.0
    if op.status == "started" or op.overdue or op.clock == CLIENT:  # A worker will time it by its own clock.
        return None
    # A write of unknown outcome may be on its way until `believe_at`. An idempotent call that has no
    # such time must still give its permit back, since its own next attempt may need that very one.
    return op.believe_at or (0.0 if op.intent.effect == "idempotent" else None)


def _give_back(purpose: str, ends_at: float | None) -> Outputs:
    """With no `ends_at` it was never used."""
    yield e.PermitReleased(purpose)
    yield (
        PermitChange(purpose, "withdraw") if ends_at is None else PermitChange(purpose, "release", at=ends_at)
    )
