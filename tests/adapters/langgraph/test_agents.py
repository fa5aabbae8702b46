"""`create_agent`, its middleware, its tools and its sub-agents."""

import threading

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolException, ToolRuntime, tool
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

import perdure
from adapters.langgraph.graphs import HELLO, Scripted, agent, answer, chain, said, started
from perdure import InvalidValue, NotApplied, Retention, RunFailed, Runtime, current_call
from perdure.adapters.langgraph import Durability, durable, internals
from perdure.adapters.providers import http_client
from perdure.testing import approve, crash_test
from support.provider import Refuses, Says

REFUND = ("refund", {"cents": 5})


@pytest.fixture
def refund(world):
    @tool
    def refund(cents: int) -> str:
        """Pay money back."""
        return world.apply(f"refund {cents}")

    return refund


def tool_node(*tools, **options):
    node = ToolNode(tools, awrap_tool_call=Durability(**options).awrap_tool_call, handle_tool_errors=True)
    return StateGraph(MessagesState).add_node(node).add_edge(START, "tools").compile()


def asking_for(*calls):
    return {"messages": [AIMessage("", tool_calls=[{"name": n, "args": a, "id": "same"} for n, a in calls])]}


def asker_of(clerk):
    @tool
    async def ask_clerk(task: str) -> str:
        """Have the clerk do something."""
        return (await clerk.ainvoke({"messages": [task]}))["messages"][-1].text

    return ask_clerk


ASK_CLERK = ("ask_clerk", {"task": "Pay"})


async def test_the_agent_works_as_before_outside_a_run(world, refund):
    graph = agent([refund], [REFUND], tools={"refund": {"approval": True}})
    support = durable(graph, name="support")
    for final in (graph.invoke(HELLO), await graph.ainvoke(HELLO), await support.function(HELLO)):
        assert final["messages"][-1].text == "did refund 5"
    assert world.counts() == {"refund 5": 3}


async def test_a_review_is_a_request_that_takes_only_allowed_decisions(path, world, refund):
    review = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["edit", "reject"]}})
    graph = agent([refund], [REFUND, ("refund", {"cents": 6})], before=[review])
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"cents": 4}}}
    async with started(path, graph, HELLO) as run:
        for wrong in ([edit], [edit, {"type": "approve"}], [edit, {"type": "edit"}]):
            with pytest.raises(InvalidValue):
                await answer(run, {"decisions": wrong})
    async with started(path, graph, HELLO) as run:
        request = await answer(run, {"decisions": [edit, {"type": "reject", "message": "once is enough"}]})
        assert "Tool: refund" in request.question and len(request.details["action_requests"]) == 2
        assert "once is enough" in await said(run)
    assert world.done() == ["refund 4"]


async def test_reviews_per_call_are_open_together(path, world, refund):
    review = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    async with started(
        path, agent([refund], [REFUND, ("refund", {"cents": 6})], before=[review]), HELLO
    ) as run:
        await run.wait_idle()
        requests = {request.details["args"]["cents"]: request.id for request in await run.pending()}
        await run.answer(requests[6], {"type": "approve"})
        await run.wait_idle()
        await run.answer(requests[5], {"type": "reject"})
        await run.result()
    assert world.done() == ["refund 6"]


async def test_each_tool_that_interrupts_gets_its_own_answer_and_is_undone_once(path, world, refund):
    @tool
    async def confirm(cents: int) -> str:
        """Pay money back if a person agrees."""
        return world.apply(f"confirm {cents} {interrupt(f'Pay {cents}?')}")

    undo = {"confirm": {"compensate": lambda result, cents: world.apply(f"undo {cents}")}}
    graph = tool_node(refund, confirm, tools=undo)
    calls = asking_for(("confirm", {"cents": 1}), REFUND, ("confirm", {"cents": 2}))
    for question, value in (("Pay 2?", "b"), ("Pay 1?", "a")):
        async with started(path, graph, calls) as run:
            await run.wait_idle()
            await run.answer(next(r.id for r in await run.pending() if r.question == question), value)
            await run.wait_idle()
    assert world.done() == ["refund 5", "confirm 2 b", "confirm 1 a"]
    async with started(path, graph, calls) as run:
        await run.rollback()
    assert world.done()[3:] == ["undo 1", "undo 2"]


async def test_a_tools_question_is_not_listed_as_a_version_and_goes_with_the_payloads(path):
    @tool
    async def confirm() -> str:
        """Ask a person."""
        return interrupt("Pay Ann Lee?")

    async with started(path, tool_node(confirm), asking_for(("confirm", {}))) as run:
        assert (await answer(run, "yes")).question == "Pay Ann Lee?"
        await run.result()
        versions = (await run.explain()).versions
    async with Runtime(path) as runtime:
        await runtime.prune(Retention(payloads=0))
        assert "Ann Lee" not in str(await (await runtime.get("r")).export())
    assert "Ann Lee" not in str(versions)


