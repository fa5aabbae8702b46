"""A workflow calls a tool of an MCP server."""

import asyncio

from kit import result_of
from mcp.server import MCPServer

from perdure import workflow
from perdure.mcp import connect

server = MCPServer("post office")


@server.tool()
def send(to: str) -> str:
    return f"sent to {to}"


async def main():
    async with connect(server) as tools:

        @workflow
        async def post() -> dict:
            return await tools["send"](to="ann")

        assert await result_of(post) == {"result": "sent to ann"}


asyncio.run(main())
