"""Where the code that is running now stands in a run: in a step, in a tool, or outside."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from perdure.agents.call import Call

current: contextvars.ContextVar[Any] = contextvars.ContextVar("current", default=None)
"""The `Context` of the step whose code is running. None inside a tool, which is recorded as a whole."""

calling: contextvars.ContextVar[Call[Any] | None] = contextvars.ContextVar("calling", default=None)
"""The `Call` of the tool, reconcile or compensation whose code is running."""


def current_call() -> Call[Any]:
    """The running tool's `Call`, for code that is not handed it. Outside a tool it raises `RuntimeError`."""
    if (call := calling.get()) is None:
        where = "This is a step: use current_context()." if current.get() else "This code is outside any run."
        raise RuntimeError(f"current_call() works only in a tool that a run has called. {where}")
    return call


@contextlib.contextmanager
def as_tool(call: Call[Any]) -> Iterator[None]:
    """Treat a block in a step's task as a tool's code, whose calls are not recorded."""
    step_token, call_token = current.set(None), calling.set(call)
    try:
        yield
    finally:
        calling.reset(call_token)
        current.reset(step_token)


def step_context() -> Any:
    """The running step's `Context`, or None. A thread that a step has started cannot use it, and raises."""
    ctx = current.get()
    if ctx is not None and asyncio._get_running_loop() is not ctx._port.loop:
        raise RuntimeError(
            "This thread was started by a step, and a run cannot be reached from it. Make the call in the"
            " step itself, or make the thread's work a plain `def` tool."
        )
    return ctx
