"""Small graphs, a scripted chat model, and a way to run them."""

import contextlib
import operator
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from perdure import Runtime
from perdure.adapters.langgraph import Durability, durable

HELLO = {"messages": [("user", "Hello")]}


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]


def chain(*nodes, state=Log, **options):
    builder = StateGraph(state)
    for before, node in zip((None, *nodes), nodes, strict=False):
        builder.add_node(node, **options).add_edge(before.__name__ if before else START, node.__name__)
    return builder.compile()


def side_by_side(*nodes):
    builder = StateGraph(Log)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile()


class Scripted(BaseChatModel):
    """Each turn is a list of calls. After the last it repeats the tools' results."""

    turns: Any

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        turn = sum(message.type == "ai" for message in messages)
        made = self.turns[turn] if turn < len(self.turns) else []
        calls = [{"name": name, "args": args, "id": f"{turn}.{i}"} for i, (name, args) in enumerate(made)]
        text = "" if calls else " | ".join(message.text for message in messages if message.type == "tool")
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    @property
    def _llm_type(self):
        return "scripted"


def agent(its_tools, *turns, before=(), **options):
    return create_agent(Scripted(turns=turns), its_tools, middleware=[*before, Durability(**options)])


@contextlib.asynccontextmanager
async def started(path, graph, input=None, **arguments):
    """Start the run, or take it up again as a new process would."""
    workflow = durable(graph, name="graph")
    async with Runtime(path, agents=[workflow], durability="process") as runtime:
        yield await runtime.start(
            workflow.bind({"log": []} if input is None else input, **arguments), run_id="r"
        )


async def answer(run, value):
    await run.wait_idle()
    [request] = await run.pending()
    await run.answer(request.id, value)
    return request


async def said(run):
    return (await run.result())["messages"][-1].text
