"""Indexing the runs of format 1, for the migration: their words, previews and unknown writes.

This is the one place where a store looks into bodies. It knows only format 1's, which will never change.
"""

import contextlib
from typing import Any

import msgspec
from msgspec import Raw

from perdure_storage.sql import words
from perdure_storage.sql.session import Session

RUNS_AT_ONCE = 500

_OUTCOMES = """
SELECT run, kind, body FROM events WHERE run IN (SELECT run FROM events WHERE kind = 'effect.unknown')
AND kind IN (
    'effect.started', 'effect.succeeded', 'effect.failed', 'effect.deferred',
    'effect.unknown', 'effect.reopened'
) ORDER BY run, seq"""


class _Outcome(msgspec.Struct):
    id: str
    doubt: bool = False


_outcome = msgspec.json.Decoder(_Outcome).decode
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_DAMAGE = (ValueError, TypeError, KeyError, IndexError)
"""A damaged run is indexed as far as it can be, and must not stop the migration of the rest."""


async def fill(db: Session) -> None:
    await db.run_many("UPDATE runs SET in_doubt = 1 WHERE key = ?", [(key,) for key in await in_doubt(db)])
    after = -1
    while runs := await db.rows(
        "SELECT key, id, (SELECT body FROM events WHERE run = key AND events.seq = 1) FROM runs"
        " WHERE key > ? ORDER BY key LIMIT ?",
        *(after, RUNS_AT_ONCE),
    ):
        tags: dict[int, dict[str, str]] = {run[0]: {} for run in runs}
        sql = "SELECT run, name, value FROM tags WHERE run > ? AND run <= ?"
        for key, name, value in await db.rows(sql, after, runs[-1][0]):
            tags.setdefault(key, {})[name] = value
        entries, previews = list[Any](), []
        for key, run_id, first_event in runs:
            input_ = await _input(db, first_event)
            entries += words.rows(key, run_id, tags[key], input_)
            previews.append((words.preview(input_), key))
        await db.run_many(words.INSERT, entries)
        await db.run_many("UPDATE runs SET preview = ? WHERE key = ?", previews)
        after = runs[-1][0]


async def in_doubt(db: Session) -> set[int]:
    """The keys of the runs with a call whose latest outcome is unknown."""
    unknown: dict[tuple[int, str], bool] = {}
    for key, kind, body in await db.rows(_OUTCOMES):
        with contextlib.suppress(*_DAMAGE):
            outcome = _outcome(body)
            unknown[key, outcome.id] = kind == "effect.unknown" or outcome.doubt
    return {key for (key, _), still in unknown.items() if still}


async def _input(db: Session, first_event: bytes) -> str:
    """Nothing, if it has been pruned."""
    try:
        draft = _fields(_fields(first_event)["draft"])
        if "$blob" in draft:
            sha256 = msgspec.json.decode(draft["$blob"], type=str)
            draft = _fields((await db.rows("SELECT body FROM blobs WHERE sha256 = ?", sha256))[0][0])
        return bytes(draft["state"]).decode()
    except _DAMAGE:
        return ""
