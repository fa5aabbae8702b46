"""Rows that a frozen process has locked, and the jobs to refuse so that the others can commit.

A store has one session for all its commits, so one job that waits for a row keeps every other waiting. We
wait once, for `lock_timeout`. From then on, until the row is free, jobs that need it fail at once.
"""

import asyncio
import contextlib
from collections.abc import Sequence

from perdure_storage.postgres.locks import WANTED, Wanted
from perdure_storage.sql.batch import Job
from perdure_storage.sql.session import Session

SECOND_LOOK_SECONDS = 0.2
"""Long enough for a transaction that is not frozen to end."""

_LOCKED = (
    f"SELECT key, id, (SELECT key FROM runs WHERE id = r.parent) FROM runs r WHERE {WANTED}"
    " AND NOT EXISTS (SELECT FROM runs WHERE key = r.key FOR UPDATE SKIP LOCKED)"
)


class HeldRows:
    """True while any row is known to be held."""

    def __init__(self) -> None:
        self._rows: set[tuple[int, str, int | None]] = set()
        """Each one's key, id and parent's key."""

    def __bool__(self) -> bool:
        return bool(self._rows)

    async def look(self, db: Session, jobs: Sequence[Job]) -> bool:
        """Forget the rows that are free again, and say whether more that these jobs need are held."""
        known, wanted = self._rows, Wanted.by(jobs)
        wanted.keys.update(key for key, _, _ in known)
        with contextlib.suppress(ValueError):  # An id that cannot even be sent fails its own job later.
            found = await _locked(db, wanted)
            if found - known:
                await asyncio.sleep(SECOND_LOOK_SECONDS)
                found &= await _locked(db, wanted)
            self._rows = found
        return bool(self._rows - known)

    def blocking(self, job: Job) -> str | None:
        """The id of a held run that the job needs."""
        wanted = Wanted.by([job])
        for key, run_id, parent in self._rows:
            if key in wanted.keys or run_id in wanted.run_ids or parent in wanted.parents:
                return run_id
        return None


async def _locked(db: Session, wanted: Wanted) -> set[tuple[int, str, int | None]]:
    return set(map(tuple, await db.rows(_LOCKED, *wanted.parameters())))
