"""Runs a LangGraph graph, or an agent from LangChain's `create_agent`, as a workflow."""

from perdure.extras import needs_extra

with needs_extra("langgraph", __name__):
    from perdure.adapters.langgraph.middleware import Durability
    from perdure.adapters.langgraph.supersteps import durable

__all__ = ["Durability", "durable"]
