"""What a format adds to the one before it, said once for two uses.

A migration runs each change as SQL. A reader may not migrate, and perhaps may not even make a
temporary view, so in its queries a WITH clause stands in for each table that the migration would change.
"""

import re
from collections.abc import Iterable, Mapping, Sequence


class NewTable:
    """A table, from its columns and constraints as CREATE TABLE takes them. Until it exists, it is empty."""

    def __init__(self, table: str, *definitions: str) -> None:
        self.table, self.definitions = table, definitions

    def __str__(self) -> str:
        return f"CREATE TABLE {self.table} ({', '.join(self.definitions)})"


class NewColumn:
    """A column. Until it exists, it reads as its DEFAULT, which must end the definition, or as NULL."""

    def __init__(self, table: str, definition: str) -> None:
        self.table, self.definitions = table, (definition,)

    def __str__(self) -> str:
        return f"ALTER TABLE {self.table} ADD COLUMN {self.definitions[0]}"


Change = NewTable | NewColumn | str
"""A string is SQL that readers can do without, such as CREATE INDEX."""

# A column's name is in lower case and its type is one word. A constraint begins with a capital.
_COLUMN = re.compile(r"(?P<name>[a-z_]\w*) (?P<type>\S+)(?:.*? DEFAULT (?!AS )(?P<default>.+)|.*)", re.S)


def stand_ins(changes: Iterable[Change], schema: str, stored: Mapping[str, Sequence[str]]) -> str:
    """The WITH clause, or "" if none is needed. `stored` has the names of each table's columns."""
    added: dict[str, dict[str, str]] = {}
    for change in changes:
        if not isinstance(change, str):
            for column in filter(None, map(_COLUMN.fullmatch, change.definitions)):
                value = f"CAST({column['default'] or 'NULL'} AS {column['type']})"
                added.setdefault(change.table, {})[column["name"]] = f"{value} AS {column['name']}"
    clauses = []
    for table, columns in added.items():
        kept = [name for name in stored.get(table, ()) if name not in columns]
        source = f'FROM "{schema}".{table}' if kept else "WHERE false"
        clauses.append(
            f"{table} AS NOT MATERIALIZED (SELECT {', '.join([*kept, *columns.values()])} {source})"
        )
    return f"WITH {', '.join(clauses)}" if clauses else ""
