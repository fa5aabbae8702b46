"""Turns what an MCP server lists into tools. What the server says of a tool's safety is not believed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from mcp import Client, ConnectionClosedError, MCPError, RequestTimeoutError, types

from perdure import Call, NotApplied, Tool
from perdure.adapters.kit import ToolOptions
from perdure.mcp import results
from perdure.mcp.link import Link

KEY_FIELD = "perdure/idempotency_key"
"""Where, in a request's `_meta`, a server finds the call's idempotency key."""


class ServerError(Exception):
    """The server answered a call with an error."""


class _Unsent(NotApplied, asyncio.CancelledError):
    """A call was cancelled, as by its timeout, before it went out."""


@contextlib.asynccontextmanager
async def connect(
    server: Any,
    *,
    prefix: str = "",
    options: Mapping[str, Mapping[str, Any]] | None = None,
    not_applied: Callable[[str, str], bool] | None = None,
) -> AsyncIterator[dict[str, Tool[..., Any]]]:
    """The server's tools by their names there, usable until the block is left. Each is a write by default.

    `server` is what `mcp.Client` takes, or a function that makes a `Client`. A tool is stored
    under `prefix` and its name. `options` gives tools, by name, the arguments of `@tool`, and a
    `reconcile` and a `compensate`.
    `not_applied(name, message)` says whether an error from the server means that nothing was done.
    """
    if isinstance(server, Client):
        raise TypeError("A Client connects only once. Pass a function that makes one: lambda: Client(...).")
    chosen = ToolOptions(options, parameter="options")
    link = Link(server if callable(server) else lambda: Client(server, validate_tool_results=False))
    try:
        async with link.client() as client:
            listed = await _listed(client)
        chosen.require_known(listed, "the server")
        yield {
            name: chosen.build(name, _caller(link, each, not_applied), each.input_schema, prefix=prefix)
            for name, each in listed.items()
        }
    finally:
        await link.close()


async def _listed(client: Client) -> dict[str, types.Tool]:
    listed: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        listed |= {each.name: each for each in page.tools}
        if page.next_cursor in cursors:
            return listed
        cursors.append(page.next_cursor)


def _caller(
    link: Link, described: types.Tool, not_applied: Callable[[str, str], bool] | None
) -> Callable[..., Any]:
    name = described.name

    async def run(call: Call[Any], /, **arguments: Any) -> Any:
        async with contextlib.AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(link.client())
            except asyncio.CancelledError as error:
                raise _Unsent("The call was stopped before it was sent.") from error
            except Exception as error:
                raise NotApplied(f"The MCP server cannot be reached: {error}") from error
            try:
                return await _call(client, name, arguments, call.idempotency_key)
            except ServerError as error:
                if not_applied and not_applied(name, str(error)):
                    raise NotApplied(str(error)) from error
                raise

    run.__doc__ = described.description
    return run


async def _call(client: Client, name: str, arguments: dict[str, Any], key: str) -> Any:
    meta: Any = {KEY_FIELD: key}
    try:
        result = await client.call_tool(name, arguments, meta=meta)
    except (ConnectionClosedError, RequestTimeoutError):
        raise
    except MCPError as error:
        raise ServerError(results.with_details(error.error.message, error.error.data)) from error
    if result.is_error:
        raise ServerError(results.error_text(result))
    return results.value_of(result)
