"""Storing a batch of commits in a few statements, each with many rows.

`executemany` gives up the GIL at every row, and may wait 5 ms each time to get it back from a busy loop.
"""

import functools
import itertools
import sqlite3

from perdure_storage.sql.session import Rows, marks

MAX_ROWS = 256
"""A statement's number of rows is a power of two up to this, so that SQLite prepares few statements."""

# NOT INDEXED leaves the query planner only the primary key. Newer ones would walk all of an owner's runs.
_ADVANCE = (
    "UPDATE runs NOT INDEXED SET seq = column1, updated_at = coalesce(column2, updated_at), step = column3,"
    " steps = steps + column4, tool_calls = tool_calls + column5, tokens = tokens + column6,"
    " cost_usd = cost_usd + column7, unpriced = unpriced + column8 FROM (VALUES {})"
    " WHERE key = column9 AND seq = column10 AND owner = column11"
    " AND urgent <= column12 AND posted <= column13"
)
_EVENTS = "INSERT INTO events (run, seq, at, kind, body) VALUES {}"
_LOGS = "INSERT INTO logs (run, log, position, body) VALUES {}"
_HEADS = (
    "INSERT INTO heads (run, seq, body) VALUES {}"
    " ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, body = excluded.body"
)


def append(cursor: sqlite3.Cursor, runs: Rows, events: Rows, logs: Rows, heads: Rows) -> bool:
    """See `Session.append`."""
    if _write(cursor, _ADVANCE, runs) != len(runs):
        return False
    for template, rows in ((_EVENTS, events), (_LOGS, logs), (_HEADS, heads)):
        if rows:
            _write(cursor, template, rows)
    return True


def _write(cursor: sqlite3.Cursor, template: str, rows: Rows) -> int:
    """Returns how many rows changed."""
    done = changed = 0
    while left := len(rows) - done:
        count = min(1 << (left.bit_length() - 1), MAX_ROWS)
        parameters = [*itertools.chain.from_iterable(rows[done : done + count])]
        changed += cursor.execute(_statement(template, count, len(rows[0])), parameters).rowcount
        done += count
    return changed


@functools.cache
def _statement(template: str, rows: int, columns: int) -> str:
    return template.format(", ".join([f"({marks(range(columns))})"] * rows))
