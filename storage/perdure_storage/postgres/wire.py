"""The socket under a session. An owner lives as long as it does, so it must end exactly when it should."""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import asyncpg

# Each end gives the other up after ten seconds of silence. The system answers for a process that is
# merely slow or stopped, so only a machine or a network that has gone is given up.
IDLE_SECONDS, PROBE_SECONDS, PROBES, PATIENCE_MS = 4, 2, 3, 10_000
_KEEPALIVE = {
    "TCP_KEEPIDLE": IDLE_SECONDS,
    "TCP_KEEPALIVE": IDLE_SECONDS,  # The name that macOS has for it.
    "TCP_KEEPINTVL": PROBE_SECONDS,
    "TCP_KEEPCNT": PROBES,
    "TCP_USER_TIMEOUT": PATIENCE_MS,
}

_open: "weakref.WeakSet[Wire | socket.socket]" = weakref.WeakSet()
_forks = 0

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection


class Wire(_Connection):
    """An asyncpg connection that notices a vanished server, and that a forked child does not inherit."""

    def __init__(self, protocol: Any, transport: Any, *arguments: Any, **named: Any) -> None:
        super().__init__(protocol, transport, *arguments, **named)
        self._cut = transport.abort
        self.unsent: Callable[[], int] = transport.get_write_buffer_size
        self.socket = transport.get_extra_info("socket")
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            with contextlib.suppress(AttributeError, OSError):  # Not on this system, or not TCP.
                self.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        _open.add(self)

    def fileno(self) -> int:
        return -1 if self.is_closed() else int(self.socket.fileno())

    def close_after(self, linger: Callable[[], None]) -> None:
        """Stop using the session, but let it live until `linger` returns, even if the event loop ends."""
        try:
            spare = self.socket.dup()
        except OSError:  # No descriptor is left. The others allow for an owner that outlives its session.
            self.terminate()
            return
        _open.add(spare)
        self._cut()  # Unlike `terminate`, this says no goodbye to the server.

        def wait() -> None:
            with spare:
                linger()

        threading.Thread(target=wait, daemon=True).start()


async def connect(url: str, **options: Any) -> Wire:
    """A connection that no forked child shares. If a fork happens during the handshake, connect again."""
    while True:
        forks = _forks
        connection = await asyncpg.connect(url, connection_class=Wire, **options)
        if forks == _forks:
            return connection
        connection.terminate()


def _count_fork() -> None:
    global _forks
    _forks += 1


def _disown() -> None:
    """In a forked child, replace each socket with /dev/null, since objects still hold its number."""
    for descriptor in {each.fileno() for each in _open} - {-1}:
        os.close(descriptor)  # First, since there may be no other descriptor to spare.
        if (nothing := os.open(os.devnull, os.O_RDONLY)) != descriptor:
            os.dup2(nothing, descriptor, inheritable=False)
            os.close(nothing)
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_parent=_count_fork, after_in_child=_disown)
