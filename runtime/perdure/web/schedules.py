"""Listing schedules, and their commands."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from starlette.requests import Request

from perdure import InvalidValue, NotFound, Schedule
from perdure.frontend import schedule_attributes
from perdure.web.wire import body, fleet_of, runtime_of


class _Nothing(Struct, forbid_unknown_fields=True):
    pass


class RunNow(_Nothing):
    run_id: str | None = None


async def listing(request: Request) -> object:
    return [schedule_attributes(schedule) for schedule in await _visible(request)]


async def _visible(request: Request) -> list[Schedule]:
    ids = await fleet_of(request).schedule_ids()
    return [schedule for schedule in await runtime_of(request).schedules() if schedule.id in ids]


async def _named(request: Request) -> Schedule:
    if (id_ := request.query_params.get("id")) is None:
        raise InvalidValue("Name the schedule with ?id=SCHEDULE_ID.")
    for schedule in await _visible(request):
        if schedule.id == id_:
            return schedule
    raise NotFound(f"There is no schedule {id_!r}. It may have been deleted.")


def _command(give: Callable[[Schedule], Awaitable[None]]) -> Callable[[Request], Awaitable[object]]:
    async def answer(request: Request) -> object:
        schedule, _ = await _named(request), await body(request, _Nothing)
        await give(schedule)
        return schedule_attributes(schedule)

    return answer


async def _run_now(request: Request) -> object:
    schedule, command = await _named(request), await body(request, RunNow)
    return {"run_id": (await schedule.run_now(command.run_id)).id}


COMMANDS = {
    "pause": _command(Schedule.pause),
    "resume": _command(Schedule.resume),
    "delete": _command(Schedule.delete),
    "run_now": _run_now,
}
