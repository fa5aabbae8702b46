"""The runtime that an application embeds."""

import builtins
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

from typing_extensions import TypeVar

from perdure.agents.agent import Agent
from perdure.agents.policies import require_count
from perdure.agents.registry import Registry
from perdure.agents.workflow import NO_STATE, Bound, unbound
from perdure.client import health, listing, requests, schedules, starting, watching
from perdure.client.health import Health
from perdure.core.status import Status
from perdure.engine.engine import Engine
from perdure.engine.feed import Feed, Listener
from perdure.errors import InvalidValue
from perdure.history import check
from perdure.history.check import CheckReport
from perdure.run import Run
from perdure.schedule import Schedule
from perdure.scheduling import timing
from perdure.services import Services
from perdure.stored.creation import Tags, checked_tags
from perdure.stored.notices import notifier_of
from perdure.upkeep import backup, doctor, erase, prune
from perdure.upkeep.doctor import Diagnosis
from perdure.upkeep.erase import Erased
from perdure.upkeep.prune import Pruned, Retention
from perdure.values.text import checked_name
from perdure.views import HumanRequest, Page
from perdure.working.budget import Budget
from perdure.working.goal import Goal
from perdure.working.memory import Memories
from perdure_actors import Clock, Duration, SystemClock, seconds
from perdure_storage.connect import store_for
from perdure_storage.keys import parse as parse_keys
from perdure_storage.records import Backup, Rekeyed, Usage, Worker
from perdure_storage.store import Store

S = TypeVar("S")
R = TypeVar("R", default=Any)


