"""Agents that a model calls as it calls tools. Each call is a child run."""

import inspect
from typing import Any

import msgspec

from perdure import Agent, Budget, Child, Context, InvalidValue
from perdure.ai.task import Prompted, Task
from perdure.steps import inline
from perdure.values.codec import codec_for


class _Prompt(msgspec.Struct):
    prompt: str


class SubAgent:
    """Offers `agent` to a model, under the agent's name. `budget` limits each call, within its parent's.

    The model gives a `ModelAgent` a prompt, and any other agent its state.
    """

    def __init__(
        self, agent: Agent[Any, Any], description: str | None = None, *, budget: Budget | None = None
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"SubAgent takes an agent or a workflow, not {agent!r}.")
        if not isinstance(description, str | None):
            raise TypeError(f"A sub-agent's description is text for the model, not {description!r}.")
        if not isinstance(budget, Budget | None):
            raise TypeError(f"budget= takes a Budget, such as Budget(tokens=50_000), not {budget!r}.")
        self.agent, self.name, self.budget = agent, agent.name, budget
        self.__doc__ = inspect.cleandoc(description or vars(agent).get("__doc__") or "") or None
        self._takes_prompt = isinstance(agent, Prompted)
        self._arguments = codec_for(_Prompt) if self._takes_prompt else agent._code.state
        if isinstance(agent, Prompted):
            _require_promptable(agent.name, agent._code.state.type, chat=agent._chat)

    def __repr__(self) -> str:
        return f"<SubAgent {self.name!r}>"

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments that the model must give."""
        return self._arguments.schema()

    def _parse(self, arguments: dict[str, Any]) -> Any:
        """The child's state."""
        parsed = self._arguments.parse(arguments, "arguments")[1]
        if not self._takes_prompt:
            return parsed
        if not parsed.prompt.strip():
            raise InvalidValue("The prompt is empty. Say what is to be done.")
        return {"prompt": parsed.prompt}

    async def _start(self, ctx: Context[Any], call_id: str, state: Any) -> Child[Any]:
        return await inline.delegate(ctx, self.agent, state, call_id, self.budget)


def _require_promptable(name: str, state_type: type[Task], *, chat: bool) -> None:
    if chat:
        raise ValueError(f"Agent {name!r} is a chat, which never ends by itself. Leave out its chat=True.")
    if needed := [field.name for field in msgspec.structs.fields(state_type) if field.required]:
        raise TypeError(
            f"A model gives sub-agent {name!r} only a prompt, and its state needs {', '.join(needed)}."
            " Give that a default, or spawn the agent from an action."
        )
