"""A handle on a schedule."""

from datetime import datetime
from typing import Any

from perdure.client import schedules
from perdure.core.operations import Reason
from perdure.engine.engine import Engine
from perdure.run import Run
from perdure.scheduling import rules
from perdure.views import moment
from perdure_storage.records import ScheduleRow

_REASONS = {
    "damaged": Reason("damaged", schedules.DAMAGED),
    "restored": Reason(
        "restored",
        "This database is a backup, and later ticks may have run since it was made."
        " Resume the schedule once the original has stopped.",
    ),
}


class Schedule:
    """A schedule as it was when this handle was given out, or last paused or resumed it."""

    id: str
    agent: str
    cron: str | None
    every: float | None
    """In seconds."""
    zone: str
    next_at: datetime | None
    """None while it is paused."""
    paused: bool
    skipped: int
    """How many ticks have started no run, because they overlapped one or were missed."""
    reason: Reason | None
    """Why it starts nothing, if nobody asked for that: it is `restored` or `damaged`."""

    def __init__(self, engine: Engine, row: ScheduleRow) -> None:
        self._engine = engine
        self._show(row)

    def __repr__(self) -> str:
        return f"<Schedule {self.id!r}>"

    async def pause(self) -> None:
        """Let no tick start a run until `resume`. Runs that have started go on."""
        self._show(await schedules.pause(self._engine.here(), self.id))

    async def resume(self) -> None:
        """Go on from the next tick. Those that came during the pause are not caught up."""
        self._show(await schedules.resume(self._engine.here(), self.id))

    async def run_now(self, run_id: str | None = None) -> Run[Any]:
        """Start a run beside the ticks, even in a pause. The same `run_id` again gives the same run."""
        return Run(self._engine, await schedules.run_now(self._engine.here(), self.id, run_id))

    async def delete(self) -> None:
        """Remove the schedule. Its runs stay."""
        await schedules.delete(self._engine.here(), self.id)

    def _show(self, row: ScheduleRow) -> None:
        timing = rules.timing_of(row)
        self.id, self.agent, self.paused, self.skipped = row.id, row.agent, row.paused, row.skipped
        self.cron, self.every, self.zone = (
            (timing.cron, timing.every, timing.zone) if timing else (None, None, "")
        )
        self.next_at = None if row.paused else moment(row.next_at)
        self.reason = _REASONS.get(row.reason or "") if timing else _REASONS["damaged"]
