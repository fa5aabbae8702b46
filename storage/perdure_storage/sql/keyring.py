"""Giving each transaction the cipher that the database calls for at that moment.

One setting names the database's keys. Every transaction checks it, and it changes only while no
other transaction can write. So nothing is ever stored under a key that is no longer current.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from perdure_storage.errors import StorageError
from perdure_storage.keys import VARIABLE, Key
from perdure_storage.sql.session import Session, Work

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

T = TypeVar("T")

SETTING = "coalesce((SELECT value FROM settings WHERE name = 'encryption'), '')"
"""SQL for the setting, which is empty in a database that has never had keys."""


class Keyring:
    """The keys that one store was given."""

    def __init__(self, keys: Sequence[Key], name: str) -> None:
        self.keys = keys
        self.name = name
        self.latest: Cipher | None = None
        self.locked_out = False
        """Whether the keys did not fit the setting when a transaction last read it."""

    @property
    def would_turn_on(self) -> bool:
        """Whether a write would turn encryption on, as far as we have seen."""
        return bool(self.keys) and self.latest is None

    def cipher_for(self, setting: str) -> "Cipher | None":
        if not setting:
            return None
        if not self.keys:
            raise StorageError(
                f"{self.name} is encrypted, and this process has no key. Give it in keys= or {VARIABLE}."
            )
        if (cipher := self.latest) is None or cipher.setting != setting:
            from perdure_storage.cipher import Cipher

            cipher = self.latest = Cipher(setting, self.keys, self.name)
        return cipher

    async def enter(self, db: Session, *, writing: bool = False) -> None:
        """Begin a transaction with this. The first to write with keys turns encryption on."""
        setting = await _setting(db)
        if writing and self.keys and not setting:
            from perdure_storage.sql import rekey

            await db.exclude_writers()
            setting = await _setting(db) or await rekey.turn_on(db, self.keys, self.name)
        try:
            db.cipher = self.cipher_for(setting)
        except StorageError:
            self.locked_out = True
            raise
        self.locked_out = False

    def around(self, work: Work[T], *, writing: bool = False) -> Work[T]:
        async def entered(db: Session) -> T:
            await self.enter(db, writing=writing)
            return await work(db)

        return entered


async def _setting(db: Session) -> str:
    return str((await db.rows(f"SELECT {SETTING}"))[0][0])
