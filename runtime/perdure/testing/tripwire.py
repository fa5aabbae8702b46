"""Watches the stores of one trial, names the crash points that they pass, and stops dead at one of them.

A point is named after an event in its commit rather than by a count of commits, so the
name holds even if concurrent calls share commits differently the next time.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from perdure.core import events as e
from perdure.views import plain_of
from perdure_storage.records import Commit, EventRow
from perdure_storage.store import Store

_NOTABLE = ("effect.succeeded", "effect.failed", "effect.started", "step.completed", "child.spawned")
_CHANGES = {"create", "commit", "post", "claim", "claim_suspect", "reap", "wake", "set_aside", "discard"}


class Tripwire:
    """Names each commit of a trial, and stops the worker before or after the one named `at`."""

    def __init__(self, at: str | None) -> None:
        self.at = at
        self.tripped = False
        self.points: list[str] = []
        self.busy = 0
        self.stirred = asyncio.Event()
        """Set whenever a store has done something."""
        self.returns: Counter[str] = Counter()
        """By effect id, how often its tool has returned."""
        self.unrecorded: dict[str, Any] = {}
        """The results that the crash kept from being recorded."""
        self.unsent: set[str] = set()
        """The effects that the crash stopped between their intent and their tool."""
        self.imagined: set[str] = set()
        """Those of them that a reconcile found all the same."""
        self.stores: list[Watched] = []
        self._seen: Counter[str] = Counter()
        self._turn = asyncio.Lock()

    async def commit(self, store: Store, commit: Commit) -> None:
        """Commit for the worker that is to die, unless it dies first."""
        async with self._turn:
            names = self._names(commit)
            if self.tripped or self.at in [f"before {name}" for name in names]:
                self.tripped = True
                self._lose(commit)
                return
            await store.commit(commit)
            self._seen.update(_labels(commit))
            self.points += [f"before {names[0]}", f"after {names[0]}"]
            self.stored(commit)
            if self.at in [f"after {name}" for name in names]:
                self.tripped = True
                self.unsent = {event.id for event in _effects(commit, "effect.started")}

    def stored(self, commit: Commit) -> None:
        self.returns.update(event.id for event in _effects(commit, "effect.succeeded"))
        self.imagined |= self.unsent & {event.id for event in _effects(commit, "effect.reconciled")}
        self.unsent -= {event.id for event in _effects(commit, "effect.started")}

    def _lose(self, commit: Commit) -> None:
        stored = commit.extras.blobs if commit.extras else {}
        large = {sha256: body for sha256, body in stored.items() if body}
        for event in _effects(commit, "effect.succeeded"):
            assert isinstance(event, e.Succeeded)
            self.returns[event.id] += 1
            self.unrecorded[event.id] = plain_of(event.result, large)

    def _names(self, commit: Commit) -> list[str]:
        """What the commit can be called, best first."""
        seen, names = self._seen.copy(), list[str]()
        for label in _labels(commit):
            seen[label] += 1
            names.append(f"{label} #{seen[label]}" if seen[label] > 1 else label)
        return sorted(names, key=lambda name: not name.startswith(_NOTABLE))

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self.busy += 1
        try:
            yield
        finally:
            self.busy -= 1
            self.stirred.set()


class Watched:
    """A store that reports to a tripwire, and hears of its neighbours' writes with no polling."""

    def __init__(self, store: Store, wire: Tripwire, *, mortal: bool = False) -> None:
        self._store, self._wire, self._mortal = store, wire, mortal
        self._news = asyncio.Event()
        wire.stores.append(self)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._store, name)
        if not callable(found) or name == "close":
            return found

        async def verb(*arguments: Any, **options: Any) -> Any:
            with self._wire.working():
                await self._live()
                result = await (self._commit if name == "commit" else found)(*arguments, **options)
                for neighbour in self._wire.stores if name in _CHANGES else ():
                    if neighbour is not self:
                        neighbour._news.set()
                await self._live()
                return result

        return verb

    async def changed(self, *, eager: bool = True) -> None:
        await self._news.wait()
        self._news.clear()

    async def _commit(self, commit: Commit) -> None:
        if self._mortal:
            await self._wire.commit(self._store, commit)
        else:
            await self._store.commit(commit)
            self._wire.stored(commit)

    async def _live(self) -> None:
        if self._mortal and self._wire.tripped:
            self._wire.stirred.set()
            await asyncio.Event().wait()


def _effects(commit: Commit, kind: str) -> list[e.OperationEvent]:
    events = [e.decode(row.kind, row.body) for row in commit.events if row.kind == kind]
    return [event for event in events if isinstance(event, e.OperationEvent)]


def _labels(commit: Commit) -> list[str]:
    return [_label(row) for row in commit.events] or ["release"]


def _label(row: EventRow) -> str:
    event = e.decode(row.kind, row.body)
    if isinstance(event, e.VisitEnd):
        return f"{row.kind} {event.step}"
    named = isinstance(event, e.OperationEvent) and row.kind.startswith(("effect.", "request."))
    return f"{row.kind} {getattr(event, 'name', '')}" if named else row.kind
