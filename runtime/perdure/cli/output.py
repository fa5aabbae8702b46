"""All that the command prints goes through here, so that no stored text can steer the terminal.

Data goes to stdout: in tables on a terminal, and as tab-separated lines in a pipe. Remarks go to stderr.
"""

import contextlib
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import msgspec

from perdure.frontend import encoding, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

CELL_CHARACTERS = 120
NARROWEST_PROSE = 24
_COLOURS = {
    "green": ("completed", "succeeded", "added"),
    "cyan": ("running", "started"),
    "yellow": ("waiting_for_human", "paused", "changed"),
    "red": ("failed", "removed"),
    "bold red": ("needs_attention", "unknown"),
    "dim": ("cancelled", "compensated"),
}
_STYLES = {word: style for style, words in _COLOURS.items() for word in words}
_PASSWORD = re.compile(r"(/[^:/\s]*:)\S*(?=@)|(password\s*=\s*)(?:'(?:\\.|[^\\'])*'|[^&\s]*)", re.IGNORECASE)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")

Piece = tuple[str, str]
"""Text, and its style on a terminal."""


class Unwritable(Exception):
    """The output has nowhere to go: its disk is full, or its pipe has closed, as `head` does."""

    def __init__(self, error: OSError) -> None:
        self.error = error


class Column(NamedTuple):
    """On a terminal, a cell stays in one piece, so that it can be copied, unless it is prose."""

    title: str
    prose: bool = False
    whole: bool = False
    """Whether long prose is spared from being cut short."""
    spare: int = 0
    """A narrow terminal does without the columns that have this, the highest first."""


def on_terminal() -> bool:
    return sys.stdout.isatty()


def width() -> int:
    return shutil.get_terminal_size((120, 0)).columns


def say(*cells: object) -> None:
    write(sys.stdout, ("\t".join(map(text, cells)), ""), safe=True)


def remark(message: str, style: str = "") -> None:
    write(sys.stderr, (message, style))


def complain(message: str) -> None:
    """An error may quote what was typed, and that may be a URL in the wrong place."""
    remark("Error: " + _PASSWORD.sub(r"\1\2***", message), "red")


def write(stream: TextIO, *pieces: Piece, end: str = "\n", safe: bool = False) -> None:
    """The terminal does any wrapping, so that a long command can be copied in one piece."""
    pieces = pieces if safe else tuple((printable(piece), style) for piece, style in pieces)
    if any(style for _, style in pieces) and stream.isatty():
        from rich.text import Text

        return _render(Text.assemble(*pieces, end=end), stream, soft_wrap=True, end=end)
    try:
        return print("".join(piece for piece, _ in pieces), file=stream, end=end, flush=True)
    except OSError as error:
        raise Unwritable(error) from None


def data(value: object, *, one_line: bool = False) -> None:
    write(sys.stdout, (as_json(value, indent=None if one_line else 2), ""), safe=True)


def table(columns: Sequence[Column], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    if not (rows := list(rows)):
        if empty:
            remark(empty)
    elif on_terminal():
        _draw(columns, rows)
    else:
        for row in rows:
            say(*row)


def fields(values: Mapping[str, object]) -> None:
    """Labelled values, without the empty ones. A list takes a line for each of its items."""
    shown = {label: value for label, value in values.items() if value not in (None, "", [])}
    indent = max(map(len, shown)) + 2
    for label, value in shown.items():
        lines = [text(item) for item in (value if isinstance(value, list) else [value])]
        if on_terminal():
            lines = [part for line in lines for part in _wrapped(line, width() - indent)]
        for index, line in enumerate(lines):
            write(sys.stdout, (f"{'' if index else label:<{indent}}", "bold"), (line, _STYLES.get(line, "")))


def text(value: object) -> str:
    """Any value, on one safe line."""
    if isinstance(value, datetime):
        if on_terminal():
            with contextlib.suppress(OverflowError, ValueError):  # In this zone it is past the year 9999.
                return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return "" if value is None else printable(str(value)) if isinstance(value, str) else as_json(value)


def as_json(value: object, indent: int | None = None) -> str:
    """JSON that means the same, with whatever is not printable in escapes."""
    utf8 = (sys.stdout.encoding or "").lower().replace("-", "") == "utf8"
    plain = msgspec.to_builtins(members(value), enc_hook=_plain)
    document = json.dumps(plain, indent=indent, ensure_ascii=not utf8)
    return _BEYOND_ASCII.sub(lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], document)


def members(value: object) -> Any:
    """Perdure's own records as dicts that have every field, so that a script finds a 0 and not a gap."""
    if isinstance(value, msgspec.Struct) and type(value).__module__.startswith(("perdure.", "perdure_")):
        return {name: members(member) for name, member in msgspec.structs.asdict(value).items()}
    return [members(item) for item in value] if isinstance(value, list) else value


def brief(line: str, limit: int = CELL_CHARACTERS) -> str:
    return line if len(line) <= limit else line[: limit - 3] + "..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _plain(value: Any) -> object:
    with contextlib.suppress(ValueError):  # pydantic cannot write every model that can be stored.
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json")
    try:
        return msgspec.json.decode(encoding.write(value))
    except (TypeError, ValueError):
        return str(value)


def _wrapped(line: str, room: int) -> list[str]:
    if len(line) <= room or len(line) > 10_000 or room < NARROWEST_PROSE:
        return [line]
    return textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False) or [""]


def _draw(columns: Sequence[Column], rows: list[Sequence[object]]) -> None:
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    cells = {
        column: [brief(text(value)) if column.prose and not column.whole else text(value) for value in down]
        for column, down in zip(columns, zip(*rows, strict=True), strict=True)
    }
    needs = {
        column: min(
            NARROWEST_PROSE if column.prose else sys.maxsize, max(map(cell_len, [column.title, *down]))
        )
        for column, down in cells.items()
        if any(down)
    }
    while sum(need + 2 for need in needs.values()) - 2 > width():
        least = max(needs, key=lambda column: column.spare)
        if not least.spare:  # A table would have to break ids apart.
            return _list(cells)
        del needs[least]
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for column in needs:
        grid.add_column(column.title.upper(), no_wrap=not column.prose, overflow="fold")
    for row in zip(*(cells[column] for column in needs), strict=True):
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    return _render(grid, sys.stdout)


def _list(cells: dict[Column, list[str]]) -> None:
    for index, row in enumerate(zip(*cells.values(), strict=True)):
        if index:
            say()
        fields({column.title: cell for column, cell in zip(cells, row, strict=True)})


def _render(renderable: "RenderableType", stream: TextIO, **options: Any) -> None:
    from rich.console import Console

    Console(file=stream, width=width()).print(renderable, **options)
