"""Who may ask, from where, and what a browser may do with the answer."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.web.viewer import Viewer
from perdure.web.wire import error_response

Identity = Viewer | str | Literal[False] | None
Authorize = Callable[[Request], Identity | Awaitable[Identity]]

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

# With Trusted Types required and none allowed, the browser refuses to parse any string as markup.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Perimeter:
    """Refuses foreign hosts and other sites before anything else sees them, and hardens every response."""

    def __init__(self, app: ASGIApp, hosts: frozenset[str]) -> None:
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if scope["type"] == "http" and (why := self._refusal(request := Request(scope))):
            app = error_response(request, HTTPException(403, why))
        await app(scope, receive, hardened)

    def _refusal(self, request: Request) -> str | None:
        host = request.headers.get("host", "").lower()
        if _without_port(host) not in self._hosts:
            return f"The inspector does not answer to the host {host!r}. If it is yours, add it to hosts=."
        if _from_elsewhere(request, host) and not _follows_link(request):
            return "The inspector refuses requests from other sites. Open its own page."
        return None


def checked_hosts(hosts: Iterable[str]) -> frozenset[str]:
    names = frozenset(host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts))
    if not names or any(not name or name != _without_port(name) or {"/", "*"} & set(name) for name in names):
        raise ValueError(
            f'hosts= takes exact names with no scheme or port, such as ["ops.example.com"], not {hosts!r}.'
        )
    return names


async def identify(request: Request) -> Viewer | None:
    """The caller, if the application's callback lets them in."""
    authorize: Authorize = request.app.state.authorize
    blocks = not inspect.iscoroutinefunction(request.app.state.authorize)  # The runs share this event loop.
    name = await run_in_threadpool(authorize, request) if blocks else authorize(request)
    if inspect.isawaitable(name):
        name = await name
    if isinstance(name, Viewer):
        return name
    if name and not isinstance(name, str):
        raise TypeError(
            f"authorize returned a {type(name).__name__}. Return the person's name, which is recorded"
            " with their commands, or a Viewer, or None to refuse them."
        )
    return Viewer(name) if name else None


async def admit(request: Request) -> None:
    """Let a request through to the API, with the caller in `request.state.viewer`, or raise."""
    if not (viewer := await identify(request)):
        raise HTTPException(401, "You are not signed in. With `perdure ui`, use the address that it printed.")
    request.state.viewer = viewer
    if request.method != "POST":
        return
    if request.app.state.read_only:
        raise HTTPException(403, "This inspector is read-only. Nothing was changed.")
    if viewer.read_only:
        raise HTTPException(403, "You may look, but not give commands. Nothing was changed.")
    # No form can send this type, and another site's script cannot without a consent that we never give.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send commands with Content-Type: application/json.")


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdecimal() else host


def _from_elsewhere(request: Request, host: str) -> bool:
    # The browser's own verdict comes first: behind a proxy, Host and Origin may rightly differ.
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")


def _follows_link(request: Request) -> bool:
    """A link in an alert may open the page, which holds no data and acts only on a click."""
    path, root = request.scope["path"], request.scope.get("root_path", "")
    to_page = path.removeprefix(root) in ("", "/")
    return to_page and request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
