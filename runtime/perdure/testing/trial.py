"""One run from its start to its end, on a file and a clock of its own, through at most one crash.

The script acts through a client that never dies, as a person in another process would. So
each cue is played exactly once, wherever the worker dies.
"""

import asyncio
import contextlib
import logging
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, cast

from perdure.agents.agent import Agent
from perdure.core.status import Status
from perdure.run import Run
from perdure.runtime import Runtime
from perdure.testing.script import Action, called
from perdure.testing.tripwire import Tripwire, Watched
from perdure_actors import ManualClock
from perdure_storage.connect import store_for
from perdure_storage.records import NO_LIMIT, Filter, RunRow
from perdure_storage.store import Store

_events = logging.getLogger("perdure.events")

RUN_ID = "run"
_POLL_SECONDS = 0.01
_SETTLING_SPINS = 10
_EVERY_RUN = Filter(limit=NO_LIMIT)


class _Clock(ManualClock):
    def advance_to(self, moment: float) -> None:
        self.advance(max(moment - self.now(), 0))

    def next_alarm(self) -> float | None:
        return min((moment for moment in self._sleepers.values() if moment > self.now()), default=None)


class Trial:
    """One run of `crash_test` or `run_step`, with a worker, a client and a manual clock."""

    worker: Runtime
    client: Runtime
    run: Run[Any]
    """The client's handle on the run."""

    def __init__(self, agents: Sequence[Agent[Any, Any]], deps: Any, crash_at: str | None = None) -> None:
        self.deps = deps
        self.wire = Tripwire(crash_at)
        self.rows: list[RunRow] = []
        """Every run, newest first, as last seen."""
        self.parked = False
        """Whether the crash left a write that only a person could settle."""
        self.undecidable = False
        """Whether the crash cut such a write short, so that not even the test knows if it landed."""
        self._agents = agents
        self._clock = _Clock()
        self._recovered = False
        self._permits_due: float | None = None
        self._stack = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self._stack as stack:
            _events.addFilter(self._is_news)
            stack.callback(_events.removeFilter, self._is_news)
            self._path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")
            self._store = store_for(self._path, fsync=False)
            self.client = await self._open(self._store, ())
            self.worker = await self._open(store_for(self._path, fsync=False), self._agents, mortal=True)
            yield

    async def play(
        self, state: object, script: Sequence[Action | float], until: str, timeout: float, **start: Any
    ) -> None:
        """Start the run and play the script, then let time pass until it has that status or never will."""
        limit = asyncio.timeout(timeout)
        try:
            async with limit:
                self.run = await self.client.start(self._agents[0], state, run_id=RUN_ID, **start)
                await self._settle()
                for cue in script:
                    if self.undecidable:
                        return
                    await (self._act(cue) if callable(cue) else self._wait(self._clock.now() + cue))
                while self.rows[-1].status != until and (moment := self._next_wake()) is not None:
                    await self._wait(moment)
        except TimeoutError:
            if not limit.expired():
                raise
            self.rows = await self._store.runs(_EVERY_RUN)
            advice = "If it spawns other agents, list them in agents=. If it is only slow, raise timeout=."
            raise AssertionError(f"The run did not settle within {timeout:g} s. {advice}") from None

    def statuses(self) -> list[str]:
        """What became of the run, and of any other that is parked or was never taken up."""
        odd = [row for row in self.rows[:-1] if row.status in (Status.NEEDS_ATTENTION, Status.CREATED)]
        shown = [("The run", row) for row in self.rows[-1:]] + [(f"Run {row.id!r}", row) for row in odd[:3]]
        return [f"{name} is {row.status}. {row.message or ''}".rstrip() for name, row in shown]

    def _is_news(self, record: logging.LogRecord) -> bool:
        """The warnings that a deliberate crash brings would bury the report of a failed test."""
        return not (self.wire.tripped and record.msg in ("run.recovered", "effect.unknown", "effect.stuck"))

    async def _open(self, store: Store, agents: Sequence[Agent[Any, Any]], mortal: bool = False) -> Runtime:
        watched = cast(Store, Watched(store, self.wire, mortal=mortal))
        runtime = Runtime(watched, agents=agents, deps=self.deps, clock=self._clock, shutdown_grace=0)
        await self._stack.enter_async_context(runtime)
        self._stack.push_async_callback(runtime._engine.kill)  # Nothing in the file is worth a slow goodbye.
        return runtime

    async def _act(self, action: Action) -> None:
        """The action may wait for the worker, which may have to be brought back meanwhile."""
        acting = asyncio.create_task(called(action, self.run, self.deps))
        try:
            while not acting.done():
                await self._settle()
                await asyncio.wait([acting], timeout=_POLL_SECONDS)
            acting.result()
        finally:
            acting.cancel()
        await self._settle()

    async def _wait(self, until: float) -> None:
        while self._clock.now() < until:
            moment = self._next_wake()
            self._clock.advance_to(until if moment is None else min(moment, until))
            await self._settle()

    def _next_wake(self) -> float | None:
        times = [self._permits_due, *(row.wake_at for row in self.rows)]
        return min((when for when in times if when is not None), default=None)

    async def _settle(self) -> None:
        """Go on until every run is waiting, parked or ended. Backoffs and the like pass at once."""
        while not await self._idle() or await self._resolve():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self.wire.stirred.wait()

    async def _idle(self) -> bool:
        wire = self.wire
        if wire.tripped and not self._recovered:
            await self.worker._engine.kill()
            self.worker = await self._open(store_for(self._path, fsync=False), self._agents)
            self._recovered = True
        wire.stirred.clear()
        for _ in range(_SETTLING_SPINS):
            await asyncio.sleep(0)
        if wire.busy or wire.stirred.is_set():
            return False
        if actors := self.worker._engine.owned.actors.values():
            now, alarm = self._clock.now(), self._clock.next_alarm()
            if alarm is not None and all(actor.waits_for_clock(now) for actor in actors):
                self._clock.advance_to(alarm)
            return False
        self._permits_due = await self._store.permits_due()
        self.rows = await self._store.runs(_EVERY_RUN)
        moment = self._next_wake()
        due = moment is not None and moment <= self._clock.now()
        return not (due or wire.stirred.is_set() or any(row.owner is not None for row in self.rows))

    async def _resolve(self) -> bool:
        """Play an operator, who finds out what became of the writes that have no reconcile."""
        wire = self.wire
        for row in self.rows if wire.tripped else ():
            run = Run[Any](self.client._engine, row.id)
            for effect in await run.effects() if row.reason == "unknown_outcome" else ():
                if effect.status != "unknown" or not effect.error or effect.error.type != "Interrupted":
                    continue
                self.parked = True
                if effect.id in wire.unrecorded:
                    await run.resolve(effect.id, result=wire.unrecorded[effect.id])
                    return True
                if effect.id in wire.unsent:
                    await run.resolve(effect.id, applied=False)
                    return True
                self.undecidable = True
        return False
