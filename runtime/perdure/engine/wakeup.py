"""Carries "look for work" from any part of the engine to the poller."""

import asyncio


class Wakeup:
    """Requests that arrive while the poller is busy are merged into one."""

    def __init__(self) -> None:
        self._wanted = asyncio.Event()
        self._inbox = False
        self._strays = False
        self.schedules = asyncio.Event()
        """Set when a schedule may have come due, or may be due at another time than it was."""
        self.changed = asyncio.Event()
        """Set by each `wake`, and whenever a run comes to rest. The search for deadlocks clears it."""

    def wake(self, *, inbox: bool = False, strays: bool = False) -> None:
        """Ask the poller to claim the runs that are due.

        With `inbox` it also notifies the actors whose runs have unread commands. With `strays` it also starts
        an actor for each run that we own and that has none, as after a claim whose answer was lost.
        """
        self._inbox |= inbox
        self._strays |= strays
        self._wanted.set()
        self.changed.set()

    async def wait(self) -> tuple[bool, bool]:
        """Wait for a `wake`. Returns whether any since the last wait asked for `inbox`, and `strays`."""
        await self._wanted.wait()
        self._wanted.clear()
        inbox, strays, self._inbox, self._strays = self._inbox, self._strays, False, False
        return inbox, strays
