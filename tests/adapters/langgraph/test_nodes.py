"""The calls of a node that runs again: none is repeated, and none is taken for another."""

import asyncio
import itertools

import pydantic
import pytest
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, Send, interrupt

from adapters.langgraph.graphs import Log, answer, chain, side_by_side, started
from perdure import InvalidValue, RunFailed, Runtime, tool, workflow
from perdure.adapters.langgraph import durable

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=ConnectionError)


@pytest.fixture
def pay(world):
    @tool
    async def pay(cents: int) -> str:
        return world.apply(f"pay {cents}")

    return pay


def hidden(graph):
    """A node that runs the graph, which `durable` cannot see."""
    find = lambda: graph  # noqa: E731

    async def outer(state):
        return await find().ainvoke({"log": []})

    return outer


@pytest.mark.parametrize("nested", [False, True])
async def test_equal_writes_around_interrupts_each_happen_once(path, world, pay, nested):
    async def first(state):
        await pay(5)

    async def second(state):
        await pay(5)
        answers = [interrupt("Go on?")]
        await pay(5)
        return {"log": [*answers, interrupt("Go on?")]}

    graph = chain(hidden(chain(first, second))) if nested else chain(first, second)
    for value, paid in (("one", 2), ("two", 3)):
        async with started(path, graph) as run:
            await run.wait_idle()
            assert world.counts() == {"pay 5": paid}
            await answer(run, value)
    async with started(path, graph) as run:
        assert await run.result() == {"log": ["one", "two"]}
    assert world.counts() == {"pay 5": 3}


@pytest.mark.parametrize("nested", [False, True])
async def test_a_retried_node_gets_its_recorded_calls_and_children(path, world, pay, nested):
    attempts = itertools.count(1)

    @workflow
    async def child() -> str:
        return await pay(7)

    async def flaky(state):
        receipts = [await pay(5), await child()]
        if next(attempts) < 3:
            raise ConnectionError
        return {"log": receipts}

    graph = chain(flaky, retry_policy=AT_ONCE)
    parent = durable(chain(hidden(graph)) if nested else graph, name="parent")
    async with Runtime(path, agents=[parent, child]) as runtime:
        run = await runtime.start(parent.bind({"log": []}))
        assert await run.result() == {"log": ["did pay 5", "did pay 7"]}
    assert world.done() == ["pay 5", "pay 7"]


@pytest.mark.slow
async def test_a_retried_node_that_asks_for_another_write_parks(path, world, pay):
    amounts = itertools.count(1)

    async def fickle(state):
        await pay(next(amounts))
        raise ConnectionError

    async with started(path, chain(fickle, retry_policy=AT_ONCE)) as run:
        assert (await run.wait_idle()).reason.code == "diverged"
    assert world.done() == ["pay 1"]


async def test_equal_sends_and_equal_invocations_are_separate_writes(path, world, pay):
    async def payer(state):
        await pay(5)

    subgraph = chain(payer)

    async def twice(state):
        await subgraph.ainvoke({"log": []})
        await subgraph.ainvoke({"log": []})
        interrupt("Go on?")

    builder = StateGraph(Log).add_node(twice).add_conditional_edges(START, lambda s: [Send("twice", s)] * 2)
    async with started(path, builder.compile()) as run:
        await run.wait_idle()
        for request in await run.pending():
            await run.answer(request.id, True)
        await run.result()
    assert world.counts() == {"pay 5": 4}


async def test_a_graph_that_a_workflow_invokes_twice_writes_twice(path, world, pay):
    async def payer(state):
        return {"log": [await pay(5), interrupt("Go on?")]}

    graph = chain(payer)

    @workflow
    async def both() -> list:
        return [(await graph.ainvoke({"log": []}))["log"][1] for _ in range(2)]

    async with Runtime(path, agents=[both]) as runtime:
        run = await runtime.start(both.bind())
        await answer(run, "one")
        await answer(run, "two")
        assert await run.result() == ["one", "two"]
    assert world.counts() == {"pay 5": 2}


async def test_a_question_is_answered_while_a_sibling_works(path, world, pay):
    asked, finish = asyncio.Event(), asyncio.Event()

    async def asker(state):
        await pay(5)
        asked.set()
        interrupt("Go on?")
        finish.set()

    async def slow(state):
        await pay(5)
        await finish.wait()

    async with started(path, side_by_side(asker, slow)) as run:
        await asked.wait()
        async for _ in run.events(follow=True):
            if pending := await run.pending():
                break
        await run.answer(pending[0].id, True)
        await run.result()
    assert world.counts() == {"pay 5": 2}


class Amount(pydantic.BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def even(cls, cents):
        assert cents % 2 == 0
        return cents


async def test_an_interrupts_value_and_schema_are_the_requests(path):
    def ask(state):
        return {"log": [interrupt({"question": "How much?", "most": 9}, response_schema=Amount)]}

    async with started(path, chain(ask)) as run:
        with pytest.raises(InvalidValue, match="cents"):
            await answer(run, {"cents": "lots"})
        request = await answer(run, {"cents": 3})  # Only the validator can refuse this, so it is asked again.
        assert (request.question, request.details["most"]) == ("How much?", 9)
        await answer(run, {"cents": 4})
        assert await run.result() == {"log": [Amount(cents=4)]}


@pytest.mark.parametrize("kind", ["tool", "tool node", "checkpointer", "breakpoint"])
async def test_what_could_not_be_seen_beforehand_is_refused_before_it_writes(path, world, kind):
    @langchain_tool
    def refund() -> str:
        """Pay money back."""
        return world.apply("refund")

    def by_hand(state):
        refund.invoke({})

    def write(state):
        world.apply("refund")

    builder = StateGraph(Log).add_node(write).add_edge(START, "write")
    remembering = builder.compile(checkpointer=InMemorySaver())

    async def own_thread(state):
        await remembering.ainvoke({"log": []}, {"configurable": {"thread_id": "t"}})

    unwrapped = StateGraph(Log).add_node(ToolNode([refund])).add_edge(START, "tools").compile()
    node, remedy = {
        "tool": (by_hand, "invokes the tool 'refund' itself"),
        "tool node": (hidden(unwrapped), "awrap_tool_call"),
        "checkpointer": (own_thread, "leave out its checkpointer"),
        "breakpoint": (hidden(builder.compile(interrupt_before=["write"])), r"Call interrupt\(\)"),
    }[kind]
    async with started(path, chain(node)) as run:
        with pytest.raises(RunFailed, match=remedy):
            await run.result()
    assert world.done() == []
