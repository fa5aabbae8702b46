"""The cryptography, all of it from the `cryptography` package. It is loaded only when there are keys.

A sealed value is `MAGIC | key id | salt | nonce | AES-256-GCM ciphertext and tag`. Its AES key is derived
with HKDF from the user's key and the salt. Each cipher draws a salt of its own, so GCM's limit of 2**32
random nonces applies to one process, and not to the life of a key.

The database also has a permanent secret, which its current key wraps. That is for what a rotation must not
change: hashes that rows are looked up by, and values kept in another database. Both use AES-SIV.
"""

import base64
import functools
import os
from collections.abc import Sequence

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from perdure_storage.errors import StorageError
from perdure_storage.keys import VARIABLE, Key
from perdure_storage.records import Encryption

MAGIC = b"\xffPE1"
_ID_BYTES, _SALT_BYTES, _NONCE_BYTES, _SECRET_BYTES = 4, 8, 12, 64
_ID_END = len(MAGIC) + _ID_BYTES
_SALT_END = _ID_END + _SALT_BYTES
_NONCE_END = _SALT_END + _NONCE_BYTES

_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # The hook is for subclasses of str.


def key_id(key: Key) -> str:
    """A name for the key that says nothing of it."""
    return _derive(key, b"id", _ID_BYTES).hex()


def first_setting(key: Key, record: Encryption) -> str:
    """The setting for a database that has had no keys, with a new permanent secret."""
    return _setting(key, record, os.urandom(_SECRET_BYTES))


class Cipher:
    """The keys that one value of the database's setting calls for."""

    def __init__(self, setting: str, keys: Sequence[Key], name: str) -> None:
        self.setting, self._name = setting, name
        self._given = {key_id(key): key for key in keys}
        try:
            text, wrapped = setting.rsplit(" ", 1)
            self.record = msgspec.json.decode(text, type=Encryption)
            self._require_keys(name)
            wrapper = AESSIV(_derive(self._given[self.record.key], b"wrap", 64))
            self._secret = wrapper.decrypt(bytes.fromhex(wrapped), [text.encode()])
        except (ValueError, InvalidTag):
            raise StorageError(f"The setting 'encryption' of {name} is damaged. Restore a backup.") from None
        self._permanent = AESSIV(self._secret)
        self._keys = {
            MAGIC + bytes.fromhex(id_): self._given[id_] for id_ in (self.record.key, *self.record.older)
        }
        self._aead = functools.lru_cache(1000)(self._derive_aead)
        self._header = MAGIC + bytes.fromhex(self.record.key) + os.urandom(_SALT_BYTES)

    def changed(self, record: Encryption) -> "Cipher":
        """The cipher for another record, with the same permanent secret."""
        setting = _setting(self._given[record.key], record, self._secret)
        return Cipher(setting, list(self._given.values()), self._name)

    def seal(self, value: bytes, place: Sequence[object]) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return self._header + nonce + self._aead(self._header).encrypt(nonce, value, _encode(place))

    def open(self, data: bytes, place: Sequence[object]) -> bytes | None:
        """None if it has been altered, or was sealed for another place."""
        if not self.recognizes(data):
            return None
        try:
            aead = self._aead(data[:_SALT_END])
            return aead.decrypt(data[_SALT_END:_NONCE_END], data[_NONCE_END:], _encode(place))
        except (ValueError, InvalidTag):
            return None

    def recognizes(self, data: bytes) -> bool:
        return data[:_ID_END] in self._keys

    def is_current(self, data: bytes) -> bool:
        return data[:_ID_END] == self._header[:_ID_END]

    def mask(self, hash_: str) -> str:
        """The same hash always gives the same text."""
        return base64.urlsafe_b64encode(self._permanent.encrypt(f"#{hash_}".encode(), [b"mask"])).decode()

    def unmask(self, stored: str) -> str:
        """One that has been altered is returned as it is, and so names nothing."""
        try:
            return self._permanent.decrypt(base64.urlsafe_b64decode(stored), [b"mask"])[1:].decode()
        except (ValueError, InvalidTag):
            return stored

    def seal_outside(self, value: bytes, place: str) -> bytes:
        """For a value kept where `rekey` cannot reach it."""
        return MAGIC + self._permanent.encrypt(value, [b"outside", place.encode()])

    def open_outside(self, data: bytes, place: str) -> bytes | None:
        """None if it has been altered. JSON that was stored before there were keys is returned as it is."""
        if not data.startswith(MAGIC):
            return data
        try:
            return self._permanent.decrypt(data[len(MAGIC) :], [b"outside", place.encode()])
        except (ValueError, InvalidTag):
            return None

    def _derive_aead(self, header: bytes) -> AESGCM:
        return AESGCM(_derive(self._keys[header[:_ID_END]], b"seal" + header, 32))

    def _require_keys(self, name: str) -> None:
        advice = f"Add it to keys= or {VARIABLE}."
        if self.record.key not in self._given:
            raise StorageError(f"{name} is encrypted, and this process lacks its current key. {advice}")
        if not self._given.keys() >= set(self.record.older):
            raise StorageError(
                f"{name} needs an older key until `perdure rekey` has finished, and this process lacks it."
                f" {advice}"
            )


def _setting(key: Key, record: Encryption, secret: bytes) -> str:
    """The record and the wrapped secret. The wrapping authenticates the record."""
    text = _encode(record)
    return f"{text.decode()} {AESSIV(_derive(key, b'wrap', 64)).encrypt(secret, [text]).hex()}"


def _derive(key: Key, purpose: bytes, length: int) -> bytes:
    return HKDF(SHA256(), length, None, b"perdure " + purpose).derive(key.material)