class Runtime:
    """Executes `agents` while its `async with` block lasts, and resumes whatever was unfinished.

    `database` is a path, ":memory:" or a postgresql:// URL. With no agents it is a client: it
    reads, sends commands, and starts runs by name for others to execute. `durability="process"`
    drops the fsync, which is safe against a crash of the process but not a power cut.

    `notify` is run with a `Notice` whenever one of these agents opens a request, parks or fails.
    That is stored, and holds for every worker until one is given another, or False.

    `keys` encrypt what is stored, and are by default those in PERDURE_KEYS. Put the newest first.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] | Store,
        *,
        agents: Iterable[Agent[Any, Any]] = (),
        deps: Any = None,
        max_active: int = 1000,
        durability: Literal["full", "process"] = "full",
        shutdown_grace: Duration = 5.0,
        clock: Clock | None = None,
        create: bool = True,
        log_payloads: bool = False,
        notify: Agent[Any, Any] | Literal[False] | None = None,
        keys: str | Iterable[str] | None = None,
    ) -> None:
        if durability not in ("full", "process"):
            raise ValueError(f'durability= is "full" or "process", not {durability!r}.')
        if not isinstance(database, str | os.PathLike) and not hasattr(database, "commit"):
            raise TypeError(f'database is a path, ":memory:" or a postgresql:// URL, not {database!r}.')
        if keys and not isinstance(database, str | os.PathLike):
            raise TypeError("keys= needs a path or a URL as the database, not a store that is made already.")
        try:
            self._keys = parse_keys(keys)
        except ValueError as error:
            raise InvalidValue(str(error)) from None
        require_count(max_active, "max_active")
        self._database, self._fsync, self._create = database, durability == "full", create
        listed = [agents] if isinstance(agents, Agent) else agents
        notifier = notify if notify is None or notify is False else notifier_of(notify)
        self._registry = Registry([*listed, *([notify] if notify else [])], notifier)
        self._deps, self._max_active, self._clock = deps, max_active, clock or SystemClock()
        self._grace_seconds = seconds(shutdown_grace, "shutdown_grace")
        self._feed = Feed(log_payloads)
        self._running: Engine | None = None

    async def __aenter__(self) -> Self:
        if self._running and not self._running.inherited:
            raise RuntimeError("This runtime is open already. Share it, or make another.")
        services = Services(self._store(create=self._create), self._clock, self._registry, self._deps)
        engine = Engine(services, self._feed, self._max_active)
        await engine.open()
        self._running = engine
        return self

    async def __aexit__(self, *_: object) -> None:
        """Stop new work, give calls in flight the grace period, and suspend the rest."""
        try:
            if not (self._running and self._running.inherited):
                await self._engine.close(self._grace_seconds)
        finally:
            self._running = None

    async def start(
        self,
        agent: Agent[S, R] | Bound[R] | str,
        state: S | Mapping[str, Any] = NO_STATE,
        *,
        run_id: str | None = None,
        goal: Goal | str | None = None,
        budget: Budget | None = None,
        tags: Tags | None = None,
        if_exists: Literal["check", "reuse"] = "check",
    ) -> Run[R]:
        """Start an agent with a state, or `handle.bind(...)`. Returns once the run is on disk.

        The same id and input again gives the same run. Other input raises `Conflict`, unless
        `if_exists="reuse"`.
        """
        engine = self._engine
        return Run(
            engine,
            await starting.start(engine, *unbound(agent, state), run_id, goal, budget, tags, if_exists),
        )

    async def get(self, run_id: str) -> Run[Any]:
        """The run with that id, or `NotFound`."""
        return Run(self._engine, (await watching.row_of(self._engine, checked_name(run_id, "A run's id"))).id)

    async def list(
        self,
        *,
        status: str | Iterable[str] | None = None,
        agent: Agent[Any, Any] | str | None = None,
        version: int | None = None,
        parent: str | None = None,
        forked_from: str | None = None,
        tags: Tags | None = None,
        limit: int = 100,
        cursor: str | None = None,
        search: str | None = None,
        in_doubt: bool | None = None,
    ) -> Page:
        """A page of the runs that match every filter, newest first.

        Each word of `search` must start a word of a run's id, its tags or the first kilobyte of its input.
        `in_doubt=True` gives the runs, ended ones too, that have a write of unknown outcome.
        """
        return await listing.page(
            self._engine.store,
            status=status,
            agent=agent,
            version=version,
            parent=parent,
            forked_from=forked_from,
            tags=tags,
            limit=limit,
            cursor=cursor,
            search=search,
            in_doubt=in_doubt,
        )

    async def counts(self, tags: Tags | None = None) -> dict[str, dict[Status, int]]:
        """Each agent's count of runs by status, with no zeros: of all runs, or of those with these tags."""
        return await listing.counts(self._engine.store, tags)

    async def pending(
        self,
        *,
        limit: int | None = None,
        tags: Tags | None = None,
        approvers: str | Iterable[str] | None = None,
    ) -> builtins.list[HumanRequest]:
        """The open requests, oldest first: all, or those of runs with these `tags`, or for these roles."""
        return await requests.pending(self._engine, None, limit, tags, approvers)

    async def schedule(
        self,
        schedule_id: str,
        agent: Agent[S, R] | Bound[R] | str,
        state: S | Mapping[str, Any] = NO_STATE,
        *,
        cron: str | None = None,
        zone: str | None = None,
        every: Duration | None = None,
        overlap: Literal["skip", "allow"] = "skip",
        catch_up: int = 1,
        budget: Budget | None = None,
        tags: Tags | None = None,
    ) -> Schedule:
        """Start one run at each tick: by a `cron` line in a `zone` (UTC by default), or `every` so often.

        The same id again replaces the definition, and keeps the schedule's place and its pause.
        `overlap="skip"` skips a tick while an earlier run has not ended. After downtime, the latest
        `catch_up` of the missed ticks run in turn.
        """
        engine, what = self._engine, unbound(agent, state)
        when = timing.checked(cron, zone, every, catch_up, self._clock.now())
        return Schedule(
            engine, await schedules.define(engine, schedule_id, *what, when, overlap, budget, tags)
        )

    async def schedules(self) -> builtins.list[Schedule]:
        """All the database's schedules, by id."""
        engine = self._engine
        return [Schedule(engine, row) for row in await engine.store.schedules()]

    async def health(self) -> Health:
        """Whether work is getting done, and if not, the `problems`. It answers within two seconds."""
        return await health.health(self._running)

    async def workers(self) -> builtins.list[Worker]:
        """The live runtimes on this database that execute agents."""
        return await self._engine.store.workers()

    @property
    def memory(self) -> Memories:
        return Memories(self._engine.services)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Call `listener(events, commit_seconds)` after each commit of this runtime.

        It runs on the event loop, so it must be quick. Large values reach it as references.
        Returns a function that stops it.
        """
        return self._feed.listen(listener)

    async def check(self, *, rehearse: bool = False) -> CheckReport:
        """Whether these agents could take each of their unfinished runs and schedules. It changes nothing.

        Call it without entering the `async with` block, and no run is touched either. Then a
        database that does not exist raises `StorageError`. With `rehearse`, each run's step is also entered
        against its journal, with no tool run, to see that it asks for its writes and requests again.
        """
        if self._running:
            return await check.check(self._engine.services, rehearse=rehearse)
        store = self._store(create=self._database == ":memory:")
        await store.open()
        try:
            services = Services(store, self._clock, self._registry, self._deps)
            return await check.check(services, rehearse=rehearse)
        finally:
            await store.close()

    async def usage(self, *, tags: Tags | None = None) -> Usage:
        """What all runs have spent, removed ones included; or the existing runs that have these tags."""
        return await self._engine.store.usage(checked_tags(tags))

    async def prune(self, retention: Retention, *, dry_run: bool = False) -> Pruned:
        """Discard what ended runs hold past its age, in small batches beside live work."""
        try:
            return await prune.prune(self._engine.store, retention, self._clock.now(), dry_run=dry_run)
        finally:
            self._feed.nudge()

    async def erase(
        self,
        *,
        tags: Tags | None = None,
        run_ids: Iterable[str] | None = None,
        memory: Iterable[str] | None = None,
        free_ids: bool = False,
        compact: bool = False,
        dry_run: bool = False,
    ) -> Erased:
        """Cancel and remove runs, with their descendants, forks and notices, and these `memory` scopes.

        Schedules with these `tags` go too. See the report's `kept` for what had to stay. If this is
        interrupted, call it again. Starting an erased run's id again runs nothing, unless `free_ids`.
        `compact` also rewrites a large SQLite file, whose unused space may otherwise keep fragments.
        """
        try:
            return await erase.erase(
                self._engine, tags, run_ids, memory, free_ids=free_ids, compact=compact, dry_run=dry_run
            )
        finally:
            self._feed.nudge()

    async def backup(self, path: str | os.PathLike[str]) -> Backup:
        """Copy a SQLite database to a new file while runs go on. In the copy, unfinished runs are parked."""
        return await backup.backup(self._engine.store, path, self._clock.now())

    async def rekey(self) -> Rekeyed:
        """Make the first key current and bring all that is stored under it, while runs go on.

        Once it has returned, the other keys can be dropped. If it is interrupted, call it again.
        """
        return await self._engine.store.rekey()

    async def doctor(self) -> Diagnosis:
        """Examine the file and every run's record for damage. It changes nothing."""
        return await doctor.doctor(self._engine.store)

    @property
    def _engine(self) -> Engine:
        if self._running is None:
            raise RuntimeError(
                "The runtime is not open. Use it inside `async with Runtime(...) as runtime:`."
            )
        return self._running.here()

    def _store(self, *, create: bool) -> Store:
        if isinstance(self._database, str | os.PathLike):
            return store_for(self._database, fsync=self._fsync, create=create, keys=self._keys)
        return self._database
