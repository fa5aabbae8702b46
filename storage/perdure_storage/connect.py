"""From what a user typed to a store."""

import importlib.util
import os
import re
from collections.abc import Sequence

from perdure_storage.descriptors import require_descriptor
from perdure_storage.errors import StorageError
from perdure_storage.keys import Key
from perdure_storage.postgres.address import Address, is_address, unquoted
from perdure_storage.sqlite import SqliteStore
from perdure_storage.store import Store

_CHOICES = 'Give a path, ":memory:" or a postgresql:// URL.'
# A login before any folder, or a password among other settings.
_SECRET = re.compile(r"^[^/\\]*:[^/\\]*@|(?i:\b(?:ssl)?password|\bpwd)\s*=")


def store_for(
    database: str | os.PathLike[str], *, fsync: bool = True, create: bool = True, keys: Sequence[Key] = ()
) -> Store:
    """An unopened store for a path, ":memory:", a postgresql:// URL or a libpq keyword string."""
    name = os.fspath(database)
    if not _is_postgres(name):
        return SqliteStore(name, fsync=fsync, create=create, keys=keys)
    require_driver()
    from perdure_storage.postgres.store import PostgresStore

    return PostgresStore(Address(name), fsync=fsync, create=create, keys=keys)


def shown(database: str | os.PathLike[str]) -> str:
    """The database's name for a log, an error or a page: never with a password."""
    name = os.fspath(database)
    if is_address(name):
        return str(Address(name))
    return "(a name that may hold a password)" if _SECRET.search(name) or re.search("://.*@", name) else name


def require_driver() -> None:
    require_descriptor("load the PostgreSQL driver")
    if importlib.util.find_spec("asyncpg") is None:
        raise StorageError("PostgreSQL needs the asyncpg package. Install Perdure with its extra `postgres`.")


def _is_postgres(name: str) -> bool:
    """Whether the name means PostgreSQL rather than a path. Raises if it is neither, so no file is made."""
    is_file = "://" not in name and os.path.isfile(os.path.expanduser(name))
    if is_address(name):
        if is_file:  # It may hold runs, which must not be started again on the server.
            raise StorageError(
                "A file here is named after the PostgreSQL connection string: an older Perdure took it for"
                " a path. Rename the file, and move its runs to the server with `perdure copy`."
            )
        return True
    if not is_file and (mistake := _mistake(name)):
        raise StorageError(mistake)
    return False


def _mistake(name: str) -> str | None:
    """Why this is no path. It quotes nothing that may be a password."""
    bare = unquoted(name)
    if not bare:
        return f"An empty string names no database. {_CHOICES}"
    if bare == name and ":" not in name and "=" not in name:  # An ordinary path needs no pattern compiled.
        return None
    if bare.lower().startswith("jdbc:"):
        return f"A JDBC URL names no database here. Remove jdbc: and JDBC's own parameters. {_CHOICES}"
    if re.match(r"(?i)sqlite3?(\+\w+)?:/", bare):
        return "A sqlite:// URL names no database here. Give the path alone: runs.db for sqlite:///runs.db."
    if scheme := re.match(r"[\w+.-]+://", bare):
        return f"A {scheme[0]} URL names no database. {_CHOICES}"
    if "://" in bare:
        return f"The database's name has other text before a URL, or a stray quote. {_CHOICES}"
    if _SECRET.search(bare) or re.match(r"(?i)(host|server|data source)\s*=[^/]*;", bare):
        return f"The database's name looks like a mistyped URL or another driver's settings. {_CHOICES}"
    if bare != name:
        return f"The path {name!r} has quotes or whitespace around it. Remove them."
    return None
