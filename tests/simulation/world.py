"""An outside world that is slow, flaky and late, and that notices when it is asked for a write twice."""

import asyncio
import contextlib
from collections import Counter, defaultdict

from perdure import Limit, NotApplied

SETTLE = 0.5
"""A request whose sender has gone may still land, but sooner than this."""
QUOTA = Limit(2, per=0.5, concurrent=1, shared="provider")
ORDER = "order "
"""The start of a write that may stand only once, whichever run makes it."""


def receipt(what):
    return f"did {what}" + "." * (9000 if what.endswith("7") else 0)


class World:
    def __init__(self, sim):
        self._sim = sim
        self.landed = {}
        """The run and the write, by key."""
        self.standing = Counter()
        """By run and write, how often it has landed and not been undone."""
        self.on_the_way = {}
        self.settles_at = {}
        """By key, when its last request can no longer be on its way."""
        self._calling = defaultdict(list)
        self._asked = set()
        self._metered, self._metered_starts, self._metered_writes = [], [], set()

    @contextlib.contextmanager
    def metered(self, call, *, lingers=False):
        """A call that counts against `QUOTA`. If it `lingers`, it does until it has landed."""
        sim, process = self._sim, call.deps
        if process.alive and not process.doubted:
            busy = [other for other in self._metered if other.alive and not other.doubted]
            recent = [at for at in self._metered_starts if sim.since(at) < QUOTA.per - 1e-4]
            late = (self._metered_writes & self.on_the_way.keys()) - {call.idempotency_key}
            sim.require(len(busy) < QUOTA.concurrent, call.run_id, "the limit is exceeded: too many at once")
            if sim.since(sim.last_jump) > QUOTA.per + SETTLE and sim.death_is_certain:
                sim.require(len(recent) < QUOTA.calls, call.run_id, "the limit is exceeded: too many starts")
                sim.require(not late, call.run_id, "the limit is exceeded: a write is still on its way")
            self._metered_starts = [*recent, sim.loop.time()]
            self._metered_writes |= {call.idempotency_key} if lingers else set()
        self._metered.append(process)
        try:
            yield
        finally:
            self._metered.remove(process)

    async def read(self, call):
        await self._travel(call)
        if self._unlucky():
            raise ConnectionError("a simulated fault")

    async def write(self, call, what, *, deduplicates=False, undoes=False):
        sim, key, process = self._sim, call.idempotency_key, call.deps
        await self._require_alive(process)
        sim.audit.sending(call)
        rivals = [rival for rival in self.callers(key) if not (rival.doubted or process.doubted)]
        sim.require(not rivals, call.run_id, f"two attempts at {what} overlap")
        self._calling[key].append(process)
        try:
            if self._unlucky():
                raise NotApplied("refused")
            if sim.random.random() < sim.weather.cuts and process.cut_off():
                await asyncio.sleep(sim.random.uniform(0, 3))
            await self._travel(call)
            self._send(call, what, deduplicates, undoes)
            if self._unlucky():
                sim.loop.call_later(SETTLE / 10, sim.step_clock_while_settling, process)
                raise ConnectionError("the answer was lost")
            await self._travel(call)
            self.land(key)
            if sim.random.random() < sim.weather.deaths * 3:
                process.kill(f"after {what} landed")
            return receipt(what)
        finally:
            self._calling[key].remove(process)

    def callers(self, key):
        return [process for process in self._calling[key] if process.alive]

    async def find(self, call):
        await self.read(call)
        if call.idempotency_key not in self.landed:
            raise NotApplied
        return receipt(self.landed[call.idempotency_key][1])

    def first_time(self, run_id, label):
        first = (run_id, label) not in self._asked
        self._asked.add((run_id, label))
        return first

    def times(self, run_id, what):
        """How often a write stands, counting the runs that this one was forked from."""
        return sum(self.standing[id_, what] for id_ in self._sim.audit.lineage(run_id))

    def land(self, key):
        for arrive in self.on_the_way.pop(key, ()):
            arrive()

    def land_all(self):
        self.settles_at.clear()
        for key in list(self.on_the_way):
            self.land(key)

    def _send(self, call, what, deduplicates, undoes):
        sim, key, run_id = self._sim, call.idempotency_key, call.run_id

        def arrive():
            if deduplicates and key in self.landed:
                return
            sim.note("undo" if undoes else "write", f"{run_id} {what}")
            if undoes:
                sim.require(self.times(run_id, what) == 1, run_id, f"{what} was undone, but did not stand")
            elif what.startswith(ORDER):
                stands = sum(count for (_, other), count in self.standing.items() if other == what)
                sim.require(not stands, run_id, f"{what} landed twice for its business key")
            else:
                sim.require(not self.times(run_id, what), run_id, f"{what} landed twice")
            self.landed[key] = run_id, what
            self.standing[run_id, what] += -1 if undoes else 1

        self.settles_at[key] = sim.loop.time() + SETTLE * 0.9
        self.on_the_way.setdefault(key, []).append(arrive)
        sim.loop.call_later(sim.random.uniform(0, SETTLE * 0.9), self.land, key)

    async def _travel(self, call):
        random = self._sim.random
        slow = self._unlucky()
        await asyncio.sleep(random.uniform(0, 4) if slow else random.choice([0, 0, 0.001, 0.01, 0.1]))
        await self._require_alive(call.deps)

    async def _require_alive(self, process):
        if not process.alive:
            await asyncio.Event().wait()

    def _unlucky(self):
        return self._sim.random.random() < self._sim.weather.flaky_tools
