"""Keeping a run company in the foreground."""

import asyncio
import contextlib
from collections.abc import Sequence

from perdure import Run, RunSummary, Runtime, Snapshot, Status
from perdure.cli import advice, narration, output, prompts, wording
from perdure.frontend import standing

LOOK_SECONDS = 0.1


class Attendant:
    """Stays with a run: shows its events after `seen`, and asks for its decisions."""

    def __init__(
        self, db: str, runtime: Runtime, run: Run, progress: narration.Progress | None, seen: int
    ) -> None:
        self._db, self._runtime, self._run, self._progress, self._seen = db, runtime, run, progress, seen

    async def attend(self, wait: bool, by: str | None, roles: Sequence[str]) -> Snapshot:
        """Return when the run ends or, unless told to `wait`, when it needs someone else."""
        keyboard, advised = prompts.Keyboard(), None
        while True:
            now = await self._idle()
            requests = await self._run.pending() if keyboard.present and not now.status.ended else []
            if ours := [each for each in requests if each.approvers in (None, *roles)]:
                await prompts.decide(keyboard, self._run, ours[0], by, roles)
                continue
            if now.status.ended or await _needs_someone(self._runtime, now):
                if advised != now.seq:
                    advised = now.seq
                    await self._advise(now)
                if now.status.ended or not wait:
                    return now
            await asyncio.sleep(LOOK_SECONDS)

    async def _idle(self) -> Snapshot:
        now = None
        while now is None:
            with contextlib.suppress(TimeoutError):
                now = await self._run.wait_idle(LOOK_SECONDS if self._progress else None)
            if self._progress:
                async for event in self._run.events(self._seen):
                    self._seen = event.seq
                    self._progress.tell(event)
        if self._progress:
            self._progress.finish_line()
        return now

    async def _advise(self, now: Snapshot) -> None:
        if now.reason and now.status != Status.COMPLETED:
            why = wording.reworded(now.reason.message)
            output.remark(f"Run {now.id} {standing(now.status)}. {why}", "yellow")
            await advice.suggest(self._db, self._runtime, self._run)


async def _needs_someone(runtime: Runtime, run: RunSummary) -> bool:
    """Whether the run would stay as it is, however long this process kept going."""
    if run.status == Status.RUNNING or not run.reason or run.reason.code in ("timer", "retry", "limit"):
        return False
    if run.reason.code != "child":
        return True
    begun = [status for status in Status if not status.ended and status != Status.CREATED]
    children = (await runtime.list(parent=run.id, status=begun, limit=1000)).items
    return bool(children) and all([await _needs_someone(runtime, child) for child in children])
