"""What tells one of pydantic-ai's durable units from the others in a visit, whatever order they start in.

A unit belongs to an agent run, a step of that run and perhaps a tool call. pydantic-ai gives a
run a new id on each entry, so here a run is known by what it was asked.
"""

import weakref
from typing import Any

from pydantic_ai import durable_exec as kit
from pydantic_ai.tools import RunContext
from pydantic_core import to_jsonable_python

from perdure import Context
from perdure.core.operations import Operation
from perdure.steps import inline
from perdure.values.digest import digest

OWN_TOOLSET = "<agent>"
"""The id that pydantic-ai gives to the tools that were added to the agent itself."""

_VOLATILE = {"timestamp", "request_timestamp", "duration", "run_id", "conversation_id"}
"""The fields that pydantic-ai fills in anew on each entry."""

_runs: weakref.WeakKeyDictionary[object, dict[str | None, str]] = weakref.WeakKeyDictionary()


def key(ctx: Context, name: str, params: Any) -> str:
    run: RunContext[Any] | None = getattr(params, "ctx", None) or getattr(params, "run_context", None)
    place = (_run_key(ctx, run), run.run_step, run.tool_call_id) if run else None
    about = None if hasattr(params, "tool_args") else arguments(params)  # A tool call has its id.
    return inline.next_key(ctx, name, digest([ascii(place), about]))


def next_key(ctx: Context, name: str, run: RunContext[Any], step: int, tool_call_id: str) -> str:
    """The key that this tool call would get now, which is its recorded one until it is asked for again."""
    place = _run_key(ctx, run), step, tool_call_id
    return inline.next_key(ctx, name, digest([ascii(place), None]), ahead=True)


def recorded(ctx: Context, name: str, run: RunContext[Any], step: int) -> Operation | None:
    """The first request to the model in that step of the agent's run, if it is in the journal."""
    place = _run_key(ctx, run), step, run.tool_call_id
    return inline.recorded_call(ctx, name, inline.first_key(ctx, name, digest([ascii(place), {}])))


def arguments(params: Any) -> dict[str, Any]:
    """What the ledger shows of a unit, and what a fork or a replan compares."""
    match params:
        case kit.ToolsetCallToolParams() | kit.DynamicToolsetCallToolParams():
            shown = _plain(params.tool_args)
        case kit.CapabilityOperationParams():
            shown = {"digest": digest(_steady(_plain(params.arguments)))}
        case kit.WorkspaceCallParams():
            shown = {"call": _plain(params.call)}
        case _:
            shown = {}
    return dict(shown)


def _run_key(ctx: Context, run: RunContext[Any]) -> str:
    known = _runs.setdefault(inline.entry(ctx), {})
    if run.run_id not in known:
        said = [part for m in run.messages if m.run_id != run.run_id for part in m.parts]
        known[run.run_id] = inline.next_name(ctx, "agent run", digest(_steady(_plain([run.prompt, said]))))
    return known[run.run_id]


def _plain(value: object) -> Any:
    return to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="strings", fallback=lambda odd: type(odd).__name__
    )


def _steady(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _steady(value) for name, value in data.items() if name not in _VOLATILE}
    return [_steady(item) for item in data] if isinstance(data, list) else data
