"""Models propose calls, and the runtime makes them: a ready-made agent, or your own. Needs the extra `ai`."""

try:
    import pydantic_ai  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        f"perdure.ai needs {error.name}, which comes with the extra `ai`."
        ' In Perdure\'s folder, run: pip install ".[ai]"',
        name=error.name,
    ) from error

from perdure.agents.running import current_call
from perdure.ai.agent import ModelAgent
from perdure.ai.durable.capability import Durability
from perdure.ai.scripted import ScriptedModel
from perdure.ai.subagents import SubAgent
from perdure.ai.task import Task

__all__ = ["Durability", "ModelAgent", "ScriptedModel", "SubAgent", "Task", "current_call"]
