"""Runs today's code over a run's history, with every operation answered from the record."""

from typing import Any

import msgspec

from perdure.agents.registry import IncompatibleCode
from perdure.core import events as e
from perdure.core import matcher
from perdure.core.live import Moved
from perdure.core.operations import Intent, Operation
from perdure.core.state import RunState
from perdure.engine.engine import Engine
from perdure.errors import Conflict, NotFound
from perdure.history.divergence import departure
from perdure.history.wording import shown
from perdure.steps.rehearsal import Ending, Rehearsal, fitted_draft
from perdure.steps.visit import enter
from perdure.stored import reading
from perdure.stored.checkpoints import changes
from perdure.stored.ledger import Ledger
from perdure.values import blobs, notes
from perdure.values.text import printable
from perdure.working.draft import Draft
from perdure_storage.records import EventRow


class Difference(msgspec.Struct, frozen=True):
    """Where today's code first does something else than the run did."""

    checkpoint_id: int | None
    """The checkpoint that ended the visit. None is the visit that has not ended."""
    step: str
    message: str


class Replay(msgspec.Struct, frozen=True):
    """What `run.replay()` found when it ran today's code against the run's recorded history."""

    visits: int
    """How many finished visits of a step matched, before any difference."""
    difference: Difference | None

    @property
    def matches(self) -> bool:
        """Whether the code did all that the run did, and nothing else."""
        return self.difference is None

    def __str__(self) -> str:
        matched = f"{self.visits:,} visit{'s' * (self.visits != 1)} matched"
        if not (found := self.difference):
            return f"{matched}, and nothing differs."
        return printable(f"{matched}, and then step {found.step!r} differs. {found.message}")


async def replay(engine: Engine, run_id: str) -> Replay:
    row, _ = await reading.load(engine.store, run_id)
    if row.agent not in engine.registry.newest:
        raise NotFound(f"A replay needs the code of agent {row.agent!r}. Add it to agents=[...].")
    rows = [event async for page in reading.pages(engine.store, run_id, until=row.seq) for event in page]
    ledger, built, visits = Ledger(run_id), bytearray(), 0
    for index, event_row in enumerate(rows):
        event = e.decode(event_row.kind, event_row.body)
        if isinstance(event, e.Checkpoint):
            large = await reading.fetch(engine.store, [event_row.body])
            before = bytes(built)
            reading.rebuild(built, event, large)
            if built == reading.PRUNED:
                raise Conflict(
                    f"Cannot replay run {run_id!r}: its payloads have been pruned. Replay a newer run."
                )
            if isinstance(event, e.StepCompleted | e.StepAbandoned):
                visit = _Visit(engine, ledger.run, before)
                if message := await visit.ended(event, bytes(built), rows[index + 1 : index + 2]):
                    return Replay(visits, Difference(event_row.seq, event.step, message))
                visits += 1
        # A pause that ended before the entry closed did not run `on_resume`, so the replay must not.
        unbroken = isinstance(event, e.RunResumed) and ledger.run.journal and not ledger.run.resuming
        ledger.apply(event_row)
        ledger.run.resuming &= not unbroken
    run = msgspec.structs.replace(ledger.run, interrupts=[], rollback=None)
    message = await _Visit(engine, run, bytes(built)).unended()
    return Replay(visits, Difference(None, run.step, message) if message else None)


class _ExactRehearsal(Rehearsal):
    """A keyed call with other arguments would get its first outcome, but it is a difference."""

    def recorded(self, intent: Intent) -> Operation | None:
        op = super().recorded(intent)
        return op if op and op.intent.digest == intent.digest else None


class _Visit:
    """One recorded visit: the run as it stood at its last event, and the draft that it began with."""

    def __init__(self, engine: Engine, run: RunState, before: bytes) -> None:
        self._engine, self._run, self._before = engine, run, before

    async def unended(self) -> str | None:
        """A visit that waits, failed or was cut short must still ask for its writes and its waits."""
        run = self._run
        waits = {id_ for id_ in run.awaited if id_ in run.open and run.journal[id_].intent.scope == "step"}
        if not (owed := matcher.owed(run) | waits):
            return None
        try:
            port, ending = await self._play(set(owed), to_the_end=False)
            # The hook's reads are live and may be unrecorded, so try again without it.
            if port.scope == "on_resume":
                run.resuming = False
                port, ending = await self._play(owed, to_the_end=False)
        except IncompatibleCode as error:
            return error.reason.message
        return departure(port, ending) if port.entry.owed else None

    async def ended(self, checkpoint: e.VisitEnd, after: bytes, following: list[EventRow]) -> str | None:
        try:
            expected, next_step = self._draft(after, checkpoint.next or self._run.step)
            port, ending = await self._play(matcher.owed(self._run), to_the_end=True)
        except IncompatibleCode as error:
            return error.reason.message
        if message := departure(port, ending):
            return message
        moved, sealed = ending or (None, None)
        assert isinstance(moved, Moved) and sealed
        end = e.decode(following[0].kind, following[0].body) if following and not checkpoint.next else None
        recorded = await self._recorded(checkpoint, end, expected, checkpoint.next and next_step)
        produced = self._produced(moved, sealed, port.blobs)
        if sealed.state == expected.state:  # A set may be written in any order.
            produced["state"] = recorded["state"]
        code = self._engine.registry.code_for(self._run.agent, self._run.version)
        assert code
        for change in changes(code.for_replay(recorded), code.for_replay(produced)):
            now = "is missing" if change.kind == "removed" else f"is {shown(change.after)}"
            then = "was not there" if change.kind == "added" else f"was {shown(change.before)}"
            return f"{change.path} {now}, but {then}."
        return None

    async def _play(self, owed: set[str], *, to_the_end: bool) -> tuple[Rehearsal, Ending | None]:
        draft, step = self._draft(self._before, self._run.step)
        # A fork's record holds what it reused, so it has nothing to learn from its original.
        port = _ExactRehearsal(
            self._engine.services, msgspec.structs.replace(self._run, step=step, origin=None), owed
        )
        return port, await port.play(enter, draft, to_the_end=to_the_end)

    def _draft(self, stored: bytes, step: str) -> tuple[Draft, str]:
        return fitted_draft(self._engine.registry, self._run, stored, step)

    async def _recorded(
        self, checkpoint: e.VisitEnd, end: e.Event | None, draft: Draft, step: str | None
    ) -> Any:
        store, run = self._engine.store, self._run
        logs = {
            log: await store.log(run.id, log, run.logs.get(log, 0), stop)
            for log, stop in checkpoint.logs.items()
        }
        result = await reading.unpack(store, end.result) if isinstance(end, e.RunCompleted) else None
        failure = end.reason.message if isinstance(end, e.RunFailed) else None
        return _comparable(draft, step, result, failure, logs)

    def _produced(self, moved: Moved, draft: Draft, large: dict[str, bytes]) -> Any:
        logs = {log: [row.body for row in moved.logs if row.log == log] for log in moved.checkpoint.logs}
        result = blobs.unpack(moved.result, large) or None
        return _comparable(
            draft, moved.checkpoint.next, result, moved.failure and moved.failure.message, logs
        )


def _comparable(
    draft: Draft, step: str | None, result: bytes | None, failure: object, logs: dict[str, list[bytes]]
) -> Any:
    appended = {log: [notes.read(body) for body in bodies] for log, bodies in logs.items()}
    ending = {"next_step": step, "failure": failure, "result": result and notes.read(result)}
    return notes.read(draft.stored) | appended | ending
