"""What awaiting a tool or a workflow does in a step, in a tool and outside a run."""

import asyncio
import inspect
import threading

import pydantic
import pytest

import perdure.ai
from perdure import (
    ApprovalDenied,
    Call,
    Retry,
    RunFailed,
    ToolFailed,
    current_call,
    current_context,
    tool,
    workflow,
)
from support.runs import Latch, agent_of, idle, result, result_of, runtime_of, waiting
from workflows.desk import do, errand, look, outcome

ran = []


@tool(effect="read", approval=True)
async def gated() -> None:
    ran.append("gated")


@tool(effect="read", approval=lambda: False)
async def sometimes_gated() -> None:
    ran.append("sometimes gated")


@tool(effect="idempotent")
def put() -> None:
    ran.append("put")


@tool
async def write() -> None:
    ran.append("write")


@tool(effect="read")
def whose(call: Call) -> str:
    return call.idempotency_key


NOT_PLAIN_READS = [gated, sometimes_gated, put, write]


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


async def test_in_a_step_it_is_the_call_that_ctx_call_makes(path, world):
    def release(call):
        async def body(ctx):
            done = await call(ctx)
            return [done, await ctx.receive("go")]

        return agent_of(body)

    old, new = release(lambda ctx: ctx.call(do, "a")), release(lambda ctx: do(what="a"))
    async with runtime_of(old, database=path, deps=world) as runtime:
        await waiting(runtime, old, run_id="run")
    async with runtime_of(new, database=path, deps=world) as runtime:
        await (run := await runtime.get("run")).send("go", 1)
        assert (await result(run), world.done()) == (["did a", 1], ["a"])


async def test_calls_in_a_steps_tasks_are_recorded(world):
    @workflow
    async def fan() -> list[str]:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(look("a"))
        done = await asyncio.gather(do("b"), asyncio.wait_for(do.keyed("k")("c"), 20))
        await current_context().receive("go")
        return [task.result(), *done]

    async with runtime_of(fan, deps=world) as runtime:
        await (run := await waiting(runtime, fan)).send("go")
        assert await result(run) == ["A", "did b", "did c"]
        assert [effect.tool for effect in await run.effects()] == ["look", "do", "do"]
    assert sorted(world.done()) == ["b", "c"]


async def test_a_gate_holds_for_a_direct_call():
    @workflow
    async def asking() -> str:
        try:
            await gated.keyed("first")()
        except ApprovalDenied as denied:
            return denied.by

    async with runtime_of(asking) as runtime:
        [request] = await (run := await waiting(runtime, asking)).pending()
        await run.deny(request.id, by="ann")
        assert (await result(run), request.label, ran) == ("ann", "first", [])


async def test_in_a_tool_a_read_is_part_of_the_outer_call():
    @tool
    async def outer() -> list[str]:
        return [await look("a"), await whose()]

    agent = agent_of(lambda ctx: outer())
    async with runtime_of(agent) as runtime:
        found = await result(run := await runtime.start(agent, {}))
        [effect] = await run.effects()
        assert found == ["A", effect.id]


@pytest.mark.parametrize("inner", [*NOT_PLAIN_READS, workflow(write.function)], ids=repr)
@pytest.mark.parametrize("on_thread", [False, True])
async def test_in_a_tool_anything_else_raises_and_suggests_a_workflow(inner, on_thread):
    async def awaiting():
        await asyncio.create_task(inner())

    outer = tool(effect="read", name="outer")((lambda: asyncio.run(inner())) if on_thread else awaiting)
    with pytest.raises(RunFailed, match=r"a retry of the .* a @workflow"):
        await result_of(lambda ctx: outer())
    assert ran == []


async def test_outside_a_run_a_read_runs_its_function():
    @tool(effect="read")
    def page(size: int = pydantic.Field(5, gt=0), **more: int) -> list:
        return [size, more, threading.current_thread() is threading.main_thread()]

    assert inspect.iscoroutine(call := page(extra=1))
    assert (await call, await look("a")) == ([5, {"extra": 1}, False], "A")
    with pytest.raises(RuntimeError, match="takes a Call"):
        await whose()


