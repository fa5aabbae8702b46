"""An MCP server's tools. Where no process has to die, the server runs in this one."""

import asyncio
import os
import runpy
import signal
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server import Server

from perdure import InvalidValue, NotApplied, RunFailed, Runtime, ToolFailed, workflow
from perdure.ai import ModelAgent, ScriptedModel, Task
from perdure.mcp import connect
from support.runs import result_of, running
from support.world import KILLED, World, child_environment, run_python

SERVER = str(Path(__file__).with_name("post_office.py"))
post_office = runpy.run_path(SERVER)["post_office"]


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


def over_stdio(world):
    return StdioServerParameters(
        command=sys.executable, args=[SERVER, str(world.path)], env=child_environment()
    )


def reconciled(tools):
    @tools["send"].reconcile
    async def find_letter(call):
        if receipt := call.deps.find(call.idempotency_key):
            return {"result": receipt}
        raise NotApplied


async def test_tools_are_writes_whatever_the_server_hints_unless_the_user_says_otherwise(world):
    async with connect(post_office(world), prefix="post_", options={"find": {"effect": "read"}}) as tools:

        async def body(ctx):
            sent = await ctx.call(tools["send"], to="ann")
            return [
                sent,
                await ctx.call(tools["find"], key=ctx.effects[0].id),
                await ctx.call(tools["stamp"]),
            ]

        async with running(body) as run:
            sent, found, [words, picture] = await run.result()
            ledger = [(effect.tool, effect.effect) for effect in await run.effects()]
    assert ledger == [("post_send", "write"), ("post_find", "read"), ("post_stamp", "write")]
    assert (sent, found) == ({"result": "did send ann 1"}, "did send ann 1")
    assert (words["text"], picture["mimeType"], picture["data"]) == ("A stamp:", "image/png", "cG5n")


KILLED_IN_A_CALL = """
import asyncio, os, sys
from mcp import StdioServerParameters
from perdure.mcp import connect
from support.runs import result_of
from support.world import child_environment

async def main():
    args = [*sys.argv[2:], str(os.getpid())]
    server = StdioServerParameters(command=sys.executable, args=args, env=child_environment())
    async with connect(server) as tools:
        await result_of(lambda ctx: ctx.call(tools["send"], to="the end"), sys.argv[1])

asyncio.run(main())
"""


async def test_after_a_kill_in_a_call_over_stdio_the_write_is_not_sent_again(path, world):
    run_python("-c", KILLED_IN_A_CALL, path, SERVER, world.path, expect=KILLED)
    async with (
        connect(post_office(world)) as tools,
        running(lambda ctx: ctx.call(tools["send"], to="the end"), path) as run,
    ):
        assert (await run.wait_idle()).status == "needs_attention"
        [unknown] = await run.effects()
        await run.resolve(unknown.id, result=world.find(unknown.id))
        assert await run.result() == "did send the end 1"
    assert len(world.done()) == 1


@pytest.mark.slow
async def test_a_server_that_dies_in_a_call_or_between_calls_is_started_again(world):
    async with connect(over_stdio(world), prefix="mortal_") as tools:
        reconciled(tools)

        async def body(ctx):
            cut_off = await ctx.call(tools["send"], to="the end")
            server = (await ctx.call(tools["process_id"]))["result"]
            os.kill(server, signal.SIGKILL)
            sent = await asyncio.gather(*(ctx.call(tools["send"], to=to) for to in ("ann", "bob")))
            return [cut_off, *sent, await ctx.call(tools["process_id"])]

        async with running(body, deps=world) as run:
            *receipts, last_server = [each["result"] for each in await run.result()]
            assert len([event async for event in run.events() if event.kind == "effect.unknown"]) == 1
    assert receipts == ["did send the end 1", "did send ann 1", "did send bob 1"]
    assert len(world.done()) == 3
    with pytest.raises(ProcessLookupError):
        os.kill(last_server, 0)


async def test_a_servers_error_leaves_a_write_in_doubt_and_fails_a_read(world):
    async def status(**how):
        async with (
            connect(post_office(world), **how) as tools,
            running(lambda ctx: ctx.call(tools["send"], to="nobody")) as run,
        ):
            await run.wait_idle()
            [effect] = await run.effects()
        assert "there is no such address" in effect.error.message
        return effect.status

    assert await status() == "unknown"
    assert await status(not_applied=lambda name, message: "out of paper" in message) == "unknown"
    assert await status(not_applied=lambda name, message: name == "send" and "no such" in message) == "failed"
    assert await status(options={"send": {"effect": "read"}}) == "failed"


