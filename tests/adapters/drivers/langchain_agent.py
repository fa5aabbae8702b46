"""LangChain's `create_agent`."""

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from perdure.adapters.langgraph import Durability, durable

PROTOCOLS = ["chat", "responses", "messages"]
SHAPES = ["single", "sub_agent", "handoff"]


def state(prompt):
    return {"input": {"messages": [{"role": "user", "content": prompt}]}}


def answer(result):
    content = result["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def chat_model(shop, **options):
    options |= {"model": shop.model, "base_url": shop.url, "api_key": "k"}
    if shop.protocol == "messages":
        return ChatAnthropic(**options)
    return ChatOpenAI(use_responses_api=shop.protocol == "responses", **options)


def build(shop):
    model = chat_model(shop, streaming=shop.stream)

    def agent(tools, options=None):
        return create_agent(
            model, tools, system_prompt=shop.instructions, middleware=[Durability(tools=options)]
        )

    clerk = agent(shop.tools, shop.options)

    @tool
    async def ask_clerk(input: str) -> str:
        """Have the clerk do something."""
        return (await clerk.ainvoke({"messages": [input]}))["messages"][-1].text

    @tool
    async def transfer_to_clerk(runtime: ToolRuntime) -> Command:
        """Hand the conversation to the clerk."""
        messages = [*runtime.state["messages"], ToolMessage("Done.", tool_call_id=runtime.tool_call_id)]
        return Command(goto="clerk", update={"messages": messages}, graph=Command.PARENT)

    if shop.shape == "handoff":
        team = StateGraph(MessagesState).add_node("desk", agent([transfer_to_clerk])).add_node("clerk", clerk)
        return durable(team.add_edge(START, "desk").compile(), name="support")
    return durable(clerk if shop.shape == "single" else agent([ask_clerk]), name="support")
