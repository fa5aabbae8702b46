"""What both kinds of store know of the tables, and a table as plain rows on its way between them."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from perdure_storage.sql.session import Rows

TABLES = (
    *("runs", "events", "heads", "logs", "inbox", "message_ids", "requests", "tags"),
    *("blobs", "links", "tombstones", "settings", "memories"),
    *("agents", "limits", "permits", "permit_checks", "permit_turns", "once_keys", "once_waiters"),
    *("schedules", "words"),
)
"""Those that a copy or a backup carries over. `totals` is not among them: its triggers fill it."""
ROWS_AT_ONCE = 200

# The parts of the migration to format 2 that read the same in both databases.

INHERIT_TAGS = """
INSERT INTO tags (name, value, run, inherited)
WITH RECURSIVE handed (name, value, id, run, inherited) AS (
    SELECT t.name, t.value, r.id, r.key, 0 FROM tags t JOIN runs r ON r.key = t.run
    UNION
    SELECT h.name, h.value, c.id, c.key, 1 FROM handed h JOIN runs c
    ON c.parent = h.id OR (c.origin = h.id AND c.key > h.run)
    WHERE NOT EXISTS (SELECT 1 FROM tags own WHERE own.run = c.key AND own.name = h.name)
)
SELECT name, value, run, 1 FROM handed WHERE inherited = 1"""

PERMIT_INDEXES = """
CREATE INDEX permits_in_line ON permits (name, scope, state, lane, key);
CREATE INDEX permits_by_lender ON permits (lender) WHERE lender IS NOT NULL;
CREATE INDEX permits_of_calls ON permits (state, agent) WHERE purpose <> '';
CREATE INDEX permits_of_runs ON permits (state, agent) WHERE purpose = ''"""

SCHEDULE_INDEXES = """
CREATE INDEX schedules_by_time ON schedules (agent, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX runs_by_schedule ON runs (schedule) WHERE schedule IS NOT NULL AND ended_at IS NULL"""

FINDING_INDEXES = """
CREATE INDEX words_by_start ON words (word, run, of_input);
CREATE INDEX runs_in_doubt ON runs (key) WHERE in_doubt = 1"""


class Table(NamedTuple):
    name: str
    columns: list[str]
    pieces: AsyncIterator[Rows]
