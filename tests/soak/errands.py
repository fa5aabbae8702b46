"""What the operator does to one job while it runs, or once it has ended."""

import asyncio
import contextlib
import random
import time

from perdure import Conflict, RunEnded
from soak import service

POLL_SECONDS = 0.3


async def until(question):
    while not (answer := await question()):
        await asyncio.sleep(POLL_SECONDS)
    return answer


async def once_allowed(command):
    """A fork or a rollback is refused while a write is in flight or in doubt."""
    while True:
        with contextlib.suppress(Conflict):
            return await command()
        await asyncio.sleep(POLL_SECONDS)


class Errand:
    def __init__(self, client, journal, job):
        self._client, self._journal, self.job = client, journal, job
        self.began = time.monotonic()
        self.holds_approval = True
        """While this is set the job's `pay` is not decided, so that the run cannot end too soon."""

    async def run(self):
        self._run = await service.start(self._client, self.job)
        await getattr(self, f"_{self.job.errand.replace(' ', '_')}")()

    async def _interrupt(self):
        await self._part_of_the_way(self._run.interrupt)
        if await self._comes_to("paused") == "paused":
            await self._run.resume()

    async def _fork(self):
        self.holds_approval = False
        await self._comes_to("completed")
        await self._fork_anywhere()

    async def _cancel_and_fork(self):
        """The fork must make the writes that the original had not, and no others."""
        await self._part_of_the_way(self._run.cancel)
        await self._comes_to("cancelled")
        await self._fork_anywhere()

    async def _roll_back(self):
        self.holds_approval = False
        await self._comes_to("completed")
        await self._undo_all()

    async def _roll_back_and_resume(self):
        await self._part_of_the_way(self._run.pause)
        status = await self._comes_to("paused")
        await self._undo_all()
        if status == "paused":
            self._journal.note("resuming", self.job.number)
            await self._run.resume()

    async def _erase(self):
        tags = {"customer": self.job.customer}

        async def nothing_is_kept():
            return not (await self._client.erase(tags=tags)).kept

        self._journal.note("erasing", self.job.number)
        await self._part_of_the_way(lambda: until(nothing_is_kept))
        self._journal.note("erased", self.job.number)
        await service.start(self._client, self.job)  # A start that is delivered again must run nothing.
        if left := await self._client.counts(tags):
            self._journal.note("problem", f"The erasure of {self.job.run_id} has left {left}.")

    async def _part_of_the_way(self, command):
        async def has_begun():
            if (await self._run.snapshot()).status not in ("created", "running"):
                return True
            return any(effect.effect == "write" and effect.attempts for effect in await self._run.effects())

        await until(has_begun)
        await asyncio.sleep(random.uniform(0, 0.1))
        with contextlib.suppress(RunEnded):
            await command()
        self.holds_approval = False

    async def _comes_to(self, wanted):
        """Returns that status, or "completed" if the run got there first."""

        async def reached():
            status = (await self._run.snapshot()).status
            return status in (wanted, "completed") and status

        return await until(reached)

    async def _fork_anywhere(self):
        checkpoint = random.choice(await self._run.checkpoints())
        fork = await once_allowed(lambda: self._run.fork(checkpoint.id, run_id=f"{self._run.id}-fork"))
        await fork.result()
        self._journal.note("counted", "forks")

    async def _undo_all(self):
        async def has_finished():
            return "rollback.completed" in [event.kind async for event in self._run.events()]

        self._journal.note("rolling back", self.job.number)
        await once_allowed(self._run.rollback)
        await until(has_finished)
        self._journal.note("rolled back", self.job.number)
