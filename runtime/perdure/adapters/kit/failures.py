"""Which failures of a request to a model are worth another attempt, whichever SDK raised them."""

import contextlib
import email.utils
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from perdure.agents.policies import Retry

DEFAULT_RETRY = Retry(6, backoff=1.0)

_LOST = {"ConnectionError", "TimeoutError", "APIConnectionError", "TransportError"}
"""The names of base classes: Python's, the SDKs' and their HTTP clients'."""


class ProviderUnavailable(Exception):
    """A rate limit, a server error or a lost connection."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CutOff(ProviderUnavailable):
    """A reply ended before the provider said why it had stopped."""


def for_requests(retry: Retry, *also: type[BaseException]) -> Retry:
    """Unless it names its own, a policy covers the failures that another attempt may not meet."""
    if not isinstance(retry, Retry):
        raise TypeError(f"retry= takes a Retry, such as Retry(3), not {retry!r}.")
    return replace(retry, on=(ProviderUnavailable, *also)) if retry.on is Exception else retry


def is_transient(status: int, headers: Mapping[str, str]) -> bool:
    """The rule by which the providers' SDKs would have retried."""
    if (said := headers.get("x-should-retry")) in ("true", "false"):
        return said == "true"
    return status in (408, 409, 429) or status >= 500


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
        names = [kind.__name__ for kind in type(cause).__mro__]
        if isinstance(status := getattr(cause, "status_code", None), int):
            headers = getattr(getattr(cause, "response", None), "headers", None) or {}
            again = status == 200 or is_transient(status, headers)  # With 200, the error was in a stream.
            return ProviderUnavailable(message, retry_after(headers)) if again else None
        if _LOST.intersection(names) or names[0] == "APIError":  # The latter is OpenAI's, in a stream.
            return ProviderUnavailable(message)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
