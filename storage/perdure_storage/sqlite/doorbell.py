"""Tells the other processes on this machine that we have committed, sooner than their next poll would.

Each store binds one of a few numbered datagram sockets, named after the database's inode. They are in Linux's
abstract namespace, and so leave no file behind. A ring carries no data and only hurries the poll. So nothing
is lost where it is not heard: on another system, in a container with its own network, or past `SLOTS` stores.
"""

import asyncio
import contextlib
import socket
import sys

from perdure_storage.sqlite import forks
from perdure_storage.sqlite.locks import identity

SLOTS = 32
PAUSE_SECONDS = 0.02
"""How often an eager store answers rings that keep coming."""
BURST = 10
"""How many it first answers with no pause."""


class Doorbell:
    def __init__(self, database: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._peers: set[bytes] = set()
        self._listening = False
        self._ready_at = self._pause = 0.0
        self._waiter: asyncio.Future[None] | None = None
        file = identity(database) if sys.platform == "linux" else None
        self._names = [b"\0perdure %d %d %d" % (*file, slot) for slot in range(SLOTS)] if file else []
        if self._names:
            with contextlib.suppress(Exception):  # A sandbox that forbids sockets may raise anything.
                self._join()

    def ring(self) -> None:
        if not self._socket:
            return
        for peer in tuple(self._peers):
            try:
                self._socket.sendto(b"!", peer)
            except BlockingIOError:
                pass  # It has rings enough to answer.
            except OSError:
                self._peers.remove(peer)

    async def wait(self, seconds: float, *, eager: bool) -> None:
        """Return at the next ring, or after `seconds`.

        Unless `eager`, rings that keep coming are answered only once in `seconds`, so that a busy neighbour
        costs an idle store no more than polling does.
        """
        deadline, self._pause = self._loop.time() + seconds, PAUSE_SECONDS if eager else seconds
        if self._socket and not self._listening:
            if (pause := self._ready_at - self._loop.time()) > 0:
                await asyncio.sleep(pause)
            if self._socket:
                self._loop.add_reader(self._socket.fileno(), self._hear, self._socket)
                self._listening = True
        self._waiter = waiter = self._loop.create_future()
        timer = self._loop.call_at(deadline, self._wake)
        try:
            await waiter
        finally:
            timer.cancel()

    def close(self) -> None:
        self._stop_listening()
        self.abandon()

    def abandon(self) -> None:
        """A forked child shares its parent's selector, so it must not touch the loop."""
        if bell := self._socket:
            self._socket, self._listening = None, False
            bell.close()

    def _join(self) -> None:
        """Take the first free name, and ring all the others, so that they and we learn of each other."""
        with forks.postponed:
            self._socket = bell = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            forks.keep_from_children(self)
        bell.setblocking(False)
        for name in self._names:
            with contextlib.suppress(OSError):
                bell.bind(name)
                self._peers = set(self._names) - {name}
                return self.ring()
        return self.abandon()

    def _hear(self, bell: socket.socket) -> None:
        """Leave the rings unread if nobody waits, so that they end the next wait at once."""
        self._stop_listening()
        if self._waiter is None or self._waiter.done():
            return
        with contextlib.suppress(OSError):
            for _ in range(1000):
                if (peer := bell.recvfrom(1)[1]) in self._names:
                    self._peers.add(peer)
        self._ready_at = max(self._ready_at, self._loop.time() - BURST * PAUSE_SECONDS) + self._pause
        self._wake()

    def _stop_listening(self) -> None:
        if self._socket and self._listening:
            self._loop.remove_reader(self._socket.fileno())
            self._listening = False

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
