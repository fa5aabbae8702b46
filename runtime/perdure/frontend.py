"""What the command line and the inspector may use beyond the public API.

They know runs only through `Runtime` and `Run`, as an application does. What they need besides is listed
here, and an import rule keeps them from the rest of the core. None of it is public.
"""

from collections.abc import Mapping

from perdure.agents.policies import checked_roles
from perdure.client.fleet import Fleet
from perdure.history.check import extent as check_extent
from perdure.history.check import verdict as check_verdict
from perdure.history.wording import standing
from perdure.runtime import Runtime
from perdure.schedule import attributes as schedule_attributes
from perdure.stored.creation import checked_tags
from perdure.values import encoding
from perdure.values.text import choices, printable
from perdure_storage import transfer
from perdure_storage.connect import shown
from perdure_storage.keys import generate as generate_key
from perdure_storage.postgres.address import is_address

__all__ = [
    "Fleet",  # The runs that one person may see.
    "check_extent",  # What a `CheckReport` covers, in words.
    "check_verdict",  # What a `CheckReport` comes to, as a sentence.
    "checked_roles",
    "checked_tags",
    "choices",  # What to suggest for a mistyped name.
    "encoding",  # JSON that keeps every value exact.
    "fleet",
    "generate_key",  # A new encryption key.
    "is_address",  # Whether a database's name means PostgreSQL.
    "printable",  # Text that cannot steer a terminal.
    "schedule_attributes",  # A `Schedule` as plain data.
    "shown",  # A database's name without its password.
    "standing",  # A run's status, in words.
    "transfer",  # Moving a SQLite database to PostgreSQL.
]


def fleet(runtime: Runtime, tags: Mapping[str, str] | None = None) -> Fleet:
    return Fleet(runtime._engine, tags or {})
