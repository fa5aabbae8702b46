"""Questions about many runs at once, and their answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

NO_LIMIT = 2**31 - 1
"""The `limit` of a `Filter` that lists every match."""


class Filter(Struct, frozen=True):
    """Which runs to list, newest first."""

    statuses: Sequence[str] = ()
    agent: str | None = None
    version: int | None = None
    parent: str | None = None
    origin: str | None = None
    tags: Mapping[str, str] = {}
    before: int | None = None
    limit: int = 100
    within: Mapping[str, str] = {}
    """Tags that a run must have or inherit, while `tags` must be its own."""
    search: str = ""
    in_doubt: bool | None = None
    or_in_doubt: bool = False
    """Whether a run with a write of unknown outcome need not have one of the `statuses`."""


class Total(NamedTuple):
    """How many runs of an agent have a status. `cost_usd` counts a child's spending under its root."""

    agent: str
    status: str
    runs: int
    cost_usd: float


class Worker(Struct, frozen=True):
    """A live runtime, and the agents that it executes."""

    id: int
    host: str
    pid: int
    agents: tuple[str, ...]


class LimitLoad(Struct, frozen=True):
    """A limit that is counted in the database, and one agent's use of it. With no `agent` it is idle."""

    name: str
    calls: int | None
    per: float
    concurrent: int | None
    agent: str | None
    holding: int
    waiting: int


class Neglect(Struct, frozen=True):
    """What is standing still. Each list holds only the first few."""

    overdue: list[str]
    """The agents that have work overdue and no worker."""
    notices: list[tuple[str, str]]
    """The id and the status of each notice that has parked or failed."""
    blocked: list[tuple[str, str]]
    """The id of each schedule that a parked run holds up, and that of the run."""
    damaged: list[str]
    """The ids of the schedules that cannot be read."""
