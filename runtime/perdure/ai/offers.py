"""What a model may call, and answering its calls: each gets exactly one result.

A tool's result is read from the ledger, so the model is told the same whether the turn ran
to its end or was stopped halfway.
"""

import asyncio
import inspect
import itertools
import types
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic_ai.tools import ToolDefinition

from perdure import (
    ApprovalDenied,
    ApprovalExpired,
    Context,
    Effect,
    InvalidValue,
    Message,
    RunCancelled,
    RunFailed,
    Tool,
    ToolCall,
    ToolFailed,
)
from perdure.agents.annotations import signature_of
from perdure.agents.signature import Signature
from perdure.ai import finished, markers, recorded, results
from perdure.ai.large_results import READER, LargeResults
from perdure.ai.results import refusal, result
from perdure.ai.subagents import SubAgent
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.steps import inline
from perdure.values.encoding import read_keeping_digits
from perdure.values.text import choices
from perdure.views import effect_of


class Action:
    """A function that a model may call and that runs in the step, with its `Context`."""

    def __init__(self, function: Callable[..., Awaitable[Any]], local_names: Mapping[str, Any]) -> None:
        if not inspect.iscoroutinefunction(function) or not signature_of(function).parameters:
            raise TypeError(f"An action must be an `async def` that takes (ctx, ...), not {function!r}.")
        self.function = function
        self.name = function.__name__
        self.__doc__ = inspect.getdoc(function)
        self._signature = Signature(types.MethodType(function, self), self.name, local_names)
        self.parse = self._signature.parse

    @property
    def schema(self) -> dict[str, Any]:
        return self._signature.schema


Offer = Tool[..., Any] | Action | SubAgent


