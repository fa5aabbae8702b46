"""How often a tool is tried, and how fast."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from perdure_actors import Backoff, Duration, as_backoff, seconds


def require_count(value: Any, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")


@dataclass(frozen=True)
class Retry:
    """Try a call up to `attempts` times in all, if it fails with one of `on`.

    An error with a `retry_after` attribute sets the least delay. For a write, only an attempt
    that raised `NotApplied` has failed; `on` is matched against that and against its cause.
    """

    attempts: int = 3
    _: KW_ONLY
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception
    backoff: Backoff | Duration = 0.1

    def __post_init__(self) -> None:
        require_count(self.attempts, "attempts")
        as_backoff(self.backoff)
        for type_ in self.on if isinstance(self.on, tuple) else (self.on,):
            if not (isinstance(type_, type) and issubclass(type_, BaseException)):
                raise TypeError(f"on= takes an exception class or a tuple of them, not {self.on!r}")


def retries(retry: Retry, error: BaseException) -> bool:
    return isinstance(error, retry.on) or isinstance(error.__cause__, retry.on)


def retry_delay(retry: Retry, attempt: int, error: BaseException) -> float:
    delay = as_backoff(retry.backoff).delay(attempt)
    for source in (error, error.__cause__):
        try:
            asked: Any = getattr(source, "retry_after", None)
            return max(delay, seconds(float(asked) if isinstance(asked, str) else asked))
        except Exception:  # It may be a property, and raise anything.
            continue
    return delay


@dataclass(frozen=True, eq=False)
class Limit:
    """At most `calls` starts in any `per` seconds, and `concurrent` calls at once.

    Tools that are given the same object share it. Each runtime counts for itself.
    """

    calls: int | None = None
    per: Duration = 1.0
    concurrent: int | None = None

    def __post_init__(self) -> None:
        if self.calls is None and self.concurrent is None:
            raise ValueError("A Limit needs calls=, concurrent= or both")
        for name in ("calls", "concurrent"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name)
        seconds(self.per, "per")
