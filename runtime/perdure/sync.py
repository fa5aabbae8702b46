"""The runtime for code with no event loop. Each method blocks on its async namesake."""

import asyncio
import builtins
import contextlib
import functools
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from perdure.client.health import Health, health
from perdure.engine.feed import Listener
from perdure.history.check import CheckReport
from perdure.run import Run
from perdure.runtime import Runtime
from perdure.schedule import Schedule
from perdure.working.memory import Memories
from perdure_storage import descriptors
from perdure_storage.errors import FORKED

P = ParamSpec("P")
R = TypeVar("R")
W = TypeVar("W")


class _Loop:
    """An event loop on a daemon thread. Nothing waits for it unless `close` is called."""

    def __init__(self) -> None:
        self.portal: BlockingPortal | None = None

    def open(self, resource: contextlib.AbstractAsyncContextManager[object]) -> None:
        """Start the loop, and keep `resource` entered on it."""
        if self.portal:
            raise RuntimeError("This runtime is open already. Share it, or make another.")
        opened: Future[BlockingPortal] = Future()
        self._closed: Future[None] = Future()

        async def host() -> None:
            async with BlockingPortal() as portal:
                try:
                    async with resource:
                        opened.set_result(portal)
                        await portal.sleep_until_stopped()
                except Exception as error:
                    (self._closed if opened.done() else opened).set_exception(error)

        self._process = os.getpid()
        with descriptors.needed("start an event loop"):
            anyio.get_available_backends()  # Imports what the loop's thread could not report failing to.
            loop = asyncio.new_event_loop()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(host())

        self._thread = threading.Thread(target=run, name="perdure", daemon=True)
        self._thread.start()
        self.portal = opened.result()

    def close(self) -> None:
        portal, self.portal = self.portal, None
        if portal and os.getpid() == self._process:
            portal.call(portal.stop)
            self._thread.join()
            if self._closed.done():
                self._closed.result()

    def call(self, function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any) -> R:
        if (portal := self.portal) is None:
            raise RuntimeError("The runtime is not open. Use it inside `with SyncRuntime(...) as runtime:`.")
        if os.getpid() != self._process:
            raise RuntimeError(FORKED)
        if threading.current_thread() is self._thread:
            raise RuntimeError(
                "This call would block the runtime's own event loop. Make it from a plain `def` tool."
            )
        return portal.call(functools.partial(function, *args, **kwargs))


class _Blocking(Generic[W]):
    def __init__(self, loop: _Loop, wrapped: W) -> None:
        self._loop = loop
        self._wrapped = wrapped


