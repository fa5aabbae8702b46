"""The names under which a removed run's id is remembered: the id itself, or after erasure only a hash."""

import hashlib


def hashed(run_id: str) -> str:
    return "erased:" + hashlib.sha256(b"perdure tombstone " + run_id.encode()).hexdigest()


def names(run_id: str) -> tuple[str, str]:
    return run_id, hashed(run_id)
