"""The task that runs an agent's code: load the draft, run the hook and the step, hand in the ending."""

import asyncio
import contextvars
from collections.abc import Iterator
from typing import Any

from perdure.agents.moves import Done, Fail
from perdure.agents.registry import IncompatibleCode
from perdure.agents.running import current
from perdure.core import events as e
from perdure.core.failures import failure
from perdure.core.live import Incompatible, Moved, Raised
from perdure.core.operations import Failure, Reason
from perdure.core.reports import Fitted
from perdure.errors import InvalidValue, ToolFailed
from perdure.steps import waits
from perdure.steps.context import Context
from perdure.steps.port import Port
from perdure.steps.rollback import roll_back
from perdure.stored import inheritance, reading
from perdure.values import blobs
from perdure.values.codec import codec_for
from perdure.values.document import document, split
from perdure.values.text import storable
from perdure.working.draft import Draft
from perdure.working.goal import Goal


class _BadMove(Exception):
    """A step returned something that is not a move."""


async def work(port: Port, draft: Draft | None) -> None:
    """Run entry after entry in this task, until the actor has no more or a step sets a context variable."""
    task = asyncio.current_task()
    while True:
        port.task = task
        ending, draft = await enter(port, draft)
        if port.closed:
            return
        port.conclude(ending, draft)
        # A context variable that a step has set would be gone after a crash, so it must be gone now.
        if len(contextvars.copy_context()) > 1 or not (following := await port.next()):
            return
        port = following


async def enter(port: Port, draft: Draft | None) -> tuple[Moved | Raised | Incompatible, Draft | None]:
    """How the entry ended, and the draft that the next one starts from if this ending is committed."""
    try:
        if port.run.rollback:
            return await roll_back(port, enter), None
        draft = draft or await _load(port)
        if port.run.origin:
            await _inherit(port)
        return await _visit(port, draft)
    except IncompatibleCode as error:
        return Incompatible(error.reason), None
    except reading.Damaged as error:
        return Incompatible(Reason("damaged", str(error))), None
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise
        if port.closed:  # Nobody reads how it ended, and a traceback is slow to format.
            return Raised(Failure(type(error).__name__, "")), None
        try:
            return _raised(error), None
        except Exception:  # The exception's own attributes raise.
            return Raised(failure(error, trace=True)), None


async def _load(port: Port) -> Draft:
    run, recent, port.recent = port.run, port.recent, ()
    stored, chain = await port.use_store(
        lambda store: reading.document(store, run.id, run.base, run.checkpoint, recent)
    )
    fields = split(stored)
    fit = port.services.registry.fit(run.agent, run.version, run.step, bytes(fields.pop("state")))
    fitted = Fitted(fit.code.version, fit.step, fit.code.versions, renamed=fit.renamed)
    if fit.migrated:
        stored = document(fit.migrated, fields)
        fitted.draft, chain = port.pack(stored), len(stored)
    if fit.migrated or run.hold or not run.started:
        await port.tell(fitted)
    if port.run.journal:
        await _fetch_outcomes(port)
    return Draft(fit.code, fit.state, stored, fields, chain, dict(run.logs))


async def _inherit(port: Port) -> None:
    """A fork's original may have written, or undone a write, since the last entry."""
    if news := await port.use_store(lambda store: inheritance.news(store, port.run)):
        await port.tell(news)


async def _fetch_outcomes(port: Port) -> None:
    """Re-entry will want the visit's signals and large values, and `ctx.effects` cannot wait for them."""
    journal = port.run.journal
    if blobs.refers(packed := e.encode(journal)):
        await port.use_store(lambda store: reading.fetch(store, [packed], port.blobs))
    await waits.fetch_signals(port, [seq for op in journal.values() for _, seq in op.signals])


async def _visit(port: Port, draft: Draft) -> tuple[Moved, Draft]:
    run, code = port.run, draft.code
    ctx: Context[Any, Any] = Context(port, draft)
    current.set(ctx)
    step, move = run.step, None
    if run.interrupts:
        moved = Moved(e.StepAbandoned(step, cause="interrupt"), pause="on_interrupt" not in code.hooks)
        port.scope = "on_interrupt"
        if hook := code.hooks.get("on_interrupt"):
            move = await hook(ctx, codec_for(Any).decode(await port.unpack(run.interrupts[0]), "payload"))
        move = step if move is None else move
    elif run.resuming and (hook := code.hooks.get("on_resume")):
        moved = Moved(e.StepAbandoned(step, cause="replan"))
        port.scope, port.ran_on_resume = "on_resume", True
        move = await hook(ctx)
    if move is None:
        moved = Moved(e.StepCompleted(step))
        port.scope = "step"
        move = await code.steps[step](ctx)
    if isinstance(move, Done):
        data, result = code.result.exact(move.result, "The result")
        if not code.checks or not (move := await _objection(ctx, draft, result)):
            moved.result, move = port.pack(data), Done()
            if hook := code.hooks.get("on_done"):
                await hook(ctx)
    if isinstance(move, Fail):
        moved.failure = Reason(
            "unmet" if isinstance(move, _Unmet) else "step_failed", storable(str(move.reason))
        )
    elif not moved.result:
        try:
            moved.checkpoint.next = code.step_name(move)
        except LookupError as error:
            raise _BadMove(f"Step {step!r} returned {error}") from None
    moved.checkpoint.consumed, moved.artifacts = port.consumed, draft.artifacts
    moved.payloads, moved.partial_spawns = draft.payloads, port.partial_spawns
    moved.gives_way = port.heeds_steers
    moved.logs, following = draft.seal(moved.checkpoint, port.blobs)
    return moved, following


class _Unmet(Fail):
    """The move of a run whose claim to be done is refused, and that has nowhere else to go."""


async def _objection(ctx: Context[Any, Any], draft: Draft, result: object) -> Any:
    """Where the run goes instead of ending, if a success check fails."""
    checks = draft.code.checks
    unmet = [name for name, check in checks.items() if not await check.function(ctx, result)]
    draft.field("goal", Goal).unmet = unmet
    if not unmet:
        return None
    if all(checks[name].otherwise for name in unmet):
        return checks[unmet[0]].otherwise
    return _Unmet(f"These success checks do not pass: {', '.join(unmet)}.")


def _raised(error: BaseException) -> Raised:
    """Restarting cannot help with a recorded failure or a bad value, so those fail the run at once."""
    leaves = list(_leaves(error))
    escaped = [id_ for leaf in leaves for cause in _causes(leaf) if (id_ := vars(cause).get("_operation"))]
    first, reason = leaves[0], None
    shown = failure(first)
    if all(_recorded_cause(leaf) or isinstance(leaf, InvalidValue | _BadMove) for leaf in leaves):
        codes = {ToolFailed: "tool_failed", InvalidValue: "invalid_value", _BadMove: "unknown_step"}
        reason = Reason(
            codes.get(type(_recorded_cause(first) or first), "operation_failed"), shown.message or shown.type
        )
    return Raised(Failure(shown.type, shown.message, failure(error, trace=True).traceback), escaped, reason)


def _recorded_cause(error: BaseException) -> BaseException | None:
    """The recorded failure that the error is, or that a framework has wrapped in it."""
    return next((cause for cause in _causes(error) if "_operation" in vars(cause)), None)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or _behind_response(chain[-1])) and cause not in chain:
        chain.append(cause)
    return chain


def _behind_response(error: BaseException) -> BaseException | None:
    """An SDK raises its error from None, but keeps the response, which `inline.standing_for` has marked."""
    cause = getattr(vars(error).get("response"), "_perdure_failure", None)
    return cause if isinstance(cause, BaseException) else None