def _blocking(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Any, P], R]:
    @functools.wraps(method)
    def call(self: _Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._loop.call(method, self._wrapped, *args, **kwargs)

    return call


def _giving_run(
    method: Callable[Concatenate[Any, P], Awaitable[Any]],
) -> "Callable[Concatenate[Any, P], SyncRun]":
    @functools.wraps(method)
    def call(self: _Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> "SyncRun":
        return SyncRun(self._loop, self._loop.call(method, self._wrapped, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[R]],
) -> Callable[Concatenate[Any, P], Iterator[R]]:
    @functools.wraps(method)
    def call(self: _Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        items = method(self._wrapped, *args, **kwargs)

        async def following() -> R | None:
            return await anext(items, None)

        while (item := self._loop.call(following)) is not None:
            yield item

    return call


def _taking(
    like: Callable[P, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Give an `__init__` another class's parameters, for type checkers and for `help()`."""
    return functools.wraps(vars(like)["__init__"], assigned=())


class SyncRun(_Blocking[Run[Any]]):
    """A `Run` for code with no event loop. It has the same methods, and they block."""

    def __repr__(self) -> str:
        return f"<SyncRun {self.id!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SyncRun) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def id(self) -> str:
        """As `Run.id`."""
        return self._wrapped.id

    result = _blocking(Run.result)
    wait_idle = _blocking(Run.wait_idle)
    snapshot = _blocking(Run.snapshot)
    effects = _blocking(Run.effects)
    events = _iterating(Run.events)
    chunks = _iterating(Run.chunks)
    pause = _blocking(Run.pause)
    resume = _blocking(Run.resume)
    cancel = _blocking(Run.cancel)
    interrupt = _blocking(Run.interrupt)
    steer = _blocking(Run.steer)
    crash = _blocking(Run.crash)
    resolve = _blocking(Run.resolve)
    redrive = _blocking(Run.redrive)
    set_budget = _blocking(Run.set_budget)
    pending = _blocking(Run.pending)
    approve = _blocking(Run.approve)
    deny = _blocking(Run.deny)
    revoke = _blocking(Run.revoke)
    answer = _blocking(Run.answer)
    send = _blocking(Run.send)
    request = _blocking(Run.request)
    goal = _blocking(Run.goal)
    plan = _blocking(Run.plan)
    scratchpad = _blocking(Run.scratchpad)
    messages = _blocking(Run.messages)
    summaries = _blocking(Run.summaries)
    observations = _blocking(Run.observations)
    artifacts = _blocking(Run.artifacts)
    artifact_content = _blocking(Run.artifact_content)
    budget = _blocking(Run.budget)
    usage = _blocking(Run.usage)
    explain = _blocking(Run.explain)
    checkpoints = _blocking(Run.checkpoints)
    state_at = _blocking(Run.state_at)
    diff = _blocking(Run.diff)
    fork = _giving_run(Run.fork)
    rollback = _blocking(Run.rollback)
    replay = _blocking(Run.replay)
    export = _blocking(Run.export)
    delete = _blocking(Run.delete)


class SyncSchedule(_Blocking[Schedule]):
    """A `Schedule` for code with no event loop. It has the same attributes and methods, and they block."""

    def __repr__(self) -> str:
        return f"<SyncSchedule {self.id!r}>"

    def __getattr__(self, name: str) -> Any:
        if name not in Schedule.__annotations__:
            raise AttributeError(f"A schedule has no attribute {name!r}.")
        return getattr(self._wrapped, name)

    pause = _blocking(Schedule.pause)
    resume = _blocking(Schedule.resume)
    run_now = _giving_run(Schedule.run_now)
    delete = _blocking(Schedule.delete)


def _giving_schedule(
    method: Callable[Concatenate[Any, P], Awaitable[Schedule]],
) -> Callable[Concatenate[Any, P], SyncSchedule]:
    @functools.wraps(method)
    def call(self: _Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> SyncSchedule:
        return SyncSchedule(self._loop, self._loop.call(method, self._wrapped, *args, **kwargs))

    return call


class SyncMemories(_Blocking[Memories]):
    """`runtime.memory` for code with no event loop. It has the same methods, and they block."""

    put = _blocking(Memories.put)
    get = _blocking(Memories.get)
    delete = _blocking(Memories.delete)
    search = _blocking(Memories.search)


class SyncRuntime(_Blocking[Runtime]):
    """A `Runtime` for code with no event loop, to use in a `with` block.

    It takes the same arguments and has the same methods, which block. Runs execute on a thread of its own,
    and any thread may use it.
    """

    @_taking(Runtime)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(_Loop(), Runtime(*args, **kwargs))

    def __enter__(self) -> Self:
        self._loop.open(self._wrapped)
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.close()

    @property
    def memory(self) -> SyncMemories:
        """As `Runtime.memory`."""
        return SyncMemories(self._loop, self._wrapped.memory)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """As `Runtime.listen`. The listener is called on the runtime's own thread."""
        return self._wrapped.listen(listener)

    def check(self, *, rehearse: bool = False) -> CheckReport:
        """As `Runtime.check`. Call it without entering the `with` block, so that no run is executed."""
        if self._loop.portal:
            return self._loop.call(self._wrapped.check, rehearse=rehearse)
        return asyncio.run(self._wrapped.check(rehearse=rehearse))

    def health(self) -> Health:
        """As `Runtime.health`. A runtime that is not open says so as a problem."""
        return self._loop.call(self._wrapped.health) if self._loop.portal else asyncio.run(health(None))

    def schedules(self) -> builtins.list[SyncSchedule]:
        """As `Runtime.schedules`."""
        return [SyncSchedule(self._loop, each) for each in self._loop.call(self._wrapped.schedules)]

    schedule = _giving_schedule(Runtime.schedule)
    start = _giving_run(Runtime.start)
    get = _giving_run(Runtime.get)
    list = _blocking(Runtime.list)
    counts = _blocking(Runtime.counts)
    pending = _blocking(Runtime.pending)
    workers = _blocking(Runtime.workers)
    usage = _blocking(Runtime.usage)
    prune = _blocking(Runtime.prune)
    erase = _blocking(Runtime.erase)
    backup = _blocking(Runtime.backup)
    rekey = _blocking(Runtime.rekey)
    doctor = _blocking(Runtime.doctor)
