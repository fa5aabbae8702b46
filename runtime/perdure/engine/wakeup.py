"""Carries "look for work" from any part of the engine to the poller."""

import asyncio


class Wakeup:
    """Requests that arrive while the poller is busy are merged into one."""

    def __init__(self) -> None:
        self._wanted = asyncio.Event()
        self._letters = False
        self._strays = False

    def look(self, *, letters: bool = False, strays: bool = False) -> None:
        """Look for due runs soon. Also for our runs that have unread `letters`, or `strays` with no actor."""
        self._letters |= letters
        self._strays |= strays
        self._wanted.set()

    async def wait(self) -> tuple[bool, bool]:
        """The next request's `letters` and `strays`."""
        await self._wanted.wait()
        self._wanted.clear()
        letters, strays, self._letters, self._strays = self._letters, self._strays, False, False
        return letters, strays
