"""Small helpers for tasks, threads and timers."""

import asyncio
import contextlib
import contextvars
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from perdure_actors import Clock

T = TypeVar("T")


class Tasks:
    """The tasks that run users' code. They are plain asyncio tasks, so that a `finally` can await."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        """Kept at hand, since before Python 3.12 asking for it costs a system call."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._bare = contextvars.Context()
        self.closed = False
        self.finishing: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        """Short tasks that `close` waits for before it cancels them."""
        self.unstoppable: set[threading.Event] = set()
        """For each write that is running in a thread, what will be set when it has ended."""
        self.writing: dict[str, str] = {}
        """For the id of each write that is being attempted, its run's, even if that is no longer ours."""

    def start(
        self, work: Coroutine[Any, Any, T], context: contextvars.Context | None = None
    ) -> asyncio.Task[T]:
        task = self.loop.create_task(work, context=context or contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard, context=self._bare)
        return task

    def in_thread(
        self, function: Callable[[], T], *, writing: bool
    ) -> asyncio.Future[tuple[T, None] | tuple[None, BaseException]]:
        """Run `function` on a thread of its own, which takes no slot of the host's and never blocks exit."""
        ended: asyncio.Future[Any] = self.loop.create_future()
        returned = threading.Event()

        def finish(outcome: object) -> None:
            self.unstoppable.discard(returned)
            if not ended.done():
                ended.set_result(outcome)

        def work() -> None:
            try:
                outcome: object = function(), None
            except BaseException as error:
                outcome = None, error
            returned.set()
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(finish, outcome)

        thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
        thread.start()
        if writing:
            self.unstoppable.add(returned)
        return ended

    def spare(self, task: asyncio.Task[tuple[Any, BaseException | None]]) -> None:
        """Let a write that awaits a thread of its own outlive the runtime."""
        self._tasks.discard(task)
        self.unstoppable.add(returned := threading.Event())

        def finish(_: object) -> None:
            # After a cancel, the thread may still run.
            if not isinstance(task.result()[1], asyncio.CancelledError):
                returned.set()

        task.add_done_callback(finish)

    async def close(self, patience: float) -> None:
        self.closed = True
        for task in self._tasks:
            if not (task.cancelling() or task in self.finishing):
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=patience)
        for task in self.finishing:
            task.cancel()


class Alarm:
    """Calls a function at a time that can be changed."""

    def __init__(self, clock: Clock, ring: Callable[[], object]) -> None:
        self._clock = clock
        self._ring = ring
        self._when: float | None = None
        self.armed: asyncio.Task[None] | None = None

    def set(self, when: float | None) -> None:
        if when == self._when:
            return
        if self.armed:
            self.armed.cancel()
        self._when = when
        self.armed = None if when is None else asyncio.create_task(self._wait(when))

    async def _wait(self, when: float) -> None:
        await self._clock.sleep_until(when)
        self._when = self.armed = None
        self._ring()
