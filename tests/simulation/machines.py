"""Processes that die, on a real SQLite file whose reads and commits are slow, fail, or fail to answer."""

import asyncio
import contextvars
import functools
import sqlite3

import msgspec

from perdure import Runtime, StorageError
from perdure_actors import SystemClock
from perdure_storage.sql.batch import Batcher
from perdure_storage.sqlite import SqliteStore
from perdure_storage.sqlite.connection import Connection
from perdure_storage.sqlite.presence import Presence
from simulation.programs import herald, interpreter

_speaker = contextvars.ContextVar("the owner that a transaction was asked of")


class _Inline(Connection):
    """Runs on the loop, where a thread would make the schedule a matter of luck."""

    def __init__(self, process, writes):
        self._process, self._sim, self._writes = process, process.sim, writes
        self._name, self._closed = str(self._sim.path), False
        self._turn = asyncio.Lock()
        self._db = sqlite3.connect(self._name, isolation_level=None)

    async def close(self):
        self._closed = True
        self._db.close()

    async def call(self, function):
        async with self._turn:
            await self._hazard("before")
            self._process.store.require_session()
            before = self._db.total_changes
            result = function(self._db)
            if self._db.total_changes != before:
                self._sim.audit.transaction(self._process)
            await self._hazard("after")
            return result

    async def _hazard(self, when):
        sim, process, random = self._sim, self._process, self._sim.random
        weather = sim.weather
        stalls = random.random() < weather.stalls
        await asyncio.sleep(random.uniform(0, 1.5) if stalls else random.expovariate(1 / weather.latency))
        if self._writes and process.runtime and random.random() < weather.deaths:
            process.kill(f"{when} a commit")
        if self._closed or not process.alive:
            raise StorageError("the process has died")
        odds = weather.failed_commits if self._writes else weather.failed_reads
        if sim.loop.time() < sim.outage_ends or random.random() < odds:
            sim.note("fault", f"{process} {when} a {'commit' if self._writes else 'read'}")
            raise StorageError("a simulated fault")


class _Store(SqliteStore):
    def __init__(self, process):
        super().__init__(process.sim.path, fsync=False)
        self._process = process
        self.death_is_certain = process.sim.death_is_certain
        self.lost = False

    async def open(self, agents=()):
        await super().open(agents)
        self._batcher = Batcher(functools.partial(self._transact_as, self._owner))

    def lose_session(self, unnoticed_seconds):
        """As on PostgreSQL: it is taken for dead while it lives, and comes back under a new name."""
        if not self.lost:
            self.lost = True
            self._presence.release()
            self._process.sim.loop.call_later(unnoticed_seconds, self._begin_anew)

    def _begin_anew(self):
        if self._connections:
            self.lost, self._owner = False, self._process.sim.random.getrandbits(62)
            self._worker = msgspec.structs.replace(self._worker, id=self._owner)
            self._presence = Presence(self.path, self._worker)
            self._presence.hold()
            self._batcher = Batcher(functools.partial(self._transact_as, self._owner))

    async def _transact_as(self, owner, jobs):
        _speaker.set(owner)
        return await self._transact(jobs)

    def require_session(self):
        if (owner := _speaker.get(None)) and (self.lost or owner != self._owner):
            raise StorageError("the session was lost")

    async def _connect(self):
        self._connections.append(_Inline(self._process, writes=not self._connections))
        return self._connections[-1]

    def _prepare(self, db):
        db.execute("PRAGMA synchronous = OFF")
        super()._prepare(db)
        db.execute("PRAGMA synchronous = OFF")


class _WrongClock(SystemClock):
    def __init__(self, error):
        self._error = error

    def now(self):
        return super().now() + self._error

    async def sleep_until(self, moment):
        await super().sleep_until(moment - self._error)


class Process:
    """One life of a runtime. It is also that runtime's `deps`, so the world knows who calls it."""

    def __init__(self, sim, name, role):
        self.sim, self.name, self.version = sim, name, sim.version
        self.agents = [interpreter, sim.delegates[self.version]] if role == "worker" else []
        self.store = _Store(self)
        self.alive = True
        self.doubted = False
        """Whether it has ever been taken for dead."""
        self.runtime = None
        """Set while it takes commands."""
        self._ending = sim.loop.create_future()

    def __str__(self):
        return self.name

    def kill(self, where):
        if self.alive:
            self.sim.note("death", f"{self} {where}")
            self.alive, self.runtime = False, None
            self.stop()

    def cut_off(self):
        """Whether it could be done: not where death is certain, nor while timeouts lag a clock's jump."""
        sim = self.sim
        if sim.death_is_certain or sim.since(sim.last_jump) < 1.1:
            return False
        sim.note("cut", self.name)
        self.doubted, sim.last_cut = True, sim.loop.time()
        self.store.lose_session(sim.random.choice([0, 0.1, 3, 3]))
        return True

    def stop(self):
        if not self._ending.done():
            self._ending.set_result(None)

    async def live(self):
        random = self.sim.random
        runtime = Runtime(
            self.store,
            agents=self.agents,
            deps=self,
            notify=herald if self.agents and self.sim.service else None,
            clock=None if self.agents else _WrongClock(self.sim.weather.client_clock_error),
            max_active=random.choice([1, 2, 3, 100, 100, 100]),
            shutdown_grace=random.choice([0, 0.05, 5]),
        )
        try:
            await runtime.__aenter__()
        except StorageError:
            self.alive = False
            return
        runtime.listen(lambda events, _: self.sim.audit.published(events))
        self.runtime, engine = runtime, runtime._engine
        await self._ending
        self.runtime = None
        if self.alive:
            self.sim.note("shutdown", self.name)
            await runtime.__aexit__()
        else:
            await engine.kill()
        self.alive = False
