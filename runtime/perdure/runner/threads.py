"""Whether a task is waiting for a thread, which cancelling the task would not stop.

asyncio has no public way to ask, so this reads what the task is suspended in. What it does not recognise
counts as no thread.
"""

import asyncio
from typing import Any

from anyio import to_thread

_THREADS = (asyncio.to_thread.__code__, to_thread.run_sync.__code__)
_NAME_LOOKUPS = (asyncio.BaseEventLoop.getaddrinfo.__code__, asyncio.BaseEventLoop.getnameinfo.__code__)
"""These use a thread too, but one that changes nothing."""


def awaits_thread(future: "asyncio.Future[Any] | None") -> bool:
    if future is None or future.done():
        return False
    if isinstance(future, asyncio.Task):
        return _task_awaits_thread(future)
    if gathered := getattr(future, "_children", None):
        return any(map(awaits_thread, gathered))
    # `run_in_executor` and `wrap_future` tie their future to the thread's with a callback.
    callbacks = getattr(future, "_callbacks", None) or ()
    return any(getattr(each, "__qualname__", "").startswith("_chain_future.") for each, _ in callbacks)


def _task_awaits_thread(task: asyncio.Task[Any]) -> bool:
    awaited: Any = task.get_coro()
    while code := getattr(awaited, "cr_code", None):
        if code in _THREADS or code in _NAME_LOOKUPS:
            return code in _THREADS
        if code is asyncio.wait_for.__code__ and asyncio.isfuture(inner := awaited.cr_frame.f_locals["fut"]):
            return awaits_thread(inner)
        awaited = awaited.cr_await
    return awaits_thread(getattr(task, "_fut_waiter", None))
