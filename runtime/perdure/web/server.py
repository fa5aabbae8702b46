"""The inspector on its own, for one person at this machine."""

import asyncio
import contextlib
import errno
import getpass
import os
import secrets
import socket
from collections.abc import Generator

import uvicorn
from starlette.requests import Request

from perdure import InvalidValue, Runtime
from perdure.frontend import shown
from perdure.web.app import inspector
from perdure.web.guards import Authorize

ADDRESS = "127.0.0.1"


async def serve(database: str | os.PathLike[str], *, port: int = 8765, read_only: bool = False) -> None:
    """Serve an existing database on loopback until cancelled, and print the address with its token.

    Port 0 takes any that is free. Commands are recorded under the name of the system's user.
    """
    token, runtime = secrets.token_urlsafe(24), Runtime(database, create=False)
    app = inspector(runtime, authorize=_bearer_of(token), read_only=read_only, title=os.fspath(database))
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=5
    )
    server = _Server(config)
    with _listen(port) as listener:
        async with runtime:
            serving = asyncio.create_task(server.serve([listener]))
            address = f"http://{ADDRESS}:{listener.getsockname()[1]}/?token={token}"
            mode = " (read-only)" if read_only else ""
            try:
                print(f"Inspecting {shown(database)}{mode}. Press Ctrl-C to stop.\n{address}", flush=True)
                await asyncio.shield(serving)
            finally:
                # Requests under way finish before the runtime closes. Streams would not, unless ended.
                server.should_exit = True
                app.state.streams.end()
                await asyncio.wait([serving])


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        """Signals are the caller's business."""
        yield


def _listen(port: int) -> socket.socket:
    if not isinstance(port, int) or not 0 <= port < 2**16:
        raise InvalidValue(
            f"There is no port {port!r}. Choose one from 1 to 65535, or 0 for any that is free."
        )
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise InvalidValue(f"Port {port} {problem}. Choose another, or 0 for any that is free.") from None


def _bearer_of(token: str) -> Authorize:
    """No cookie: a browser would send it to every other port of this machine too."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        user = "inspector"

    async def authorize(request: Request) -> str | None:
        header = request.headers.get("authorization", "").removeprefix("Bearer ")
        offered = header or request.query_params.get("token", "")
        return user if secrets.compare_digest(offered.encode(errors="replace"), token.encode()) else None

    return authorize
