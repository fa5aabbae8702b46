"""What pruning, backup and encryption ask of a store, and what they get back."""

from typing import NamedTuple

from msgspec import Struct

from perdure_storage.records.runs import RequestRow, RunRow


class Aged(NamedTuple):
    """A run that has ended, and how many `artifacts` it holds."""

    key: int
    id: str
    parent: str | None
    ended_at: float
    first_event: bytes | None
    artifacts: int


class Use(NamedTuple):
    """A run that needs another one, and when it ended. `until` is None while it has not."""

    run_id: str
    until: float | None

    def over_by(self, moment: float) -> bool:
        return self.until is not None and self.until <= moment


class Rewrite(Struct):
    """What takes the place of a run's bodies, which then refer to no large value. `events` is by seq."""

    events: dict[int, bytes]
    head: bytes
    message: str | None
    requests: list[RequestRow]
    emptied_logs: list[str]


class Discard(Struct):
    """What to drop of a run, if it is unowned, is still as in `row`, and nothing has needed it since."""

    row: RunRow
    unused_since: float
    whole: bool = False
    tombstone: bool = True
    artifacts: bool = False
    rewrite: Rewrite | None = None


class Parking(NamedTuple):
    """The command that each unfinished run of a backup gets, and what its row says until that is read."""

    at: float
    body: bytes
    status: str
    reason: str
    message: str


class Backup(Struct, frozen=True):
    """A finished backup: its `path`, how many `runs` it holds, and how many of them it has `parked`."""

    path: str
    runs: int
    parked: int


class Encryption(Struct, frozen=True):
    """How a database is encrypted. Keys are named by ids that say nothing of them."""

    key: str
    older: tuple[str, ...] = ()
    """The keys that some values may be under, until a rekey has finished."""
    plain: bool = False
    """Whether values from before there were keys may remain."""
    rotations: int = 0


class Rekeyed(Struct, frozen=True):
    """A finished rekey: how many `values` it encrypted, and how many it left because they are `damaged`."""

    values: int
    damaged: int
