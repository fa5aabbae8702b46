"""A run's stream, read from its events. A chunk's place is its event's seq and its number in that event."""

import base64
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

from perdure.client import watching
from perdure.core import events as e
from perdure.core.state import ChildGroup
from perdure.core.status import Status
from perdure.engine.engine import Engine
from perdure.engine.feed import Watch
from perdure.errors import InvalidValue, NotFound
from perdure.views import Chunk, Event

Place = tuple[int, int]

_START: Place = (1, 0)
_TEXT = ("effect.streamed", "effect.superseded", e.Emitted.kind)
_FAMILY = (e.Spawned.kind, e.ChildEnded.kind, "join.succeeded")


async def chunks(
    engine: Engine, run_id: str, after: str | None, follow: bool, turns: bool, descendants: bool
) -> AsyncIterator[Chunk]:
    place, others = _parse(after)
    if descendants:
        async for chunk in _Family(engine, run_id, {run_id: place} | others, turns).chunks(follow):
            yield chunk
        return
    if others:
        raise InvalidValue("That cursor is from a stream with descendants=True. Pass that again.")
    async for event in watching.events(engine, run_id, place[0] - 1, follow, _kinds(turns)):
        for at, chunk in _chunks_of(event, turns):
            if at > place:
                yield chunk


class _Family:
    """Reads a run and its descendants. The cursor has a place for each that has begun and not finished.

    A child's chunks come after its spawn, and all of them before its parent hears of its end.
    """

    def __init__(self, engine: Engine, root: str, places: dict[str, Place], turns: bool) -> None:
        self._engine, self._root, self._places, self._turns = engine, root, places, turns
        self._read_until: dict[str, int] = {}
        self._watches: dict[str, contextlib.ExitStack] = {}
        self._any_change = Watch(b"")

    async def chunks(self, follow: bool) -> AsyncIterator[Chunk]:
        first = await watching.row_of(self._engine, self._root)
        for run_id in list(self._places):
            await self._require_member(run_id)
        try:
            while True:
                self._watch(self._root)
                row = await watching.still_there(self._engine, first)
                async for chunk in self._read(self._root):
                    yield chunk
                async for chunk in self._read_descendants():
                    yield chunk
                if not follow or (Status(row.status).ended and row.owner is None):
                    return
                await watching.changed(self._engine, self._any_change)
        finally:
            for watch in self._watches.values():
                watch.close()

    async def _read_descendants(self) -> AsyncIterator[Chunk]:
        done = {self._root}
        while run_ids := [run_id for run_id in self._places if run_id not in done]:
            done.update(run_ids)
            for run_id in run_ids:
                self._watch(run_id)
            rows = {row.id: row for row in await self._engine.store.rows(run_ids)}
            for run_id in run_ids:
                row = rows.get(run_id)
                if row and run_id in self._places and row.seq > self._read_until.get(run_id, 0):
                    async for chunk in self._read(run_id):
                        yield chunk
                    self._read_until[run_id] = max(row.seq, self._read_until.get(run_id, 0))
                if row is None or Status(row.status).ended:
                    self._forget(run_id)

    async def _read(self, run_id: str) -> AsyncIterator[Chunk]:
        places, kinds = self._places, (*_kinds(self._turns), *_FAMILY)
        after = self._read_until.get(run_id, places[run_id][0] - 1)
        async for event in watching.events(self._engine, run_id, after, False, kinds):
            if event.kind not in _FAMILY:
                for at, chunk in _chunks_of(event, self._turns):
                    if at > places[run_id]:
                        places[run_id] = at
                        yield msgspec.structs.replace(chunk, cursor=self._cursor())
            elif event.seq > places[run_id][0]:
                async for chunk in self._follow_children(event):
                    yield chunk
                places[run_id] = event.seq, 0
            self._read_until[run_id] = event.seq

    async def _follow_children(self, event: Event) -> AsyncIterator[Chunk]:
        if event.kind == e.Spawned.kind:
            group = msgspec.convert(event.data["brood"], ChildGroup)
            self._places.update(dict.fromkeys(map(group.child, range(group.count)), _START))
        elif (child := event.data.get("run_id") or event.data["name"]) in self._places.keys() - {self._root}:
            with contextlib.suppress(NotFound):  # It has been deleted.
                if (await watching.row_of(self._engine, child)).parent != event.run_id:
                    return
                async for chunk in self._read(child):
                    yield chunk
            self._forget(child)

    async def _require_member(self, run_id: str) -> None:
        """A cursor comes from outside, and must not open the stream of an unrelated run."""
        ancestor: str | None = run_id
        while ancestor != self._root:
            if ancestor is None:
                raise InvalidValue(f"That cursor is not from the stream of run {self._root!r}.")
            if not (rows := await self._engine.store.rows([ancestor])):
                self._forget(run_id)
                return
            ancestor = rows[0].parent

    def _watch(self, run_id: str) -> None:
        if run_id not in self._watches:
            stack = self._watches[run_id] = contextlib.ExitStack()
            stack.enter_context(self._engine.feed.watch(run_id, holding=b"")).nudged = self._any_change.nudged

    def _forget(self, run_id: str) -> None:
        self._places.pop(run_id, None)
        self._read_until.pop(run_id, None)
        if watch := self._watches.pop(run_id, None):
            watch.close()

    def _cursor(self) -> str:
        others = dict(self._places)
        seq, number = others.pop(self._root)
        rest = base64.urlsafe_b64encode(msgspec.json.encode(others)).decode().rstrip("=")
        return f"{seq}.{number}.{rest}" if others else f"{seq}.{number}"


def _kinds(turns: bool) -> tuple[str, ...]:
    return (*_TEXT, e.Requested.kind) if turns else _TEXT


def _chunks_of(event: Event, turns: bool) -> Iterator[tuple[Place, Chunk]]:
    data, superseded = event.data, event.kind == "effect.superseded"
    kind: Any = "text"
    items: list[Any]
    if event.kind == e.Requested.kind:
        kind, items = "waiting", [{"request_id": data["request"], "name": data["name"]}]
    elif event.kind == e.Emitted.kind:
        kind = "text" if data["name"] == "emit" else data["name"]
        items = [data["result"]] if "result" in data else []  # It may have been pruned.
    else:
        items = [None] if superseded else data["chunks"]
    for number, item in enumerate(items if turns or kind == "text" else (), 1):
        cursor, attempt, label = f"{event.seq}.{number}", data.get("attempt", 0), data.get("label")
        chunk = Chunk(cursor, data["id"], attempt, item, superseded, label, kind, event.run_id)
        yield (event.seq, number), chunk


def _parse(cursor: str | None) -> tuple[Place, dict[str, Place]]:
    """The run's own place, and those of its descendants."""
    if cursor is None:
        return _START, {}
    with contextlib.suppress(ValueError, AttributeError, TypeError):
        seq, number, *rest = cursor.split(".", 2)
        packed = base64.urlsafe_b64decode(rest[0] + "==") if rest else b"{}"
        others = msgspec.json.decode(packed, type=dict[str, Place])
        place = int(seq), int(number)
        in_range = all(0 < each < 2**62 for each, _ in (place, *others.values()))
        if seq.isdecimal() and number.isdecimal() and in_range and not any("\0" in id_ for id_ in others):
            return place, others
    raise InvalidValue(f"after= takes the cursor of a chunk, not {cursor!r}.")
