"""The ASGI application: the page, its files, and the API behind the guards."""

import functools
from collections.abc import Awaitable, Callable, Iterable
from importlib import resources
from importlib.resources.abc import Traversable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from perdure import PerdureError, Runtime
from perdure.frontend import shown
from perdure.web import commands, guards, queries, schedules, wire
from perdure.web.guards import Authorize
from perdure.web.stream import Streams

# Not left to `mimetypes`: on Windows it may call a script text/plain, which browsers refuse to run.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def inspector(
    runtime: Runtime,
    *,
    authorize: Authorize,
    hosts: Iterable[str] = guards.LOOPBACK,
    read_only: bool = False,
    title: str = "",
) -> Starlette:
    """The inspector as an ASGI app, to mount at any path. The runtime must be open while it serves.

    - `authorize(request)`, async or not, returns the caller's name, which is recorded with their commands.
      It may return a `Viewer` instead, or None to refuse them.
    - `hosts` are the host names that it answers to.
    - `read_only` refuses every command.
    - `title` says in the page what is inspected. A database's URL is shown without its password.
    """
    if not isinstance(runtime, Runtime):
        raise TypeError(f"inspector() takes a Runtime, not a {type(runtime).__name__}. Open one first.")
    if not callable(authorize):
        raise TypeError("authorize= takes a function from a request to the caller's name, or to None.")
    streams = Streams()
    reads = queries.QUERIES | {"run/stream": streams.follow}
    app = Starlette(
        routes=[
            Route("/", _page),
            Route("/static/{name:path}", _static),
            *(_api(path, endpoint, "GET") for path, endpoint in reads.items()),
            *(
                _api(f"run/{name}", commands.endpoint(kind), "POST")
                for name, kind in commands.COMMANDS.items()
            ),
            *(_api(f"schedule/{name}", endpoint, "POST") for name, endpoint in schedules.COMMANDS.items()),
        ],
        middleware=[Middleware(guards.Perimeter, guards.checked_hosts(hosts))],
        exception_handlers={HTTPException: wire.error_response, PerdureError: wire.error_response},
    )
    app.state.runtime, app.state.authorize = runtime, authorize
    app.state.read_only, app.state.title, app.state.streams = read_only, shown(title), streams
    return app


def _api(path: str, endpoint: Callable[[Request], Awaitable[object]], method: str) -> Route:
    async def guarded(request: Request) -> Response:
        await guards.admit(request)
        answer = await endpoint(request)
        return answer if isinstance(answer, Response) else wire.json_response(answer)

    return Route(f"/api/{path}", guarded, methods=[method])


async def _page(request: Request) -> Response:
    """It holds no data, so a stranger gets it too: it offers the token that it has kept, or explains."""
    return _file("index.html", 200 if await guards.identify(request) else 401)


async def _static(request: Request) -> Response:
    return _file(request.path_params["name"], 200)


def _file(name: str, status: int) -> Response:
    if name not in _files():
        raise HTTPException(404)
    return Response(_files()[name], status, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


@functools.cache
def _files() -> dict[str, bytes]:
    """A request only ever looks a name up in this table, so no path can lead out of the folder."""
    return _read(resources.files("perdure.web").joinpath("static"), "")


def _read(folder: Traversable, prefix: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for entry in folder.iterdir():
        if entry.is_dir():
            found |= _read(entry, f"{prefix}{entry.name}/")
        elif entry.name.rpartition(".")[2] in _MEDIA_TYPES:
            found[prefix + entry.name] = entry.read_bytes()
    return found
