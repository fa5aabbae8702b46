"""Models propose calls, and the runtime makes them: a ready-made agent, or your own. Needs the extra `ai`."""

from perdure.extras import needs_extra

with needs_extra("ai", __name__):
    import pydantic_ai  # noqa: F401

from perdure.agents.running import current_call
from perdure.ai.agent import ModelAgent
from perdure.ai.durable.capability import Durability
from perdure.ai.scripted import ScriptedModel
from perdure.ai.subagents import SubAgent
from perdure.ai.task import Task

__all__ = ["Durability", "ModelAgent", "ScriptedModel", "SubAgent", "Task", "current_call"]
