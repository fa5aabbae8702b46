"""Makes an agent of the OpenAI Agents SDK durable. Needs the extra `openai-agents`."""

from perdure.extras import needs_extra

with needs_extra("openai-agents", __name__):
    import agents  # noqa: F401

from perdure.adapters.openai_agents.workflow import durable

__all__ = ["durable"]
