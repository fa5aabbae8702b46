"""The tables, as the statements that lead from each format to the next.

A new file runs them all, so it cannot differ from a migrated one. A released format's
statements are never edited. Each statement ends with a semicolon at the end of a line.
"""

from perdure_storage.sql import totals
from perdure_storage.sql.tables import FINDING_INDEXES, INHERIT_TAGS, PERMIT_INDEXES, SCHEDULE_INDEXES

# Tables with bodies keep their rowid: without one, SQLite spills a row of 1 KB onto a page of its own.
_FORMAT_1 = """
CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    version INTEGER NOT NULL DEFAULT 0,
    fingerprint TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'created',
    reason TEXT,
    message TEXT,
    step TEXT NOT NULL DEFAULT '',
    seq INTEGER NOT NULL DEFAULT 0,
    owner INTEGER,
    wake_at REAL,
    posted INTEGER NOT NULL DEFAULT 0,
    urgent INTEGER NOT NULL DEFAULT 0,
    read INTEGER NOT NULL DEFAULT 0,
    deaths INTEGER NOT NULL DEFAULT 0,
    parent TEXT,
    attached INTEGER NOT NULL DEFAULT 0,
    origin TEXT,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    ended_at REAL,
    tags BLOB,
    budget BLOB,
    steps INTEGER NOT NULL DEFAULT 0,
    tool_calls INTEGER NOT NULL DEFAULT 0,
    tokens INTEGER NOT NULL DEFAULT 0,
    cost_usd REAL NOT NULL DEFAULT 0,
    unpriced INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_agent ON runs (agent);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_origin ON runs (origin) WHERE origin IS NOT NULL;
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_wake ON runs (agent, version, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_by_deaths ON runs (deaths) WHERE deaths > 0;

CREATE TABLE events (
    run INTEGER NOT NULL, seq INTEGER NOT NULL, at REAL NOT NULL, kind TEXT NOT NULL, body BLOB NOT NULL,
    UNIQUE (run, seq)
);
CREATE TABLE heads (run INTEGER PRIMARY KEY, seq INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE logs (
    run INTEGER NOT NULL, log TEXT NOT NULL, position INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (run, log, position)
);
CREATE TABLE inbox (
    run INTEGER NOT NULL, position INTEGER NOT NULL, at REAL NOT NULL, body BLOB NOT NULL,
    UNIQUE (run, position)
);
CREATE TABLE message_ids (
    run INTEGER NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, PRIMARY KEY (run, id)
) WITHOUT ROWID;
CREATE TABLE requests (
    key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, run INTEGER NOT NULL, at REAL NOT NULL,
    body BLOB NOT NULL, decision BLOB
);
CREATE INDEX requests_by_run ON requests (run);
CREATE INDEX requests_open ON requests (key) WHERE decision IS NULL;
CREATE TABLE tags (
    name TEXT NOT NULL, value TEXT NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (name, value, run)
) WITHOUT ROWID;

CREATE TABLE blobs (sha256 TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TABLE links (
    run INTEGER NOT NULL, sha256 TEXT NOT NULL, artifact INTEGER NOT NULL,
    PRIMARY KEY (run, sha256, artifact)
) WITHOUT ROWID;
CREATE INDEX links_by_blob ON links (sha256);

CREATE TABLE tombstones (id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, at REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE memories (
    key INTEGER PRIMARY KEY, scope TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL,
    body BLOB NOT NULL, at REAL NOT NULL,
    UNIQUE (scope, name)
);
CREATE VIRTUAL TABLE memory_words USING fts5 (
    text, content = memories, content_rowid = key, tokenize = 'porter unicode61'
);
CREATE TRIGGER memory_added AFTER INSERT ON memories BEGIN
    INSERT INTO memory_words (rowid, text) VALUES (new.key, new.text); END;
CREATE TRIGGER memory_removed AFTER DELETE ON memories BEGIN
    INSERT INTO memory_words (memory_words, rowid, text) VALUES ('delete', old.key, old.text); END;
CREATE TRIGGER memory_changed AFTER UPDATE ON memories BEGIN
    INSERT INTO memory_words (memory_words, rowid, text) VALUES ('delete', old.key, old.text); \
    INSERT INTO memory_words (rowid, text) VALUES (new.key, new.text); END;
"""

