"""What an actor knows that is not on disk. The rules only read it, and only `runner/` writes it."""

from collections.abc import Collection
from typing import Literal, final

from msgspec import Raw, Struct

from perdure.core.events import VisitEnd
from perdure.core.operations import ABSENT, ClockMark, Failure, Intent, Reason
from perdure.core.state import ChildGroup, RunState
from perdure_storage.records import Account, LogRow, MemoryChange, NewRun, Quota


@final
class Ask(Struct, gc=False):
    """A step's request for an operation.

    `intent` identifies the operation. The other fields say how to open it if the journal does not have it
    yet, except for `fresh` and `successor`, which say when a recorded read must be made again.
    """

    intent: Intent
    result: Raw = ABSENT
    """What to record, if it is known already."""
    timeout: float | None = None
    until: float | None = None
    schema: Raw = ABSENT
    """If present, a person is asked, and may reply with a value of this schema."""
    fresh: Literal["no", "unless_used", "always"] = "no"
    successor: str | None = None
    """The id that the next equal call would have."""
    approvers: str | None = None
    amends: bool = False
    """Whether its arguments say more than the recorded ones, and replace those if nothing was sent."""
    drain: bool = False
    gives_way: bool = False
    """Whether a steer withdraws the call, if that has not been attempted."""
    cancels: bool = False
    """Whether a join first cancels the run that it waits for."""
    emits: bool = False
    """Whether the result is a chunk for the run's stream."""
    reply_to: tuple[int, ...] = ()
    """The signals that a reply may answer, best first."""
    or_latest: bool = False
    """If none of `reply_to` waits for a reply, whether to answer the latest signal that does."""
    rejection: str | None = None
    group: ChildGroup | None = None
    children: list[NewRun] = []
    memory: MemoryChange | None = None
    """What to change in memory, in the commit that records the result."""


@final
class Moved(Struct, gc=False):
    """The step, or a hook in its place, has returned."""

    checkpoint: VisitEnd
    logs: list[LogRow] | tuple[()] = ()
    artifacts: dict[str, bytes] | None = None
    result: Raw = ABSENT
    failure: Reason | None = None
    pause: bool = False
    payloads: dict[str, bytes] | None = None
    """Like `artifacts`, but pruned with the run's payloads."""
    gives_way: bool = False
    """Whether a steer that waits keeps `result` from ending the run."""
    partial_spawns: Collection[str] = ()
    """The spawns whose children wrote and did not complete, so that their agent must not be spawned again."""


@final
class Raised(Struct):
    """An exception escaped the step.

    With a `reason` the run fails at once, because a restart would raise it again. `escaped` lists the
    operations whose failure caused it.
    """

    error: Failure
    escaped: list[str] = []
    reason: Reason | None = None


@final
class Incompatible(Struct):
    """Today's code cannot run this run."""

    reason: Reason


class Entry(Struct, gc=False):
    """One pass through a step, from its top."""

    since: int
    """The run's seq when it began."""
    asks: dict[str, Ask] = {}
    """What the step is waiting for."""
    claimed: set[str] = set()
    """The ids of the operations that it has asked for, answered or not."""
    owed: set[str] = set()
    """The writes that earlier entries may have applied, and that this one has not asked for again yet."""
    in_step: bool = False
    """Whether the step, or `on_interrupt` in its place, has been reached."""
    saw_news: bool = False
    """Whether it has run `on_resume` or made a fresh read, and so may rightly take another path."""
    ending: Moved | Raised | Incompatible | None = None
    quiet: bool = False
    """Whether the step has done nothing for `timing.patience` seconds, and so is taken to be blocked."""


class Live(Struct):
    max_restarts: int = 3
    admitted: bool = False
    """Whether the actor may run the agent's code. If not, it only reads its inbox."""
    stopping: bool = False
    halted: bool = False
    """Whether the time to stop gracefully is over."""
    clock: ClockMark | None = None
    """A mark by which jumps of the system clock are measured. None if the user supplied the clock."""
    refitted: bool = False
    """Whether this process has checked if its code can run a run that was parked for want of code."""
    entry: Entry | None = None
    running: set[str] = set()
    """The operations whose tool or reconcile is running."""
    equipped: dict[str, bool] = {}
    """The calls whose tool is at hand, and whether each must queue for a limit."""
    queued: dict[str, bool] = {}
    """The calls that queue for a limit, and whether each has reached the front."""
    quotas: dict[str, Quota] = {}
    """The calls whose tool has a limit that is counted in the database."""
    queue: Quota | None = None
    """The queue of the run's agent, if this process has its code."""
    tags: dict[str, str] = {}
    """The run's own tags, and those that it has inherited."""
    accounts: list[Account] = []
    """The budget accounts of the run and its ancestors, less `run.usage`, which is added on use."""

    def current(self, run: RunState) -> Entry | None:
        """The entry, unless an event has closed it."""
        entry = self.entry
        if entry is None or entry.since < run.fence:
            return None
        return None if run.hold and entry.ending == Incompatible(run.hold) else entry
