"""What code that runs another framework inside a step may ask of the step, beyond its public `Context`.

This is the whole interface between the core and `perdure.ai` or an adapter. It is not public.
"""

import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from perdure.agents.agent import Agent
from perdure.agents.running import step_context
from perdure.agents.tool import Tool, code_of
from perdure.core import matcher
from perdure.core.live import Ask
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.core.steers import STEER
from perdure.steps import aftermath, branches, children, signals, steers
from perdure.steps.context import Context
from perdure.values import blobs
from perdure.values.attachments import Attachment
from perdure.values.codec import plain
from perdure.values.text import storable
from perdure.working.artifacts import Artifact
from perdure.working.budget import Budget
from perdure.working.draft import Changes

T = TypeVar("T")


def context() -> Context[Any, Any] | None:
    """The running step's `Context`. None outside a run, and in a tool, which is recorded as a whole."""
    ctx: Context[Any, Any] | None = step_context()
    return ctx


def part(name: str) -> contextlib.AbstractContextManager[branches.Part]:
    """Count the operations of this block, and of the tasks that it starts, apart and from zero.

    Calls, children, waits and values are then known by the part's name and their count in it. So a
    framework that runs the block again, even in the same entry, gets the recorded outcomes. Parts nest.
    """
    return branches.in_part(name)


def expect_again(ctx: Context[Any, Any], earlier: branches.Part) -> None:
    """A part is about to run again in this entry. As on re-entry, new writes wait for its earlier ones."""
    port = ctx._port
    port.entry.owed |= earlier.operations & matcher.owed(port.run)


def is_plain(finished: branches.Part) -> bool:
    """Whether the part's code has had nothing to do with the run, so that an entry could skip it."""
    return not (finished.counts or finished.operations or finished.took_context)


def number(ctx: Context[Any, Any], kind: Hashable, thing: Hashable) -> int:
    """How many other things of its kind the current part had met before it first met this one."""
    counts = _counts(ctx)
    if (kind, thing) not in counts:
        counts[kind, thing] = counts[kind,] = counts.get((kind,), -1) + 1
    return counts[kind, thing]


def take(ctx: Context[Any, Any], key: str) -> None:
    """Note that the current part has used a key that it did not get from a count."""
    _counts(ctx)["taken", key] = 1


def is_taken(ctx: Context[Any, Any], key: str) -> bool:
    return ("taken", key) in _counts(ctx)


def _counts(ctx: Context[Any, Any]) -> dict[object, int]:
    """Those of the current part, or outside any part those of the entry."""
    return within.counts if (within := branches.part.get()) else ctx._port._counts


async def remember(
    ctx: Context[Any, Any], name: str, digest: str, make: Callable[[], Awaitable[bytes]]
) -> bytes:
    """The JSON that `make` gives, or gave in an earlier entry. If it raises, nothing is recorded."""
    return await ctx._port.remember(name, digest, make)


@contextlib.contextmanager
def still_working(ctx: Context[Any, Any]) -> Iterator[None]:
    """Keep the entry open while this block works, though other branches wait.

    The block does not count as working while it waits for an operation, or for an inner such block.
    Until each is blocked or done, the run neither suspends nor is taken to have diverged.
    """
    with branches.working(ctx._port.change_busy):
        yield


def next_key(ctx: Context[Any, Any], tool: str, digest: str, *, ahead: bool = False) -> str:
    """A key for `Tool.keyed` from a digest and its count so far. With `ahead`, the count stays as it is."""
    return ctx._port.identify("effect", tool, digest, ahead=ahead)


def recorded_call(ctx: Context[Any, Any], tool: str, key: str) -> Operation | None:
    """The call with that key, if this visit's journal has it."""
    port = ctx._port
    return port.run.journal.get(port.id_of(port.scope, "effect", tool, key))


def first_key(ctx: Context[Any, Any], tool: str, digest: str) -> str:
    """What `next_key` gave the first time, outside any part."""
    return ctx._port.id_of(ctx._port.scope, "effect", tool, digest, 0)


def next_name(ctx: Context[Any, Any], kind: str, digest: str) -> str:
    """A name for the next such thing in this branch, the same on every entry. Nothing is stored."""
    return ctx._port.intent("value", kind, digest).id


def noted(ctx: Context[Any, Any], op: Operation, name: str) -> bytes:
    """What a call of this visit gave to `call.record` under that name, as JSON."""
    return blobs.unpack(op.versions[name], ctx._port.blobs)


def is_waived(ctx: Context[Any, Any], op: Operation) -> bool:
    """Whether a person has let the step go on without this call."""
    return op.id in ctx._port.run.waived


def is_in_scope(ctx: Context[Any, Any], op: Operation) -> bool:
    """Whether it belongs to the code that is running: the step, or one of its hooks."""
    return op.intent.scope == ctx._port.scope


def is_claimed(ctx: Context[Any, Any], op: Operation) -> bool:
    """Whether this entry has asked for it."""
    return op.id in ctx._port.entry.claimed


