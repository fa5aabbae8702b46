"""The entry points of the rules: `read` a command, `decide` on a report, then `advance` the run."""

import contextlib

import msgspec

from perdure.bounds import MAX_UNANSWERED
from perdure.core import budget, calls, commands, matcher, once, permits, reports, timing, visits, waits
from perdure.core import events as e
from perdure.core import messages as m
from perdure.core.fold import ONE_STEP
from perdure.core.live import Live
from perdure.core.operations import Reason
from perdure.core.outputs import Outputs
from perdure.core.state import RunState
from perdure.core.status import CODE_REASONS, held
from perdure.errors import PerdureError
from perdure_storage.records import InboxRow, Usage

MAX_INNOCENT_DEATHS = 2
"""A run whose process dies more often than this, with no progress in between, is a suspect."""
ALONE_FROM_DEATHS = 4
"""From this many deaths a suspect runs alone, so that the next death can be blamed on it."""
MAX_DEATHS = ALONE_FROM_DEATHS + 3


def read(run: RunState, unread: InboxRow) -> Outputs:
    """Apply a command from the inbox, as of when it was stored. One that no longer applies does nothing."""
    yield from waits.settle(run, unread.at)
    with contextlib.suppress(PerdureError):
        yield from commands.obey(run, m.decode_command(unread.body))


def decide(run: RunState, live: Live, report: reports.Report, now: float) -> Outputs:
    match report:
        case reports.Attempted():
            yield from calls.attempted(run, live, report, now)
        case reports.Loaded():
            yield from _recover(run, live, report, now)
        case reports.ReconcileReport():
            yield from calls.reconciled(run, live, report, now)
        case reports.Equipped():
            yield from calls.equipped(run, report)
        case reports.Begun():
            yield from permits.begun(run, report)
        case reports.EditedKey():
            yield from once.edited(run, report)
        case reports.Chunks():
            if (op := run.journal.get(report.id)) and op.attempts == report.attempt and not op.final:
                yield e.Streamed(op.id, op.intent.name, report.attempt, report.chunks, op.intent.label)
        case reports.Note():
            yield e.Noted(report.id, report.name, report.charge, report.external_id, report.versions)
        case reports.Dropped():
            yield from waits.drop(run, report)
        case reports.Fitted() if live.current(run):
            if run.hold and run.hold.code in CODE_REASONS:
                yield e.RunUnparked()
            if report.draft:
                yield e.RunMigrated(
                    report.version, report.step, report.renamed, report.versions, draft=report.draft
                )
            if not run.started:
                yield e.RunStarted(report.version, report.step, report.versions)
        case reports.Inherit() if run.origin:
            reused, strict = set(run.origin.reused), not run.origin.accepted
            writes = [write for write in report.writes if write.source not in reused]
            writes = [msgspec.structs.replace(w, step=None, strict=strict, foreign=True) for w in writes]
            yield e.RunInherited(writes, report.seq, report.unsettled)


def advance(run: RunState, live: Live, now: float) -> Outputs:
    """Yield whatever the run can do next: settle waits, match asks, dispatch calls, end the visit.

    It depends only on its arguments, so after a refused commit it can be called again on the reloaded run.
    """
    if run.open:
        yield from waits.settle(run, now)
    if run.permits or run.keys or live.queue:
        yield from _review_shared(run, live, now)
    entry = live.current(run)
    revived = timing.revivable(run, live, entry, now) if run.dropped and entry and entry.quiet else ()
    for intent in revived:
        yield e.Revived(intent.id, intent.name)
    if entry and entry.asks:
        blocked = entry.ending is not None or held(run)
        seq = run.seq
        for ask in entry.asks.values():
            if not blocked or ask.intent.kind == "value":
                yield from matcher.match(run, entry, ask, now)
        if run.seq != seq:  # What has just been opened may be settled at once.
            yield from waits.settle(run, now)
    for signal, message_id in run.unanswered and run.unanswered[MAX_UNANSWERED:]:
        refusal = f"The run took this request, and then {MAX_UNANSWERED:,} more without replying to it."
        yield e.SignalRejected(signal, message_id, error=refusal)
    if run.open:
        yield from calls.dispatch(run, live, now)
    if entry and entry.ending:
        yield from visits.conclude(run, live, entry, now)
    elif entry and (live.halted or (entry.quiet and not revived and not timing.in_flight(run, live, now))):
        yield from visits.suspend(run, live, entry, now)
    if (crash := run.crash) and run.crashes > live.max_restarts and live.admitted:
        often = f" {run.crashes} times in a row" if run.crashes > 1 else ""
        message = f"Step {run.step!r} crashed{often}. {crash.type}: {crash.message}"
        if run.cancelling:  # Its caller has been told that it will end so.
            yield from visits.end(run, e.RunCancelled(run.cancelling))
        else:
            yield from visits.fail(run, Reason("crashed", message), crash, run.escaped)
    if run.cancelling and not live.running:
        yield from visits.end(run, e.RunCancelled(run.cancelling))
    if run.open and run.ended:
        yield from waits.withdraw_pending(run)
    if (run.budget or len(live.accounts) > 1) and not (live.current(run) or held(run) or run.rollback):
        charge = Usage() if run.waiting or run.interrupts else ONE_STEP
        if why := budget.refusal(run, live, charge, now):
            yield e.RunParked(why)
    spent = run.hold and budget.is_spent_for_good(run, live)
    if run.hold and spent and not (live.running or any(op.possibly_applied for op in run.unfinished())):
        yield from visits.fail(run, run.hold, None, [])
    if run.permits or run.keys:
        yield from _review_shared(run, live, now)


def _review_shared(run: RunState, live: Live, now: float) -> Outputs:
    """Before a turn's work, while finished calls are still in the journal, and again after it."""
    yield from permits.review(run, live, now)
    yield from permits.join_queue(run, live)
    yield from once.review(run)


def _recover(run: RunState, live: Live, report: reports.Loaded, now: float) -> Outputs:
    died = report.deaths > run.deaths
    if died:
        yield e.RunRecovered(report.deaths)
    alone = report.deaths > ALONE_FROM_DEATHS
    for op in run.unfinished():
        if (op.status == "started" or op.overdue) and op.id not in live.running:
            certain, running = report.death_is_certain or not died, op.id in report.still_running
            yield from calls.lost(live, op, now, certain=certain, running=running, excused=not alone)
    if run.crash:
        yield e.ActorRestarted(run.restarts + 1)
    if died and run.deaths >= MAX_DEATHS and not held(run):
        message = (
            f"The process died {run.deaths} times in step {run.step!r}, the last three while this run ran"
            " alone. Find what kills it, then redrive."
        )
        yield e.RunParked(Reason("kills_process", message))
