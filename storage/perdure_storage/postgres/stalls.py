"""Telling a slow statement from a server process that has stopped.

The system answers keepalives for a stopped process, and the server's own timeouts need it to be running.
So when an answer is late, a new session asks the server what that process is doing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from perdure_storage.postgres.wire import Wire

LOOK_SECONDS = 5.0
"""How late an answer is before the first look, and how long passes between looks."""

_ACTIVITY = "SELECT state, state_change FROM pg_stat_activity WHERE pid = $1"


async def stalled(
    waiting: Wire, pid: int, connect: Callable[[], Awaitable[Wire]], *, direct: bool, limit_seconds: float
) -> str:
    """Returns, with the reason, once the answer that `waiting` expects from `pid` should be given up."""
    deadline = time.monotonic() + limit_seconds - LOOK_SECONDS
    before = None
    while time.monotonic() < deadline:
        now = await sign_of_stall(pid, connect, direct), waiting.unsent()
        if now[0] and now == before:
            return now[0][0]
        before = now
        await asyncio.sleep(min(LOOK_SECONDS, deadline - time.monotonic()))
    return f"no answer within the answer_timeout of {limit_seconds:g} seconds"


async def sign_of_stall(
    pid: int, connect: Callable[[], Awaitable[Wire]], direct: bool
) -> tuple[str, object] | None:
    """A sign that the process is not at work, and since when. None if it is, or if there is no telling."""
    probe = None
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            probe = await connect()
            found = await probe.fetchrow(_ACTIVITY, pid)
    except TimeoutError:  # A pooler whose pool is full is as silent, and that says nothing of the server.
        return ("the server has stopped answering", None) if direct else None
    except Exception:  # Too many connections, for one.
        return None
    finally:
        if probe:
            probe.terminate()
    if found and (found["state"] or "").startswith("idle"):
        return f"server process {pid} has stopped answering", found["state_change"]
    return None
