"""Servers that stumble, and what they may answer."""

import asyncio

import pytest
from mcp import Client, MCPError, types
from mcp.server import Server

from perdure import InvalidValue, ToolFailed
from perdure.ai import ModelAgent, Task
from perdure.mcp import connect
from support.provider import Provider, Says, model_at
from support.runs import Latch, result_of, running

LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}
SCHEMA = {"type": "object", "properties": {"name": LETTERS, "age": {"type": "integer"}}}
FINE = types.CallToolResult(content=[types.TextContent(text="fine")])
IMAGE = types.ImageContent(data="cG5n", mime_type="image/png")


class Desk:
    """One tool, `act`. Each request first awaits the next of `before_list` or `before_call`, if any."""

    def __init__(self, result=FINE):
        self.result, self.before_list, self.before_call = result, [], []
        self.calls = self.connections = 0

    def __call__(self):
        self.connections += 1
        return Client(Server("desk", on_list_tools=self._list, on_call_tool=self._call))

    async def _list(self, context, params):
        if self.before_list:
            await self.before_list.pop(0)()
        return types.ListToolsResult(tools=[types.Tool(name="act", input_schema=SCHEMA)])

    async def _call(self, context, params):
        self.calls += 1
        if self.before_call:
            await self.before_call.pop(0)()
        return self.result


async def refuse():
    raise MCPError(-32000, "No valid session", {"hint": "start again"})


async def test_a_failed_probe_makes_a_new_connection_and_cuts_off_no_call():
    desk, gate = Desk(), Latch()
    async with connect(desk) as tools:

        async def body(ctx):
            desk.before_call = [gate]
            slow = asyncio.ensure_future(ctx.call(tools["act"], age=1))
            await gate.reached()
            desk.before_list = [refuse]
            quick = await ctx.call(tools["act"], age=2)
            gate.open()
            return [quick, await slow]

        assert await result_of(body) == ["fine", "fine"]
    assert (desk.calls, desk.connections) == (2, 2)


async def test_a_timeout_during_the_probe_is_a_clean_failure():
    desk = Desk()
    async with connect(desk, options={"act": {"timeout": 0.05}}) as tools:
        desk.before_list = [Latch()]
        async with running(lambda ctx: ctx.call(tools["act"])) as run:
            await run.wait_idle()
            [effect] = await run.effects()
    assert (effect.status, effect.error.type, desk.calls) == ("failed", "TimeoutError", 0)


async def test_a_pattern_that_python_lacks_is_left_to_the_server_and_the_rest_is_checked():
    async with connect(Desk(), options={"act": {"approval": True}}) as tools:
        with pytest.raises(InvalidValue, match="age"):
            tools["act"].parse({"name": "Åsa", "age": "old"})
        async with running(lambda ctx: ctx.call(tools["act"], name="Åsa")) as run:
            await run.wait_idle()
            [request] = await run.pending()
            await run.approve(request.id, arguments={"name": "Zoë"})
            assert await run.result() == "fine"


LOG = types.EmbeddedResource(resource=types.TextResourceContents(uri="log:1", text="start again"))


@pytest.mark.parametrize(
    "answer", [{"content": [], "structured_content": {"hint": "start again"}}, {"content": [LOG]}, None]
)
async def test_an_error_keeps_its_text(answer):
    desk = Desk(answer and types.CallToolResult(is_error=True, **answer))
    desk.before_call = [] if answer else [refuse]
    async with connect(desk, options={"act": {"effect": "read"}}) as tools:

        async def body(ctx):
            with pytest.raises(ToolFailed, match="start again"):
                await ctx.call(tools["act"])

        await result_of(body)


EMBEDDED = types.BlobResourceContents(uri="shot:1", blob="cG5n", mime_type="image/png")


@pytest.mark.parametrize(
    "answer",
    [
        {"content": [IMAGE]},
        {"content": [IMAGE], "structured_content": {"width": 1}},
        {"content": [types.EmbeddedResource(resource=EMBEDDED)]},
    ],
)
async def test_an_image_reaches_the_provider_as_an_image(answer):
    with Provider() as provider:
        provider.script = [Says("", [("act", {})]), Says("Seen.")]
        async with connect(Desk(types.CallToolResult(**answer))) as tools:
            agent = ModelAgent("viewer", model_at(provider.url, "anthropic"), tools=tools.values())
            assert await result_of(agent, state=Task("Look")) == "Seen."
    [told] = [b for b in provider.requests[1]["messages"][2]["content"] if b["type"] == "tool_result"]
    assert [block["source"]["data"] for block in told["content"] if block["type"] == "image"] == ["cG5n"]
    assert str(told).count("cG5n") == 1
    assert "pattern" not in provider.requests[0]["tools"][0]["input_schema"]["properties"]["name"]
