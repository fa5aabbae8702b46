"""Locks on bytes of a file that last until they are dropped or their process dies.

SQLite takes POSIX record locks, and a process loses those when any of its threads closes any
descriptor of the file, as a tool does that reads the folder. Linux's open file description
locks belong to one descriptor, and conflict with record locks, even those of their own process.
"""

import contextlib
import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import Self

from perdure_storage.sqlite import forks

if sys.platform == "linux":
    from fcntl import F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK, fcntl
else:
    F_OFD_GETLK = F_OFD_SETLK = F_RDLCK = F_SETLK = F_UNLCK = F_WRLCK = 0

    def fcntl(descriptor: int, command: int, request: bytes, /) -> bytes:
        raise OSError("this system has no open file description locks")


Identity = tuple[int, int]
"""A file's device and inode."""

DATABASE_IN_USE = 2**30 + 2, 510
"""SQLite deletes the log only when it can lock these bytes of the database for itself."""

_FLOCK = struct.Struct("hhqqi0q")


def _available() -> bool:
    try:
        with open(os.devnull, "rb") as file:
            fcntl(file.fileno(), F_OFD_GETLK, _FLOCK.pack(F_RDLCK, os.SEEK_SET, 0, 1, 0))
    except OSError:
        return False
    return True


AVAILABLE = _available()


def identity(file: str | int) -> Identity | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class _Descriptors:
    """Ours. Closing one would drop SQLite's locks, so it is kept for reuse while the file is open."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._all: dict[int, tuple[Identity | None, int]] = {}
        self._idle: set[int] = set()

    def lend(self, path: str, flags: int) -> int:
        with forks.postponed, self._mutex:
            forks.keep_from_children(self)
            wanted = identity(path), flags
            for descriptor in self._idle:
                if self._all[descriptor] == wanted:
                    self._idle.remove(descriptor)
                    return descriptor
            descriptor = os.open(path, flags)
            self._all[descriptor] = identity(descriptor), flags
            return descriptor

    def take_back(self, descriptor: int) -> None:
        with forks.postponed, self._mutex:
            self._idle.add(descriptor)
            in_use = self.open_to_others() or set()
            for unused in [each for each in self._idle if self._all[each][0] not in in_use]:
                self._idle.remove(unused)
                del self._all[unused]
                os.close(unused)

    def open_to_others(self) -> set[Identity | None] | None:
        """The files that other code in this process, such as SQLite, has open. None if we cannot tell."""
        try:
            numbers = map(int, os.listdir("/proc/self/fd"))
        except OSError:
            return None
        return {identity(number) for number in numbers if number not in self._all}

    def abandon(self) -> None:
        inherited = list(self._all)
        self._all.clear()
        self._idle.clear()
        for descriptor in inherited:
            os.close(descriptor)


descriptors = _Descriptors()


class Locks:
    """One holder's locks on one file. A length of 0 reaches to the last possible byte."""

    def __init__(self, path: str, *, writable: bool = False) -> None:
        with forks.postponed:
            self._descriptor = descriptors.lend(path, os.O_RDWR if writable else os.O_RDONLY)
            forks.keep_from_children(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def share(self, start: int, length: int = 1) -> bool:
        return self._set(F_OFD_SETLK, F_RDLCK, start, length)

    def take(self, start: int, length: int = 1) -> bool:
        return self._set(F_OFD_SETLK, F_WRLCK, start, length)

    def drop(self, start: int = 0, length: int = 0) -> None:
        self._set(F_OFD_SETLK, F_UNLCK, start, length)

    def share_record_lock(self, start: int) -> bool:
        """Take a lock of SQLite's kind. If the process holds that byte exclusively, it now shares it."""
        return self._set(F_SETLK, F_RDLCK, start, 1)

    def drop_record_lock(self, start: int) -> None:
        self._set(F_SETLK, F_UNLCK, start, 1)

    def held_by_another(self, start: int, length: int = 1) -> bool:
        """Any record lock counts as another's."""
        found = fcntl(self._descriptor, F_OFD_GETLK, _FLOCK.pack(F_WRLCK, os.SEEK_SET, start, length, 0))
        return bool(_FLOCK.unpack(found)[0] != F_UNLCK)

    def read(self, start: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, start)

    def close(self) -> None:
        if self._descriptor >= 0:
            self.drop()
            descriptor, self._descriptor = self._descriptor, -1
            descriptors.take_back(descriptor)

    def abandon(self) -> None:
        self._descriptor = -1  # To drop a lock would be to drop the parent's.

    def _set(self, command: int, kind: int, start: int, length: int) -> bool:
        try:
            fcntl(self._descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
        except (BlockingIOError, PermissionError):
            return False
        return True


def close_leaving_log(path: str, close: Callable[[], None]) -> None:
    """In a child, close an inherited connection so that SQLite never takes it for the last one."""
    with contextlib.ExitStack() as stack:
        if AVAILABLE:
            with contextlib.suppress(OSError):
                descriptor = stack.enter_context(open(path, "rb")).fileno()
                fcntl(descriptor, F_OFD_SETLK, _FLOCK.pack(F_RDLCK, os.SEEK_SET, *DATABASE_IN_USE, 0))
        close()
