"""Examining a database: its file, and each run's events against all that is derived from them."""

import hashlib
from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from perdure.core import events as e
from perdure.core import fold
from perdure.core.messages import decode_command
from perdure.core.state import RunState
from perdure.core.status import status_row
from perdure.errors import StorageError
from perdure.stored import reading
from perdure.upkeep import encryption
from perdure.values import blobs
from perdure.values.document import split
from perdure.values.text import printable
from perdure.working.artifacts import Artifacts
from perdure_storage.records import Filter, Stored
from perdure_storage.store import Store

PAGE_RUNS = 500
PAGE_ITEMS = 1000


class Fault(Struct, frozen=True):
    """Damage that `runtime.doctor()` found.

    `code` names the damaged part of the run: "events", "head" (its cached state), "row", "inbox",
    "checkpoint", "log" or "blob". With no `run_id`, it is "file" or "encryption".
    """

    run_id: str | None
    code: str
    message: str

    def __str__(self) -> str:
        return f"Run {self.run_id!r}: {self.message}" if self.run_id else self.message


class Diagnosis(Struct, frozen=True):
    """What `runtime.doctor()` found. Print it for a summary."""

    runs: int
    """How many were examined."""
    problems: list[Fault]

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __str__(self) -> str:
        head = f"Runs examined: {self.runs:,}. Problems: {len(self.problems) or 'none'}."
        return "\n".join([head, *(printable(f"  {problem}") for problem in self.problems)])


async def doctor(store: Store) -> Diagnosis:
    runs, before, problems = 0, None, list[Fault]()
    try:
        problems += [Fault(None, "file", fault) for fault in await store.faults()]
        problems += [Fault(None, "encryption", each.message) for each in await encryption.shortfalls(store)]
        problems += [
            Fault(None, "encryption", f"The ciphertext in {place} has been altered.")
            for place in await store.altered()
        ]
        while rows := await store.runs(Filter(before=before, limit=PAGE_RUNS)):
            runs, before = runs + len(rows), rows[-1].key
            for row in rows:
                # Examine it again before reporting, since a run that is pruned meanwhile looks damaged once.
                problems += await _examine(store, row.id) and await _examine(store, row.id)
    except StorageError as error:
        problems.append(Fault(None, "file", str(error)))
    return Diagnosis(runs, problems)


async def _examine(store: Store, run_id: str) -> list[Fault]:
    if (stored := await store.load(run_id)) is None:
        return []
    examination = _Examination(store, stored)
    return [Fault(run_id, code, message) async for code, message in examination.faults()]


class _Examination:
    def __init__(self, store: Store, stored: Stored) -> None:
        self._store, self._stored, self._row = store, stored, stored.row
        self._run = RunState(stored.row.id)
        self._draft = bytearray()
        self._referred: set[str] = set()

    async def faults(self) -> AsyncIterator[tuple[str, str]]:
        if fault := await self._fold():
            yield fault
        else:
            for code, message in (
                ("head", self._head()),
                ("row", self._listing()),
                ("inbox", self._inbox()),
            ):
                if message:
                    yield code, message
            for log, length in self._run.logs.items():
                if message := await self._log(log, length):
                    yield "log", message
        for sha256 in sorted(self._referred.union(await self._store.links(self._row.key))):
            if (body := (await self._store.blobs([sha256])).get(sha256)) is None:
                yield "blob", f"The large value or artifact {sha256} is missing."
            elif hashlib.sha256(body).hexdigest() != sha256:
                yield "blob", f"The large value or artifact {sha256} does not match its hash."

    async def _fold(self) -> tuple[str, str] | None:
        run, last = self._run, self._row.seq
        while run.seq < last:
            rows = await self._store.events(run.id, run.seq, last, limit=reading.PAGE_EVENTS)
            if not rows:
                return "events", f"Event {run.seq + 1} is missing."
            for row in rows:
                if row.seq != run.seq + 1:
                    return "events", f"Event {run.seq + 1} is missing."
                try:
                    event = e.decode(row.kind, row.body)
                    fold.apply(run, event, row.at)
                except Exception as error:
                    return "events", f"Event {row.seq} ({row.kind}) cannot be applied: {error!r}."
                self._referred |= (hashes := blobs.references(row.body))
                if isinstance(event, e.Checkpoint) and not self._rebuilds(
                    event, await self._store.blobs(hashes) if hashes else {}
                ):
                    return "checkpoint", f"Checkpoint {row.seq} does not rebuild into a state."
        return None

    def _rebuilds(self, checkpoint: e.Checkpoint, large: dict[str, bytes]) -> bool:
        try:
            reading.rebuild(self._draft, checkpoint, large)
            return self._draft == reading.PRUNED or "state" in split(self._draft)
        except (ValueError, TypeError):
            return False

    def _head(self) -> str | None:
        try:
            same = reading.restored(self._stored) == self._run
        except reading.Damaged:
            return "The state that is cached beside its events cannot be read."
        return None if same else "The state that is cached beside its events disagrees with them."

    def _listing(self) -> str | None:
        row, now = self._row, status_row(self._run)
        if len(self._stored.unread) != row.posted - row.read:
            found = len(self._stored.unread)
            return f"It should have {row.posted - row.read} unread commands, but its inbox holds {found}."
        pairs = {"step": (row.step, self._run.step), "version": (row.version, now.version)}
        if not self._stored.unread:  # In a backup, the row says parked while the command is still unread.
            pairs["status"] = row.status, str(now.status)
        for name, (listed, folded) in pairs.items():
            if listed != folded:
                return f"It is listed with the {name} {listed!r}, but its events give {folded!r}."
        return None

    def _inbox(self) -> str | None:
        for command in self._stored.unread:
            try:
                decode_command(command.body)
            except ValueError:
                return f"Its unread command {command.position} cannot be decoded."
        return None

    async def _log(self, log: str, length: int) -> str | None:
        if self._draft == reading.PRUNED and log != Artifacts._name:
            return None
        for start in range(0, length, PAGE_ITEMS):
            stop = min(start + PAGE_ITEMS, length)
            if len(bodies := await self._store.log(self._row.id, log, start, stop)) != stop - start:
                return f"Some of its {log} are missing."
            try:
                list(map(msgspec.json.decode, bodies))
            except ValueError:
                return f"Some of its {log} cannot be read."
        return None
