"""What lasts for one entry of the step, in which the SDK runs the agent from its first request."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from agents import RunConfig, Trace
from agents.tracing import get_trace_provider

from perdure.adapters.kit import RecordedTool
from perdure.adapters.kit.calls import Body, plain_digest
from perdure.adapters.openai_agents import internals
from perdure.adapters.openai_agents.changes import NOTE, ContextChanges
from perdure.core.operations import Operation
from perdure.steps import inline
from perdure.steps.context import Context

current: ContextVar["Entry"] = ContextVar("entry")


class Entry:
    """The SDK's runner traces nothing, since it replays. Only the calls that really go out make spans."""

    def __init__(self, ctx: Context[Any, Any], config: RunConfig, changes: ContextChanges) -> None:
        self.ctx, self.config, self.changes = ctx, config, changes
        self.call_ids: set[str] = set()
        """Those that models have used so far."""
        self._trace: Trace | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)
            if self._trace:
                self._trace.finish()

    def next_key(self, tool: RecordedTool, identity: object) -> str:
        return inline.next_key(self.ctx, tool.name, plain_digest(identity))

    def recorded(self, tool: RecordedTool, key: str) -> Operation | None:
        return inline.recorded_call(self.ctx, tool.name, key)

    async def call(self, tool: RecordedTool, key: str, arguments: Any, body: Body, **options: Any) -> Any:
        """Make the call or replay it. Either way, the SDK's context is left as the call left it."""
        try:
            return await tool.call_keyed(self.ctx, key, arguments, body, **options)
        finally:
            if (op := self.recorded(tool, key)) and op.final and NOTE in op.versions:
                self.changes.restore(inline.noted(self.ctx, op, NOTE))

    def trace_attempt(self) -> None:
        """Called in an attempt's own task. An entry that makes no attempt has no trace."""
        if self._trace is None:
            config = self.config
            self._trace = get_trace_provider().create_trace(
                config.workflow_name,
                trace_id=config.trace_id,
                group_id=config.group_id,
                metadata=config.trace_metadata,
                disabled=config.tracing_disabled,
                tracing=config.tracing,
            )
            self._trace.start()
        internals.enter_trace(self._trace)
