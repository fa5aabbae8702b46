"""Carries "look for work" from any part of the engine to the poller."""

import asyncio


class Wakeup:
    """Requests that arrive while the poller is busy are merged into one."""

    def __init__(self) -> None:
        self._wanted = asyncio.Event()
        self._inbox = False
        self._strays = False

    def wake(self, *, inbox: bool = False, strays: bool = False) -> None:
        """Look for due runs soon. Also for our runs that have unread `inbox`, or `strays` with no actor."""
        self._inbox |= inbox
        self._strays |= strays
        self._wanted.set()

    async def wait(self) -> tuple[bool, bool]:
        """The next request's `inbox` and `strays`."""
        await self._wanted.wait()
        self._wanted.clear()
        inbox, strays, self._inbox, self._strays = self._inbox, self._strays, False, False
        return inbox, strays
