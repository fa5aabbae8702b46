"""Giving a forked child none of its parent's connections and locks.

SQLite remembers, for the whole process, which locks it holds on a file. A child inherits that
memory but not the locks, so even its new connections would take none. And it does inherit our
own locks, with which it would keep a dead parent alive. So a fork waits until no thread is
inside SQLite, and the child closes what it has inherited before it does anything else.
"""

import contextlib
import os
import sys
import threading
import time
import weakref
from typing import Protocol


class Inherited(Protocol):
    def abandon(self) -> None:
        """In a child, let go of this in a way that changes nothing for the parent."""


_entering = threading.RLock()
"""Held by a thread that forks, so that no other can enter `postponed`."""
_inside: list[int] = []
_open = weakref.WeakSet[Inherited]()


class _Postponed:
    """While any thread is in `with postponed`, a fork in another waits."""

    def __enter__(self) -> None:
        with _entering:
            _inside.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        _inside.remove(threading.get_ident())


postponed = _Postponed()


def keep_from_children(resource: Inherited) -> None:
    """Call it in the same `with postponed` that opens the resource."""
    _open.add(resource)


def _wait_for_other_threads() -> None:
    _entering.acquire()
    while set(_inside) - {threading.get_ident()}:
        _entering.release()
        time.sleep(0.0005)
        _entering.acquire()


def _abandon_all() -> None:
    global _entering
    _entering = threading.RLock()
    for resource in list(_open):
        with contextlib.suppress(Exception):
            resource.abandon()
    _open.clear()


if sys.platform != "win32":
    os.register_at_fork(
        before=_wait_for_other_threads,
        after_in_parent=lambda: _entering.release(),
        after_in_child=_abandon_all,
    )
