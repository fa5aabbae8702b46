"""What goes into a store and what comes out.

A run is its events. Everything else about it (its row, its head, its requests) is an index
that is written in the same transaction. Bodies are JSON that the store never looks into.
Times are seconds since the epoch, and always come from the caller.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

NOTICE_TAG = "perdure.notice"
"""On a notice's run, with the id of the run that it is about."""

INDEXED_CHARACTERS = 1024
"""How much of a run's input can be searched."""


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a run has spent. `unpriced` counts charges whose cost is unknown, and so not in `cost_usd`."""

    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.steps + other.steps,
            self.tool_calls + other.tool_calls,
            self.tokens + other.tokens,
            round(self.cost_usd + other.cost_usd, 10) if other.cost_usd else self.cost_usd,
            self.unpriced + other.unpriced,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.steps - other.steps,
            self.tool_calls - other.tool_calls,
            self.tokens - other.tokens,
            round(self.cost_usd - other.cost_usd, 10) if other.cost_usd else self.cost_usd,
            self.unpriced - other.unpriced,
        )


class Allowance(Struct, frozen=True, omit_defaults=True):
    """A budget as it is stored, with its deadline fixed."""

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    deadline: float | None = None
    final: bool = False
    """Whether a run that it stops fails. Otherwise it parks, until the budget is changed."""

    def refusal(self, usage: Usage, charge: Usage) -> str | None:
        """The name of the limit that forbids `charge` on top of `usage`.

        Steps and calls are known beforehand and never overshoot. Tokens and cost are known
        only afterwards, so they forbid the next call once they are used up.
        """
        total = usage + charge
        if charge.steps and self.steps is not None and total.steps > self.steps:
            return "steps"
        if not charge.tool_calls:
            return None
        if self.tool_calls is not None and total.tool_calls > self.tool_calls:
            return "tool_calls"
        if self.tokens is not None and total.tokens >= self.tokens:
            return "tokens"
        if self.cost_usd is not None and (total.unpriced or round(total.cost_usd, 10) >= self.cost_usd):
            return "cost_usd"
        return None


class Account(Struct, frozen=True):
    """A run's budget, and what it and its descendants have spent."""

    run_id: str
    budget: Allowance | None
    usage: Usage


class EventRow(NamedTuple):
    seq: int
    at: float
    kind: str
    body: bytes


class LogRow(NamedTuple):
    """One item of one of a run's append-only logs. Positions count from 0."""

    log: str
    position: int
    body: bytes


class InboxRow(NamedTuple):
    """A message in a run's inbox. Positions count from 1."""

    position: int
    at: float
    body: bytes


class RequestRow(NamedTuple):
    """A request to a person. It is open until it has a decision."""

    id: str
    run_id: str
    body: bytes
    decision: bytes | None


class RunRow(Struct, frozen=True):
    """What can be known of a run without reading its events.

    `usage` includes its descendants'. `wake_at` is 0 for a run that is due at once.
    """

    key: int
    id: str
    agent: str
    version: int
    status: str
    reason: str | None
    message: str | None
    step: str
    seq: int
    owner: int | None
    wake_at: float | None
    posted: int
    read: int
    deaths: int
    parent: str | None
    origin: str | None
    created_at: float
    updated_at: float
    tags: dict[str, str]
    usage: Usage
    preview: str = ""
    in_doubt: bool = False


class Stored(Struct):
    """A run as of one instant: its head, if it has one, the events after that, and its unread commands."""

    row: RunRow
    head: bytes | None
    events: list[EventRow]
    unread: list[InboxRow]
    ancestors: list[Account]
    tags: dict[str, str] = {}
    """Its own tags, and those that it has inherited."""


class StatusRow(Struct, frozen=True, gc=False):
    """The part of a run's row that seldom changes."""

    status: str
    reason: str | None
    message: str | None
    version: int
    deaths: int
    ended: bool
    budget: Allowance | None
    in_doubt: bool = False
    """Whether it has a write of unknown outcome."""


