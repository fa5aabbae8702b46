"""The options that govern calls: when one is tried again, how many may start, and who may approve."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from perdure.errors import Declined, InvalidValue
from perdure.values.text import checked_name
from perdure_actors import Backoff, Duration, as_backoff, seconds
from perdure_storage.records import Quota


def require_count(value: Any, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}.")


@dataclass(frozen=True)
class Retry:
    """Try a call up to `attempts` times in all, if it fails with one of the exceptions in `on`.

    `backoff` sets the delay between attempts, and an error with a `retry_after` attribute sets the least
    delay. A write is tried again only after `NotApplied`, and `on` is matched against that and against its
    cause.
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
                raise TypeError(f"on= takes an exception class or a tuple of them, not {self.on!r}.")


def retries(retry: Retry, error: BaseException) -> bool:
    if isinstance(error, Declined):
        return False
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
    """At most `calls` starts in any `per` seconds, and at most `concurrent` calls at once.

    Tools that are given the same object share it, and each runtime counts for itself.

    - `shared` is a name under which it is counted in the database, over every worker that uses that name.
    - `each` names a tag, and gives each of the tag's values a limit of its own.
    - `fair_by` names a tag whose values take turns.
    """

    calls: int | None = None
    per: Duration = 1.0
    concurrent: int | None = None
    _: KW_ONLY
    shared: str | None = None
    each: str | None = None
    fair_by: str | None = None

    def __post_init__(self) -> None:
        if self.calls is None and self.concurrent is None:
            raise ValueError("A Limit needs calls=, concurrent= or both.")
        for name in ("calls", "concurrent"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name)
                if self.shared and getattr(self, name) >= 2**63:
                    raise ValueError(f"{name}= is too large to be stored. Leave it out for no limit.")
        seconds(self.per, "per")
        for option in ("shared", "each", "fair_by"):
            if (name := getattr(self, option)) is not None:
                checked_name(name, f"A Limit's {option}=")
        if self.each and self.each == self.fair_by:
            raise ValueError(
                f"each={self.each!r} gives every value a limit of its own, so there is nobody to take turns"
                " with. Give each= or fair_by=, or name two different tags."
            )
        if self.shared and self.calls and not seconds(self.per):
            raise ValueError("per= must be more than 0, or calls= would limit nothing.")


def quota(limit: Limit, kind: Literal["calls", "queue"]) -> Quota:
    """A shared limit as it is stored. A tool's limit and an agent's queue never share a count."""
    per = seconds(limit.per)
    return Quota(f"{kind}:{limit.shared}", limit.calls, per, limit.concurrent, limit.each, limit.fair_by)


def checked_queue(queue: Limit | None) -> Quota | None:
    if queue is None:
        return None
    if not isinstance(queue, Limit):
        raise TypeError(f'queue= takes a Limit, such as Limit(concurrent=1, shared="sync"), not {queue!r}.')
    if not queue.shared:
        raise ValueError(
            'A queue is counted in the database, so its Limit needs a name: shared="...".'
            " To bound the runs that one process executes at once, use max_active=."
        )
    return quota(queue, "queue")


def checked_approvers(approvers: str | None) -> str | None:
    if approvers is not None and not isinstance(approvers, str):
        raise InvalidValue(f'approvers= names one role, such as "finance", not {approvers!r}.')
    return None if approvers is None else checked_name(approvers, "The role in approvers=")


def checked_roles(roles: Iterable[str], option: str = "roles") -> list[str]:
    if isinstance(roles, str | bytes) or not isinstance(roles, Iterable):
        raise InvalidValue(f"{option}= takes a list of roles, such as [{str(roles)!r}], not {roles!r}.")
    return [checked_name(role, "A role") for role in roles]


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
