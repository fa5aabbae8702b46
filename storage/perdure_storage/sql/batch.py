"""Group commit: whatever arrives during one transaction shares the next, and its one fsync."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any, TypeGuard

from perdure_storage.errors import WRONG_LOOP, StorageError
from perdure_storage.records import Commit
from perdure_storage.sql import commits
from perdure_storage.sql.session import Session, Work

Job = Commit | Work[Any]

MAX_JOBS = 1000


class Batcher:
    """Queues jobs, and answers none before the transaction that holds it has committed."""

    def __init__(self, transact: Callable[[list[Job]], Awaitable[list[Any]]]) -> None:
        self._transact = transact
        self._queue: list[tuple[Job, asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    def is_ours(self) -> bool:
        """Whether it serves the event loop that is running."""
        return asyncio.get_running_loop() is self._loop

    def submit(self, job: Job) -> asyncio.Future[Any]:
        # Commits come only from actors, which are on the right loop, and the check costs a system call.
        if type(job) is not Commit and not self.is_ours():
            raise RuntimeError(WRONG_LOOP)
        answer = self._loop.create_future()
        self._queue.append((job, answer))
        if self._writer is None or self._writer.done():
            self._writer = self._loop.create_task(self._write(), context=contextvars.Context())
        return answer

    async def drain(self) -> None:
        if self._writer and not self._writer.done():
            await asyncio.wait([self._writer])

    async def _write(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:MAX_JOBS], self._queue[MAX_JOBS:]
            try:
                results = await self._transact([job for job, _ in batch])
            except Exception as error:
                # Fail the queued jobs too, so that their callers do not wait for a second timeout.
                batch, self._queue = batch + self._queue, []
                results = [StorageError(str(error)) for _ in batch]
            for (_, answer), result in zip(batch, results, strict=True):
                if answer.done():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)


def is_plain(job: Job) -> TypeGuard[Commit]:
    """Whether the job only appends to a run of its owner's."""
    return isinstance(job, Commit) and job.extras is None


async def run_jobs(db: Session, owner: int, jobs: list[Job]) -> list[Any]:
    """Each job's result or refusal. A refused job leaves nothing behind and spoils no other."""
    plain = list(filter(is_plain, jobs))
    together = bool(plain) and await _apart(db, lambda db: commits.append_all(db, owner, plain)) is None
    return [None if together and is_plain(job) else await _apart(db, _work(owner, job)) for job in jobs]


async def run_all(db: Session, owner: int, jobs: list[Job]) -> list[Any]:
    """Each job's result, with no savepoints: the first refusal is raised, and spoils them all."""
    if plain := list(filter(is_plain, jobs)):
        await commits.append_all(db, owner, plain)
    return [None if is_plain(job) else await _work(owner, job)(db) for job in jobs]


def _work(owner: int, job: Job) -> Work[Any]:
    return commits.committing(owner, job) if isinstance(job, Commit) else job


async def _apart(db: Session, work: Work[Any]) -> Any:
    await db.run("SAVEPOINT job")
    try:
        result = await work(db)
    except StorageError:
        raise
    except Exception as refusal:
        await db.run("ROLLBACK TO job")
        result = refusal
    await db.run("RELEASE job")
    return result