class Cancellation(NamedTuple):
    """Urgent commands, delivered at once to a part of a family, however deep it is."""

    run_ids: Sequence[str]
    body: bytes | None
    """For those runs themselves."""
    below: bytes
    """For each of their attached descendants that has not ended."""


class Extras(Struct, gc=False):
    """All that a commit may do beyond appending events."""

    status_row: StatusRow | None = None
    release: bool = False
    """Give up ownership, until `wake_at` if there is one, or until there is an unread command.

    A `wake_at` that is not after the commit's own time means at once, whatever the next worker's clock says.
    """
    wake_at: float | None = None
    read: int | None = None
    """How many commands have now been read."""
    budgeted: bool = False
    """Refuse if the run's or an ancestor's budget forbids the charge."""
    ancestors: Sequence[str] = ()
    """They are charged too."""
    blobs: dict[str, bytes | None] = {}
    """Large values by SHA-256. None refers to one that is stored already."""
    artifacts: dict[str, bytes] = {}
    requests: list[tuple[str, bytes, str | None]] = []
    """Each one's id, its body, and the role that may decide it."""
    decisions: list[tuple[str, bytes]] = []
    sent: list[tuple[str, bytes]] = []
    """For other runs, by id. One for a run that does not exist is dropped."""
    lent: list[tuple[str, str]] = []
    """The large values that `sent` refers to, as run id and SHA-256. Each is linked to that run too."""
    bounces: dict[str, bytes] = {}
    """What this run is sent in return if the addressee of a command, by id, does not exist."""
    broadcasts: list[bytes] = []
    """For every descendant that has not ended."""
    cancellations: list[Cancellation] = []
    memories: list["MemoryChange"] = []
    children: list["NewRun"] = []
    permits: list["PermitChange"] = []
    keys: list["KeyChange"] = []
    notices: "Notices | None" = None


class Guard(NamedTuple):
    """Refuses a commit if the inbox has an urgent command past `urgent`, or any command past `any`."""

    urgent: int = 2**62
    any: int = 2**62


class Commit(Struct, gc=False):
    """One run's change, accepted only from its owner and only on top of `seq`."""

    key: int
    seq: int
    at: float
    step: str
    events: list[EventRow]
    charge: Usage
    head: bytes | None = None
    """The run as of the last of `events`, so that loading need not start from the first."""
    logs: Sequence[LogRow] = ()
    extras: Extras | None = None
    guard: Guard = Guard()


class NewRun(Struct):
    """A run and its first commit. The creator owns it unless that commit releases it."""

    id: str
    agent: str
    fingerprint: str
    commit: Commit
    tags: Mapping[str, str] = {}
    parent: str | None = None
    attached: bool = False
    origin: str | None = None
    logs: Mapping[str, int] = {}
    """For a fork: how many items of each of its origin's logs it starts with."""
    tags_from: str | None = None
    """The run whose tags it inherits, if that is neither its parent nor its origin."""
    input: str = ""
    """The start of its input, as JSON, for its preview and for search."""


class Post(Struct):
    """A command on its way to an inbox. It is `urgent` if it could forbid what the run does next."""

    run_id: str
    at: float
    body: bytes
    message_id: str | None = None
    blobs: dict[str, bytes | None] = {}
    urgent: bool = True
    below: bytes | None = None
    """An urgent command for each attached descendant that has not ended, whatever becomes of this one."""


class Receipt(Struct):
    """What became of a post."""

    seq: int
    """The run's `seq` when the command, or the earlier one with its message id, was stored."""
    position: int | None = None
    """None if nothing was stored."""
    claimed: Stored | None = None
    """The run, if it had no owner and is now the poster's."""
    repeated: bool = False
    """Whether the run had had that message id before."""


