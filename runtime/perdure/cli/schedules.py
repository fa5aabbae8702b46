"""The command for schedules."""

from typing import Annotated, Literal

import typer

from perdure import InvalidValue, NotFound, Schedule
from perdure.cli import output, wording
from perdure.cli.app import Database, Json, client, command
from perdure.cli.output import Column
from perdure.frontend import choices, schedule_attributes


@command("Steer")
async def schedules(
    action: Annotated[
        Literal["list", "pause", "resume", "run-now", "delete"],
        typer.Argument(metavar="ACTION", help="list, pause, resume, run-now or delete."),
    ] = "list",
    schedule_id: Annotated[str | None, typer.Argument(metavar="SCHEDULE", help="The schedule's id.")] = None,
    run_id: Annotated[
        str | None,
        typer.Option("--id", metavar="RUN", help="The id for `run-now`. A repeat with it starts nothing."),
    ] = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """List the schedules, or pause, resume, run or delete one."""
    if schedule_id is None and action != "list":
        raise InvalidValue(f"Which schedule? Give its id, as in `perdure schedules {action} nightly`.")
    if run_id is not None and action != "run-now":
        raise InvalidValue("--id names the run that `perdure schedules run-now` starts. Leave it out.")
    async with client(db) as runtime:
        known = {each.id: each for each in await runtime.schedules()}
        if schedule_id is None:
            return _list(list(known.values()), json)
        if (schedule := known.get(schedule_id)) is None:
            hint = choices(schedule_id, known)
            hint = "See `perdure schedules`." if hint.startswith("Choose") else hint
            raise NotFound(f"There is no schedule {schedule_id!r}. {hint}")
        shown: object = None
        match action:
            case "list":
                return _list([schedule], json)
            case "pause":
                await schedule.pause()
                said = f"Paused schedule {schedule.id}. Runs that have started go on."
            case "resume":
                await schedule.resume()
                said = f"Resumed schedule {schedule.id}. Its next tick is at {output.text(schedule.next_at)}."
            case "delete":
                await schedule.delete()
                said = f"Deleted schedule {schedule.id}. Its runs stay."
            case "run-now":
                run = await schedule.run_now(run_id)
                said, shown = f"Started run {run.id}.", await run.snapshot() if json else None
        served = any(schedule.agent in worker.agents for worker in await runtime.workers())
    if json:
        return output.data(shown or schedule_attributes(schedule))
    output.say(said)
    if action in ("run-now", "resume") and not served:
        output.remark(f"No worker for agent {schedule.agent!r} is up. Nothing runs until one is.", "yellow")
    return None


def _list(found: list[Schedule], json: bool) -> None:
    if json:
        return output.data([schedule_attributes(each) for each in found])
    output.table(
        [
            *(Column("Schedule"), Column("Agent", spare=2), Column("When"), Column("Zone", spare=1)),
            *(Column("Status"), Column("Next"), Column("Skipped")),
        ],
        (
            [
                *(s.id, s.agent, f"every {s.every:.12g}s" if s.every else s.cron, s.zone),
                s.reason.code if s.reason else "paused" if s.paused else "active",
                *(wording.when(s.next_at), s.skipped),
            ]
            for s in found
        ),
        empty="There are no schedules.",
    )
    for reason in dict.fromkeys(each.reason for each in found if each.reason):
        output.remark(f"{reason.code}: {reason.message}", "yellow")
    return None
