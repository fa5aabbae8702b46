"""How a durable unit ended: from pydantic-ai's terms to the ledger's, and back."""

import functools
import re
from collections.abc import Callable
from typing import Any

from pydantic_ai import exceptions

from perdure import ToolFailed

_WHOLE = "pydantic_ai"
"""Marks a tool's stored result that is more than a return value, such as a `ModelRetry`."""
_CHANGED = "draft_before"
_RETURNED = {"kind": "tool_return", "content_file_digests": []}
_TIMED_OUT = re.compile(r"Timed out after \S+ seconds\.")
_HTTP_ERROR = re.compile(r"status_code: (\d+), model_name: (.*?), body: (.*)", re.DOTALL)


class ServerError(Exception):
    """An MCP server answered a call with an error."""


def require_certain(payload: Any, *, over_mcp: bool) -> None:
    """A write that timed out or met a server's error may have happened, so no model may just retry it."""
    if payload["kind"] in ("model_retry", "tool_failed"):
        if _TIMED_OUT.fullmatch(payload["message"]):
            raise TimeoutError(payload["message"])
        if over_mcp:
            raise ServerError(payload["message"])


def stored(payload: Any, changed: dict[str, str]) -> Any:
    """A return value is stored bare, so that the ledger shows it, and `resolve` can give one."""
    if changed:
        return {_WHOLE: {**payload, _CHANGED: changed}}
    value = payload.get("result")
    return value if _RETURNED | payload == payload_of(value) else {_WHOLE: payload}


def payload_of(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == [_WHOLE] and isinstance(whole := value[_WHOLE], dict):
        return {name: part for name, part in whole.items() if name != _CHANGED}
    return {**_RETURNED, "result": value}


def refusal(error: Exception) -> Any:
    """What tells the model that a call was not made."""
    return {"kind": "tool_failed", "message": str(error)}


def undoing(compensate: Callable[..., Any]) -> Callable[..., Any]:
    """Give a compensation the bare result, and skip a call that only asked for a retry or an approval."""

    @functools.wraps(compensate)
    def undo(*given: Any, **arguments: Any) -> Any:
        payloads = [payload_of(each) for each in given]
        if all("result" in payload for payload in payloads):
            return compensate(*(payload["result"] for payload in payloads), **arguments)
        return None

    return undo


def changed(value: Any) -> dict[str, str]:
    """The parts of the step's draft that changed while the tool ran."""
    whole = value.get(_WHOLE) if isinstance(value, dict) else None
    return dict(whole.get(_CHANGED, ())) if isinstance(whole, dict) else {}


def model_error(failed: ToolFailed, model: str) -> Exception | None:
    """A recorded failure as pydantic-ai's own error again, which its fallbacks and hooks look for."""
    kind = getattr(exceptions, failed.type, None)
    if not (isinstance(kind, type) and issubclass(kind, exceptions.ModelAPIError)):
        return None
    error: Exception
    if http := _HTTP_ERROR.fullmatch(failed.message):
        category: Any = None if kind is exceptions.ModelHTTPError else kind
        error = exceptions.ModelHTTPError.for_category(
            category, status_code=int(http[1]), model_name=http[2], body=http[3]
        )
    elif kind in (exceptions.ModelRequestTimeout, exceptions.ModelFeatureUnsupportedError):
        error = exceptions.ModelAPIError(model, failed.message)  # They take more than was recorded.
    else:
        error = kind(model, failed.message)
    return error