class Want(NamedTuple):
    """Which runs a runtime can execute."""

    agent: str
    max_version: int


class Worker(Struct, frozen=True):
    """A live runtime, and the agents that it executes."""

    id: int
    host: str
    pid: int
    agents: tuple[str, ...]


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


class LimitLoad(Struct, frozen=True):
    """A limit that is counted in the database, and one agent's use of it. With no `agent` it is idle."""

    name: str
    calls: int | None
    per: float
    concurrent: int | None
    agent: str | None
    holding: int
    waiting: int


class MemoryRow(NamedTuple):
    """Something remembered across runs. `text` is what a search looks in."""

    scope: str
    name: str
    text: str
    body: bytes
    at: float


class MemoryChange(NamedTuple):
    """Stores `row`, or with None forgets the memory, in the commit that records the `operation`."""

    operation: str
    scope: str
    name: str
    row: MemoryRow | None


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
    """A finished backup. Of its `runs`, the unfinished ones are `parked`."""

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


class Quota(Struct, frozen=True, omit_defaults=True):
    """A limit that is counted in the database. `each` and `fair_by` name tags."""

    name: str
    calls: int | None = None
    per: float = 1.0
    concurrent: int | None = None
    each: str | None = None
    fair_by: str | None = None


class PermitChange(Struct, frozen=True):
    """What a run does about one permit. Its `purpose` is a call's id, or is "" for the run's place."""

    purpose: str
    action: Literal["ask", "dispatch", "begin", "withdraw", "release"]
    """It is withdrawn if it was never used, and then counts for nothing."""
    quota: Quota | None = None
    harmless: bool = False
    """Whether the call is a read, and so is certainly over once its worker is dead."""
    at: float = 0.0
    """When the call began; or, in a release, when it is certainly over."""


class KeyChange(Struct, frozen=True):
    """What a call does about a business key. The bodies are commands, which the store hands on unread."""

    action: Literal["look", "take", "leave", "settle", "undo"]
    operation: str
    hash: str = ""
    if_free: bytes = b""
    """For a call that looks; and for all who wait, when the holder leaves."""
    if_taken: bytes = b""
    if_busy: bytes = b""
    if_pruned: bytes = b""
    answer: bytes = b""
    """From the holder, once its write has succeeded: what every other call of that key is told."""
    blobs: Sequence[str] = ()
    """The large values that the answer refers to."""


class Notifier(Struct, frozen=True):
    """The agent that delivers notices. `field` is the part of its state that takes one, or "" for all."""

    agent: str
    field: str = ""


class AgentRow(Struct, frozen=True):
    """What every process must know of an agent to create its runs and notices, even without its code."""

    name: str
    queue: Quota | None = None
    notifier: Notifier | Literal[False] | None = None
    """None leaves the stored one as it is, and False removes it."""


Notices = Callable[[Notifier], list[NewRun]]
"""Makes the runs that announce a commit, if the run's agent has a notifier."""


class ScheduleRow(Struct, frozen=True):
    """A schedule: what it starts and when, and how far it has come."""

    id: str
    agent: str
    timing: bytes
    tags: bytes
    body: bytes
    """The input and the budget of its runs. A listing leaves it empty."""
    overlapping: bool
    next_at: float
    """The first tick that has not been started, skipped or put in the backlog."""
    due_at: float | None
    """When a worker must look at it. None while it is paused."""
    paused: bool = False
    skipped: int = 0
    backlog: int = 0
    """How many missed ticks wait for their turn."""
    backlog_at: float = 0.0
    """The first of them."""
    awaited: str | None = None
    """The run of the missed tick before that one."""
    reason: str | None = None
    """Why it starts nothing, if nobody asked for that: "restored" or "damaged"."""


class Revision(NamedTuple):
    """A schedule's row as it is to be, and the runs that it starts in the same transaction."""

    row: ScheduleRow
    runs: Sequence[NewRun] = ()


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
