"""Who is alive: each owner holds locks that the system drops at its death.

One is on a file of its own, which also describes it. On Linux, the other is on a byte of the
database itself, so that it stays alive even if that file is removed. Reading a file drops neither.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from perdure_storage import descriptors
from perdure_storage.errors import StorageError
from perdure_storage.records import Worker
from perdure_storage.sqlite import forks, locks
from perdure_storage.sqlite.locks import Locks

RETRIES = 5

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        os.lseek(descriptor, 2**20, os.SEEK_SET)  # Past the text, which a lock would make unreadable.
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    _require_unlocked = _lock

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _require_unlocked(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # The kind that owners of format 1 hold.


def _byte(owner: int) -> int:
    return 2**62 + owner % 2**61


class Presence:
    """One owner's locks, and its view of the others'."""

    def __init__(self, database: str, worker: Worker) -> None:
        self._folder = Path(f"{database}-owners")
        self._database = database
        self._worker = worker
        self._descriptor: int | None = None
        self._on_database: Locks | None = None

    def hold(self) -> None:
        """Take the locks, if they are not held yet. It must be before the owner's name is in any row."""
        if self._on_database is None and (self._descriptor is None or self.lacks_file()):
            self.renew()

    def lacks_file(self) -> bool:
        """Whether someone has removed this owner's file."""
        return self._descriptor is not None and not self._file(self._worker.id).exists()

    def renew(self) -> None:
        try:
            with forks.postponed:
                forks.keep_from_children(self)
                self._make_file()
                if locks.AVAILABLE and self._on_database is None:
                    self._on_database = self._lock_database()
        except OSError as error:
            spent = descriptors.are_the_cause(error)
            advice = descriptors.ADVICE if spent else "Check this user's rights and the disk's space."
            raise StorageError(f"Cannot write beside {self._database}: {error}. {advice}") from None

    def _lock_database(self) -> Locks:
        held = Locks(self._database)
        if not held.share(_byte(self._worker.id)):
            held.close()
            raise OSError("another program has locked all of it")
        return held

    def _make_file(self) -> None:
        for _ in range(RETRIES):
            with contextlib.suppress(FileNotFoundError):  # A cleaner may remove what we have just made.
                return self._try_to_make_file()
        return self._try_to_make_file()

    def _try_to_make_file(self) -> None:
        # Whoever may write to the database may see who owns its runs.
        mode = os.stat(self._database).st_mode & 0o666
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(0o700)
            self._folder.chmod(mode | (mode & 0o444) >> 2)
        self._remove(self._worker.id)
        file = self._file(self._worker.id)
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            file.chmod(mode)
            _lock(descriptor)
            os.lseek(descriptor, 0, os.SEEK_SET)
            os.write(descriptor, msgspec.json.encode(self._worker))
        except OSError:
            os.close(descriptor)
            raise
        self._close_file()
        self._descriptor = descriptor

    def release(self, after: Callable[[], None] | None = None) -> None:
        if after:
            after()
        with forks.postponed:
            if self._descriptor is not None:
                self._close_file()
                self._remove(self._worker.id)
            if held := self._on_database:
                self._on_database = None
                held.close()

    def abandon(self) -> None:
        self._on_database = None
        self._close_file()

    def alive(self, owner: int) -> bool:
        if owner == self._worker.id and self._descriptor is not None:
            return True
        try:
            if self._holds_its_byte(owner):
                return True
            with contextlib.suppress(FileNotFoundError), self._file(owner).open("rb") as file:
                _require_unlocked(file.fileno())
        except OSError:
            return True  # It is locked, or we cannot tell. Take the owner for alive, so that no run gets two.
        self._remove(owner)
        return False

    def workers(self) -> list[Worker]:
        """The live owners. Clears away the files of dead ones."""
        found = []
        # A file with no text yet is not locked yet either, and must not be taken for a dead owner's.
        for name in self._names():
            with contextlib.suppress(OSError, ValueError), self._listing():
                worker = msgspec.json.decode((self._folder / name).read_bytes(), type=Worker)
                if self.alive(int(name, 16)):
                    found.append(worker)
        return found

    def _names(self) -> list[str]:
        with contextlib.suppress(OSError), self._listing():
            return os.listdir(self._folder)
        return []

    def _listing(self) -> contextlib.AbstractContextManager[None]:
        return descriptors.needed(f"list the workers of {self._database}")

    def _holds_its_byte(self, owner: int) -> bool:
        if self._on_database:
            return self._on_database.held_by_another(_byte(owner))
        if not locks.AVAILABLE:
            return False
        with Locks(self._database) as database:
            return database.held_by_another(_byte(owner))

    def _file(self, owner: int) -> Path:
        return self._folder / f"{owner:016x}"

    def _close_file(self) -> None:
        if (descriptor := self._descriptor) is not None:
            self._descriptor = None
            os.close(descriptor)

    def _remove(self, owner: int) -> None:
        with contextlib.suppress(OSError):
            self._file(owner).unlink()
