"""One entry of a step that is answered from the journal, and sends nothing."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from perdure.agents.registry import Registry
from perdure.agents.toolbox import ToolCode
from perdure.core import events as e
from perdure.core.live import Ask, Entry, Incompatible, Live, Moved, Raised
from perdure.core.operations import Intent, Operation
from perdure.core.state import RunState
from perdure.core.timing import CATCH_UP_SECONDS, SETTLING_SPINS
from perdure.services import Services
from perdure.steps import branches
from perdure.steps.port import Port
from perdure.stored import reading
from perdure.values.document import document, split
from perdure.working.draft import Draft

Ending = tuple[Moved | Raised | Incompatible, Draft | None]
Enter = Callable[[Port, Draft], Coroutine[Any, Any, Ending]]


@dataclass
class _Recorded:
    """A run that no actor is working on."""

    run: RunState
    live: Live = field(default_factory=Live)
    blobs: dict[str, bytes] = field(default_factory=dict)
    uncommitted: dict[str, Operation | None] = field(default_factory=dict)


class Rehearsal(Port):
    """`owed` are the operations that the step is expected to ask for, and shrinks as it does.

    A step that waits for what cannot be given counts as blocked after `patience` seconds of doing nothing.
    """

    def __init__(
        self, services: Services, run: RunState, owed: set[str], *, patience: float = CATCH_UP_SECONDS
    ) -> None:
        self._patience = patience
        self._given_up: Ending | None = None
        self._stirred = asyncio.Event()
        entry, loop = Entry(run.seq, owed=owed), asyncio.get_running_loop()
        super().__init__(services, _Recorded(run), lambda _: self._stirred.set(), entry, loop)
        self.makers: dict[str, ToolCode] = {}
        """The tool that the step has named for each recorded call."""
        self._asked: dict[asyncio.Future[Operation], Intent] = {}

    @property
    def blocked_on(self) -> list[Intent]:
        """What the step waits for and cannot be given, first those that the run never asked for."""
        return sorted(self._asked.values(), key=lambda intent: self.recorded(intent) is not None)

    def recorded(self, intent: Intent) -> Operation | None:
        """What the matcher would answer with. A keyed call that has gone out stands for any arguments."""
        op = self.run.journal.get(intent.id)
        return op if op and (op.intent.digest == intent.digest or op.attempts or op.final) else None

    async def play(self, enter: Enter, draft: Draft, *, to_the_end: bool) -> Ending | None:
        """How the entry ends. None if it is blocked, or owes nothing and need not go `to_the_end`."""
        self.live.tags = (await self.services.store.tags([self.run.id]))[self.run.id]
        await reading.fetch(self.services.store, [e.encode(self.run.journal)], self.blobs)
        self.task = task = self.loop.create_task(enter(self, draft), context=contextvars.Context())
        task.add_done_callback(lambda _: self._stirred.set())
        try:
            while not task.done():
                if not ((to_the_end or self.entry.owed) and await self._advance()):
                    return None
            return self._given_up or task.result()
        finally:
            self.close()
            task.cancel()

    async def _advance(self) -> bool:
        """Give one answer, in the order in which the operations ended, so that races go as they went."""
        self._stirred.clear()
        ready = [(op, w) for w, intent in self._asked.items() if (op := self.recorded(intent)) and op.final]
        if ready and not self.busy:
            op, waiter = min(ready, key=lambda pair: pair[0].changed)
            if not waiter.done():
                waiter.set_result(op)
            for _ in range(SETTLING_SPINS):
                await asyncio.sleep(0)
            return True
        try:  # What it waits for may be the loser of a race, which the step is about to cancel.
            async with asyncio.timeout(self._patience if self._asked and not self.busy else None):
                await self._stirred.wait()
        except TimeoutError:
            return self._stirred.is_set() or bool(self.busy)
        return True

    async def perform(self, ask: Ask, tool: ToolCode | None = None) -> Operation:
        await self._require_open()
        self.mark_branch(ask.intent.id)
        if self.recorded(ask.intent):
            self.entry.owed.discard(ask.intent.id)
        if tool and ask.intent.id in self.run.journal:
            self.makers[ask.intent.id] = tool
        waiter: asyncio.Future[Any] = self.loop.create_future()
        self._asked[waiter] = ask.intent
        self._stirred.set()
        try:
            with branches.blocked():
                op: Operation = await waiter
        finally:
            if not self.closed:
                del self._asked[waiter]
                self._stirred.set()
        return op

    def conclude(self, ending: Moved | Raised | Incompatible, draft: Draft | None) -> None:
        self._given_up = ending, draft
        super().conclude(ending, draft)

    def close(self) -> None:
        super().close()
        for waiter in self._asked:
            waiter.cancel()

    def value(self, name: str, make: Callable[[], bytes], *, live: bool = False) -> bytes:
        return super().value(name, make)

    async def remember(
        self, name: str, digest: str, make: Callable[[], Awaitable[bytes]], *, live: bool = False
    ) -> bytes:
        return await self.unpack((await self.perform(Ask(self.intent("value", name, digest)))).result)

    async def change_memory(self, name: str, digest: str, make: object) -> bytes:
        return await self.unpack((await self.perform(Ask(self.intent("value", name, digest)))).result)


def fitted_draft(registry: Registry, run: RunState, stored: bytes, step: str) -> tuple[Draft, str]:
    """A stored draft and its step as today's code has them, or `IncompatibleCode`."""
    fields = split(stored)
    fit = registry.fit(run.agent, run.version, step, bytes(fields.pop("state")))
    stored = document(fit.code.state.exact(fit.state, "state")[0], fields)
    return Draft(fit.code, fit.state, stored, fields, 0, dict(run.logs)), fit.step