@pytest.mark.parametrize("inner", NOT_PLAIN_READS, ids=repr)
async def test_outside_a_run_any_other_tool_raises(inner):
    with pytest.raises(RuntimeError, match=rf"{inner.name}\.function"):
        await inner()
    assert ran == []


async def test_outside_a_run_a_workflow_raises_even_while_a_runtime_is_open(world):
    async with runtime_of(errand, deps=world) as runtime:
        await result(await runtime.start(errand.bind("a")))
        with pytest.raises(RuntimeError, match=r"runtime\.start\(errand\.bind\(\.\.\.\)\)"):
            await errand("b")
    assert world.done() == ["A"]


@pytest.mark.parametrize(
    "on_thread", [asyncio.to_thread, lambda work: asyncio.get_running_loop().run_in_executor(None, work)]
)
async def test_a_steps_thread_cannot_write(on_thread):
    with pytest.raises(RunFailed, match="thread"):
        await result_of(lambda ctx: on_thread(lambda: asyncio.run(write())))
    assert ran == []


@pytest.mark.parametrize("ending", ["returns", "waits"])
async def test_a_task_that_outlives_its_entry_sends_nothing(ending):
    latch, strays, child = Latch(), [], workflow(name="child")(write.function)

    @tool(effect="read")
    async def read() -> None:
        ran.append("read")

    async def stray(call):
        await latch()
        await call()

    @workflow
    async def careless() -> None:
        strays.extend(asyncio.create_task(stray(call)) for call in (read, write, child))
        if ending == "waits":
            await current_context().receive("never")

    async with runtime_of(careless, child) as runtime:
        await idle(run := await runtime.start(careless.bind()))
        latch.open()
        await asyncio.wait(strays, timeout=20)
        assert [task.cancelled() for task in strays] == [True] * 3
        assert (ran, await run.effects(), len((await runtime.list()).items)) == ([], [], 1)


async def test_a_bare_except_and_a_finally_send_nothing_when_the_run_suspends(world):
    @workflow
    async def tidy() -> None:
        try:
            await current_context().receive("go")
        except BaseException:
            await do("apologise")
        finally:
            await do("clean up")

    async with runtime_of(tidy, deps=world) as runtime:
        run = await waiting(runtime, tidy)
        assert world.done() == []
        await run.send("go")
        await result(run)
    assert world.done() == ["clean up"]


async def test_an_approval_predicate_is_no_part_of_the_steps_record():
    """It is not run again on re-entry, so a read that it recorded would be taken for the step's next one."""
    readings = iter(range(100))

    @tool(effect="read")
    async def meter() -> int:
        return next(readings)

    async def is_high() -> bool:
        return await meter() > 50

    @tool(approval=is_high)
    async def bill() -> None:
        pass

    @workflow
    async def month() -> None:
        await bill()
        ran.append(await meter())
        await current_context().receive("go")

    async with runtime_of(month) as runtime:
        await (run := await waiting(runtime, month)).send("go")
        await result(run)
    assert ran == [1, 1]


async def test_an_awaited_workflow_is_a_child_that_runs_once(database, world):
    @workflow
    async def parent() -> list[list[str]]:
        ctx = current_context()
        done = await asyncio.gather(errand("a"), errand("a"))
        done.append(await ctx.join(await ctx.spawn(errand.bind("b"), run_id="named")))
        done += await ctx.map(errand, [{"what": "c", "times": 2}, errand.bind("d").state])
        await ctx.receive("go")
        return done

    async with runtime_of(parent, errand, database=database, deps=world) as runtime:
        await (run := await runtime.start(parent.bind())).send("go")
        assert await result(run) == [["did A"], ["did A"], ["did B"], ["did C"] * 2, ["did D"]]
        assert len((await runtime.list(parent=run.id)).items) == 5
    assert sorted(world.done()) == ["A", "A", "B", "C", "C", "D"]


async def test_a_childs_failure_reaches_its_parent_and_a_workflow_may_await_itself():
    @tool(effect="read")
    async def bottom() -> None:
        raise LookupError("no more")

    @workflow
    async def dig(depth: int) -> str:
        try:
            return await (dig(depth - 1) if depth else bottom())
        except RunFailed as failed:
            return f"{failed.code} below {depth}"

    assert await outcome(dig.bind(2)) == "tool_failed below 1"


