"""What other code on the machine does to a SQLite database's folder."""

import contextlib
import sys
from pathlib import Path

import pytest

from support.programs import output_of, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")

_OUTSIDER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
try:
    print([db.execute(statement).fetchall() for statement in sys.argv[2:]][-1])
except sqlite3.OperationalError as error:
    print(error)
db.close()
"""


def read_folder(database):
    """As a search or an upload does. It makes this process lose its POSIX locks on every file there."""
    for file in Path(database).parent.rglob("*"):
        with contextlib.suppress(OSError):
            file.read_bytes()


def outsider(database, *statements):
    """The last statement's rows, or the error, as printed by another program that then closes the file."""
    return output_of(run_python("-S", "-c", _OUTSIDER, database, *statements)).strip()
