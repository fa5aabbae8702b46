"""A recorded call of a closure.

A framework's tool works only within a live run of its agent, so only the step can make the call. The
closure reaches the attempt in a context variable. A `reconcile` or a compensation needs none of that.
"""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from perdure.adapters.kit.options import ToolOptions
from perdure.adapters.kit.signature import Described
from perdure.agents import fitting
from perdure.agents.call import Call
from perdure.agents.tool import Tool, code_of
from perdure.core.operations import EffectClass
from perdure.errors import ApprovalDenied, ApprovalExpired, InvalidValue, ToolFailed
from perdure.steps import inline
from perdure.steps.context import Context
from perdure.values.digest import digest
from perdure.values.text import storable

Body = Callable[[dict[str, Any]], Awaitable[Any]]
"""Is given the arguments, as an approver may have edited them, and returns plain data."""


class BadArguments(InvalidValue):
    """A call's arguments do not fit its tool's schema. Nothing was recorded or sent."""


NOT_MADE = (BadArguments, ToolFailed, ApprovalDenied, ApprovalExpired)
"""The errors after which a call is known to have changed nothing. A model may be told of no others."""

_body: ContextVar[Body] = ContextVar("body")


def plain_digest(data: object) -> str:
    """A digest of plain data from a model, which may hold what cannot be stored, such as a lone surrogate."""
    return digest(json.dumps(data, sort_keys=True))


class RecordedTool:
    """One of a framework's tools. Make it once, and call it with a closure each time."""

    def __init__(
        self, options: ToolOptions, name: str, schema: Mapping[str, Any] | None = None, *, prefix: str = ""
    ) -> None:
        """`name` is the one in `options`. The ledger puts `prefix` before it."""

        # Defined here, so that it is not known by its place in a module, which all these tools would share.
        async def run(call: Call[Any], /, **arguments: Any) -> Any:
            return await _body.get()(arguments)

        self._code = code_of(options.build(name, run, schema or {"type": "object"}, prefix=prefix))
        self._code.step_only = True

    @property
    def name(self) -> str:
        """Its name in the ledger."""
        return self._code.name

    @property
    def effect(self) -> EffectClass:
        return self._code.effect

    @property
    def once(self) -> bool:
        """Whether it has a business key."""
        return self._code.once is not None

    def accepts(self, arguments: Mapping[str, Any]) -> bool:
        try:
            self._code.signature.parse(arguments)
        except InvalidValue:
            return False
        return True

    async def call(
        self,
        ctx: Context[Any, Any],
        arguments: Mapping[str, Any],
        body: Body,
        *,
        key: object = None,
        label: str | None = None,
        needs_approval: bool = False,
    ) -> Any:
        """Run `body`, or return what it returned before. In it, `current_call()` is the attempt's `Call`.

        The call is known by `key`, which is plain data such as the model's id for it, by its arguments and
        by its count among such calls. `label` is shown on its request and its chunks. `needs_approval` asks
        a person even if the tool's options would not.
        """
        own_key = inline.next_key(ctx, self.name, plain_digest([key, arguments]))
        return await self.call_keyed(
            ctx, own_key, arguments, body, label=label, needs_approval=needs_approval
        )

    async def call_keyed(
        self,
        ctx: Context[Any, Any],
        key: str,
        arguments: Mapping[str, Any],
        body: Body,
        *,
        label: str | None = None,
        needs_approval: bool = False,
    ) -> Any:
        """The same, for a `key` from `inline.next_key`, which alone identifies the call."""
        code = replace(self._code, label=storable(label, 200) if label else None)
        code.approval = needs_approval or code.approval
        try:
            if not isinstance(arguments, Mapping):
                raise InvalidValue("The arguments must be one valid JSON object.")
            code.signature.parse(arguments)
        except InvalidValue as error:
            op = inline.recorded_call(ctx, code.name, key)
            if op is None or (op.status == "pending" and inline.is_waived(ctx, op)):
                raise BadArguments(str(error)) from None
            if not op.final:  # The call was right when it was made, so the model is not told otherwise.
                raise fitting.mismatch(op, str(error), may_give_up=True) from None
            code.signature, code.approval = Described(code.function.function, code.name, {}), False
        token = _body.set(body)
        try:
            return await ctx.call(Tool[..., Any](code, key), **arguments)
        finally:
            _body.reset(token)
