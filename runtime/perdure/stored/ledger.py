"""All of a run's operations and checkpoints, from its first event on."""

from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from perdure.core import events as e
from perdure.core import fold
from perdure.core.operations import Failure, Inherited, Operation
from perdure.core.state import ChildGroup, RunState
from perdure.errors import Conflict, NotFound
from perdure.stored import reading, yielding
from perdure.views import Effect, effect_of
from perdure_storage.records import EventRow
from perdure_storage.store import Store

_WITHDRAWN = Failure("Withdrawn", "the step no longer waits for it")


class Mark(Struct, gc=False):
    """A checkpoint, and how the run stood at it."""

    id: int
    parent: int | None
    since: int
    """The seq at which the next step's visit began: its own, unless it is a migration within that visit."""
    at: float
    kind: str
    step: str | None
    next: str
    version: int
    base: int
    logs: dict[str, int]
    inherited: tuple[Inherited, ...]
    """The writes before it that a run going on from it might ask for again."""
    effects: tuple[str, ...]
    final: bool
    """Whether its step ended the run. A run that goes on from it visits that step again."""


class Ledger:
    """Folds the events as a run does, and keeps what the run forgets at the end of each visit."""

    def __init__(self, run_id: str) -> None:
        self.run = RunState(run_id)
        self.operations: dict[str, tuple[Operation, str]] = {}
        """With the step that asked for each."""
        self.checkpoints: dict[int, Mark] = {}
        self.compensated: set[str] = set()
        self.child_groups: dict[str, ChildGroup] = {}
        self.versions: dict[str, str] = {}
        self.failed = 0
        """The seq at which the run last failed."""

    @classmethod
    async def read(cls, store: Store, run_id: str, until: int | None = None) -> Self:
        ledger = cls(run_id)
        async for page in reading.pages(store, run_id, until=until):
            for row in page:
                ledger.apply(row)
        if not ledger.run.seq:
            raise await reading.missing(store, run_id)
        return ledger

    def apply(self, row: EventRow) -> None:
        run = self.run
        step, parent, journal = run.step, run.checkpoint, run.journal
        try:
            event = e.decode(row.kind, row.body)
            fold.apply(run, event, row.at)
        except Exception as error:
            raise reading.Damaged(run.id, error) from error
        if isinstance(event, e.Opened | e.Recorded):
            self.operations[event.id] = journal[event.id], step
            if isinstance(event, e.Spawned):
                self.child_groups[event.id] = run.broods[event.id]
        elif isinstance(event, e.Withdrawn):
            op, _ = self.operations[event.id]
            op.status, op.error = "failed", op.error or _WITHDRAWN
        elif isinstance(event, e.Succeeded) and (undone := journal[event.id].intent.undoes):
            self.operations[undone][0].status = "compensated"
            self.compensated.add(undone)
        elif isinstance(event, e.RunFailed):
            self.failed = row.seq
        elif isinstance(event, e.Checkpoint):
            self.checkpoints[row.seq] = self._mark(row, event, parent, list(journal.values()))
        elif isinstance(event, e.RunStarted) and not (mark := self.checkpoints[run.checkpoint]).version:
            mark.version, mark.next = event.version, event.step  # It was started by name.
        if isinstance(event, e.RunStarted | e.RunMigrated):
            self.versions = event.versions

    def _mark(self, row: EventRow, event: e.Checkpoint, parent: int, ops: list[Operation]) -> Mark:
        run = self.run
        calls = [op for op in ops if op.intent.kind == "effect"] if isinstance(event, e.VisitEnd) else []
        visit = event if isinstance(event, e.StepCompleted | e.StepAbandoned) else None
        final = visit is not None and visit.next is None
        repeated = [Inherited.of(op) for op in ops if self._in_effect(op)] if final else []
        return Mark(
            id=row.seq,
            parent=event.to if isinstance(event, e.RollbackCompleted) else parent or None,
            since=self.checkpoints[parent].since if isinstance(event, e.RunMigrated) else row.seq,
            at=row.at,
            kind=row.kind,
            step=visit.step if visit else None,
            next=run.step,
            version=run.version,
            base=run.base,
            logs=dict(run.logs),
            inherited=(*run.inherited, *repeated),
            effects=tuple(op.source if op.source in self.operations else op.id for op in calls),
            final=final,
        )

    def checkpoint(self, checkpoint_id: int) -> Mark:
        if type(checkpoint_id) is not int or checkpoint_id not in self.checkpoints:
            raise no_checkpoint(self.run.id, checkpoint_id)
        return self.checkpoints[checkpoint_id]

    def writes(self, after: int = 1) -> Iterator[Operation]:
        """The confirmed writes and spawns that came after a checkpoint, and have not been undone."""
        since = self.checkpoints[after].since
        return (op for op, _ in self.operations.values() if op.opened > since and self._in_effect(op))

    def _in_effect(self, op: Operation) -> bool:
        confirmed = op.status == "succeeded" and op.possibly_applied
        return confirmed and op.source not in self.compensated and not op.intent.undoes

    def calls(self) -> list[Operation]:
        """The calls of tools. A write that a later visit reused is listed once."""
        ops = (op for op, _ in self.operations.values())
        return [op for op in ops if op.intent.kind == "effect" and op.source not in self.operations]

    def lineage(self) -> Iterator[int]:
        """The checkpoints that lead to the last one, newest first. A rollback leaves others aside."""
        id_: int | None = self.run.checkpoint
        while id_:
            yield id_
            id_ = self.checkpoints[id_].parent

    def uncertain(self) -> list[Operation]:
        return [op for op in self.run.unfinished() if op.possibly_applied]

    def require_certain(self, action: str) -> None:
        for op in self.uncertain():
            raise Conflict(
                f"Cannot {action}: the outcome of {op.intent} is not known."
                f" Wait for it, or resolve effect {op.id!r}."
            )

    async def effects(self, store: Store, ops: list[Operation] | None = None) -> list[Effect]:
        """The calls, or some of them, as users see them."""
        ops = self.calls() if ops is None else ops
        large = await reading.fetch(store, await yielding.each(e.encode, ops))
        return await yielding.each(lambda op: effect_of(op, self.operations[op.id][1], large), ops)


def no_checkpoint(run_id: str, checkpoint_id: object) -> NotFound:
    if hasattr(checkpoint_id, "parent_id"):
        return NotFound("A checkpoint is named by its id. Pass checkpoint.id, not the Checkpoint itself.")
    return NotFound(f"Run {run_id!r} has no checkpoint {checkpoint_id!r}. See checkpoints() for its ids.")
