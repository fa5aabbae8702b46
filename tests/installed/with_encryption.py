"""A result is read back with the key, and is nowhere in the database's files."""

import asyncio
from pathlib import Path

from kit import command, result_of, succeeds

from perdure import workflow


@workflow
async def confide() -> str:
    return "swordfish"


def stored(name):
    return b"".join(path.read_bytes() for path in Path().glob(f"{name}*") if path.is_file())


key = succeeds(command("keygen")).strip()
assert asyncio.run(result_of(confide, "secret.db", keys=[key])) == "swordfish"
assert asyncio.run(result_of(confide, "plain.db")) == "swordfish"
assert b"swordfish" in stored("plain.db")
assert b"swordfish" not in stored("secret.db")
assert "swordfish" in succeeds(command("show", "first", "--db", "secret.db", PERDURE_KEYS=key))
