"""Encryption keys, from the text that users keep them as. No message here quotes one."""

import base64
import importlib.util
import os
import re
from collections.abc import Iterable

VARIABLE = "PERDURE_KEYS"
KEY_BYTES = 32


class Key:
    """Holds the bytes, so that no `repr` of what holds a key shows them."""

    __slots__ = ("material",)

    def __init__(self, material: bytes) -> None:
        self.material = material


def generate() -> str:
    return base64.urlsafe_b64encode(os.urandom(KEY_BYTES)).decode()


def parse(given: str | Iterable[str] | None) -> list[Key]:
    """The keys given, or with None those in the environment. Raises ValueError."""
    source = VARIABLE if given is None else "keys="
    if given is None:
        given = os.environ.get(VARIABLE) or []
    if isinstance(given, bytes) or not isinstance(given, Iterable) or isinstance(given, set | frozenset):
        raise ValueError(f"keys= takes a list of keys, the newest first, not {type(given).__name__}.")
    keys = []
    for number, text in enumerate(given.split(",") if isinstance(given, str) else given, 1):
        if not isinstance(text, str) or not (found := re.fullmatch(r"\s*([\w-]{43})=?\s*", text, re.ASCII)):
            raise ValueError(
                f"Key {number} of {source} is not {KEY_BYTES} bytes as URL-safe base64 text."
                " Make one with `perdure keygen`."
            )
        keys.append(Key(base64.urlsafe_b64decode(f"{found[1]}=")))
    if keys and importlib.util.find_spec("cryptography") is None:
        raise ValueError(
            f"{source} needs the package cryptography. Install Perdure with its extra `encryption`."
        )
    return keys
