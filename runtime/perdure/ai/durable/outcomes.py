"""How a tool call ended: from pydantic-ai's terms to the ledger's, and back."""

import functools
import re
from collections.abc import Callable
from typing import Any

from perdure import Context, ToolFailed, current_call
from perdure.adapters.kit import RecordedTool
from perdure.errors import Declined
from perdure.steps import inline
from perdure.values import notes

_WHOLE = "pydantic_ai"
"""Marks a tool's stored result that is more than a return value, such as a `ModelRetry`."""
_CHANGED = "draft_before"
_DECLINED = "perdure.declined"
"""The name under which a call that declined records how, among its versions."""
_RETURNED = {"kind": "tool_return", "content_file_digests": []}
_TIMED_OUT = re.compile(r"Timed out after \S+ seconds\.")


class ServerError(Exception):
    """An MCP server answered a call with an error."""


class InvalidData(Exception):
    """A tool raised pydantic's `ValidationError`, perhaps over the reply to a write that it had made."""


def require_certain(payload: Any, toolset_kind: str) -> None:
    """Raise if a write may have happened, since pydantic-ai would have the model call it again."""
    # A dynamic toolset validates its arguments within the call, so there the error may be the model's own.
    if payload["kind"] == "validation_error" and toolset_kind != "dynamic":
        raise InvalidData(f"{payload['title']}: {'; '.join(each['msg'] for each in payload['errors'])}")
    if payload["kind"] in ("model_retry", "tool_failed"):
        if _TIMED_OUT.fullmatch(payload["message"]):
            raise TimeoutError(payload["message"])
        if toolset_kind == "mcp":
            raise ServerError(payload["message"])


def fail_if_declined(tool: RecordedTool, result: Any) -> None:
    """Fail a call that asked for a retry or an approval, where recording a success would do harm.

    A success would use up the tool's `once=` key. It would also hide that an earlier attempt at an
    idempotent call may have been applied, and the model's next call has another idempotency key.
    """
    payload, call = payload_of(result), current_call()
    refused = payload["kind"] in ("model_retry", "tool_failed", "validation_error")
    repeated = tool.effect == "idempotent" and call.attempt > 1
    if (refused and (tool.once or repeated)) or (tool.once and payload["kind"] == "approval_required"):
        call.record(**{_DECLINED: result})
        raise Declined(payload.get("message", payload["kind"]))


def declined(ctx: Context, error: Exception, tool: RecordedTool, key: str) -> Any:
    """The result that `fail_if_declined` turned into this error, or None for any other error."""
    op = inline.recorded_call(ctx, tool.name, key)
    if isinstance(error, ToolFailed) and error.type == Declined.__name__ and op and _DECLINED in op.versions:
        return notes.read(inline.noted(ctx, op, _DECLINED))
    return None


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
