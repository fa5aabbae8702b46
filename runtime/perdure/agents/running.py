"""Where the code that is running now stands in a run."""

import contextvars
from typing import Any

current: contextvars.ContextVar[Any] = contextvars.ContextVar("current", default=None)
"""The `Context` of the step whose code is running. None inside a tool, which is recorded as a whole."""