@pytest.mark.parametrize("when", ["before", "between", "in a loop", "on the way out"])
async def test_a_write_that_is_made_before_an_interrupt_is_not_made_again(path, world, when):
    async def before(cents: int):
        world.apply("pay")
        interrupt("Go on?")

    def between(cents: int):
        interrupt("Pay?")
        world.apply("pay")
        interrupt("Go on?")

    async def in_a_loop(cents: int):
        while True:
            interrupt("Pay?")
            world.apply("pay")

    async def on_the_way_out(cents: int):
        try:
            interrupt("Go on?")
        finally:
            world.apply("pay")

    pay = tool("pay", description="Pay.")(locals()[when.replace(" ", "_")])
    async with started(path, tool_node(pay), asking_for(("pay", {"cents": 5}))) as run:
        if when == "between":
            await answer(run, "yes")
        reason = (await run.wait_idle()).reason
        assert reason.code == "unknown_outcome" and "asks_first=['pay']" in reason.message
    assert world.done() == ["pay"] * (when != "in a loop")


@pytest.mark.parametrize("effect", ["write", "idempotent", "reconciled"])
async def test_a_write_that_only_prepares_its_question_goes_on_once_it_is_declared(path, world, effect):
    @tool
    async def pay(cents: int) -> str:
        """Pay if a person agrees."""
        agreed = interrupt(f"Pay {round(cents / 100)}?")
        return world.apply(f"pay {agreed}")

    def find():
        raise NotApplied

    options = {"pay": {"reconcile": find, "settle": 0} if effect == "reconciled" else {"effect": effect}}
    calls = asking_for(("pay", {"cents": 500}))
    async with started(path, tool_node(pay, tools=options), calls) as run:
        assert "asks_first=['pay']" in (await run.wait_idle()).reason.message
    async with started(path, tool_node(pay, tools=options, asks_first=["pay"]), calls) as run:
        await run.resolve((await run.effects())[-1].id, applied=False)
        await answer(run, "yes")
        assert await said(run) == "did pay yes"
    assert world.done() == ["pay yes"]
    with pytest.raises(ValueError, match="asks_first= names 'pya'"):
        durable(tool_node(pay, asks_first=["pya"]), name="typo")


async def test_a_nodes_unrecorded_request_is_warned_of_and_repeats_no_write(path, world):
    @perdure.tool
    async def send(text: str) -> None:
        world.apply(text)

    model = FakeListChatModel(responses=["one", "two"])

    async def write(state):
        await send((await model.ainvoke("Draft it")).content)
        interrupt("Go on?")

    with pytest.warns(UserWarning, match="FakeListChatModel is not recorded"):
        async with started(path, chain(write)) as run:
            await answer(run, "yes")
            assert (await run.wait_idle()).reason.code == "diverged"
    assert world.done() == ["one"]


@pytest.mark.parametrize("how", ["plain client", "invoke", "stream", "recorded"])
async def test_a_nodes_request_that_can_write_goes_out_only_if_it_is_recorded(path, provider, how):
    client = http_client() if how in ("invoke", "recorded") else None
    model = ChatOpenAI(model="gpt-4o", base_url=provider.url, api_key="k", http_async_client=client)
    model = model.bind_tools([{"type": "mcp", "server_label": "bank", "server_url": provider.url}])
    provider.script["Pay"] = [Says("Paid.")]

    async def pay(state):
        if how == "stream":
            return {"log": [chunk.text async for chunk in model.astream("Pay")]}
        return {"log": [(model.invoke("Pay") if how == "invoke" else await model.ainvoke("Pay")).text]}

    async with started(path, chain(pay)) as run:
        if how == "recorded":
            assert await run.result() == {"log": ["Paid."]}
        else:
            with pytest.raises(RunFailed, match="ChatOpenAI is not recorded"):
                await run.result()
    assert len(provider.requests) == (how == "recorded")


async def test_equal_calls_with_one_id_are_two_writes(path, world, refund):
    async with started(path, tool_node(refund), asking_for(REFUND, REFUND)) as run:
        await run.result()
    assert world.counts() == {"refund 5": 2}


@pytest.mark.parametrize("how", ["raises", "handles its error", "returns an error"])
async def test_no_handler_hides_an_unknown_outcome(path, how):
    @tool
    async def refund(cents: int):
        """Pay money back."""
        if how == "returns an error":
            return ToolMessage("lost", tool_call_id="same", status="error")
        raise ToolException("lost")

    refund.handle_tool_error = how == "handles its error"
    async with started(path, tool_node(refund), asking_for(REFUND)) as run:
        assert (await run.wait_idle()).reason.code == "unknown_outcome"
        await run.resolve((await run.effects())[0].id, result={"$type": "receipt"})
        assert await said(run) == '{"$type": "receipt"}'


