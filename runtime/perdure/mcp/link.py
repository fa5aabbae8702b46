"""A connection to an MCP server that is made again when it has been lost."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import AsyncIterator, Callable, Iterator

from mcp import Client

SILENCE_SECONDS = 30.0
"""How long a server that has no call to work on may leave probes unanswered."""


class Link:
    """Hands out a client of one server, and connects again when the connection has been lost."""

    def __init__(self, new_client: Callable[[], Client]) -> None:
        self._new_client = new_client
        self._connections: list[_Connection] = []
        """The last is the current one. Any others are finishing their calls."""
        self._closed = False

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """A client whose server has just answered.

        A call on a dead connection raises the same as one that was cut off, and would leave a
        write in doubt that never went out. So the server is first asked something harmless.
        """
        connection = self._connections[-1] if self._connections else None
        if connection is None or not await connection.answers():
            connection = await self._successor(connection)
        with connection.in_use():
            yield await asyncio.shield(connection.opened)

    async def close(self) -> None:
        self._closed = True
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.keeper for connection in self._connections])

    async def _successor(self, lost: "_Connection | None") -> "_Connection":
        if lost:
            lost.retire()
            if not lost.calls:  # A stdio server may hold something that the next one needs.
                await asyncio.wait([lost.keeper])
        if self._closed:
            raise RuntimeError("Its connect() block has been left. Open the Runtime inside that block.")
        if not self._connections or self._connections[-1].retired:
            finishing = [each for each in self._connections if not each.keeper.done()]
            self._connections = [*finishing, _Connection(self._new_client)]
        return self._connections[-1]


class _Connection:
    """A client's failure cancels the task that entered it, so each one is kept in a task of its own."""

    def __init__(self, new_client: Callable[[], Client]) -> None:
        self.calls, self.retired = 0, False
        self.opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._leave = asyncio.Event()
        self._silent_since: float | None = None
        self.keeper = asyncio.create_task(self._keep(new_client), context=contextvars.Context())
        self.keeper.add_done_callback(self._ended)

    async def answers(self) -> bool:
        """The silence is counted across probes, since a tool's timeout may cut each one short."""
        if self.retired or self.keeper.done():
            return False
        self._silent_since = self._silent_since or time.monotonic()
        patience = max(self._silent_since + SILENCE_SECONDS - time.monotonic(), 1)
        try:
            async with asyncio.timeout(None if self.calls else patience):
                await (await asyncio.shield(self.opened)).list_tools(cache_mode="bypass")
        except Exception:  # Servers report a lost session in many ways.
            return False
        self._silent_since = None
        return not self.retired

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Close it once its calls have ended, so that a failed probe puts no write in doubt."""
        self.retired = True
        if not self.calls:
            self.close()

    def close(self) -> None:
        self.retired = True
        self._leave.set()
        if not self.opened.done():
            self.keeper.cancel()

    async def _keep(self, new_client: Callable[[], Client]) -> None:
        try:
            async with new_client() as client:
                self.opened.set_result(client)
                await self._leave.wait()
        except Exception as error:  # Once it is open, the calls that a failure cuts off report it.
            if not self.opened.done():
                self.opened.set_exception(_first(error))

    def _ended(self, _: object) -> None:
        if not self.opened.done():
            self.opened.set_exception(ConnectionError("The connection was closed before it was open."))
        self.opened.exception()  # Nobody may be waiting for it any more.


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
