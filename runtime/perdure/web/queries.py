"""What the API reads. Each query is a thin view of `Runtime` or `Run`."""

import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, cast
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from perdure import Event, InvalidValue, NotFound, Run, Status
from perdure.frontend import choices
from perdure.web import schedules
from perdure.web.overview import overview
from perdure.web.timeline import timeline
from perdure.web.wire import fleet_of, number, run_of, runtime_of, viewer_of

Query = Callable[[Request], Awaitable[object]]

PAGE = 50
MAX_PAGE = 10_000
WINDOW_EVENTS = 500
LATEST_FAILED = 10

FILTERS = ("agent", "version", "parent", "forked_from", "search", "in_doubt", "status", "tag")
_REPEATABLE = ("status", "tag")
_OTHER_PARAMETERS = ("limit", "cursor", "token", "id")  # A client may send the last two on every route.


async def _session(request: Request) -> object:
    state, viewer = request.app.state, viewer_of(request)
    workers = await runtime_of(request).workers()
    if viewer.tags:  # A tenant may know which agents are served, but not by which machines.
        workers = [msgspec.structs.replace(worker, host="", pid=0) for worker in workers]
    return {
        "by": viewer.name,
        "roles": viewer.roles,
        "tags": viewer.tags,
        "read_only": state.read_only or viewer.read_only,
        "title": state.title,
        "workers": workers,
    }


async def _runs(request: Request) -> object:
    """A filter is either applied or refused, since one that is dropped would show runs that do not match."""
    given = request.query_params
    for name in given:
        if name not in (*FILTERS, *_OTHER_PARAMETERS):
            raise InvalidValue(f"There is no filter {name!r}. {choices(name, FILTERS)}")
        if name not in _REPEATABLE and len(set(given.getlist(name))) > 1:
            raise InvalidValue(f"The filter {name} takes one value. Remove the other.")
    if (in_doubt := given.get("in_doubt")) not in (None, "true", "false"):
        raise InvalidValue(f"in_doubt is true or false, not {in_doubt!r}.")
    return await fleet_of(request).runs(
        status=given.getlist("status"),
        agent=given.get("agent"),
        version=number(request, "version", None),
        parent=given.get("parent"),
        forked_from=given.get("forked_from"),
        tags=_tags(given.getlist("tag")),
        search=given.get("search"),
        in_doubt=in_doubt and in_doubt == "true",
        limit=_limit(request),
        cursor=given.get("cursor"),
    )


