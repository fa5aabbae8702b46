"""Fills a database by copying the rows of real runs with SQL, which is far quicker than running them."""

import contextlib
import os
import sqlite3

FORMAT = 2
NEW_RUN = {"key": "key + n * 1000", "run": "run + n * 1000", "id": "id || '.' || n"}
"""The columns that make a row another run's, if there are under 1,000 real ones."""


@contextlib.contextmanager
def connected(database):
    """A connection that may change Perdure's rows. No runtime may have a SQLite file open meanwhile."""
    if "://" in database:
        import psycopg

        with psycopg.connect(database, options=f"-c search_path=perdure -c perdure.format={FORMAT}") as db:
            yield db
        return
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.create_function("perdure_format", 0, lambda: FORMAT)
        db.executescript(  # With a log or a temporary file, the rows would be on the disk twice.
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -500000"
        )
        yield db
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")
    with open(database) as file:
        os.fsync(file.fileno())


def add(db, table, times, where="true", **changed):
    """Copy the rows that many times. In the expressions of `changed`, `n` counts the copies from 1."""
    columns = [column[0] for column in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
    db.execute(f"CREATE TEMP TABLE originals AS SELECT * FROM {table} WHERE {where}")
    db.execute(
        f"INSERT INTO {table} WITH RECURSIVE copies (n) AS"
        f" (SELECT 1 WHERE {times} > 0 UNION ALL SELECT n + 1 FROM copies WHERE n < {times})"
        f" SELECT {', '.join(changed.get(column, column) for column in columns)}"
        " FROM copies CROSS JOIN originals"
    )
    db.execute("DROP TABLE originals")
