"""The locks that stores take: on being alive, on a schema, and on the rows that a batch will change.

A batch changes many runs, some of them other owners': an ancestor's account, a command's
addressee. Two batches that took their rows as they came would often deadlock, and the
server takes a second to notice that. So a batch locks all its rows first, in the order of
their keys. The rare deadlock that is left, over a new id or a blob, is retried.
"""

from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from perdure_storage.postgres.connection import WRITING, Connection, escaped
from perdure_storage.records import Commit
from perdure_storage.sql.batch import Job
from perdure_storage.sql.session import Session, Work

DEADLOCK_RETRIES = 10


@dataclass
class Alone:
    """A job that keeps other stores from one run, or from all."""

    work: Work[Any]
    run_id: str | None

    def __call__(self, db: Session) -> Coroutine[Any, Any, Any]:
        return self.work(db)


async def hold(db: Session, owner: int) -> None:
    """Take the lock that shows `owner` alive until the session ends, before that name is in any row."""
    await db.run("SELECT pg_advisory_lock(?)", owner)


async def dead(db: Session, owners: list[int]) -> list[int]:
    """The owners whose session has ended. Ask on another session: one cannot test its own lock."""
    sql = "SELECT owner FROM unnest(?::int8[]) AS owner WHERE pg_try_advisory_xact_lock_shared(owner)"
    return [row[0] for row in await db.rows(sql, owners)]


def begin(db: Connection, jobs: Sequence[Job]) -> str:
    """The statements that open a transaction for these jobs."""
    alone = any(isinstance(job, Alone) and job.run_id is None for job in jobs)
    return f"BEGIN; SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({db.advisory(WRITING)})"


class Wanted(NamedTuple):
    """The runs whose rows some jobs will change."""

    keys: set[int]
    run_ids: set[str]
    parents: set[int]
    """The keys of runs whose live children are meant."""

    @classmethod
    def by(cls, jobs: Iterable[Job]) -> Self:
        self = cls(set(), set(), set())
        for job in jobs:
            if isinstance(job, Alone) and job.run_id is not None:
                self.run_ids.add(job.run_id)
            elif isinstance(job, Commit):
                self.keys.add(job.key)
                if extras := job.extras:
                    self.run_ids.update(extras.ancestors, (run_id for run_id, _ in extras.sent))
                    self.parents.update([job.key] if extras.broadcasts or extras.cancellations else [])
                    self.run_ids.update(run_id for each in extras.cancellations for run_id in each.run_ids)
        return self

    def parameters(self) -> tuple[list[Any], ...]:
        """For `WANTED`."""
        return list(self.keys), escaped(self.run_ids), list(self.parents)


WANTED = (
    "key = ANY(?::int8[] || ARRAY("
    " SELECT key FROM runs WHERE id = ANY(?::text[])"
    " UNION ALL SELECT c.key FROM runs p JOIN runs c ON c.parent = p.id"
    " WHERE p.key = ANY(?::int8[]) AND c.ended_at IS NULL"
    "))"
)


async def take_rows(db: Session, jobs: Sequence[Job]) -> None:
    wanted = Wanted.by(jobs)
    if wanted.parents or len(wanted.keys) + len(wanted.run_ids) > 1:
        await db.run(f"SELECT FROM runs WHERE {WANTED} ORDER BY key FOR UPDATE", *wanted.parameters())