def _tags(written: list[str]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for name, equals, value in (tag.partition("=") for tag in written):
        if not equals:
            raise InvalidValue(f"A tag is written name=value, not {name!r}.")
        if tags.setdefault(name, value) != value:
            raise InvalidValue(f"A run has only one value of the tag {name!r}. Remove one of the two.")
    return tags


async def _inbox(request: Request) -> object:
    fleet, limit = fleet_of(request), _limit(request)
    requests = await runtime_of(request).pending(limit=limit + 1, tags=fleet.tags)
    pages = {
        "parked": await fleet.runs(status=Status.NEEDS_ATTENTION, limit=limit),
        "in_doubt": await fleet.runs(
            status=[each for each in Status if each.ended], in_doubt=True, limit=limit
        ),
    }
    failed = await fleet.runs(status=Status.FAILED, limit=min(limit, LATEST_FAILED))
    return {
        "requests": requests[:limit],
        **{name: page.items for name, page in pages.items()},
        "more": len(requests) > limit or any(page.cursor for page in pages.values()),
        "failed": failed.items,
        "more_failed": failed.cursor is not None,
    }


async def _explanation(request: Request) -> object:
    return await fleet_of(request).explain((await run_of(request)).id)


async def _pending(request: Request) -> object:
    fleet = fleet_of(request)
    return [each for each in await (await run_of(request)).pending() if fleet.includes(each.tags)]


async def _events(request: Request) -> object:
    limit = number(request, "limit", WINDOW_EVENTS, least=1, most=MAX_PAGE)
    return await _window(await run_of(request), number(request, "after", 0), limit)


async def _timeline(request: Request) -> object:
    """By default the latest events, so that it costs the same however long the run is."""
    run, limit = await run_of(request), number(request, "limit", WINDOW_EVENTS, least=1, most=MAX_PAGE)
    snapshot = await run.snapshot()
    after = number(request, "after", max(snapshot.seq - limit, 0))
    return timeline(await _window(run, after, limit), snapshot)


async def _checkpoint(request: Request) -> object:
    """By default the latest, against its parent."""
    run = await run_of(request)
    listed = {each.id: each for each in await run.checkpoints()}
    id_ = number(request, "checkpoint", max(listed))
    if id_ not in listed:
        raise NotFound(f"Run {run.id!r} has no checkpoint {id_}. See its checkpoints for their ids.")
    since = number(request, "since", listed[id_].parent_id)
    changes = [] if since is None else await run.diff(since, id_)
    return {"checkpoint": listed[id_], "state": await run.state_at(id_), "since": since, "changes": changes}


async def _artifact(request: Request) -> Response:
    """Always a download of plain bytes, whatever type the artifact claims."""
    run, id_ = await run_of(request), request.query_params.get("artifact", "")
    artifact = next((each for each in await run.artifacts() if each.id == id_), None) or next(
        (each for message in await run.messages() for each in message.attachments if each.id == id_), None
    )
    if not artifact:
        raise NotFound(f"Run {run.id!r} has no artifact {id_!r}. See its artifacts for their ids.")
    name = re.sub(r"[^\w.() -]", "_", artifact.name or artifact.id)[-200:]
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    content = await run.artifact_content(artifact)
    return Response(content, media_type="application/octet-stream", headers=headers)


def _whole(read: Callable[[Run[Any]], Awaitable[object]]) -> Query:
    async def query(request: Request) -> object:
        return await read(await run_of(request))

    return query


def _log(read: Callable[[Run[Any], int, int | None], Awaitable[object]]) -> Query:
    async def query(request: Request) -> object:
        return await read(await run_of(request), *_bounds(request))

    return query


def _sliced(read: Callable[[Run[Any]], Awaitable[list[Any]]]) -> Query:
    async def query(request: Request) -> object:
        return (await read(await run_of(request)))[slice(*_bounds(request))]

    return query


def _limit(request: Request) -> int:
    return number(request, "limit", PAGE, least=1, most=MAX_PAGE)


def _bounds(request: Request) -> tuple[int, int | None]:
    return number(request, "start", 0, least=-(2**53)), number(request, "stop", None, least=-(2**53))


async def _window(run: Run[Any], after: int, limit: int) -> list[Event]:
    found = []
    async with contextlib.aclosing(cast(AsyncGenerator[Event], run.events(after))) as events:
        async for event in events:
            found.append(event)
            if len(found) == limit:
                break
    return found


QUERIES: dict[str, Query] = {
    "session": _session,
    "overview": overview,
    "schedules": schedules.listing,
    "runs": _runs,
    "inbox": _inbox,
    "run": _whole(Run.snapshot),
    "run/explanation": _explanation,
    "run/pending": _pending,
    "run/goal": _whole(Run.goal),
    "run/plan": _whole(Run.plan),
    "run/scratchpad": _whole(Run.scratchpad),
    "run/budget": _whole(Run.budget),
    "run/effects": _sliced(Run.effects),
    "run/checkpoints": _sliced(Run.checkpoints),
    "run/messages": _log(Run.messages),
    "run/summaries": _log(Run.summaries),
    "run/observations": _log(Run.observations),
    "run/artifacts": _log(Run.artifacts),
    "run/events": _events,
    "run/timeline": _timeline,
    "run/checkpoint": _checkpoint,
    "run/artifact": _artifact,
}
