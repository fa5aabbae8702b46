"""What all adapters share. It imports no framework, and is not public.

An adapter runs its framework inside a step, on every entry, and records what the framework does to the
world: each tool call with a `RecordedTool`, and each request to a model with `ModelRequests`.
"""

from perdure.adapters.kit.calls import NOT_MADE, BadArguments, RecordedTool
from perdure.adapters.kit.failures import DEFAULT_RETRY, CutOff, ProviderUnavailable
from perdure.adapters.kit.metering import Reply
from perdure.adapters.kit.options import ToolOptions
from perdure.adapters.kit.requests import ModelRequests
from perdure.adapters.kit.versions import private

__all__ = [
    "DEFAULT_RETRY",
    "NOT_MADE",
    "BadArguments",
    "CutOff",
    "ModelRequests",
    "ProviderUnavailable",
    "RecordedTool",
    "Reply",
    "ToolOptions",
    "private",
]
