"""Looks at the database once the soak is over: with `doctor`, and at its rows without Perdure."""

import contextlib
import re
import sqlite3

from perdure import Runtime
from soak.jobs import SECRET, job
from support import postgres


async def damage(database, keys):
    """`keys` has only those that the rotation has not dropped, so a value under an older one is damage."""
    async with Runtime(database, keys=keys) as client:
        return [f"The doctor says: {problem}" for problem in (await client.doctor()).problems]


def leaks(setting, jobs):
    rows = _sqlite_rows(setting.file) if setting.file else _postgres_rows(setting.database)
    found = set()
    erased = {job(number).customer for number in range(jobs) if job(number).errand == "erase"}
    for table, row in rows:
        if SECRET in (text := repr(row)):
            found.add(f"The table {table} holds a job's input in plain text.")
        for customer in erased.intersection(re.findall(r"customer-\d+-tag", text)):
            found.add(f"The table {table} still holds {customer}, who was erased.")
    return sorted(found)


def _sqlite_rows(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return [(table, row) for (table,) in tables for row in db.execute(f'SELECT * FROM "{table}"')]


def _postgres_rows(url):
    tables = postgres.query(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    return [(table, row) for (table,) in tables for row in postgres.query(url, f'SELECT * FROM "{table}"')]
