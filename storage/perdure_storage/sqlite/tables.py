"""The tables, as the statements that lead from each format to the next.

A new file runs them all, so it cannot differ from a migrated one. A released format's
statements are never edited. Each statement ends with a semicolon at the end of a line.
"""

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

_FORMAT_2 = """
UPDATE tombstones SET fingerprint = '';
"""

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT = len(MIGRATIONS)
