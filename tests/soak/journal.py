"""One file to which every process appends. It is the destination of the writes, and all that the audit reads.

It keeps whatever it is given, however often, in the order in which things happened.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    kind: str
    subject: str | int | None = None
    detail: str | None = None
    pid: int = 0


def receipt(what):
    return f"did {what}"


class Journal:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self._read_bytes = 0

    def note(self, kind, subject=None, detail=None):
        # A kill can cut one system call short. The line break comes first, so that no other entry suffers.
        line = "\n" + json.dumps([os.getpid(), kind, subject, detail])
        with self.path.open("ab", buffering=0) as file:
            file.write(line.encode())

    @contextlib.contextmanager
    def during(self, activity, subject=None):
        self.note("began", subject, activity)
        try:
            yield
        finally:
            self.note("ended", subject, activity)

    def write(self, what, key):
        self.note("wrote", what, key)

    def undo(self, what, key):
        self.note("undid", what, key)

    def find(self, key):
        """The receipt of the write or the compensation that had this idempotency key, or None."""
        content = self.path.read_bytes()
        if (at := content.rfind(f', "{key}"]'.encode())) < 0:
            return None
        line = content[content.rfind(b"\n", 0, at) : content.index(b"]", at) + 1]
        return receipt(_entry(line).subject)

    def news(self):
        """The entries since this process last asked."""
        with self.path.open("rb") as file:
            file.seek(self._read_bytes)
            lines = file.read().split(b"\n")
            self._read_bytes = file.tell()
        if lines[-1] and not _entry(lines[-1]):  # It may still be being written.
            self._read_bytes -= len(lines.pop())
        return [entry for line in lines if (entry := _entry(line))]


def _entry(line):
    try:
        pid, *fields = json.loads(line)
    except ValueError:
        return None
    return Entry(*fields, pid)