_ADD_TO_TOTALS = (
    "INSERT INTO totals (agent, status, runs, cost_usd)"
    " VALUES ({row}.agent, {row}.status, {sign}, {sign} * {row}.cost_usd * ({row}.parent IS NULL))"
    " ON CONFLICT (agent, status)"
    " DO UPDATE SET runs = runs + excluded.runs, cost_usd = cost_usd + excluded.cost_usd"
)
_COUNT, _UNCOUNT = _ADD_TO_TOTALS.format(row="new", sign=1), _ADD_TO_TOTALS.format(row="old", sign=-1)

_FORMAT_2 = f"""
UPDATE tombstones SET fingerprint = '';

ALTER TABLE tags ADD COLUMN inherited INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tags_by_run ON tags (run);
{INHERIT_TAGS};
ALTER TABLE requests ADD COLUMN approvers TEXT;
CREATE INDEX requests_by_role ON requests (approvers, key) WHERE decision IS NULL AND approvers IS NOT NULL;
CREATE TABLE agents (name TEXT PRIMARY KEY, notifier BLOB, queue BLOB) WITHOUT ROWID;

CREATE TABLE limits (
    name TEXT PRIMARY KEY, calls INTEGER, per REAL NOT NULL, concurrent INTEGER
) WITHOUT ROWID;
CREATE TABLE permits (
    key INTEGER PRIMARY KEY, run INTEGER, purpose TEXT NOT NULL, agent TEXT NOT NULL,
    name TEXT NOT NULL, scope TEXT NOT NULL, lane TEXT NOT NULL, state TEXT NOT NULL,
    harmless INTEGER NOT NULL, lender INTEGER, borrowed INTEGER NOT NULL DEFAULT 0,
    begun_at REAL, ends_at REAL, UNIQUE (run, purpose)
);
{PERMIT_INDEXES};
CREATE TABLE permit_checks (
    key INTEGER PRIMARY KEY, name TEXT NOT NULL, scope TEXT NOT NULL, at REAL NOT NULL
);
CREATE INDEX permit_checks_by_time ON permit_checks (at);
CREATE INDEX permit_checks_by_limit ON permit_checks (name, scope, at);
CREATE TABLE permit_turns (
    name TEXT NOT NULL, scope TEXT NOT NULL, lane TEXT NOT NULL, PRIMARY KEY (name, scope)
) WITHOUT ROWID;

CREATE TABLE once_keys (
    hash TEXT NOT NULL UNIQUE, run_id TEXT NOT NULL, operation TEXT NOT NULL,
    answer BLOB, blobs TEXT NOT NULL DEFAULT '', if_pruned BLOB NOT NULL
);
CREATE INDEX once_keys_by_run ON once_keys (run_id, operation);
CREATE TABLE once_waiters (
    hash TEXT NOT NULL, run INTEGER NOT NULL, operation TEXT NOT NULL, PRIMARY KEY (hash, run, operation)
) WITHOUT ROWID;
CREATE INDEX once_waiters_by_run ON once_waiters (run);

ALTER TABLE runs ADD COLUMN schedule TEXT;
CREATE TABLE schedules (
    id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, overlapping INTEGER NOT NULL, next_at REAL NOT NULL,
    due_at REAL, paused INTEGER NOT NULL, skipped INTEGER NOT NULL, backlog BLOB,
    awaited TEXT, reason TEXT,
    timing BLOB NOT NULL, tags BLOB NOT NULL, body BLOB NOT NULL
);
{SCHEDULE_INDEXES};

ALTER TABLE runs ADD COLUMN in_doubt INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN preview TEXT;
CREATE TABLE words (
    run INTEGER NOT NULL, word TEXT NOT NULL, of_input INTEGER NOT NULL, PRIMARY KEY (run, word)
) WITHOUT ROWID;
{FINDING_INDEXES};
CREATE TABLE totals (
    key INTEGER PRIMARY KEY, agent TEXT NOT NULL, status TEXT NOT NULL, runs INTEGER NOT NULL,
    cost_usd REAL NOT NULL, UNIQUE (agent, status)
);
{totals.FILL};
CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN {_COUNT}; END;
CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN {_UNCOUNT}; END;
CREATE TRIGGER run_changed AFTER UPDATE OF status, cost_usd, parent ON runs
    WHEN old.status <> new.status
    OR (new.parent IS NULL AND (old.cost_usd <> new.cost_usd OR old.parent IS NOT NULL))
    BEGIN {_UNCOUNT}; {_COUNT}; END;
"""

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT = len(MIGRATIONS)
