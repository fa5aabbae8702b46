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
    """A handle on a schedule, from `runtime.schedule` or `runtime.schedules`.

    Its attributes are as they were when it was given out, or after its last `pause` or `resume`.
    """

    id: str
    agent: str
    """The name of the agent that it starts."""
    cron: str | None
    every: float | None
    """The interval in seconds, if it has no `cron`."""
    zone: str
    next_at: datetime | None
    """The time of its next tick, or None while it is paused."""
    paused: bool
    skipped: int
    """How many ticks have started no run, because they overlapped one or were missed."""
    reason: Reason | None
    """Why it starts nothing, if nobody paused it: it is `restored` from a backup, or `damaged`."""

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
        """Start a run now, even while it is paused. The same `run_id` again gives the same run."""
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


def attributes(schedule: Schedule) -> dict[str, Any]:
    return {name: getattr(schedule, name) for name in Schedule.__annotations__}
