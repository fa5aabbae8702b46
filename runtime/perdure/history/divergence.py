"""Whether today's code would ask again for what a run's visit has recorded, and if not, what it does."""

import asyncio

import msgspec

from perdure.core import matcher, timing
from perdure.core.live import Incompatible, Raised
from perdure.core.operations import Intent, Operation, Reason
from perdure.core.state import RunState
from perdure.history.wording import described
from perdure.services import Services
from perdure.steps import finding
from perdure.steps.rehearsal import Ending, Rehearsal, fitted_draft
from perdure.steps.visit import enter
from perdure.stored import reading

DIVERGES = "diverges"
MAY_DIVERGE = "may_diverge"


async def rehearse(services: Services, run: RunState) -> Reason | None:
    """Enter an unfinished run's step against its journal. None if it asks for its writes and requests."""
    requests = set() if run.interrupts else {op.id for op in run.journal.values() if _is_requested(run, op)}
    if run.rollback or run.cancelling or not (owed := matcher.owed(run) | requests):
        return None
    stored, _ = await reading.document(services.store, run.id, run.base, run.checkpoint)

    async def play(*, resuming: bool) -> tuple[Rehearsal, Ending | None]:
        draft, step = fitted_draft(services.registry, run, stored, run.step)
        today = msgspec.structs.replace(run, step=step, origin=None, resuming=resuming)
        port = Rehearsal(services, today, set(owed), patience=timing.DIVERGENCE_SECONDS)
        return port, await port.play(enter, draft, to_the_end=False)

    try:
        async with asyncio.timeout(finding.REHEARSAL_SECONDS):
            port, ending = await play(resuming=run.resuming)
            # The hook's reads are live and may be unrecorded, so try again without it.
            if port.scope == "on_resume":
                port, ending = await play(resuming=False)
    except TimeoutError:
        return Reason(
            MAY_DIVERGE,
            f"Step {run.step!r} had not asked for all of its earlier calls after"
            f" {finding.REHEARSAL_SECONDS:g} s. Move slow work into a tool, and wait with ctx.sleep().",
        )
    if not (missed := _missed(port)):
        return None
    if ending is None and (unknown := [each for each in port.blocked_on if _may_lead_on(port, each)]):
        return Reason(
            MAY_DIVERGE,
            f"Step {run.step!r} first needs {described(unknown[0])}, whose outcome is not recorded, so a"
            f" rehearsal cannot tell whether it then asks for {described(missed[0].intent)} again.",
        )
    return Reason(
        DIVERGES,
        f"Step {run.step!r} would diverge. {departure(port, ending)}"
        " Keep the old code as its own version until such runs have moved on.",
    )


def departure(port: Rehearsal, ending: Ending | None) -> str | None:
    """How the entry's operations differ from the recorded ones. Its checkpoint is not compared."""
    owed = [described(op.intent) for op in _missed(port)]
    match ending:
        case (Raised(error=error), _):
            return f"It raises {error.type}: {error.message}"
        case (Incompatible(reason=reason), _):
            return reason.message
        case None if port.blocked_on and not port.recorded(new := port.blocked_on[0]):
            instead = f"where the run asked for {owed[0]}" if owed else "which the run did not"
            return f"It asks for {described(new)}, {instead}."
        case None if port.blocked_on and not owed:
            return f"It waits for {described(port.blocked_on[0])}, which the run did not."
    return f"It no longer asks for {owed[0]}." if owed and port.scope != "on_resume" else None


def _missed(port: Rehearsal) -> list[Operation]:
    return [op for op in port.run.journal.values() if op.id in port.entry.owed]


def _is_requested(run: RunState, op: Operation) -> bool:
    """Whether a person has been asked for it, and the step has yet to act on their decision."""
    if op.request is None or op.intent.scope != "step" or op.id in run.dropped or op.id in run.waived:
        return False
    return not op.final or (op.status == "succeeded" and op.id in run.awaited)


def _may_lead_on(port: Rehearsal, intent: Intent) -> bool:
    """Whether a real entry would get an outcome for it unaided, and so might go on to what it owes."""
    if op := port.recorded(intent):
        return intent.kind == "effect" and not op.undecided
    if intent.effect == "read" and intent.kind in ("effect", "value", "reply"):
        return all(op.intent.name != intent.name for op in _missed(port))
    # A new write goes out only if no earlier one is owed. A new call of an owed tool takes that one's place.
    return intent.effect != "read" and not any(
        op.possibly_applied or op.intent.name == intent.name for op in _missed(port)
    )