class Offers:
    """The tools, actions and sub-agents that one agent's model may call, by name."""

    def __init__(self, context_tokens: int) -> None:
        self._by_name: dict[str, Offer] = {}
        self._large = LargeResults(context_tokens)
        self._reader = Action(self._large.read_artifact, {})

    def add(self, offer: Offer) -> None:
        name = recorded.offered_name(offer.name)
        if name in self._by_name:
            raise ValueError(f"The model would have two tools named {name!r}. Rename one.")
        self._by_name[name] = offer

    def definitions(self, ctx: Context) -> list[ToolDefinition]:
        return [
            ToolDefinition(name=name, description=offer.__doc__, parameters_json_schema=offer.schema)
            for name, offer in self._offered(ctx).items()
        ]

    def parse(self, ctx: Context, call: ToolCall) -> tuple[Offer, Any]:
        """What the model means to call, and with which arguments, or `InvalidValue`."""
        if (offer := (offered := self._offered(ctx)).get(call.name)) is None:
            raise InvalidValue(f"There is no tool {call.name!r}. {choices(call.name, offered)}")
        if isinstance(call.arguments, str):
            raise InvalidValue("The arguments must be one valid JSON object.")
        given = read_keeping_digits(call.arguments_json) if call.arguments_json else call.arguments
        return offer, offer._parse(given) if isinstance(offer, SubAgent) else offer.parse(given)

    async def answer(self, ctx: Context, calls: Sequence[ToolCall]) -> list[Message]:
        """Neighbouring tools and sub-agents run at once. An action changes the draft, so it runs alone."""
        earlier = self.require_fit(inline.run_state(ctx), inline.large_values(ctx), calls)
        for call in calls:
            markers.tool_call(ctx, call)
        told: list[Message] = []
        for alone, group in itertools.groupby(calls, self._is_action):
            if alone:
                told += [await self._answer_action(ctx, call, earlier) for call in group]
            else:
                told += await asyncio.gather(*(self._answer_one(ctx, call, earlier) for call in group))
        return self._fitted(ctx, told)

    def require_fit(
        self, run: RunState, large: Mapping[str, bytes], calls: Sequence[ToolCall]
    ) -> dict[str, Operation]:
        """The calls that can go on as recorded. Any other raises `IncompatibleCode`, unless given up."""
        fit = {}
        for id_, op in recorded.operations(run, calls).items():
            obstacle = recorded.obstacle(op, self._by_name.get(recorded.offered_name(op.intent.name)), large)
            if obstacle is None:
                fit[id_] = op
            elif op.id not in run.waived:
                raise obstacle
        return fit

    async def answer_stopped(
        self, ctx: Context, calls: Sequence[ToolCall], actions: Mapping[str, Message]
    ) -> list[Message]:
        """The results of a turn that was abandoned. Its sub-agents are stopped first.

        `actions` has the results of those that had finished.
        """
        told = await asyncio.gather(*(self._answer_stopped(ctx, call, actions) for call in calls))
        for call, message in zip(calls, told, strict=True):
            markers.tool_call(ctx, call)
            markers.tool_result(ctx, message)
        return self._fitted(ctx, told) if told else []

    def _offered(self, ctx: Context) -> dict[str, Offer]:
        if READER in self._by_name or not self._large.ids(ctx):
            return self._by_name
        return self._by_name | {READER: self._reader}

    def _is_action(self, call: ToolCall) -> bool:
        return isinstance(self._by_name.get(call.name), Action)

    def _fitted(self, ctx: Context, told: list[Message]) -> list[Message]:
        return self._large.set_aside(ctx, told, readable=READER not in self._by_name)

    async def _answer_action(self, ctx: Context, call: ToolCall, earlier: Mapping[str, Operation]) -> Message:
        before = inline.draft_outline(ctx)
        told = await self._answer_one(ctx, call, earlier)
        finished.record(ctx, call, told, changed=inline.draft_outline(ctx) != before)
        return told

    async def _answer_one(self, ctx: Context, call: ToolCall, earlier: Mapping[str, Operation]) -> Message:
        before = _writes(ctx) if self._is_action(call) else None
        with inline.steerable():
            made = await self._make(ctx, call, earlier)
        if before is not None and "outcome" in made.metadata:  # Or else the model might just call it again.
            made = results.with_writes(made, [e for id_, e in _writes(ctx).items() if id_ not in before])
        markers.tool_result(ctx, told := _from_ledger(ctx, call) or made)
        return told

    async def _make(self, ctx: Context, call: ToolCall, earlier: Mapping[str, Operation]) -> Message:
        try:
            offer, arguments = self.parse(ctx, call)
        except InvalidValue as error:
            if op := earlier.get(call.id):  # It has finished, or was edited. The ledger gives its result.
                tool = self._by_name.get(call.name)
                await inline.claim(ctx, op, tool if isinstance(tool, Tool) else None)
            return refusal(call, error)
        try:
            if isinstance(offer, Action):
                return results.returned(ctx, call, await offer.function(ctx, **arguments))
            if isinstance(offer, SubAgent):
                child = await offer._start(ctx, call.id, arguments)
                return results.returned(ctx, call, await ctx.join(child))
            await ctx.call(offer.keyed(call.id), **arguments)
            return result(call, "Done.")  # The ledger has the rest.
        except (ApprovalDenied, ApprovalExpired) as error:
            return result(call, str(error), "denied")
        except (ToolFailed, InvalidValue) as error:
            return result(call, str(error), "failed")
        except (RunFailed, RunCancelled) as error:
            return await results.child_failed(ctx, call, error)

    async def _answer_stopped(self, ctx: Context, call: ToolCall, actions: Mapping[str, Message]) -> Message:
        if told := _from_ledger(ctx, call) or actions.get(call.id):
            return told
        if child := recorded.child(inline.run_state(ctx), call):
            try:
                return results.returned(ctx, call, await inline.stop_child(ctx, child))
            except (RunFailed, RunCancelled) as error:
                return await results.child_failed(ctx, call, error)
            except InvalidValue as error:
                return result(call, str(error), "failed")
        if not self._is_action(call):
            return result(call, "The turn was stopped. This call has changed nothing.", "interrupted")
        lost = result(call, "The turn was stopped, and any result of this call was lost.", "interrupted")
        made = [e for e in ctx.effects if e.key is None and e.effect != "read" and e.status == "succeeded"]
        return results.with_writes(lost, made)


def _writes(ctx: Context) -> dict[str, Effect]:
    """Those that this entry has asked for so far, and that were made."""
    journal = inline.run_state(ctx).journal
    made = (e for e in ctx.effects if e.effect != "read" and e.status == "succeeded")
    return {e.id: e for e in made if inline.is_claimed(ctx, journal[e.id])}


def _from_ledger(ctx: Context, call: ToolCall) -> Message | None:
    op = recorded.operations(inline.run_state(ctx), [call]).get(call.id)
    return results.from_ledger(ctx, call, effect_of(op, ctx.step, inline.large_values(ctx))) if op else None
