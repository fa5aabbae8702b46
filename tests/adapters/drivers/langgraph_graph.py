"""A hand-built graph, whose model is recorded by the HTTP client."""

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from adapters.drivers.langchain_agent import answer, chat_model, state  # noqa: F401
from perdure.adapters.langgraph import Durability, durable
from perdure.adapters.providers import http_client

PROTOCOLS = ["chat"]
SHAPES = ["single"]


def build(shop):
    options = {"streaming": shop.stream, "stream_usage": True, "http_async_client": http_client()}
    model = chat_model(shop, **options).bind_tools(shop.tools)

    async def think(chat):
        return {"messages": [await model.ainvoke([("system", shop.instructions), *chat["messages"]])]}

    wrapper = Durability(tools=shop.options).awrap_tool_call
    graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think")
    graph.add_node(ToolNode(shop.tools, awrap_tool_call=wrapper, handle_tool_errors=True))
    graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return durable(graph.compile(), name="support")
