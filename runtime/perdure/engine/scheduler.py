"""Who may run: slots, shared fairly between agents, and the isolation of suspects.

A suspect is a run whose process has died several times since it last made progress. At first
suspects run a few at a time, more as each proves innocent. One that is present at yet another
death runs alone, so that the next death is its own doing.
"""

import asyncio
import time
from collections import Counter
from typing import Protocol

from perdure.core.decide import ALONE_FROM_DEATHS, MAX_INNOCENT_DEATHS
from perdure.engine.together import together
from perdure.engine.wakeup import Wakeup
from perdure.runner.actor import RunActor
from perdure.runner.tasks import Alarm
from perdure.services import Services
from perdure_storage.records import Stored

MAX_CLAIM = 100
"""Runs taken in one pass, so that other workers get their share, and the host's loop its turn."""
QUARANTINE_SECONDS = 10.0
"""How long every other run makes way for a suspect that runs alone."""


class Adopt(Protocol):
    """Gives a run that has been claimed its actor."""

    def __call__(
        self, run_id: str, agent: str, version: int, *, admitted: bool, stored: Stored
    ) -> RunActor: ...


class Scheduler:
    def __init__(self, services: Services, wakeup: Wakeup, max_active: int) -> None:
        self._store, self._clock, self._registry = services.store, services.clock, services.registry
        self._wakeup = wakeup
        self._free = max_active
        self._spare = min(max_active // 10, len(self._registry.newest) - 1)
        """Slots kept for agents that have none, since a run in a long step cannot give its own up."""
        self._active: Counter[str] = Counter()
        self._backlog: set[str] = set()
        """The agents that have runs due and waiting for a slot."""
        self._suspects: set[RunActor] = set()
        self._suspect_room = 1
        self._suspects_waiting = True
        self._quarantine_ends: float | None = None
        self.alarm = Alarm(self._clock, self._wakeup.wake)

    def reserve(self, agent: str, version: int) -> bool:
        """Take a slot for a run that we are creating or have just claimed. False means that it must queue."""
        if not self._registry.code_for(agent, version):
            return False
        if agent in self._backlog or not self._has_room(agent) or self._quarantined():
            self._backlog.add(agent)
            return False
        self._count(agent, 1)
        return True

    def give_back(self, agent: str, slots: int = 1) -> None:
        self._count(agent, -slots)
        if slots and (self._backlog or self._suspects_waiting):
            self._wakeup.wake()

    def dismiss(self, actor: RunActor) -> None:
        """Take an actor's slot away."""
        if actor.admitted:
            actor.dismiss()
            self.give_back(actor.agent)
            if actor in self._suspects:
                self.acquit(actor)

    def acquit(self, actor: RunActor) -> None:
        """A suspect has made progress or lost its slot, so let more suspects run."""
        if actor in self._suspects:
            self._suspects.remove(actor)
            self._suspect_room += 1
            self._quarantine_ends = None
            self._wakeup.wake()

    def expect_suspects(self) -> None:
        """Have the next claim look for suspects too. Otherwise it skips that query."""
        self._suspects_waiting = True

    def should_yield(self, actor: RunActor) -> bool:
        """Whether a run should give up its slot at this checkpoint."""
        if self._quarantine_ends and self._quarantined():
            return actor not in self._suspects
        if self._free > self._spare or not self._backlog:
            return False
        mine = self._active[actor.agent]
        others = [self._active[a] for a in self._backlog if a != actor.agent and self._allowed(a) > 0]
        return any(theirs == 0 or theirs + 1 < mine for theirs in others)

    async def claim(self, adopt: Adopt) -> None:
        """Take what is due and there is room for, and set the alarm for what comes next."""
        now = self._clock.now()
        look = self._store.due(self._registry.wants, MAX_INNOCENT_DEATHS)
        if self._suspects_waiting:
            times, due = await together(self._claim_suspects(adopt, now), look)
        else:
            times, due = [], await look
        self._backlog = {agent for agent, when in due.items() if when <= now}
        self.alarm.set(min((when for when in (*times, *due.values()) if when > now), default=None))
        if not self._quarantined():
            shares = self._share_out(sorted(self._backlog, key=due.__getitem__))
            await together(*(self._claim(adopt, agent, slots, now) for agent, slots in shares.items()))

    def _share_out(self, agents: list[str]) -> Counter[str]:
        """Reserve free slots one by one, each for the agent that has fewest."""
        shares: Counter[str] = Counter()
        while (left := MAX_CLAIM - shares.total()) and (agents := [*filter(self._has_room, agents)]):
            agent = min(agents, key=self._active.__getitem__)
            slots = (
                1 if len(agents) > 1 else max(min(left, self._free - self._spare, self._allowed(agent)), 1)
            )
            shares[agent] += slots
            self._count(agent, slots)
        return shares

    async def _claim(self, adopt: Adopt, agent: str, slots: int, now: float) -> None:
        want = next(want for want in self._registry.wants if want.agent == agent)
        try:
            claimed = await self._store.claim(want, now, slots, MAX_INNOCENT_DEATHS)
        except BaseException:
            self._count(agent, -slots)
            raise
        self._count(agent, len(claimed) - slots)
        if len(claimed) < slots:
            self._backlog.discard(agent)
        for stored in claimed:
            adopt(stored.row.id, agent, stored.row.version, admitted=True, stored=stored)
        if claimed:
            self._wakeup.wake()

    async def _claim_suspects(self, adopt: Adopt, now: float) -> list[float]:
        while len(self._suspects) < self._suspect_room and not self._quarantine_ends:
            self._suspects_waiting = False
            when = await self._store.suspects_due(self._registry.wants, MAX_INNOCENT_DEATHS)
            self._suspects_waiting |= when is not None
            if when is None or when > now:
                return [] if when is None else [when]
            wants = [want for want in self._registry.wants if self._has_room(want.agent)]
            if not (stored := await self._store.claim_suspect(wants, now, MAX_INNOCENT_DEATHS)):
                break
            row, alone = stored.row, stored.row.deaths >= ALONE_FROM_DEATHS
            admitted = self._has_room(row.agent) and not (alone and self._suspects)
            self._count(row.agent, admitted)
            actor = adopt(row.id, row.agent, row.version, admitted=admitted, stored=stored)
            if not actor.admitted:
                self._suspect_room = 1
                break
            self._suspects.add(actor)
            if alone:
                self._quarantine_ends = time.monotonic() + QUARANTINE_SECONDS
                asyncio.get_running_loop().call_later(QUARANTINE_SECONDS + 0.01, self._wakeup.wake)
        return []

    def _quarantined(self) -> bool:
        return self._quarantine_ends is not None and time.monotonic() < self._quarantine_ends

    def _has_room(self, agent: str) -> bool:
        return self._free > (self._spare if self._active[agent] else 0) and self._allowed(agent) > 0

    def _allowed(self, agent: str) -> int:
        """How many more of its runs the agent's own `max_active` allows."""
        limit = self._registry.newest[agent].max_active
        return MAX_CLAIM if limit is None else limit - self._active[agent]

    def _count(self, agent: str, slots: int) -> None:
        self._active[agent] += slots
        self._free -= slots
