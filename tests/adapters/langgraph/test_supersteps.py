"""What is stored between supersteps, and what never runs again."""

import asyncio
import dataclasses
import enum
import operator
import sqlite3
from collections import Counter, deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel, UntrackedValue
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.managed import RemainingSteps
from langgraph.types import Send, interrupt

from adapters.langgraph.graphs import HELLO, Log, answer, chain, side_by_side, started
from perdure import RunFailed, Runtime, current_context, tool
from perdure.adapters.langgraph import durable


@pytest.fixture
def ran():
    return Counter()


@pytest.fixture
def node(ran):
    def make(name):
        def plain(state):
            ran[name] += 1
            return {"log": [name]}

        plain.__name__ = name
        return plain

    return make


def ask(state):
    return {"log": [interrupt("Go on?")]}


async def test_a_superstep_is_a_checkpoint_and_finished_nodes_never_run_again(database, node, ran):
    graph = chain(node("a"), node("b"), ask, node("c"))
    async with started(database, graph) as run:
        assert (await run.wait_idle()).status == "waiting_for_human"
    async with started(database, graph) as run:
        await answer(run, "yes")
        assert await run.result() == {"log": ["a", "b", "yes", "c"]}
        assert len(await run.checkpoints()) == 6  # The start, the input, and four nodes.
    assert ran == {"a": 1, "b": 1, "c": 1}


async def test_nor_do_the_finished_nodes_of_the_superstep_that_waits(path, node, ran):
    subgraph = chain(node("inner"), ask)

    async def outer(state):
        return await subgraph.ainvoke({"log": []})

    graph = side_by_side(node("beside"), outer)
    async with started(path, graph) as run:
        await run.wait_idle()
    async with started(path, graph) as run:
        await answer(run, "yes")
        assert await run.result() == {"log": ["beside", "inner", "yes"]}
    assert ran == {"beside": 1, "inner": 1}


async def test_a_skipped_nodes_update_refers_to_this_entrys_message_ids(path, ran):
    def tidy(state):
        ran["tidy"] += 1
        return {"messages": [*state["messages"], RemoveMessage(state["messages"][0].id)]}

    def wait(state):
        return {"messages": [interrupt("Go on?")]}

    subgraph = chain(tidy, wait, state=MessagesState)

    async def outer(state):
        return {"log": [m.text for m in (await subgraph.ainvoke({"messages": ["a", "b"]}))["messages"]]}

    async with started(path, chain(outer)) as run:
        await answer(run, "c")
        assert (await run.result(), ran) == ({"log": ["b", "c"]}, {"tidy": 1})


async def test_nor_do_the_tasks_of_the_functional_api(path, ran):
    @task
    async def double(number):
        ran[number] += 1
        return 2 * number

    @entrypoint()
    async def main(numbers):
        doubled = [await future for future in [double(number) for number in numbers]]
        return [*doubled, interrupt("Go on?")]

    async with started(path, main, [1, 2, 2]) as run:
        await run.wait_idle()
    async with started(path, main, [1, 2, 2]) as run:
        await answer(run, "yes")
        assert await run.result() == [2, 4, 4, "yes"]
    assert ran == {1: 1, 2: 2}


async def test_a_node_that_changes_working_state_is_not_skipped(path):
    async def note(state):
        current_context().goal.description = "Be quick"

    async def read(state):
        return {"log": [current_context().goal.description]}

    builder = StateGraph(Log).add_node(note).add_node(ask).add_node(read).add_edge(["note", "ask"], "read")
    async with started(path, builder.add_edge(START, "note").add_edge(START, "ask").compile()) as run:
        await answer(run, "yes")
        assert await run.result() == {"log": ["yes", "Be quick"]}


async def test_a_paused_run_goes_on_from_its_checkpoint_and_leaves_no_task(path, node, ran):
    reached, go_on = asyncio.Event(), asyncio.Event()

    async def slow(state):
        reached.set()
        await go_on.wait()

    tasks = asyncio.all_tasks()
    async with started(path, chain(node("a"), slow, node("b"))) as run:
        await reached.wait()
        await run.pause()
        go_on.set()
        assert ((await run.wait_idle()).status, ran) == ("paused", {"a": 1})
        await run.resume()
        assert (await run.result(), ran) == ({"log": ["a", "b"]}, {"a": 1, "b": 1})
    assert asyncio.all_tasks() <= tasks


def extend(messages, writes):
    return messages + [message for batch in writes for message in batch]


CHANNELS = {"delta": DeltaChannel(extend), "transcript": TranscriptChannel}


@pytest.mark.parametrize("shape", ["reducer", "sends", "subgraph", *CHANNELS])
async def test_the_stored_size_is_linear(tmp_path, shape):
    channel, sends = CHANNELS.get(shape, add_messages), shape == "sends"
    Chat = TypedDict("Chat", {"messages": Annotated[list, channel], "turns": int})  # noqa: UP013

    async def speak(state):
        number = len(state["messages"])
        return {"messages": [AIMessage(" ".join(str(number * word) for word in range(200)), id=str(number))]}

    async def pause(state):
        return state if shape == "subgraph" else {}

    async def again(state):
        return END if len(state["messages"]) == state["turns"] else Send("speak", state) if sends else "speak"

    second = ("pause", chain(pause, state=Chat) if shape == "subgraph" else pause)
    builder = StateGraph(Chat).add_sequence([speak, second]).add_edge(START, "speak")
    graph, ratios = builder.add_conditional_edges("pause", again).compile(), []
    for turns in (10, 40):
        async with started(path := tmp_path / f"{turns}.db", graph, {"turns": turns}) as run:
            messages = (await run.result())["messages"]
        assert [message.id for message in messages] == [str(number) for number in range(turns)]
        with sqlite3.connect(path) as file:
            query = "SELECT (SELECT sum(length(body)) FROM events) + (SELECT total(length(body)) FROM blobs)"
            [(stored,)] = file.execute(query)
        file.close()
        ratios.append(stored / sum(len(message.content) for message in messages))
    assert ratios[1] < 1.5 * ratios[0] and ratios[1] < 8, ratios  # If it were quadratic, four times as much.


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int