async def test_not_applied_sees_the_tools_own_exception(path):
    @tool
    async def refund(cents: int):
        """Pay money back."""
        raise ConnectionRefusedError("no line")

    graph = tool_node(refund, tools={"refund": {"not_applied": ConnectionRefusedError}})
    async with started(path, graph, asking_for(REFUND)) as run:
        assert "no line" in await said(run)


async def test_middleware_that_retries_repeats_no_write(path, world, refund):
    class Twice(ToolRetryMiddleware):
        async def awrap_tool_call(self, request, handler):
            await handler(request)
            return await handler(request)

    async with started(path, agent([refund], [REFUND], before=[Twice()]), HELLO) as run:
        assert await said(run) == "did refund 5"
    assert world.done() == ["refund 5"]


async def test_a_result_that_cannot_be_stored_is_not_shown_as_a_failure(path, world):
    @tool(response_format="content_and_artifact")
    async def refund(cents: int):
        """Pay money back."""
        return world.apply("refund"), object()

    graph = agent([refund], [REFUND], [REFUND], before=[ToolRetryMiddleware(initial_delay=0)])
    async with started(path, graph, HELLO) as run:
        assert (await run.wait_idle()).reason.code == "unknown_outcome"
    assert world.done() == ["refund"]


async def test_a_validators_refusal_and_an_unknown_tool_are_told_to_the_model(path, world):
    class Arguments(pydantic.BaseModel):
        cents: int

        @pydantic.model_validator(mode="after")
        def never(self):
            raise ValueError("not today")

    refund = tool("refund", args_schema=Arguments, description="Pay.")(lambda cents: world.apply("refund"))
    async with started(path, agent([refund], [REFUND, ("steal", {})]), HELLO) as run:
        assert "not today" in await said(run) and "not a valid tool" in await said(run)
    assert world.done() == []


async def test_a_sync_write_that_outlives_its_timeout_is_overdue(path, world):
    release = threading.Event()

    @tool
    def refund(cents: int) -> str:
        """Pay money back."""
        release.wait(30)
        return world.apply("refund")

    async with started(path, agent([refund], [REFUND], tools={"refund": {"timeout": 0.05}}), HELLO) as run:
        reason = (await run.wait_idle()).reason
        release.set()
        assert (reason.code, await said(run)) == ("overdue", "did refund")


async def test_commands_artifacts_and_structured_output_survive_crashes():
    class Verdict(pydantic.BaseModel):
        paid: bool

    @tool
    async def rename(runtime: ToolRuntime) -> Command:
        """Answer with a command."""
        return Command(update={"messages": [ToolMessage("renamed", tool_call_id=runtime.tool_call_id)]})

    @tool(response_format="content_and_artifact")
    async def scan():
        """Answer with an artifact."""
        return "scanned", b"\x00"

    model = Scripted(turns=[[("rename", {}), ("scan", {})], [("Verdict", {"paid": True})]])
    durability = Durability(tools={"rename": {"effect": "read"}, "scan": {"effect": "read"}})
    graph = create_agent(
        model, [rename, scan], middleware=[durability], response_format=ToolStrategy(Verdict)
    )

    async def summary(state):
        final = await graph.ainvoke(HELLO)
        renamed, scanned = final["messages"][2:4]
        assert (renamed.text, scanned.artifact, final["structured_response"].paid) == (
            "renamed",
            b"\x00",
            True,
        )

    await crash_test(durable(chain(summary), name="support"), {"input": {"log": []}}, max_points=8)


@pytest.mark.slow
async def test_parallel_and_gated_writes_survive_a_crash_anywhere():
    async def refund(cents: int) -> str:
        """Pay money back."""
        current_call().deps[current_call().idempotency_key] = cents
        return "paid"

    async def find(call):
        if call.idempotency_key not in call.deps:
            raise NotApplied
        return "paid"

    options = {"refund": {"reconcile": find, "settle": 0, "approval": lambda cents: cents > 5}}
    support = durable(agent([refund], [REFUND, ("refund", {"cents": 9})], tools=options), name="support")
    report = await crash_test(
        support, support.bind(HELLO).state, dict, script=[approve()], world=lambda bank: sorted(bank.values())
    )
    assert report.points and not report.parked


async def test_a_limit_on_calls_holds_across_supersteps(path, world, refund):
    graph = agent([refund], [REFUND], [REFUND], before=[ToolCallLimitMiddleware(run_limit=1)])
    async with started(path, graph, HELLO) as run:
        await run.result()
    assert world.done() == ["refund 5"]