async def test_options_give_a_reconcile_and_a_compensation_the_schemas_defaults(world):
    class Lost:
        """Every answer from the server is lost."""

        def __init__(self, app):
            self.client = Client(app)

        async def __aenter__(self):
            self.list_tools = (await self.client.__aenter__()).list_tools
            return self

        async def __aexit__(self, *error):
            await self.client.__aexit__(*error)

        async def call_tool(self, *args, **kwargs):
            await self.client.call_tool(*args, **kwargs)
            raise ConnectionResetError

    send = {
        "reconcile": lambda call: world.find(call.idempotency_key),
        "compensate": lambda result, to, stamps: world.apply(f"recall {to} {stamps} ({result})"),
    }
    async with connect(lambda: Lost(post_office(world)), options={"send": send}) as tools:

        @workflow
        async def post() -> str:
            return await tools["send"](to="ann")

        async with Runtime(":memory:", agents=[post]) as runtime:
            run = await runtime.start(post.bind())
            await run.result()
            await run.rollback()
    assert world.done() == ["send ann 1", "recall ann 1 (did send ann 1)"]


async def test_a_models_arguments_face_the_servers_schema_and_then_the_approver(world):
    options = {"send": {"approval": lambda stamps=1: stamps > 1}}
    calls = [{"to": 5, "stamps": 9}, {"stamps": 9}, {"to": "ann"}, {"to": "bob", "stamps": 9}]
    model = ScriptedModel([{"send": arguments} for arguments in calls], "Sent.")
    async with connect(post_office(world), options=options) as tools:
        assert (tools["send"].__doc__, tools["send"].schema["required"]) == ("Send a letter.", ["to"])
        async with running(ModelAgent("clerk", model, tools=tools.values()), state=Task("Write")) as run:
            await run.wait_idle()
            [request] = await run.pending()
            with pytest.raises(InvalidValue, match="stamps"):
                await run.approve(request.id, arguments={"stamps": "two"})
            await run.approve(request.id, arguments={"stamps": 2})
            await run.result()
    assert world.done() == ["send ann 1", "send bob 2"]
    assert "to of send must fit its schema: 5 is not of type 'string'" in model.prompts[1]
    assert "'to' is a required property" in model.prompts[1]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"), [(["ann"], {}, "by name: to, stamps"), ([], {"to": 5}, "not of type")]
)
async def test_a_steps_wrong_arguments_are_refused_before_anything_is_sent(world, args, kwargs, message):
    async with connect(post_office(world)) as tools:
        with pytest.raises(RunFailed, match=message):
            await result_of(lambda ctx: ctx.call(tools["send"], *args, **kwargs))
    assert world.done() == []


async def test_every_page_is_listed_and_odd_names_and_schemas_do_no_harm():
    schemas = {
        "echo": {"type": "object", "properties": {"call": {}, "from-date": {}, "arguments": {}}},
        "broken": {"type": "object", "properties": {"x": {"$ref": "urn:example:elsewhere"}}},
    }

    async def list_tools(context, params):
        name = (params and params.cursor) or "echo"
        return types.ListToolsResult(
            tools=[types.Tool(name=name, input_schema=schemas[name])], next_cursor="broken"
        )

    async def call_tool(context, params):
        return types.CallToolResult(content=[], structured_content=params.arguments)

    server = Server("odd", on_list_tools=list_tools, on_call_tool=call_tool)
    arguments = {"call": 1, "from-date": 2, "arguments": 3}
    async with connect(lambda: Client(server, mode="legacy")) as tools:
        assert await result_of(lambda ctx: ctx.call(tools["echo"], **arguments)) == arguments
        with pytest.raises(InvalidValue, match="schema for broken cannot be used"):
            tools["broken"].parse({"x": 1})


async def test_a_call_that_cannot_reach_its_server_is_not_in_doubt(world):
    async with connect(post_office(world)) as tools:
        pass

    async def body(ctx):
        with pytest.raises(ToolFailed, match=r"NotApplied.*Open the Runtime inside that block"):
            await ctx.call(tools["send"], to="ann")

    await result_of(body)
    assert world.done() == []


async def test_mistakes_in_connecting_are_named(world, tmp_path):
    server = post_office(world)
    for given, options, error, message in [
        (server, {"sned": {}}, ValueError, "Did you mean 'send'"),
        (server, {"send": {"effect": "safe"}}, ValueError, "There is no effect 'safe'"),
        (Client(server), {}, TypeError, "Pass a function that makes one"),
        (StdioServerParameters(command=str(tmp_path / "absent")), {}, FileNotFoundError, "absent"),
    ]:
        with pytest.raises(error, match=message):
            async with connect(given, options=options):
                pass
