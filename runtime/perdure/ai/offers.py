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

import msgspec
from pydantic_ai.tools import ToolDefinition

from perdure import (
    ApprovalDenied,
    ApprovalExpired,
    Context,
    Effect,
    InvalidValue,
    Message,
    Tool,
    ToolCall,
    ToolFailed,
)
from perdure.agents.annotations import signature_of
from perdure.agents.signature import Signature
from perdure.ai import recorded
from perdure.ai.wire import whole_text
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.steps import inline
from perdure.values.codec import plain
from perdure.values.encoding import read_keeping_digits
from perdure.values.text import choices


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


Offer = Tool[..., Any] | Action


class Offers:
    def __init__(self) -> None:
        self._by_name: dict[str, Offer] = {}

    def add(self, offer: Offer) -> None:
        name = recorded.offered_name(offer.name)
        if name in self._by_name:
            raise ValueError(f"The model would have two tools named {name!r}. Rename one.")
        self._by_name[name] = offer

    @property
    def definitions(self) -> list[ToolDefinition]:
        return [
            ToolDefinition(name=name, description=offer.__doc__, parameters_json_schema=offer.schema)
            for name, offer in self._by_name.items()
        ]

    def parse(self, call: ToolCall) -> tuple[Offer, dict[str, Any]]:
        """What the model means to call, and with which arguments, or `InvalidValue`."""
        if (offer := self._by_name.get(call.name)) is None:
            raise InvalidValue(f"There is no tool {call.name!r}. {choices(call.name, self._by_name)}")
        if isinstance(call.arguments, str):
            raise InvalidValue("The arguments must be one valid JSON object.")
        return offer, offer.parse(read_keeping_digits(call.written) if call.written else call.arguments)

    async def answer(self, ctx: Context, calls: Sequence[ToolCall]) -> list[Message]:
        """Neighbouring tools run at once. An action changes the draft, so it runs alone, in its place."""
        earlier = self.require_fit(inline.run_state(ctx), inline.large_values(ctx), calls)
        results: list[Message] = []
        for alone, group in itertools.groupby(calls, self._is_action):
            if alone:
                results += [await self._make(ctx, call, earlier) for call in group]
            else:
                results += await asyncio.gather(*(self._make(ctx, call, earlier) for call in group))
        return self._from_ledger(ctx.effects, calls, results)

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

    def answer_stopped(self, effects: list[Effect], calls: Sequence[ToolCall]) -> list[Message]:
        """The results of a turn that was abandoned."""
        lost = "The turn was stopped, and any result of this call was lost."
        if made := [e for e in effects if e.key is None and e.effect != "read" and e.status == "succeeded"]:
            lost += " These did happen: " + "; ".join(f"{e.tool} {_json(e.arguments)}" for e in made)
        unmade = "The turn was stopped. This call has changed nothing."
        results = [result(call, lost if self._is_action(call) else unmade, "interrupted") for call in calls]
        return self._from_ledger(effects, calls, results)

    def _is_action(self, call: ToolCall) -> bool:
        return isinstance(self._by_name.get(call.name), Action)

    async def _make(self, ctx: Context, call: ToolCall, earlier: Mapping[str, Operation]) -> Message:
        try:
            offer, arguments = self.parse(call)
        except InvalidValue as error:
            if op := earlier.get(call.id):  # It has finished, or was edited. The ledger gives its result.
                tool = self._by_name.get(call.name)
                await inline.claim(ctx, op, tool if isinstance(tool, Tool) else None)
            return refusal(call, error)
        try:
            if isinstance(offer, Action):
                return result(call, _text(await offer.function(ctx, **arguments)))
            return result(call, _text(await ctx.call(offer.keyed(call.id), **arguments)))
        except (ApprovalDenied, ApprovalExpired) as error:
            return result(call, str(error), "denied")
        except (ToolFailed, InvalidValue) as error:
            return result(call, str(error), "failed")

    def _from_ledger(
        self, effects: list[Effect], calls: Sequence[ToolCall], results: list[Message]
    ) -> list[Message]:
        by_call = {(recorded.offered_name(effect.tool), effect.key): effect for effect in effects}
        found = (by_call.get((call.name, call.id)) for call in calls)
        return [
            (effect and _outcome(call, effect)) or otherwise
            for call, effect, otherwise in zip(calls, found, results, strict=True)
        ]


def result(call: ToolCall, text: str, outcome: str | None = None) -> Message:
    metadata = {"outcome": outcome} if outcome else {}
    return Message("tool", whole_text(text), tool_call_id=call.id, name=call.name, metadata=metadata)


def refusal(call: ToolCall, why: object) -> Message:
    return result(call, f"The call was not made. {why}", "failed")


def _outcome(call: ToolCall, effect: Effect) -> Message | None:
    """What the ledger says of a call, if it has ended."""
    approval, error, preface = effect.approval, effect.error, ""
    if approval and approval.verdict in ("denied", "revoked"):
        denial = ApprovalDenied(call.name, approval.by, approval.note)
        return result(call, f"The call was not made. {denial}", "denied")
    if approval and approval.verdict == "expired":
        return result(call, "The call was not made: nobody approved it in time.", "denied")
    if approval and approval.edited:
        preface = f"{approval.by or 'A person'} changed the arguments to {_json(effect.arguments)}.\n"
    if approval and approval.note:
        preface += f"Approved with this note: {approval.note}\n"
    if effect.status == "failed" and error:
        return result(call, preface + str(ToolFailed(call.name, error.type, error.message)), "failed")
    if effect.status != "succeeded":
        return None
    if error:
        return result(call, f"{preface}The call was made, but its result could not be kept: {error.message}")
    return result(call, preface + _text(effect.result))


def _text(value: object) -> str:
    if value is None:
        return "Done."
    return value if isinstance(value, str) else plain(value, "The result").decode()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