async def test_current_context_and_current_call_work_each_in_its_own_place():
    def refusal(current):
        with pytest.raises(RuntimeError) as refused:
            current()
        return str(refused.value).rpartition(". ")[2]

    @tool(settle=0)
    def on_thread(call: Call) -> list:
        ran.append([current_call() is call, refusal(current_context)])
        raise ConnectionError

    @on_thread.reconcile
    async def find(call: Call) -> list:
        return [current_call() is call, refusal(current_context)]

    async def body(ctx):
        return [current_context() is ctx, refusal(current_call), await on_thread()]

    in_tool = [True, "This is a tool: use current_call()."]
    assert (await result_of(body), ran) == (
        [True, "This is a step: use current_context().", in_tool],
        [in_tool],
    )
    assert refusal(current_call) == refusal(current_context) == "This code is outside any run."
    assert perdure.ai.current_call is current_call


def broken(error):
    raise ValueError("a faulty predicate")


@pytest.mark.parametrize(
    ("option", "proven"),
    [
        (ConnectionError, True),
        ((KeyError, ConnectionRefusedError), True),
        ([ConnectionRefusedError], True),
        (lambda error: error.args == ("refused",), True),
        (ConnectionResetError, False),
        (lambda error: False, False),
        (broken, False),
    ],
)
async def test_not_applied_names_the_errors_that_prove_that_nothing_happened(option, proven):
    @tool(not_applied=option, retry=Retry(2, backoff=0))
    async def send() -> None:
        ran.append("attempt")
        raise ConnectionRefusedError("refused")

    @workflow
    async def sending() -> str:
        try:
            await send()
        except ToolFailed as failed:
            return failed.type

    async with runtime_of(sending) as runtime:
        snapshot = await idle(await runtime.start(sending.bind()))
    if proven:
        assert (snapshot.result, len(ran)) == ("ConnectionRefusedError", 2)
    else:
        assert (snapshot.reason.code, len(ran)) == ("unknown_outcome", 1)


async def test_the_runtimes_own_timeout_proves_nothing():
    @tool(not_applied=lambda error: True, timeout=0.01)
    async def slow() -> None:
        await asyncio.Event().wait()

    agent = agent_of(lambda ctx: slow())
    async with runtime_of(agent) as runtime:
        assert (await idle(await runtime.start(agent, {}))).reason.code == "unknown_outcome"


async def test_not_applied_does_not_speak_for_a_reconcile_that_cannot_connect():
    @tool(not_applied=ConnectionRefusedError, settle=0, retry=Retry(3, backoff=0))
    async def send() -> None:
        ran.append("sent")
        raise ConnectionResetError

    errors = [ConnectionRefusedError(), ConnectionRefusedError()]

    @send.reconcile
    async def find() -> None:
        if errors:
            raise errors.pop()

    await result_of(lambda ctx: send())
    assert ran == ["sent"]


async def test_a_chunk_is_emitted_once_and_a_question_carries_its_details(database):
    @workflow
    async def chatty() -> str:
        ctx = current_context()
        for chunk in ("so", "so", {"long": "x" * 10_000}, None):
            ctx.emit(chunk)
        answer = await ctx.ask("Send it?", details={"draft": "y" * 10_000})
        ctx.emit(answer)
        return answer

    async with runtime_of(chatty, database=database) as runtime:
        [request] = await (run := await waiting(runtime, chatty)).pending()
        assert (request.question, request.details) == ("Send it?", {"draft": "y" * 10_000})
        assert await runtime.pending() == [request]
        await run.answer(request.id, "yes")
        await result(run)
        chunks = [chunk async for chunk in run.chunks()]
        assert [chunk.data for chunk in chunks] == ["so", "so", {"long": "x" * 10_000}, None, "yes"]
        assert [chunk async for chunk in run.chunks(chunks[0].cursor)] == chunks[1:]
        assert (await run.replay()).matches