async def claim(ctx: Context[Any, Any], op: Operation, tool: Tool[..., Any] | None) -> None:
    """Ask for a recorded call as it was recorded, and wait until it has finished."""
    await ctx._port.perform(Ask(op.intent), code_of(tool) if tool else None)


def entry(ctx: Context[Any, Any]) -> object:
    """Lives as long as this entry of the step, so it can key a weak dictionary."""
    return ctx._port


def run_state(ctx: Context[Any, Any]) -> RunState:
    """For reading only."""
    return ctx._port.run


def large_values(ctx: Context[Any, Any]) -> Mapping[str, bytes]:
    """Those that the journal refers to."""
    return ctx._port.blobs


def log_length(ctx: Context[Any, Any], log: Literal["messages", "observations"]) -> int:
    return ctx._draft.length(log)


def standing_for(failure: BaseException, response: T) -> T:
    """Mark an HTTP response, so that an error whose `response` it is counts as that recorded failure."""
    vars(response)["_perdure_failure"] = failure
    return response


# For the ready-made agent


def field(ctx: Context[Any, Any], name: str, type_: Callable[[], T]) -> T:
    """A draft field of its own, beside the goal and the plan."""
    return ctx._draft.field(name, type_)


def draft_outline(ctx: Context[Any, Any]) -> str:
    """Changes when the state or the working state does."""
    return ctx._draft.outline()


def draft_changes(ctx: Context[Any, Any]) -> Changes | None:
    return ctx._draft.changes()


def restore_draft(ctx: Context[Any, Any], changes: Changes) -> bool:
    return ctx._draft.restore(changes)


def mark(ctx: Context[Any, Any], kind: str, key: str, data: object) -> None:
    """Stream a chunk of that kind, unless this visit has streamed one with that key."""
    ctx._port.note(kind, key, plain(data, "chunk"), emits=True)


def note(ctx: Context[Any, Any], name: str, key: str, data: bytes) -> None:
    """Put JSON in the journal, where the step's hooks can read it too. The first note of a key stands."""
    ctx._port.note(name, key, data)


def read_note(ctx: Context[Any, Any], name: str, key: str) -> bytes | None:
    port = ctx._port
    op = port.run.journal.get(port.id_of("note", name, key))
    return blobs.unpack(bytes(op.result), port.blobs) if op else None


def keep_payload(ctx: Context[Any, Any], text: str, name: str) -> Artifact:
    """Put an artifact whose content is pruned with the run's payloads."""
    return ctx.artifacts._put_payload(text, name)


def keep_attachment(ctx: Context[Any, Any], attachment: Attachment) -> Artifact:
    return ctx.artifacts._attach(attachment, [ctx._draft.stored, *ctx._port.blobs.values()])


async def delegate(
    ctx: Context[Any, Any], agent: Agent[Any, Any], state: object, key: str, budget: Budget | None
) -> children.Child[Any]:
    """Spawn a child that is known by `key`, and that fails rather than parks when `budget` is spent."""
    return await children.delegate(ctx._port, agent, state, key, budget)


async def stop_child(ctx: Context[Any, Any], run_id: str) -> Any:
    """Cancel a child, unless it has ended, and join it."""
    return await children.join(ctx._port, run_id, None, cancel=True)


async def writes_of(ctx: Context[Any, Any], run_id: str) -> list[str]:
    return await aftermath.writes_of(ctx._port, run_id)


steerable = steers.steerable


def is_steered(ctx: Context[Any, Any]) -> bool:
    """Whether a steer waits. If one comes later, before the run has completed, the step is entered again."""
    port = ctx._port
    port.heeds_steers = True
    return port.value(STEER, lambda: b"true" if STEER in port.run.signals else b"false", live=True) == b"true"


async def take_steers(ctx: Context[Any, Any]) -> list[str]:
    """The steers that waited before this visit's first call. A hook gets those that its step had taken."""
    return await signals.drain_once(ctx._port, STEER, str)


async def receive_or_steer(ctx: Context[Any, Any], types: Mapping[str, Any]) -> tuple[str, Any]:
    """`receive_any`, which a steer also ends. It is the same operation as a wait for `types` alone."""
    port, name = ctx._port, "|".join(types)
    earlier, alone = (
        port.run.journal.get(port.identify("receive", each, "", ahead=True)) for each in (name, STEER)
    )
    # A wait that the first release began takes no steer, so that needs a receive of its own.
    deaf = earlier and not earlier.final and STEER not in earlier.intent.accepts
    if alone or (deaf and STEER in port.run.signals):
        return STEER, await ctx.receive(STEER, str)
    return await signals.receive(port, {**types, STEER: str}, None, name)


def leave_out(ctx: Context[Any, Any], positions: Iterable[int]) -> None:
    ctx.messages._leave_out(positions)


async def reject(ctx: Context[Any, Any], why: str) -> None:
    """Have the `run.request()` that waits for a reply raise `InvalidValue`."""
    await ctx._port.perform(Ask(ctx._port.intent("reply", "rejection"), rejection=storable(why)))