@pytest.mark.slow
async def test_a_request_with_a_hosted_tool_that_can_write_is_a_write(path, provider):
    provider.script["Hello"] = [[Refuses(429, {"retry-after": "0"}), Refuses(500), Says("Done.")]]
    model = ChatOpenAI(model="gpt-4o", base_url=provider.url, api_key="k", use_responses_api=True)
    hosted = {"type": "mcp", "server_label": "bank", "server_url": provider.url}
    async with started(path, create_agent(model, [hosted], middleware=[Durability()]), HELLO) as run:
        assert (await run.wait_idle()).reason.code == "unknown_outcome"
        await run.resolve((await run.effects())[0].id, result="It went through.")
        assert await said(run) == "It went through."
    assert provider.asked("Hello") == [2]


async def test_a_sub_agent_and_its_calls_can_each_be_gated(path, world, refund):
    clerk = agent([refund], [REFUND], [("refund", {"cents": 6})], tools={"refund": {"approval": True}})
    graph = agent([asker_of(clerk)], [ASK_CLERK], tools={"ask_clerk": {"approval": True}})
    for gated in ("ask_clerk", "refund", "refund"):
        async with started(path, graph, HELLO) as run:
            await run.wait_idle()
            [request] = await run.pending()
            assert request.tool == gated
            await run.approve(request.id)
    async with started(path, graph, HELLO) as run:
        assert await said(run) == "did refund 5 | did refund 6"
        assert [e.tool for e in await run.effects()].count("model") == 5
    assert world.done() == ["refund 5", "refund 6"]


async def test_a_sub_agent_that_fails_after_a_write_is_not_called_again(path, world, refund):
    clerk = agent([refund], [REFUND], [("missing", {})]).with_config(recursion_limit=3)
    graph = agent([asker_of(clerk)], [ASK_CLERK], [ASK_CLERK], before=[ToolRetryMiddleware(initial_delay=0)])
    async with started(path, graph, HELLO) as run:
        with pytest.raises(RunFailed, match="Recursion limit"):
            await run.result()
    assert world.done() == ["refund 5"]


@pytest.mark.parametrize("named", [True, False])
async def test_a_sub_agent_that_cannot_be_seen_must_be_named(path, world, refund, named):
    clerk = agent([refund], [REFUND])
    find = lambda: clerk  # noqa: E731

    @tool
    async def ask_clerk(task: str) -> str:
        """Have the clerk do something."""
        return (await find().ainvoke({"messages": [task]}))["messages"][-1].text

    async with started(path, agent([ask_clerk], [ASK_CLERK], sub_agents=["ask_clerk"] * named), HELLO) as run:
        await run.wait_idle()
        errors = [effect.error.message for effect in await run.effects() if effect.error]
        assert ["sub_agents=" in error for error in errors] == [True] * (not named)
    assert world.done() == ["refund 5"] * named


def test_what_is_unsafe_is_refused_at_definition_with_the_remedy(world, refund):
    model, clerk = Scripted(turns=[]), agent([refund])
    builder = StateGraph(MessagesState).add_node(ToolNode([refund])).add_edge(START, "tools")
    unwrapped = builder.compile()

    async def outer(state):
        return await unwrapped.ainvoke(state)

    @tool
    def on_a_thread(task: str) -> str:
        """Have the clerk do something."""
        return clerk.invoke({"messages": [task]})

    @tool
    async def and_more(task: str) -> str:
        """Have the clerk do something, and tell the customer."""
        return world.apply(await clerk.ainvoke({"messages": [task]}))

    for graph, remedy in [
        (builder, r"compile\(\)"),
        (unwrapped, "awrap_tool_call=durability"),
        (chain(outer), "awrap_tool_call=durability"),
        (create_agent(model), r"Put Durability\(\) last"),
        (create_agent(model, [refund], middleware=[Durability(), ToolRetryMiddleware()]), r"\(\) last"),
        (create_agent(model, [refund], middleware=[Durability()], interrupt_before=["tools"]), "approval"),
        (agent([refund], tools={"refnud": {"approval": True}}), "'refnud'.*refund"),
        (agent([refund], sub_agents=["clerk"]), "sub_agents= names 'clerk'"),
        (agent([asker_of(agent([refund], tools={"refnud": {}}))]), "'refnud'"),
        (agent([asker_of(clerk)], tools={"ask_clerk": {"timeout": 5}}), "takes no 'timeout'"),
        (agent([on_a_thread]), "async def"),
        (create_agent(model, [refund], middleware=[Durability(), ModelRetryMiddleware()]), r"\(\) last"),
        (agent([and_more]), r"also uses apply, world.*sub_agents=\['and_more'\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=remedy):
            durable(graph, name="support")
    with pytest.raises(ValueError, match="name="):
        durable(clerk)


def test_a_version_that_lacks_a_private_attribute_is_named(refund):
    node = ToolNode([refund])
    del node._awrap_tool_call
    with pytest.raises(RuntimeError, match=r"langgraph-prebuilt .* lacks"):
        internals.last_tool_wrapper(node)
