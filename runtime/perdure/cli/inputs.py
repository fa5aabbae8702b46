"""From what was typed, or saved by any editor, to values."""

import json
import os
import re
import shlex
import sys
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NoReturn

from perdure import InvalidValue
from perdure.frontend import encoding

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Unreadable(InvalidValue):
    """A file that was named cannot be read."""


def value(typed: str, what: str) -> Any:
    """JSON itself, `@file`, or `-` for standard input."""
    if is_source(typed):
        return parsed(*read(typed))
    try:
        return parsed(typed, what)
    except InvalidValue as error:
        if typed.lstrip().startswith(("{", "[", '"')):
            raise
        advice = f"For text, write {as_text(typed)}; for a file, put @ before its name."
        raise InvalidValue(f"{error} {advice}") from None


def as_text(typed: str) -> str:
    """How to write it at a shell so that it can only be taken for text."""
    return shlex.quote(json.dumps(typed, ensure_ascii=False))


def record(typed: str, what: str) -> dict[str, Any]:
    """A JSON object. No object looks like a file's name, so here the `@` may be left out."""
    inline = typed in ("", "-") or typed.lstrip().startswith(("{", "[", '"', "'", "@"))
    found = value(typed if inline else f"@{typed}", what)
    if not isinstance(found, dict):
        raise InvalidValue(f'{what} takes a JSON object, such as {{"name": "value"}}, not {found!r:.60}.')
    return found


def parsed(document: str, what: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InvalidValue(f"{what} has the key {twice!r} twice. Keep one.")
        return found

    def refuse(constant: str) -> NoReturn:
        raise InvalidValue(f"{what} holds {constant}, which is not JSON. Use null or a number.")

    if not document.strip():
        raise InvalidValue(f"{what} is empty, and should hold JSON.")
    try:
        return json.loads(
            document, object_pairs_hook=unique, parse_constant=refuse, parse_float=encoding.Number.read
        )
    except InvalidValue:
        raise
    except json.JSONDecodeError as error:
        found = document[error.pos : error.pos + 20].splitlines()
        where = f"line {error.lineno}, column {error.colno}" + (f" ({found[0]!r})" if any(found[:1]) else "")
        raise InvalidValue(f"{what} is not JSON: {error.msg.removesuffix(' at')} at {where}.") from None
    except (RecursionError, ValueError):
        raise InvalidValue(f"{what} is nested too deeply, or holds too long a number.") from None


def duration(typed: str, what: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", typed.strip())):
        raise InvalidValue(
            f"{what} takes a number and a unit, such as 90s, 15m, 12h, 30d or 2w, not {typed!r}."
        )
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])


def deadline(typed: str) -> datetime | timedelta:
    """A time with no zone is the operator's own."""
    try:
        return datetime.fromisoformat(typed).astimezone() if "-" in typed else duration(typed, "--deadline")
    except (ValueError, OverflowError):
        raise InvalidValue(
            f"--deadline takes a duration such as 2h, or a time such as 2030-01-31T18:00, not {typed!r}."
        ) from None


def tags(typed: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in typed or ():
        name, _, tag = (part.strip() for part in each.partition("="))
        if found.setdefault(name, tag) != tag:
            raise InvalidValue(
                f"--tag gives {name!r} both {found[name]!r} and {tag!r}, but a run's tag has one value."
                " Keep one."
            )
    return found


def is_source(typed: str) -> bool:
    return typed == "-" or typed.startswith("@")


def read(source: str) -> tuple[str, str]:
    """The text of `@file`, or of standard input for `-`, and what to call it in an error."""
    if source == "-":
        return _decoded(sys.stdin.buffer.read(), "Standard input"), "Standard input"
    name = source.removeprefix("@")
    try:
        return _decoded(Path(os.path.expanduser(name)).read_bytes(), name), name
    except OSError as error:
        raise Unreadable(f"Cannot read the file {name!r}: {error.strerror}.") from None


def _decoded(content: bytes, what: str) -> str:
    try:
        return content.decode(json.detect_encoding(content)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidValue(f"{what} is neither UTF-8 nor UTF-16, at line {line}. Save it as UTF-8.") from None
