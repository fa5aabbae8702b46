"""`durable`: a workflow that runs an agent of the SDK."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from agents import Agent, RunConfig, RunHooks, Runner
from agents.run import DEFAULT_MAX_TURNS
from pydantic_core import to_jsonable_python

from perdure.adapters.kit import DEFAULT_RETRY, ModelRequests, ToolOptions
from perdure.adapters.openai_agents import internals, refusals
from perdure.adapters.openai_agents.changes import ContextChanges
from perdure.adapters.openai_agents.copying import Copier
from perdure.adapters.openai_agents.entry import Entry
from perdure.agents.policies import Retry
from perdure.agents.workflow import Workflow, workflow
from perdure.steps import inline
from perdure.steps.context import Context, current_context


def durable(
    agent: Agent[Any],
    *,
    tools: Mapping[str, Mapping[str, Any]] | None = None,
    name: str | None = None,
    context: Callable[[Context[Any, Any]], Any] | None = None,
    run_config: RunConfig | None = None,
    hooks: RunHooks[Any] | None = None,
    max_turns: int | None = DEFAULT_MAX_TURNS,
    retry: Retry = DEFAULT_RETRY,
    stream: bool = True,
    **options: Any,
) -> Workflow[[str | list[dict[str, Any]]], Any]:
    """A workflow that runs a copy of `agent` on its input, and whose result is the final output.

    `tools` gives `@tool`'s options, and `reconcile` and `compensate`, by tool name. A tool that is left out
    is a write. `context` makes the SDK's context object on each entry; without it, that is the runtime's
    deps. `retry` and `stream` are for requests to models. The other `options` are those of `@workflow`.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"durable() takes an Agent of the OpenAI Agents SDK, not {agent!r}.")
    for option in refusals.HISTORY_OPTIONS:
        if options.pop(option, None) not in (None, False):
            raise refusals.history_elsewhere("A durable agent", option)
    if not (context is None or callable(context)):
        raise TypeError("context= takes a function that makes the object, such as lambda ctx: MyContext().")
    if not isinstance(run_config, RunConfig | None):
        raise TypeError(f"run_config= takes a RunConfig, not a {type(run_config).__name__}.")
    name, tool_options = name or agent.name, ToolOptions(tools)
    given = run_config or RunConfig(workflow_name=name)
    copier = Copier(tool_options, ModelRequests(f"{name}.model", retry), stream)
    copied, config = copier.agent(agent), copier.run_config(given)
    tool_options.require_known(copier.tool_names, f"agent {agent.name!r}")
    result_type = _result_type(agent)

    async def run(input: str | list[dict[str, Any]]) -> Any:
        ctx = current_context()
        own = context(ctx) if context else None
        group = given.group_id or ctx.run_id  # It also decides the provider's prompt cache key.
        entry = Entry(ctx, dataclasses.replace(given, group_id=group), ContextChanges(own))
        with entry.opened(), inline.still_working(ctx):
            result = await Runner.run(
                copied,
                input,  # type: ignore[arg-type]
                context=own if context else ctx.deps,
                run_config=dataclasses.replace(config, group_id=group),
                hooks=hooks,
                max_turns=max_turns,
            )
        if result.interruptions:
            raise RuntimeError(f"The SDK stopped for an approval that Perdure cannot ask for: {result}")
        return to_jsonable_python(result.final_output) if result_type is Any else result.final_output

    run.__annotations__["return"], run.__name__ = result_type, name
    return workflow(name=name, **options)(run)


def _result_type(first: Agent[Any]) -> Any:
    """The class of the final output, if it is the same whichever agent answers. Otherwise `Any`."""
    reached = [first]
    for agent in reached:
        if agent.output_type != first.output_type or agent.tool_use_behavior != "run_llm_again":
            return Any
        for handoff in agent.handoffs:
            if (target := handoff if isinstance(handoff, Agent) else internals.target_of(handoff)) is None:
                return Any
            if not any(target is other for other in reached):
                reached.append(target)
    return first.output_type if isinstance(first.output_type, type) else Any
