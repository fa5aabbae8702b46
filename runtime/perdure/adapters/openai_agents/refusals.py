"""What the adapter cannot make safe, each with its remedy."""

from typing import Any

import agents
from agents import Agent, FunctionTool, ModelSettings, RunConfig
from agents.sandbox import SandboxAgent

from perdure.adapters.openai_agents import internals

HISTORY_OPTIONS = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")

_HOSTED_READS = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
)
_WRAP = "Do that work in a @function_tool, whose calls are recorded."


def history_elsewhere(owner: str, option: str) -> ValueError:
    return ValueError(
        f"{owner} cannot have {option}=. That keeps the history outside the run, where it would change"
        " between a crash and the resume. Leave it out, and give the earlier messages as the input."
    )


def check_agent(agent: Agent[Any]) -> None:
    owner = f"Agent {agent.name!r}"
    if isinstance(agent, SandboxAgent):
        raise ValueError(f"{owner} works in a sandbox, whose commands cannot be recorded. {_WRAP}")
    if agent.mcp_servers:
        raise ValueError(
            f"{owner} has mcp_servers, whose calls cannot be recorded. Call the server from a @function_tool,"
            " or give its tools to a ModelAgent with perdure.mcp.connect."
        )
    if agent.prompt:
        raise ValueError(
            f"{owner} has a stored prompt, which may bring hosted tools that a repeated request would run"
            " again. Give its text as instructions=."
        )
    _check_settings(agent.model_settings, owner)


def check_run_config(config: RunConfig) -> None:
    if config.sandbox:
        raise ValueError(f"run_config has a sandbox, whose commands cannot be recorded. {_WRAP}")
    if config.model_settings:
        _check_settings(config.model_settings, "run_config")


def _check_settings(settings: ModelSettings, owner: str) -> None:
    extra = {**(settings.extra_args or {}), **(settings.extra_body or {})}  # type: ignore[dict-item]
    for option in ("conversation", "previous_response_id"):
        if option in extra:
            raise history_elsewhere(f"The model settings of {owner}", option)
    if "tools" in extra:
        raise ValueError(f"The model settings of {owner} add tools that cannot be checked. Use tools=.")


def check_tool(tool: object, owner: str) -> None:
    """Of the tools that run within a request, only those may stay that are harmless to repeat."""
    if isinstance(tool, FunctionTool):
        if internals.is_from_mcp(tool):
            raise ValueError(
                f"{owner} has the MCP tool {tool.name!r}, whose errors look like results. {_WRAP}"
            )
        for option in HISTORY_OPTIONS[:3] if internals.agent_of(tool) else ():
            if internals.as_tool_option(tool, option) is not None:
                raise history_elsewhere(f"The sub-agent {tool.name!r}", option)
    elif isinstance(tool, agents.CodeInterpreterTool):
        if isinstance(tool.tool_config.get("container"), str):
            raise ValueError(
                f"{owner} has a CodeInterpreterTool with a lasting container, which a repeated request"
                ' would change again. Give it the container {"type": "auto"}.'
            )
    elif not isinstance(tool, _HOSTED_READS):
        raise ValueError(f"{owner} has a {type(tool).__name__}, whose calls cannot be recorded. {_WRAP}")
