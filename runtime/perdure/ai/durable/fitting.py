"""A pydantic-ai agent's recorded tool calls, when a deploy may have changed or removed their tools.

pydantic-ai judges a call's arguments before we hear of it, and tells the model of any that it refuses.
So a call that no longer fits shows only as one that was not asked for again.
"""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_ai import durable_exec as kit
from pydantic_ai.messages import ModelResponse, ToolReturnPart
from pydantic_ai.toolsets import FunctionToolset

from perdure import Context
from perdure.agents import fitting
from perdure.agents.registry import IncompatibleCode
from perdure.ai.durable import keys
from perdure.ai.durable.tools import leaves_of
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.history import check
from perdure.steps import inline
from perdure.values import blobs, notes

_bound: weakref.WeakValueDictionary[int, kit.BaseDurabilityCapability[Any]] = weakref.WeakValueDictionary()


def require_asked_again(ctx: Context, request: str, params: kit.ModelRequestParams) -> None:
    """Before a model is told how its last calls went, park if one that is recorded has been refused."""
    run = params.run_context
    last = max((n for n, m in enumerate(params.messages) if isinstance(m, ModelResponse)), default=None)
    refusals = [
        part
        for message in ([] if last is None else params.messages[last + 1 :])
        for part in message.parts
        if isinstance(part, ToolReturnPart) and part.outcome != "success"
    ]
    if not refusals or not (reply := keys.recorded(ctx, request, run, run.run_step - 1)):
        return
    goes_out = keys.recorded(ctx, request, run, run.run_step) is None
    for op in _at_stake(inline.run_state(ctx)):
        if op.opened < reply.opened or not inline.is_in_scope(ctx, op):
            continue
        for refusal in refusals:
            if op.intent.step_only:
                key = keys.next_key(ctx, op.intent.name, run, run.run_step - 1, refusal.tool_call_id)
                refused = key == op.intent.key
            else:  # A tool with durable=False made it, and nothing records which.
                refused = goes_out and not op.final and not inline.is_claimed(ctx, op)
            if refused:
                raise fitting.mismatch(op, f"{refusal.model_response_str():.500}", may_give_up=True)


def remember(capability: kit.BaseDurabilityCapability[Any]) -> None:
    """So that `check` can find the agent's tools."""
    _bound[id(capability)] = capability


def _require_fit(run: RunState, large: Mapping[str, bytes]) -> None:
    for op in _at_stake(run):
        agents = [each for each in _bound.values() if op.intent.name.startswith(f"{each.name}.")]
        if op.intent.step_only and agents:
            found = [_obstacle(op, capability, large) for capability in agents]
            if found[0] and all(found):
                raise found[0]


check.FURTHER_CHECKS.append(_require_fit)


def _at_stake(run: RunState) -> Iterator[Operation]:
    """The calls that the step must ask for again."""
    for op in run.journal.values():
        wanted = op.id not in run.waived and op.id not in run.dropped
        if op.intent.kind == "effect" and wanted and (op.possibly_applied or not op.final):
            yield op


def _obstacle(
    op: Operation, capability: kit.BaseDurabilityCapability[Any], large: Mapping[str, bytes]
) -> IncompatibleCode | None:
    """Only function tools can be judged: other toolsets list theirs while the agent runs."""
    toolset_id, _, name = op.intent.name.removeprefix(f"{capability.name}.").rpartition(".")
    leaves = leaves_of(capability.agent.toolsets if capability.agent else ())
    toolset_id = toolset_id or keys.OWN_TOOLSET
    tools = next((t.tools for t in leaves if isinstance(t, FunctionToolset) and t.id == toolset_id), None)
    if tools is None:
        return None
    if name not in tools:
        # A read may be pydantic-ai's own work, and `prepare` may rename a tool.
        unsure = op.intent.effect == "read" or any(tool.prepare for tool in tools.values())
        return None if unsure else fitting.missing(op, by_model=True)
    try:
        tools[name].function_schema.revalidate(notes.read(blobs.unpack(op.arguments, large)))
    except KeyError as absent:
        return fitting.mismatch(op, f"the arguments lack {absent}", may_give_up=True)
    except ValidationError as error:
        # What is stored includes defaults, which the model did not give.
        flaws = [each for each in error.errors() if not (op.final and each["type"] == "extra_forbidden")]
        why = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in flaws)
        return fitting.mismatch(op, why, may_give_up=True) if why else None
    return None
