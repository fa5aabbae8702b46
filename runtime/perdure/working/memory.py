"""What outlives runs."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from perdure.agents.policies import require_count
from perdure.errors import InvalidValue, PerdureError
from perdure.services import Services
from perdure.values.codec import codec_for, plain
from perdure.values.digest import digest
from perdure.values.text import checked_name, remark, storable
from perdure.views import moment
from perdure.working import words
from perdure.working.step_io import StepIO
from perdure_storage.records import MemoryChange, MemoryRow
from perdure_storage.store import Store

MAX_RESULTS = 2**31


class Memory(Struct, frozen=True):
    """A value that outlives runs, under a `name` in a `scope` such as "user:17".

    `at` is when it was stored, `run_id` and `step` say by whom, and `source` is as given to `put`.
    """

    scope: str
    name: str
    value: Any
    at: datetime
    run_id: str | None = None
    step: str | None = None
    source: str | None = None


Ranker = Callable[[str, list[Memory]], Sequence[Memory] | Awaitable[Sequence[Memory]]]

_memories = codec_for(list[Memory])


class Memories:
    """Values that all runs share. A step has them as `ctx.memory`, other code as `runtime.memory`.

    In a step, each access is recorded, so a re-entered step sees the same values. A change is stored at once,
    and does not wait for the step to return.
    """

    def __init__(self, services: Services, port: StepIO | None = None) -> None:
        self._services = services
        self._port = port

    async def put(self, scope: str, name: str, value: object, *, source: str | None = None) -> Memory:
        """Remember plain data, in place of whatever had that name in that scope."""
        scope, name, now = _scope(scope), checked_name(name, "A memory's name"), self._services.clock.now()
        data = msgspec.json.decode(plain(value, "The memory"))
        run = self._port.run if self._port else None
        run_id, step = (run.id, run.step) if run else (None, None)
        memory = Memory(scope, name, data, moment(now), run_id, step, remark(source))
        row = MemoryRow(scope, name, words.indexed([name, data]), msgspec.json.encode(memory), now)
        if (port := self._port) is None:
            await self._services.store.remember(row)
            return memory

        async def put(operation: str) -> tuple[bytes, MemoryChange]:
            return msgspec.json.encode([memory]), MemoryChange(operation, scope, name, row)

        stored = await port.change_memory("memory.put", digest([scope, name, data]), put)
        found: Memory = _memories.decode(stored, "put")[0]
        return found

    async def get(self, scope: str, name: str) -> Memory | None:
        """The memory of that name in that scope, or None."""
        scope, name = _scope(scope), checked_name(name, "A memory's name")
        return next(
            iter(await self._read("get", [scope, name], lambda store: _recall(store, scope, name))), None
        )

    async def delete(self, scope: str, name: str) -> bool:
        """Forget it, and say whether it was there."""
        scope, name = _scope(scope), checked_name(name, "A memory's name")
        if (port := self._port) is None:
            return await self._services.store.forget(scope, name)

        async def forget(operation: str) -> tuple[bytes, MemoryChange | None]:
            if not await port.use_store(lambda store: store.recall(scope, name)):
                return b"[]", None
            # Only the fact is recorded, so that the run does not keep what was to be forgotten.
            fact = msgspec.json.encode([Memory(scope, name, None, moment(0))])
            return fact, MemoryChange(operation, scope, name, None)

        stored = await port.change_memory("memory.delete", digest([scope, name]), forget)
        return bool(_memories.decode(stored, "delete"))

    async def search(
        self,
        scope: str,
        query: str = "",
        *,
        limit: int = 10,
        rank: Ranker | None = None,
        candidates: int = 200,
    ) -> list[Memory]:
        """The best matches for any word of `query`, or with no query the newest.

        `rank(query, memories)`, sync or async, orders them in your own way, such as by embeddings.
        It is given up to `candidates` word matches and as many of the newest.
        """
        require_count(limit, "limit")
        require_count(candidates, "candidates")
        if not isinstance(query, str):
            raise InvalidValue(f"A memory search takes text, not {query!r:.80}.")
        scope, wanted = _scope(scope), words.sought(query) if query.strip() else None
        limit, candidates = min(limit, MAX_RESULTS), min(candidates, MAX_RESULTS)

        async def find(store: Store) -> list[Memory]:
            if rank is None:
                return _decoded(await store.memories(scope, wanted, limit))
            rows = await store.memories(scope, wanted, candidates) if wanted else []
            rows += await store.memories(scope, None, candidates)
            ranked = rank(query, _decoded({row.name: row for row in rows}.values()))
            return _checked(await ranked if inspect.isawaitable(ranked) else ranked)[:limit]

        return await self._read("search", [scope, storable(query), limit], find)

    async def _read(
        self, verb: str, identity: list[Any], work: Callable[[Store], Awaitable[list[Memory]]]
    ) -> list[Memory]:
        if (port := self._port) is None:
            return await work(self._services.store)

        async def make() -> bytes:
            return msgspec.json.encode(await port.use_store(work))

        live = port.scope == "on_resume"
        found: list[Memory] = _memories.decode(
            await port.remember(f"memory.{verb}", digest(identity), make, live=live), verb
        )
        return found


def _scope(scope: str) -> str:
    return checked_name(scope, "A memory's scope")


async def _recall(store: Store, scope: str, name: str) -> list[Memory]:
    return _decoded([row] if (row := await store.recall(scope, name)) else [])


def _decoded(rows: Iterable[MemoryRow]) -> list[Memory]:
    return list(map(_memory, rows))


def _memory(row: MemoryRow) -> Memory:
    try:
        return msgspec.json.decode(row.body, type=Memory)
    except msgspec.DecodeError:
        raise PerdureError(
            f"The memory {row.name!r} in scope {row.scope!r} is damaged. Put it again, or delete it."
        ) from None


def _checked(ranked: object) -> list[Memory]:
    found: list[Any] = list(ranked) if isinstance(ranked, Iterable) else [ranked]
    if wrong := [item for item in found if not isinstance(item, Memory)]:
        raise InvalidValue(f"rank= must return the memories, best first, but it gave {wrong[0]!r:.80}.")
    return found
