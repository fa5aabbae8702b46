"""The whole of what a viewer may see, in figures."""

from starlette.requests import Request

from perdure.web.wire import fleet_of

MOST_IN_DOUBT = 100


async def overview(request: Request) -> object:
    fleet = fleet_of(request)
    doubtful = await fleet.runs(in_doubt=True, limit=MOST_IN_DOUBT)
    return {
        "totals": [total._asdict() for total in await fleet.totals()],
        "in_doubt": len(doubtful),
        "more_in_doubt": doubtful.cursor is not None,
        "limits": await fleet.limits(),
    }
