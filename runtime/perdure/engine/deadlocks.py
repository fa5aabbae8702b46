"""Parking the runs that wait for each other's places in queues.

A run that waits for a place waits for all who hold one. A holder may wait for other runs, by a join or a
map. A run is blocked for good if everything that it waits for, however indirectly, rests in one of those
two waits with no deadline. Those of the blocked holders that wait for themselves are parked.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from perdure.core import events as e
from perdure.core.messages import Park
from perdure.core.operations import Reason
from perdure.core.state import PLACE, RunState
from perdure.core.status import Status, held
from perdure.engine.wakeup import Wakeup
from perdure.services import Services
from perdure.stored import reading
from perdure_storage.records import RunRow
from perdure_storage.store import Store

INTERVAL_SECONDS = 1.0
MAX_SHARE_OF_TIME = 0.02
MAX_SHOWN_WAITS = 12


async def watch(services: Services, wakeup: Wakeup, agents: Sequence[str]) -> None:
    """Once something has changed, search from the holders among these agents' runs. Then rest."""
    await wakeup.changed.wait()
    wakeup.changed.clear()
    began, search = time.monotonic(), _Search(services.store)
    parks, holders = {}, deque(await services.store.waiting_holders(agents))
    while holders:
        if (holder := holders.popleft()) not in parks and (circle := await search.circle(holder)):
            parks[holder] = e.encode(Park(_reason(circle)))
            # They may be another agent's, or have come to rest only since the first look.
            holders += [other for wait in circle if wait.queue is not None for other in wait.runs]
    if parks and await services.store.post_unless_moved(search.blocked_rows(), parks, services.clock.now()):
        wakeup.wake(inbox=True)
    await asyncio.sleep(max(INTERVAL_SECONDS, (time.monotonic() - began) / MAX_SHARE_OF_TIME))


class _Wait(NamedTuple):
    row: RunRow
    runs: list[str]
    """It goes on only when one of these ends."""
    queue: str | None = None


class _Search:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waits: dict[str, _Wait | None] = {}
        self._blocked: dict[str, _Wait] = {}

    def blocked_rows(self) -> list[RunRow]:
        """Each as it was read. The verdict holds only if none has moved since."""
        return [wait.row for wait in self._blocked.values()]

    async def circle(self, holder: str) -> list[_Wait]:
        """The waits that lead from a blocked holder back to its own place, if there are such."""
        reached: dict[str, _Wait] = {}
        reached_from, unseen = {holder: holder}, deque([holder])
        while unseen:
            if (run_id := unseen.pop()) not in self._waits:
                self._waits[run_id] = await self._wait_of(run_id)
            if (wait := self._waits[run_id]) is None:
                self._waits[holder] = None  # It may go on too, so no later search need pass it.
                return []
            reached[run_id] = wait
            new = [other for other in wait.runs if other not in reached_from]
            reached_from |= dict.fromkeys(new, run_id)
            unseen += reversed(new)
        path = [wait for wait in reached.values() if wait.queue is not None and holder in wait.runs][:1]
        while path and path[0].row.id != holder:
            path.insert(0, reached[reached_from[path[0].row.id]])
        self._blocked |= reached if path else {}
        return path

    async def _wait_of(self, run_id: str) -> _Wait | None:
        """None unless the run rests, and only the end of another run can wake it."""
        stored = await self._store.load(run_id)
        if stored is None or not _rests(row := stored.row):
            return None
        try:
            run = reading.restored(stored)
        except reading.Damaged:
            return None
        if held(run):
            return None
        if run.waits_for_limit(PLACE):
            holders = await self._store.holders_before(run_id)
            return _Wait(row, holders, run.permits[PLACE].limit) if holders else None
        awaited = await self._awaited(run) if run.waiting else []
        return _Wait(row, awaited) if awaited else None

    async def _awaited(self, run: RunState) -> list[str]:
        """The runs that it waits for, or none if it waits for anything else too."""
        runs = []
        for op in run.unfinished():
            if op.intent.kind == "join":
                runs.append(op.intent.name)
            elif op.intent.kind == "gather" and (group := run.broods.get(op.intent.accepts[0])):
                children = await self._store.rows([group.child(index) for index in range(group.released)])
                runs += sorted(child.id for child in children if not Status(child.status).ended)
            else:
                return []
        return runs


def _rests(row: RunRow) -> bool:
    return row.owner is None and row.wake_at is None and row.posted == row.read


def _reason(circle: list[_Wait]) -> Reason:
    ids = [wait.row.id for wait in circle]
    links = [
        f"{wait.row.id!r} waits for {following!r}"
        + ("" if wait.queue is None else f" to leave the queue {wait.queue}")
        for wait, following in zip(circle, [*ids[1:], ids[0]], strict=True)
    ]
    if len(links) > MAX_SHOWN_WAITS:
        links[MAX_SHOWN_WAITS - 2 : -1] = ["and so on"]
    return Reason(
        "deadlock",
        f"These runs wait for each other, so none can go on: {'; '.join(links)}."
        " Cancel one of them, or raise the queue's concurrent=. Then redrive those that are parked.",
    )
