"""The index that finds a run by the starts of the words in its id, its tags and its input.

It is a plain table and no full-text index, so both databases agree on what a word is, and a deleted
word leaves no copy in a segment that has yet to be merged. It is written once, as a run is created.
"""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence

from perdure_storage.records import INDEXED_CHARACTERS
from perdure_storage.sql.session import Session
from perdure_storage.sql.tables import ROWS_AT_ONCE

PREVIEW_CHARACTERS = 120
WORD_CHARACTERS = 40
"""Longer words are cut to this, in the index and in a search alike."""

INSERT = "INSERT INTO words (run, word, of_input) VALUES (?, ?, ?)"

_WORD = re.compile(r"[^\W_]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)")
_LAST_CHARACTER = "\U0010ffff"


def split(text: str) -> list[str]:
    """The distinct runs of letters and digits, without case or accents."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return list(dict.fromkeys(word[:WORD_CHARACTERS] for word in _WORD.findall(plain)))


def rows(key: int, run_id: str, tags: Mapping[str, str], input_: str) -> list[tuple[int, str, int]]:
    """For `INSERT`. The input is JSON."""
    found = dict.fromkeys(split(_ESCAPE.sub(" ", input_[:INDEXED_CHARACTERS])), 1)
    found |= dict.fromkeys(split(" ".join([run_id, *itertools.chain(*tags.items())])), 0)
    return [(key, word, of_input) for word, of_input in found.items()]


def preview(input_: str) -> str | None:
    cut = len(input_) > PREVIEW_CHARACTERS
    return f"{input_[: PREVIEW_CHARACTERS - 1]}…" if cut else input_ or None


async def forget_input(db: Session, key: int) -> None:
    await db.run("DELETE FROM words WHERE run = ? AND of_input = 1", key)
    await db.run("UPDATE runs SET preview = NULL WHERE key = ?", key)


async def forget_inputs(db: Session, after: int) -> int | None:
    """Remove the input's words for some runs past a key, and return the last key, or None at the end."""
    sql = "SELECT max(key) FROM (SELECT key FROM runs WHERE key > ? ORDER BY key LIMIT ?) page"
    last: int | None = (await db.rows(sql, after, ROWS_AT_ONCE))[0][0]
    if last is not None:
        await db.run("DELETE FROM words WHERE run > ? AND run <= ? AND of_input = 1", after, last)
    return last


async def rarest(db: Session, starts: Sequence[str], under: int) -> str | None:
    """The start with the fewest entries, if any has so few."""
    best, least = None, under
    for start in starts:
        query, values = matching(db, start)
        [(count,)] = await db.rows(f"SELECT count(*) FROM ({query} LIMIT ?) some_", *values, least)
        if count < least:
            best, least = start, count
    return best


def matching(db: Session, start: str) -> tuple[str, list[str]]:
    """A query for the keys of the runs that have a word with this start, and its parameters."""
    sql = "SELECT w.run FROM words w WHERE w.word >= ? AND w.word < ?"
    return sql + (" AND w.of_input = 0" if db.cipher else ""), [start, start + _LAST_CHARACTER]


def has(db: Session, start: str) -> tuple[str, list[str]]:
    """The same as a condition on a row of `runs`. With OFFSET, PostgreSQL probes for each row."""
    query, values = matching(db, start)
    return f"EXISTS ({query} AND w.run = runs.key LIMIT 1 OFFSET 0)", values
