"""How often a tool is tried, and how fast."""

import inspect
from collections.abc import Callable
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


_Errors = type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]]
NotAppliedOption = _Errors | Callable[[Any], bool] | None


def proof_of_nothing(option: NotAppliedOption) -> Callable[[BaseException], bool] | None:
    """A tool's `not_applied=` as one test of an exception. A predicate that raises proves nothing."""
    if option is None:
        return None
    if isinstance(option, type | tuple | list):
        types = (option,) if isinstance(option, type) else tuple(option)
        if all(isinstance(type_, type) and issubclass(type_, BaseException) for type_ in types):
            if Exception in types or BaseException in types:
                raise ValueError(
                    "not_applied= cannot take every exception: a timeout may follow a write that happened."
                    " Name those that prove that nothing was sent, such as a refused connection."
                )
            return lambda error: isinstance(error, types)
    elif callable(option) and not inspect.iscoroutinefunction(option):

        def proves(error: BaseException) -> bool:
            try:
                return (
                    isinstance(error, Exception)
                    and not inspect.isawaitable(said := option(error))
                    and bool(said)
                )
            except Exception:
                return False

        return proves
    raise TypeError(
        f"not_applied= takes exception classes, or a plain `def` from an exception to a bool, not {option!r}."
    )