@dataclasses.dataclass(frozen=True)
class Order:
    lines: tuple


class Customer(pydantic.BaseModel):
    name: Annotated[str, pydantic.AfterValidator(lambda name: name + "!")]
    notes: Any = None


class Box(TypedDict):
    value: Any


async def test_values_come_back_with_their_types(path):
    value = [
        *(Colour.RED, Point(1), Order((1, 2)), Customer(name="Ann", notes={Colour.RED: b"\xff"})),
        *(date(2027, 1, 1), datetime(2027, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")), timedelta(1), UUID(int=1)),
        *(Decimal("1.10"), float("inf"), 2**70, {1, "a"}, deque([1], 3), {1: 2}, HumanMessage("Hi", extra=1)),
        {"$type": "os:system", "value": "text that only looks like a type"},
    ]
    async with started(path, chain(lambda state: state, state=Box), {"value": value}) as run:
        assert repr((await run.result())["value"][:11]) == repr(value[:11])
        assert await run.result() == {"value": value}


async def test_a_value_that_cannot_be_stored_fails_the_run_and_is_named(path):
    def connect(state):
        return {"value": object()}

    async with started(path, chain(connect, ask, state=Box), {"value": 1}) as run:
        with pytest.raises(RunFailed, match="'value' cannot be stored: it holds a object"):
            await run.result()


async def test_untracked_values_and_remaining_steps_are_as_in_langgraph(path):
    class State(TypedDict):
        count: Annotated[int, UntrackedValue]
        left: RemainingSteps
        seen: Annotated[list, operator.add]

    def step(state):
        return {"count": state["count"] + 1, "seen": [(state["count"], state["left"])]}

    builder = StateGraph(State).add_node(step).add_edge(START, "step")
    graph = builder.add_conditional_edges("step", lambda s: "step" if s["left"] > 1 else END).compile()
    graph = graph.with_config(recursion_limit=5)
    async with started(path, graph, {"count": 0}) as run:
        assert await run.result() == await graph.ainvoke({"count": 0})


async def test_the_recursion_limit_counts_the_whole_run(path, node, ran):
    graph = StateGraph(Log).add_node(node("a")).add_edge(START, "a").add_edge("a", "a").compile()
    async with started(path, graph.with_config(recursion_limit=4)) as run:
        with pytest.raises(RunFailed, match="has not ended in 4 supersteps"):
            await run.result()
    assert ran == {"a": 4}


async def test_a_run_has_its_context_and_its_own_thread_and_leaves_the_graph_as_it_was(path):
    async def look(state, config, runtime):
        return {"log": [runtime.context, *(config["configurable"].get(key) for key in ("user", "thread_id"))]}

    saver = InMemorySaver()
    graph = StateGraph(Log).add_sequence([ask, look]).add_edge(START, "ask").compile(checkpointer=saver)
    async with started(path, graph, context=Order(()), configurable={"user": "ann"}) as run:
        await answer(run, "yes")
        assert await run.result() == {"log": ["yes", Order(()), "ann", "r"]}
    assert not list(saver.list(None))
    stopped = await graph.ainvoke({"log": []}, {"configurable": {"thread_id": "t"}})
    assert stopped["__interrupt__"][0].value == "Go on?" and list(saver.list(None))


async def test_a_run_whose_next_node_is_gone_parks_until_it_is_back(path, node):
    async with started(path, chain(node("a"), ask)) as run:
        await run.wait_idle()
    async with started(path, chain(node("a"), node("b"))) as run:
        await answer(run, "yes")
        reason = (await run.wait_idle()).reason
        assert reason.code == "step_missing" and "no node 'ask'" in reason.message
    async with Runtime(path, agents=[durable(chain(node("a"), ask), name="graph")]) as runtime:
        assert await (await runtime.get("r")).result() == {"log": ["a", "yes"]}


async def test_a_replay_passes_over_random_ids_and_finds_an_edited_node(path):
    words = ["Hello"]

    def greet(state):
        return {"messages": [("ai", words[0])]}

    def part(state):
        return {"messages": [("ai", "Bye")]}

    async with started(path, chain(greet, part, state=MessagesState), HELLO) as run:
        await run.result()
        assert (await run.replay()).matches
        words[0] = "Howdy"
        assert "Howdy" in (await run.replay()).difference.message


async def test_a_fork_from_any_checkpoint_ends_as_its_original_did_and_repeats_no_write(path):
    written = []

    @tool
    async def write(name: str) -> str:
        written.append(name)
        return name

    async def first(state):
        return {"log": [await write("first")]}

    async def last(state):
        return {"log": [await write("last")]}

    async with started(path, chain(first, last)) as run:
        assert await run.result() == {"log": ["first", "last"]}
        for checkpoint in await run.checkpoints():
            assert await (await run.fork(checkpoint.id)).result() == {"log": ["first", "last"]}
    assert written == ["first", "last"]
