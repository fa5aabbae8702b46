"""Which failures of a request to a model are worth another attempt, whichever SDK raised them."""

import contextlib
import email.utils
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from perdure.agents.policies import Retry

DEFAULT_RETRY = Retry(6, backoff=1.0)

_LOST = {"ConnectionError", "TimeoutError", "APIConnectionError", "TransportError"}
"""The names of base classes: Python's, the SDKs' and their HTTP clients'."""
_PASSING = {
    *("ModelRateLimitError", "ModelUnavailableError", "ModelServerError", "ModelConnectionError"),
    *("ModelRequestTimeout", "ModelEmptyResponseError", "ModelInvalidResponseError"),
}
"""The frameworks' classes, which know more than a status does."""
_NO_CREDIT = ("insufficient_quota", "billing_error")
OVERFLOW = ("context_length_exceeded", "exceed_context_size_error")
FOR_CONTENT = (
    *("request_too_large", "string_above_max_length"),
    *("content_filter", "content_policy_violation", "invalid_prompt", "data_inspection_failed"),
)
_LASTING = (
    *_NO_CREDIT,
    *("invalid_request_error", "authentication_error", "permission_error", "not_found_error"),
    *OVERFLOW,
    *FOR_CONTENT,
)
"""The types and codes by which providers say, in a stream, that the request itself is at fault."""


class ProviderUnavailable(Exception):
    """A rate limit, a server error or a lost connection."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CutOff(ProviderUnavailable):
    """A reply ended before the provider said why it had stopped."""


class ProviderRefused(Exception):
    """The provider answered with an error that another attempt would meet again."""


class Unfinished(Exception):
    """A reply stopped short of an answer, and would again."""


def for_requests(retry: Retry) -> Retry:
    """Unless it names its own, a policy covers the failures that another attempt may not meet."""
    if not isinstance(retry, Retry):
        raise TypeError(f"retry= takes a Retry, such as Retry(3), not {retry!r}.")
    return replace(retry, on=ProviderUnavailable) if retry.on is Exception else retry


def is_transient(status: int, headers: Mapping[str, str], body: object = None) -> bool:
    """The rule by which the providers' SDKs would have retried, except that no wait refills an account."""
    if (said := headers.get("x-should-retry")) in ("true", "false"):
        return said == "true"
    return (status in (408, 409, 429) or status >= 500) and not _names(body, _NO_CREDIT)


def in_stream(message: str, error: object) -> Exception:
    """For an error that came in a successful response. One that does not blame the request may pass."""
    lasting = _names(error, _LASTING) and not _names(error, ("rate_limit_exceeded",))
    return ProviderRefused(message) if lasting else ProviderUnavailable(message)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks its client to wait."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            return float(headers[name]) * unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None


def as_transient(error: Exception) -> ProviderUnavailable | None:
    """An SDK's error, or a framework's that was raised from one, as ours. None if it would only recur."""
    message = f"{type(error).__name__}: {error}"
    for cause in _causes(error):
        if isinstance(cause, ExceptionGroup):  # Each of several models has failed.
            waits = [each.retry_after for each in map(as_transient, cause.exceptions) if each]
            return ProviderUnavailable(message, max(filter(None, waits), default=None)) if waits else None
        headers = getattr(cause, "headers", None) or getattr(getattr(cause, "response", None), "headers", {})
        if (again := _may_pass(cause, headers or {})) is not None:
            wait = getattr(cause, "retry_after", None) or retry_after(headers or {})
            return ProviderUnavailable(message, wait) if again else None
    return None


@contextlib.contextmanager
def marking_transient(retry: Retry) -> Iterator[None]:
    """Let a framework's error keep its class. If it may pass, its cause tells `retry` so, and when."""
    try:
        yield
    except Exception as error:
        if not isinstance(error.__cause__, retry.on) and (transient := as_transient(error)):
            transient.__cause__ = error.__cause__
            error.__cause__ = transient
        raise


def _may_pass(error: BaseException, headers: Mapping[str, str]) -> bool | None:
    """None if only the error's cause can tell."""
    names = [kind.__name__ for kind in type(error).__mro__]
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    if "ModelQuotaExceededError" in names or _names(body, _NO_CREDIT):
        return False
    if _PASSING.intersection(names):
        return headers.get("x-should-retry") != "false"
    if status == 200 or (status is None and names[0] == "APIError"):  # Anthropic's and OpenAI's, in a stream.
        return isinstance(in_stream("", body), ProviderUnavailable)
    if isinstance(status, int):
        return is_transient(status, headers, body)
    if "ModelRequestRejectedError" in names:
        return False
    return bool(_LOST.intersection(names)) or None


def _names(body: object, kinds: tuple[str, ...]) -> bool:
    """Whether an error's body, parsed or not, has one of these as its type or code."""
    if isinstance(body, str):
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body)
    if not isinstance(body, dict):
        return False
    return body.get("type") in kinds or body.get("code") in kinds or _names(body.get("error"), kinds)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
