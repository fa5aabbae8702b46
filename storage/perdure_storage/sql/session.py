"""An open transaction, as the verbs see it."""

from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]

KEY_OF = "(SELECT key FROM runs WHERE id = ?)"


class Session(Protocol):
    """Runs SQL with `?` placeholders.

    A fault of the database raises `StorageError` and dooms the transaction. Any other
    error is the statement's own.
    """

    for_update: str
    """Ends a SELECT whose rows must not change before the transaction ends."""
    skip_locked: str
    """The same, passing over the rows that others hold."""
    cipher: "Cipher | None"
    """Set by `keyring` as the transaction begins, and used through `payloads`."""

    async def exclude_writers(self) -> None:
        """Wait for every other transaction that writes, and keep new ones out until this one ends."""

    async def rows(self, sql: str, *parameters: object) -> Sequence[Any]: ...

    async def run(self, sql: str, *parameters: object) -> int:
        """Returns how many rows changed."""

    async def run_many(self, sql: str, rows: Rows) -> None: ...

    async def append(self, runs: Rows, events: Rows, logs: Rows, heads: Rows) -> bool:
        """Advance the rows of runs and store what they add, or return False if one is not as expected.

        Every step of every run comes through here, so each database does it in its own fastest way.
        `commits.append_all` gives the columns.
        """


Work = Callable[[Session], Coroutine[Any, Any, T]]


def marks(values: Collection[object]) -> str:
    """The placeholders for `IN (...)`."""
    return ", ".join("?" * len(values))


def slices(values: Collection[T], size: int = 500) -> Iterator[list[T]]:
    """`values` in pieces small enough to bind."""
    items = list(values)
    for start in range(0, len(items), size):
        yield items[start : start + size]
