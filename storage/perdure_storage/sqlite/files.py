"""A database's three files: whether we may use them, and whether they are still where they were.

SQLite finds the log and its index by the database's name. Under a second name, or after one
of the three has been removed, two processes would each have a log that the other cannot see.
"""

import contextlib
import os
import re
from pathlib import Path

from perdure_storage.errors import StorageError
from perdure_storage.sqlite.locks import Identity, identity


class Files:
    def __init__(self, path: str) -> None:
        self.path, self.log, self.index = path, f"{path}-wal", f"{path}-shm"
        self.folder = os.path.dirname(path)
        self.writable = _may_write(path) and (_may_write(self.folder) or _may_write(self.index))
        self.unlocked = not self.writable and not (os.path.exists(self.log) and os.path.exists(self.index))
        """Nobody has it open, and we may not make the index, so SQLite must read it with no locks."""
        self.log_bytes = 0
        """The log's size at the last call of `displaced`, which follows each commit."""
        self._first_state = self._state()
        self._folder_identity = identity(self.folder)
        self._known: dict[str, Identity | None] = {path: identity(path)}

    @classmethod
    def find(cls, path: str, *, create: bool) -> "Files":
        folder = os.path.dirname(path)
        if os.path.isdir(path):
            raise StorageError(f"{path} is a folder. Name a file, such as runs.db inside it.")
        if not os.path.isdir(folder):
            raise StorageError(f"Cannot open {path}: the folder {folder} does not exist. Create it first.")
        if not os.path.exists(path):
            if not create:
                raise StorageError(f"There is no database at {path}. Check the path.")
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        elif os.path.getsize(path) == 1:  # SQLite would take it for empty, and overwrite it.
            raise StorageError(f"{path} is not a Perdure database; check the path.")
        return cls(path)

    @property
    def uri(self) -> str:
        """What to connect to. It never creates the file."""
        if not self.unlocked:
            how = "mode=rw" if self.writable else "mode=ro"
        elif os.path.exists(self.log):
            how = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
        else:
            how = "mode=ro&immutable=1"
        return f"{Path(self.path).as_uri()}?{how}"

    def require_writable(self) -> None:
        if not self.writable:
            raise StorageError(
                f"{self.path} is read-only. Give this user the right to write to it and to its folder."
            )

    def require_one_name(self) -> None:
        """A killed process may have left commits in a log beside another name, where we cannot look."""
        if (links := os.stat(self.path).st_nlink) > 1 and not os.path.exists(self.log):
            raise StorageError(
                f"{self.path} has {links} hard links, and each name would have a log of its own."
                " Keep the name that has a -wal file beside it, if one has, and remove the others."
                " A symbolic link is safe."
            )
        if _is_mount_point(self.path):
            raise StorageError(
                f"{self.path} is mounted by itself, so its log would be kept apart from it."
                " Mount its folder instead."
            )

    def require_unchanged(self) -> None:
        """Raise if the file has changed. Call it after a read that was made with no locks."""
        if self._state() != self._first_state:
            raise StorageError(f"{self.path} is read-only to us, and another has opened it. Open it again.")

    def note_log(self) -> None:
        """Call it once SQLite has opened the log."""
        self._known |= {self.log: identity(self.log), self.index: identity(self.index)}

    def displaced(self) -> str | None:
        """One of the files that is no longer under its name, if there is one."""
        for path, known in self._known.items():
            try:
                status = os.stat(path)
            except OSError:
                return path
            if (status.st_dev, status.st_ino) != known:
                return path
            if path is self.log:
                self.log_bytes = status.st_size
        return None

    def folder_displaced(self) -> bool:
        return identity(self.folder) != self._folder_identity

    def _state(self) -> object:
        with contextlib.suppress(OSError):
            status = os.stat(self.path)
            return status.st_ino, status.st_size, status.st_mtime_ns, identity(self.log), identity(self.index)
        return None


def _may_write(path: str) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def _is_mount_point(path: str) -> bool:
    """`os.path.ismount` misses a file that is mounted from its own file system."""
    try:
        mounts = Path("/proc/self/mountinfo").read_bytes()
    except OSError:
        return False
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
    return any(line.split(b" ")[4] == escaped for line in mounts.split(b"\n") if line)
