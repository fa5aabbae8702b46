"""The errors that users see."""

from perdure_storage.errors import PerdureError, StorageError

__all__ = [
    "ApprovalDenied",
    "ApprovalExpired",
    "Conflict",
    "InvalidValue",
    "NotAllowed",
    "NotApplied",
    "NotFound",
    "PerdureError",
    "RequestClosed",
    "RunCancelled",
    "RunEnded",
    "RunFailed",
    "StorageError",
    "ToolFailed",
]


class InvalidValue(PerdureError, ValueError):
    """A value has the wrong type, or would not come back from the database as it went in."""


class NotFound(PerdureError, LookupError):
    """There is no run, schedule, effect, request or checkpoint with that id."""


class Conflict(PerdureError):
    """A command contradicts what has already happened. Nothing was changed."""


class RequestClosed(PerdureError):
    """A decision came too late: the request expired or was withdrawn, or its call has been sent."""


class NotAllowed(PerdureError):
    """The request names a role as its approvers, and the caller's `roles` lack it. Nothing was changed."""


class RunEnded(PerdureError):
    """The run has ended, and takes no more signals or commands."""


class NotApplied(Exception):
    """Raise it from a tool, or from its `reconcile`, to say that the attempt changed nothing.

    A write is sent again only on this word, so raise it only when you are sure. `retry_after` is the least
    number of seconds to wait before the next attempt.
    """

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class Declined(NotApplied):
    """The attempt changed nothing, and its caller decides what comes next, so `retry=` does not apply."""


class NeverApplied(NotApplied):
    """An idempotent call's word that no attempt, even an earlier one, has been or will be applied.

    The step is told of its cause.
    """


class ToolFailed(PerdureError):
    """A call has failed, and will not be tried again. `type` and `message` say what the `tool` raised."""

    def __init__(self, tool: str, type: str, message: str) -> None:
        super().__init__(tool, type, message)
        self.tool, self.type, self.message = tool, type, message

    def __str__(self) -> str:
        return f"{self.tool} failed with {self.type}" + (f": {self.message}" if self.message else "")


class ApprovalDenied(PerdureError):
    """A person denied the call, or revoked its approval. The tool did not run."""

    def __init__(self, tool: str, by: str | None = None, note: str | None = None) -> None:
        super().__init__(tool, by, note)
        self.tool, self.by, self.note = tool, by, note

    def __str__(self) -> str:
        return f"{self.by or 'A person'} denied {self.tool}" + (f": {self.note}" if self.note else "")


class ApprovalExpired(PerdureError):
    """The call was not approved and sent within its `approval_ttl`. The tool did not run."""


class _NoResult(PerdureError):
    def __init__(self, run_id: str, code: str, message: str, traceback: str | None = None) -> None:
        super().__init__(run_id, code, message, traceback)
        self.run_id, self.code, self.message, self.traceback = run_id, code, message, traceback


class RunFailed(_NoResult):
    """The run failed. `code` and `message` say why, and `traceback` where, if an exception did it."""

    def __str__(self) -> str:
        return f"Run {self.run_id!r} failed: {self.message}"


class RunCancelled(_NoResult):
    """The run was cancelled. `message` says why."""

    def __str__(self) -> str:
        return f"Run {self.run_id!r} was cancelled: {self.message}"
