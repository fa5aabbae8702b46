"""What a type checker must accept, and with each `type: ignore`, what it must refuse. It is never run."""

from collections.abc import Mapping
from typing import Any, NoReturn, assert_type

from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from perdure import (
    Agent,
    Bound,
    Call,
    Child,
    Context,
    Run,
    Runtime,
    SyncRuntime,
    Workflow,
    current_call,
    current_context,
    tool,
    workflow,
)
from perdure.sql import transaction
from perdure.testing import crash_test


@tool(effect="read")
async def look(call: Call[bytes], what: str) -> int:
    assert_type(current_call(), Call[Any])
    return 1


@tool(not_applied=ConnectionError)
def send(to: str, *, urgent: bool = False) -> bytes:
    return b""


@tool
async def pay(call: Call, cents: int) -> str:
    return str(call.deps.bank)


Json = dict[str, Any]


@tool(effect="read")
async def search(query: Json) -> Json:
    return query


@transaction(create_async_engine("postgresql+asyncpg://"))
async def book(connection: AsyncConnection, call: Call, cents: int) -> int:
    return cents


async def with_types_left_open() -> None:
    assert_type(await pay(5), str)
    assert_type(await book(5), int)
    assert_type(await search({}), Json)
    await pay("five")  # type: ignore[arg-type]
    await book("five")  # type: ignore[arg-type]
    await search("five")  # type: ignore[arg-type]


tool(not_applied=(ConnectionError, KeyError))
tool(not_applied=lambda error: error.status == 429)
tool(not_applied="ConnectionError")  # type: ignore[call-overload]
tool(not_applied=ConnectionError())  # type: ignore[call-overload]
tool(not_applied=(ConnectionError, str))  # type: ignore[arg-type]


@workflow
async def handle(ticket: str, urgent: bool = False) -> str:
    assert_type(current_context(), Context[Any, Any])
    assert_type(await look("a"), int)
    assert_type(await send.keyed("key")("ann", urgent=True), bytes)
    await look(1)  # type: ignore[arg-type]
    await send("ann", True)  # type: ignore[call-arg]
    look("never awaited")  # type: ignore[unused-coroutine]
    return "closed"


@workflow(name="counter", version=2)  # noqa: RET503
async def count(left: int) -> float:
    """With no `return` at its end, since `continue_with` never comes back."""
    if left == 1:
        count.continue_with("none")  # type: ignore[arg-type]
    if left == 2:
        count.continue_with()  # type: ignore[call-arg]
    if left == 3:
        return 0.5
    count.continue_with(left - 1)


@workflow
async def forever() -> NoReturn:
    forever.continue_with()


@workflow  # type: ignore[arg-type]
def not_async() -> int:
    return 1


workflow(verison=2)  # type: ignore[call-overload]
as_agent: Agent[Mapping[str, Any], str] = handle
as_workflow: Workflow[..., str] = handle
wrong_result: Workflow[..., int] = handle  # type: ignore[assignment]


async def step(ctx: Context) -> None:
    assert_type(await handle("t-1", urgent=True), str)
    assert_type(await count(3), float)
    assert_type(await ctx.spawn(handle.bind("t-1")), Child[str])
    assert_type(await ctx.join(await ctx.spawn(count.bind(left=1))), float)
    assert_type(await ctx.map(handle, [{"ticket": "t-1"}]), list[str])
    await handle(1)  # type: ignore[arg-type]
    await ctx.call(handle, "t-1")  # type: ignore[arg-type]
    await ctx.spawn(look)  # type: ignore[arg-type]


async def main() -> None:
    runtime = Runtime("runs.db", agents=[handle, count])
    assert_type(handle.bind("t-1"), Bound[str])
    assert_type(await runtime.start(handle.bind("t-1"), run_id="t-1"), Run[str])
    assert_type(await runtime.start(count, {"left": 1}), Run[float])
    assert_type(await handle.function("t-1"), str)
    await crash_test(handle.bind("t-1"))
    SyncRuntime("runs.db").start(handle.bind("t-1"))
    handle.bind()  # type: ignore[call-arg]
    handle.bind(1)  # type: ignore[arg-type]
    handle.bind("t-1", urgnet=True)  # type: ignore[call-arg]
    await runtime.start(handle("t-1"))  # type: ignore[arg-type]
    Runtime("runs.db", agents=[look])  # type: ignore[list-item]
