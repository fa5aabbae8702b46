"""Noticing commits, cheaply enough to do it many times a second for ever."""

import sqlite3

from perdure_storage.sqlite import forks
from perdure_storage.sqlite.connection import blame, connect
from perdure_storage.sqlite.files import Files


class Poll:
    """Queries on the event loop's thread, since that takes microseconds, far less than a hop to another."""

    def __init__(self, files: Files) -> None:
        try:
            self._db = connect(files, patient=False)
        except sqlite3.Error as error:
            raise blame(error, files.path) from None

    def version(self) -> object:
        """Equal to an earlier one only if no other connection has committed since."""
        try:
            with forks.postponed:
                return self._db.execute("PRAGMA data_version").fetchall()
        except sqlite3.Error:
            return object()

    def close(self) -> None:
        self._db.close()
