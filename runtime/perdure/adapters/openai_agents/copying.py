"""A copy of an agent, and of those that it can reach, in which all that touches the world is recorded."""

import copy
import dataclasses
from typing import Any

from agents import Agent, FunctionTool, Handoff, Model, ModelRetrySettings, ModelSettings, RunConfig

from perdure.adapters.kit import ModelRequests, ToolOptions
from perdure.adapters.openai_agents import guardrails, internals, refusals
from perdure.adapters.openai_agents.models import RecordedModel, RecordedProvider
from perdure.adapters.openai_agents.tools import RecordedFunction, SubAgent

_NO_RETRIES = ModelSettings(retry=ModelRetrySettings(max_retries=0))


class Copier:
    def __init__(self, options: ToolOptions, requests: ModelRequests, stream: bool) -> None:
        self._options, self._requests, self._stream = options, requests, stream
        self._copies: dict[int, tuple[object, Any]] = {}
        """By the id of the original, which is kept so that no other object gets that id."""
        self.tool_names: set[str] = set()

    def agent(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) not in self._copies:
            refusals.check_agent(original)
            agent = copy.copy(original)
            self._copies[id(original)] = original, agent  # First, since handoffs may lead back here.
            agent.tools = [self._tool(tool, original) for tool in original.tools]
            agent.handoffs = [self._handoff(handoff) for handoff in original.handoffs]
            self._record_model_and_guardrails(agent)
        copied: Agent[Any] = self._copies[id(original)][1]
        return copied

    def run_config(self, original: RunConfig) -> RunConfig:
        refusals.check_run_config(original)
        config = dataclasses.replace(
            original,
            model_provider=RecordedProvider(original.model_provider, self._model),
            model_settings=(original.model_settings or ModelSettings()).resolve(_NO_RETRIES),
            tracing_disabled=True,
        )
        self._record_model_and_guardrails(config)
        return config

    def _record_model_and_guardrails(self, owner: Agent[Any] | RunConfig) -> None:
        if isinstance(owner.model, Model):
            owner.model = self._model(owner.model)
        owner.input_guardrails = [guardrails.recorded(each) for each in owner.input_guardrails or ()]
        owner.output_guardrails = [guardrails.recorded(each) for each in owner.output_guardrails or ()]

    def _model(self, model: Model) -> Model:
        return RecordedModel(model, self._requests, self._stream)

    def _tool(self, tool: Any, owner: Agent[Any]) -> Any:
        refusals.check_tool(tool, f"Agent {owner.name!r}")
        if not isinstance(tool, FunctionTool):
            return tool
        if id(tool) not in self._copies:
            self.tool_names.add(tool.qualified_name)
            if agent := internals.agent_of(tool):
                config = internals.as_tool_run_config(tool)
                made = SubAgent(
                    tool, self._options, self.agent(agent), config and self.run_config(config)
                ).tool
            else:
                made = RecordedFunction(tool, self._options).tool
            self._copies[id(tool)] = tool, made
        return self._copies[id(tool)][1]

    def _handoff(self, original: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(original, Agent):
            return self.agent(original)
        if target := internals.target_of(original):
            self.agent(target)

        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            chosen = await original.on_invoke_handoff(context, arguments)
            # A handoff that was made by hand may build a new agent each time, so its copy is not kept.
            copier = copy.copy(self)
            copier._copies = dict(self._copies)
            return copier.agent(chosen)

        return dataclasses.replace(original, on_invoke_handoff=invoke)
