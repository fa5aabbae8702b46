"""The one boundary at which users' data enters and leaves the tables.

Every column is declared here as sealed, masked or plain, and a test fails on one that is not. SQL that
writes or reads a sealed or masked column passes the value through its declaration, and `rekey` walks
the same declarations. Without keys, values pass unchanged.

Never copy a sealed value in SQL: it is bound to its place, and its key may be on its way out.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

V = TypeVar("V", bytes, str)

DAMAGED = b"\xff altered ciphertext"
"""What an altered body reads as. No decoder accepts it, so it harms only the run that reads it."""
DAMAGED_TEXT = "(This text is damaged.)"


class Transaction(Protocol):
    """All that is needed here of a `Session`."""

    cipher: "Cipher | None"


@dataclass(frozen=True, slots=True)
class Sealed(Generic[V]):
    """A column that is encrypted, and bound to its place: the values of `key` and then of `also`."""

    table: str
    column: str
    type: type[V]
    key: tuple[str, ...]
    """The columns of a unique index."""
    also: tuple[str, ...] = ()

    def seal(self, db: Transaction, value: V | None, *place: object) -> Any:
        if db.cipher is None or value is None or (self.type is str and not value):
            return value
        bound = self.table, self.column, *place
        if isinstance(value, str):
            return db.cipher.seal(value.encode(), bound).hex()  # One word, to a search index.
        return db.cipher.seal(value, bound)

    def open(self, db: Transaction, stored: V | None, *place: object) -> Any:
        if db.cipher is None or stored is None or (self.type is str and not stored):
            return stored
        data = self.ciphertext(stored)
        if db.cipher.record.plain and not db.cipher.recognizes(data):
            return stored
        if (value := db.cipher.open(data, (self.table, self.column, *place))) is None:
            return DAMAGED_TEXT if self.type is str else DAMAGED
        return value.decode() if self.type is str else value

    def ciphertext(self, stored: object) -> bytes:
        """The stored value as bytes, or nothing if it cannot be ciphertext."""
        if isinstance(stored, bytes):
            return stored
        try:
            return bytes.fromhex(str(stored))
        except ValueError:
            return b""


@dataclass(frozen=True, slots=True)
class Masked:
    """A column of hashes that rows are looked up by. With keys, no guess can be tested against them."""

    table: str
    column: str


def mask(db: Transaction, hash_: str) -> str:
    return db.cipher.mask(hash_) if db.cipher else hash_


def unmask(db: Transaction, stored: str) -> str:
    return db.cipher.unmask(stored) if db.cipher else stored


SEALED: list[Sealed[Any]] = [
    FINGERPRINT := Sealed("runs", "fingerprint", str, ("id",)),
    MESSAGE := Sealed("runs", "message", str, ("key",)),
    PREVIEW := Sealed("runs", "preview", str, ("id",)),
    EVENT := Sealed("events", "body", bytes, ("run", "seq"), ("kind",)),
    HEAD := Sealed("heads", "body", bytes, ("run",), ("seq",)),
    LOG := Sealed("logs", "body", bytes, ("run", "log", "position")),
    COMMAND := Sealed("inbox", "body", bytes, ("run", "position")),
    REQUEST := Sealed("requests", "body", bytes, ("id",)),
    DECISION := Sealed("requests", "decision", bytes, ("id",)),
    BLOB := Sealed("blobs", "body", bytes, ("sha256",)),
    MEMORY_TEXT := Sealed("memories", "text", str, ("scope", "name")),
    MEMORY := Sealed("memories", "body", bytes, ("scope", "name")),
    ANSWER := Sealed("once_keys", "answer", bytes, ("hash",)),
    ANSWER_BLOBS := Sealed("once_keys", "blobs", str, ("hash",)),
    ANSWER_IF_PRUNED := Sealed("once_keys", "if_pruned", bytes, ("hash",)),
    SCHEDULE := Sealed("schedules", "body", bytes, ("id",)),
]

MASKED = [
    Masked("blobs", "sha256"),
    Masked("links", "sha256"),
    Masked("once_keys", "hash"),
    Masked("once_waiters", "hash"),
]

# Only ids, names, tags, times, statuses and counts belong here. An operation's id is a hash of its
# arguments, but is salted with the run's `uid`, which is stored only in sealed columns.
PLAIN = {
    "runs": "key id agent version status reason step seq owner wake_at posted urgent read deaths parent"
    " attached origin created_at updated_at ended_at tags budget steps tool_calls tokens cost_usd unpriced"
    " schedule in_doubt",
    "words": "run word of_input",  # With keys, the input's are left out, and `rekey` removes older ones.
    "totals": "key agent status runs cost_usd",
    "events": "run seq at kind",
    "heads": "run seq",
    "logs": "run log position",
    "inbox": "run position at",
    "message_ids": "run id seq",
    "requests": "key id run at approvers",
    "tags": "name value run inherited",
    "links": "run artifact",
    "tombstones": "id fingerprint at",  # The fingerprint is always empty.
    "settings": "name value",
    "memories": "key scope name at words",  # PostgreSQL derives `words` from `text` as it is stored.
    "agents": "name notifier queue",
    "limits": "name calls per concurrent",
    "permits": "key run purpose agent name scope lane state harmless lender borrowed begun_at ends_at",
    "permit_checks": "key name scope at",
    "permit_turns": "name scope lane",
    "once_keys": "run_id operation",
    "once_waiters": "run operation",
    "schedules": "id agent overlapping next_at due_at paused skipped backlog awaited reason timing tags",
    "workers": "id body",
    "perdure_format": "version",
}
