"""Refuses a graph that cannot be made safe, before any run of it starts."""

from collections import defaultdict

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from perdure.adapters.langgraph import internals, references
from perdure.adapters.langgraph.checkpoints import Graph
from perdure.adapters.langgraph.middleware import Durability, durability_of
from perdure.adapters.langgraph.passes import BREAKPOINTS


def require_safe(graph: Graph) -> None:
    """Check the graph, and the subgraphs and sub-agents that its code names."""
    if not isinstance(graph, Pregel):
        advice = (
            "Call its compile() first." if hasattr(graph, "compile") else "Pass what create_agent returns."
        )
        raise TypeError(f"durable() takes a compiled graph, not a {type(graph).__name__}. {advice}")
    tools: dict[Durability, list[BaseTool]] = defaultdict(list)
    waiting, seen = list(references.walk(graph)), set()
    while waiting:
        if id(found := waiting.pop()) in seen:
            continue
        seen.add(id(found))
        if isinstance(found, Pregel):
            _require_safe_graph(found)
            continue
        durability = require_wrapped(found)
        tools[durability] += found.tools_by_name.values()
        for tool in found.tools_by_name.values():
            if durability._prepared(tool)[1]:
                waiting += [each for code in internals.methods_of(tool) for each in references.walk(code)]
    for durability, its_tools in tools.items():
        durability._require_known(its_tools)


def require_wrapped(node: ToolNode) -> Durability:
    if (durability := durability_of(node)) is None:
        raise ValueError(
            f"The calls of {', '.join(node.tools_by_name) or 'the agent'} would not be recorded, so a crash"
            " could repeat them. Put Durability() last in create_agent(middleware=[...]), or use"
            " ToolNode(tools, awrap_tool_call=durability.awrap_tool_call)."
        )
    return durability


def _require_safe_graph(graph: Graph) -> None:
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise ValueError(BREAKPOINTS)
    is_agent = (graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"
    if is_agent and not isinstance(
        getattr(internals.last_model_wrapper(graph), "__self__", None), Durability
    ):
        raise ValueError(
            f"The requests of agent {graph.name!r} would not be recorded as they are sent. Put Durability()"
            " last in create_agent(middleware=[...])."
        )
