"""How stores tell each other that they have written.

A transaction that notifies holds a lock on the whole server until its commit is on disk, which would make all
workers take turns. So the notification is sent after the commit, and polling makes up for one that is lost to
a crash or a broken session.
"""

import asyncio
import contextlib
import contextvars
import os
import time
from collections.abc import Awaitable, Callable

from perdure_storage.errors import StorageError
from perdure_storage.postgres.connection import Connection
from perdure_storage.sql.session import Work

PAUSE_SECONDS = 0.05
POLL_SECONDS = 1.0


class Notifier:
    """Sends notifications and receives other stores', each at most once in `PAUSE_SECONDS`."""

    def __init__(self, channel: str, read: Callable[[Work[int]], Awaitable[int]]) -> None:
        self._channel = channel
        self._read = read
        self._name = os.urandom(8).hex()
        self._heard = asyncio.Event()
        self._heard_at = 0.0
        self._owed = False
        self._announcer: asyncio.Task[None] | None = None

    async def listen(self, db: Connection) -> None:
        with db.blaming():
            await db.driver.add_listener(self._channel, self._hear)
        self._heard.set()  # Notifications may have been missed while we were not listening.

    async def wait(self) -> None:
        await asyncio.sleep(self._heard_at + PAUSE_SECONDS - time.monotonic())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._heard.wait()
        self._heard.clear()
        self._heard_at = time.monotonic()

    def announce(self) -> None:
        self._owed = True
        if self._announcer is None or self._announcer.done():
            self._announcer = asyncio.create_task(self._keep_announcing(), context=contextvars.Context())

    async def close(self) -> None:
        if self._announcer:
            self._announcer.cancel()
            await asyncio.wait([self._announcer])
        if self._owed:
            await self._notify()

    async def _keep_announcing(self) -> None:
        while self._owed:
            await self._notify()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _notify(self) -> None:
        self._owed = False
        with contextlib.suppress(StorageError):
            await self._read(lambda db: db.run("SELECT pg_notify(?, ?)", self._channel, self._name))

    def _hear(self, _connection: object, _pid: int, _channel: str, sender: object) -> None:
        if sender != self._name:
            self._heard.set()
