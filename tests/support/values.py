"""Each way in that a value can take, and an exact comparison of what comes out."""

import dataclasses
from collections import deque
from datetime import datetime

import msgspec
import pydantic

from perdure import Agent, Done, tool
from support.runs import agent_of, idle, result, runtime_of


def anatomy(value):
    """What `==` sees, and what it does not: classes, zones, a Decimal's digits, and which fields are set."""
    if isinstance(value, datetime):
        return value.isoformat(), getattr(value.tzinfo, "key", None)
    if isinstance(value, pydantic.BaseModel):
        return type(value), sorted(value.model_fields_set), anatomy(dict(value))
    if isinstance(value, msgspec.Struct):
        return type(value), anatomy(msgspec.structs.asdict(value))
    if dataclasses.is_dataclass(value):
        return type(value), {f.name: anatomy(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return [(anatomy(key), anatomy(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), [anatomy(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(anatomy(item)) for item in value)
    return type(value), repr(value)


def tool_of(function, annotations, **options):
    function.__annotations__ = annotations
    return tool(**options)(function)


async def by_every_way(type_, value, database):
    """What arrives of a value by each way in. The run is loaded from disk again after each of its waits."""
    holder, seen = dataclasses.make_dataclass("Holder", [("item", type_)]), {}

    async def echo(item):
        seen["argument"] = item
        return item

    async def edited(item, note):
        seen["argument beside an edit"] = item

    async def lost():
        raise ConnectionResetError

    echo = tool_of(echo, {"item": type_, "return": type_})
    edited = tool_of(edited, {"item": type_, "note": str}, approval=True)
    lost = tool_of(lost, {"return": type_})

    async def hand_back(ctx):
        return ctx.state.item

    child = agent_of(hand_back, "child", holder, result_type=type_)
    before, agent = Agent("every", holder), Agent("every", holder, version=2, result_type=type_)
    agent.migrate(from_version=1)(lambda data: data)

    async def first(ctx):
        seen["client's start"] = ctx.state.item
        return "second"

    async def second(ctx):
        seen["signal"] = await ctx.receive("in", type_)
        seen["migrated state"] = ctx.state.item
        seen["tool's result"] = await ctx.call(echo, value)
        seen["answer"] = await ctx.ask("Which?", type_)
        await ctx.call(edited, value, "old")
        seen["resolved result"] = await ctx.call(lost)
        seen["child"] = await ctx.join(await ctx.spawn(child, holder(value)))
        return Done(value)

    for each in (before, agent):
        each.step(first)
        each.step(second)

    async with runtime_of(database=database) as client:
        await client.start("every", holder(value), run_id="run")
    async with runtime_of(before, database=database) as runtime:
        await idle(await runtime.get("run"))
    async with runtime_of(agent, child, database=database) as runtime:
        run = await runtime.get("run")
        await run.send("in", value)
        await run.answer(await _request(run), value)
        await run.approve(await _request(run), arguments={"note": "new"})
        assert (await idle(run)).reason.code == "unknown_outcome"
        await run.resolve((await run.effects())[-1].id, result=value)
        seen["run's result"] = await result(run)
        seen["state"] = (await run.snapshot()).state.item
    return seen


async def _request(run):
    snapshot = await idle(run)
    assert snapshot.status == "waiting_for_human", snapshot.reason
    return (await run.pending())[0].id
