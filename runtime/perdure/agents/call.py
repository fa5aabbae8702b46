"""What a running tool can know and say."""

import math
from typing import Any, Generic, Protocol, TypeAlias

from msgspec import Raw
from typing_extensions import TypeVar

from perdure.errors import InvalidValue
from perdure.values.codec import plain
from perdure.values.text import remark
from perdure_storage.records import Usage
from perdure_storage.store import Store

_Unstated: TypeAlias = Any
"""With a plain `Any` here, mypy would not choose among `@tool`'s overloads for a bare `Call`."""
Deps = TypeVar("Deps", default=_Unstated, covariant=True)


class Reporter(Protocol):
    """Takes a tool's reports, from any thread."""

    def emit(self, chunk: bytes) -> None: ...

    def note(self, charge: Usage | None, external_id: str | None, versions: dict[str, Raw]) -> None: ...


class Call(Generic[Deps]):
    """One attempt at a call of a tool. To get it, annotate the tool's first parameter with `Call`."""

    __slots__ = ("_deps", "_reporter", "_store", "attempt", "idempotency_key", "run_id", "undoes")

    def __init__(
        self,
        *,
        idempotency_key: str,
        attempt: int,
        run_id: str,
        deps: Deps,
        undoes: str | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        self.idempotency_key = idempotency_key
        """The effect's id: the same on every attempt, and unique across runs and databases."""
        self.attempt = attempt
        """Which attempt this is, from 1."""
        self.run_id = run_id
        self.undoes = undoes
        """In a compensation, the idempotency key of the write that it undoes."""
        self._deps = deps
        self._reporter = reporter
        self._store: Store | None = None

    @property
    def deps(self) -> Deps:
        """The runtime's `deps`: your live clients and connections."""
        return self._deps

    def charge(self, *, tokens: int = 0, cost_usd: float | None = 0.0) -> None:
        """Count spending against the run's budget, even if the call then fails.

        `cost_usd=None` says that there was a cost, and that it is not known.
        """
        cost = float(cost_usd or 0)
        if not isinstance(tokens, int) or not 0 <= tokens < 2**40 or not 0 <= cost < math.inf:
            raise InvalidValue(
                f"Cannot charge tokens={tokens!r}, cost_usd={cost_usd!r}. Give amounts of 0 or more."
            )
        if self._reporter:
            self._reporter.note(Usage(0, 0, int(tokens), cost, int(cost_usd is None)), None, {})

    def emit(self, chunk: object) -> None:
        """Stream a piece of output, as plain data, to `run.chunks()`. It works from any thread."""
        data = plain(chunk, "chunk")
        if self._reporter:
            self._reporter.emit(data)

    def record(self, *, external_id: object = None, **versions: object) -> None:
        """Keep facts about this call in the ledger.

        `external_id` is the other side's id for it. Each other keyword names something that it used, such
        as `model=` or `prompt=`.
        """
        stored = {name: Raw(plain(version, name)) for name, version in versions.items()}
        if self._reporter:
            self._reporter.note(None, remark(external_id), stored)


def attach_store(call: Call[Any], store: Store) -> None:
    """For Perdure's own tools, which encrypt a result that they keep outside the database."""
    call._store = store
