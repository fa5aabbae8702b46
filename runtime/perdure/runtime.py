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
    """Keeps runs in a database, and executes `agents` while its `async with` block lasts.

    On entering, it resumes their unfinished runs. With no agents it is a client: it reads runs, sends them
    commands, and starts them by name for others to execute.

    - `database` is a SQLite file's path, `":memory:"` or a `postgresql://` URL.
    - `deps` is what steps and tools get as `ctx.deps` and `call.deps`. It is never stored.
    - `max_active` is the most runs to execute at once. The others wait on disk.
    - `durability="process"` does without fsync. That survives a crash of the process, but not a power cut.
    - `shutdown_grace` is how long calls in flight get when the block ends.
    - `clock` takes the place of the system's clock, as in a test.
    - `create=False` refuses a database that does not exist yet.
    - `log_payloads` puts arguments and results in the log.
    - `notify` is an agent to run with a `Notice` whenever one of these agents asks a person, parks or
      fails. The choice is stored, and holds for every worker until one is given another, or `False`.
    - `keys` encrypt what is stored. By default they are those in `PERDURE_KEYS`. Put the newest first.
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
        """Start a run, and return once it is on disk.

        Give a workflow with its arguments, as `handle.bind(...)`, or an agent and its first `state`. A
        client gives the agent's name, and the state as a dict.

        The same `run_id` and input again gives the same run, so a start is safe to repeat. Other input
        raises `Conflict`, unless `if_exists="reuse"`. Without a `run_id`, the run gets a random one.
        """
        engine = self._engine
        return Run(
            engine,
            await starting.start(engine, *unbound(agent, state), run_id, goal, budget, tags, if_exists),
        )

    async def get(self, run_id: str) -> Run[Any]:
        """The run with that id. Raises `NotFound` if there is none."""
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
        """A page of the runs that match every filter, newest first. Its `cursor` gives the next page.

        - `tags` matches a run's own tags, and not those that it inherits.
        - `search` matches if each of its words starts a word in the run's id, its tags or the first
          kilobyte of its input. An encrypted input is not searched.
        - `in_doubt=True` gives the runs, ended ones too, that have a write of unknown outcome.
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
        """How many runs each agent has in each status. A status with no runs is left out.

        With `tags`, it counts only the runs that have or inherit them all.
        """
        return await listing.counts(self._engine.store, tags)

    async def pending(
        self,
        *,
        limit: int | None = None,
        tags: Tags | None = None,
        approvers: str | Iterable[str] | None = None,
    ) -> builtins.list[HumanRequest]:
        """The approvals and questions that wait for a person, oldest first.

        `tags` keeps those of the runs that have or inherit them all. `approvers` keeps those that name this
        role, or one of these.
        """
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

        `agent`, `state`, `budget` and `tags` are as for `start`. With `overlap="skip"`, a tick is skipped
        while an earlier run has not ended. After downtime, the latest `catch_up` of the missed ticks run,
        one after another.

        The same id again replaces the definition, and keeps the schedule's place and its pause. So it is
        safe to call this at every start-up.
        """
        engine, what = self._engine, unbound(agent, state)
        when = timing.checked(cron, zone, every, catch_up, self._clock.now())
        return Schedule(
            engine, await schedules.define(engine, schedule_id, *what, when, overlap, budget, tags)
        )

    async def schedules(self) -> builtins.list[Schedule]:
        """All the database's schedules, in order of their ids."""
        engine = self._engine
        return [Schedule(engine, row) for row in await engine.store.schedules()]

    async def health(self) -> Health:
        """Whether work is getting done, and if not, why. It answers within two seconds, as a probe needs."""
        return await health.health(self._running)

    async def workers(self) -> builtins.list[Worker]:
        """The live runtimes on this database that execute agents."""
        return await self._engine.store.workers()

    @property
    def memory(self) -> Memories:
        """The memories that runs share, to read and change from outside a run."""
        return Memories(self._engine.services)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Call `listener(events, commit_seconds)` after each commit of this runtime.

        It runs on the event loop, so it must be quick. Large values reach it as references.
        Returns a function that stops it.
        """
        return self._feed.listen(listener)

    async def check(self, *, rehearse: bool = False) -> CheckReport:
        """Whether these agents' code could continue their unfinished runs and schedules. It changes nothing.

        Before a deploy, call it without entering the `async with` block, so that no run is executed. A
        database that does not exist then raises `StorageError`.

        `rehearse` also runs each run's step against its record, with no tool run, to see that the step
        still asks for the writes and requests that it has made.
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
        """What all runs have spent, removed ones included.

        With `tags`, it counts only the existing runs that have or inherit them all.
        """
        return await self._engine.store.usage(checked_tags(tags))

    async def prune(self, retention: Retention, *, dry_run: bool = False) -> Pruned:
        """Remove what ended runs hold once it is older than `retention` allows, while other runs go on.

        `dry_run` counts, and removes nothing.
        """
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
        """Cancel and remove someone's runs, with their descendants, forks and notices.

        Choose the runs by `tags`, which also removes the schedules that have them, or by `run_ids`.
        `memory` names memory scopes to remove. The report's `kept` says what had to stay, and why. If this
        is interrupted, call it again.

        - `free_ids` lets the runs' ids and `once=` keys be used again. Without it, starting such an id runs
          nothing.
        - `compact` also rewrites a large SQLite file, whose unused space may otherwise keep fragments.
        - `dry_run` reports, and changes nothing.
        """
        try:
            return await erase.erase(
                self._engine, tags, run_ids, memory, free_ids=free_ids, compact=compact, dry_run=dry_run
            )
        finally:
            self._feed.nudge()

    async def backup(self, path: str | os.PathLike[str]) -> Backup:
        """Copy a SQLite database to a new file, while runs go on.

        In the copy, unfinished runs are parked and schedules are paused, since the originals may go
        further.
        """
        return await backup.backup(self._engine.store, path, self._clock.now())

    async def rekey(self) -> Rekeyed:
        """Encrypt all that is stored with the first of the `keys`, while runs go on.

        Once it has returned, the other keys can be dropped. If it is interrupted, call it again.
        """
        return await self._engine.store.rekey()

    async def doctor(self) -> Diagnosis:
        """Examine the database and every run's record for damage. It changes nothing."""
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
