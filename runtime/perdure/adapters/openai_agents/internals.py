"""All that the adapter takes from the SDK beyond its public interface."""

import copy
import functools
import importlib
import inspect
import types
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from agents import Agent, FunctionTool, Handoff, Model, RunConfig, Trace
from agents.tool_context import ToolContext

from perdure.adapters import kit

_private = functools.partial(kit.private, package="openai-agents", tested="0.28.0")


def _from(module: str, name: str) -> Any:
    try:
        owner: object = importlib.import_module(f"agents.{module}")
    except ImportError:
        owner = types.ModuleType(f"agents.{module}")
    return _private(owner, name)


_evaluate_approval = _from("util._approvals", "evaluate_function_tool_approval")
_ERROR_MARK = _from("tool", "_DEFAULT_FAILURE_HANDLED_ATTR")
_Scope = _from("tracing.scope", "Scope")
invoke_tool = _from("tool", "invoke_function_tool")
error_function_of = _from("tool", "resolve_function_tool_failure_error_function")
set_error_function = _from("tool", "set_function_tool_failure_error_function")


def _captured(tool: FunctionTool) -> tuple[Any, Any]:
    """The function behind a tool that the SDK has made, and the variables that it has captured."""
    function = inspect.unwrap(_private(tool.on_invoke_tool, "_invoke_tool_impl"))
    variables = types.SimpleNamespace(**inspect.getclosurevars(function).nonlocals)
    variables.__name__ = function.__qualname__
    return function, variables


# Tools


def is_decorated(tool: FunctionTool) -> bool:
    """Whether `@function_tool` made it."""
    return hasattr(tool, "__wrapped__")


def is_from_mcp(tool: FunctionTool) -> bool:
    return _private(tool, "_mcp_tool_binding") is not None


def arguments_schema(tool: FunctionTool) -> dict[str, Any]:
    """What the function accepts. The strict schema that a model is shown also requires the defaults."""
    if not is_decorated(tool):
        return tool.params_json_schema
    schema: dict[str, Any] = _private(_captured(tool)[1], "schema").params_pydantic_model.model_json_schema()
    return schema


def arguments_check(tool: FunctionTool) -> Callable[[str, str], object] | None:
    """The SDK's own validation of the arguments' text, given the tool's name too. It calls no tool."""
    return _private(_captured(tool)[1], "_prepare_arguments") if is_decorated(tool) else None


def output_adapter(tool: FunctionTool) -> Any:
    return _private(tool, "_output_type_adapter")


async def needs_approval(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> bool:
    evaluation = await _evaluate_approval(tool, context, arguments, context.tool_call_id)
    return bool(evaluation.outcome != "invoke")


def mark_as_error(context: ToolContext[Any]) -> None:
    """The call's result is an error's text, which need not fit the tool's output schema."""
    setattr(context, _ERROR_MARK, True)


# Agents as tools, and handoffs


def agent_of(tool: FunctionTool) -> Agent[Any] | None:
    """The agent whose `as_tool` made it."""
    agent: Agent[Any] | None = _private(tool, "_agent_instance")
    return agent


def as_tool_option(tool: FunctionTool, name: str) -> Any:
    """What `as_tool` was given."""
    return _private(_captured(tool)[1], name)


def as_tool_run_config(tool: FunctionTool) -> RunConfig | None:
    config: RunConfig | None = as_tool_option(tool, "resolve_run_config")(None)
    return config


def invoker_for(tool: FunctionTool, agent: Agent[Any], config: RunConfig | None) -> Callable[..., Any]:
    """What `as_tool` made, for another agent and run config. It turns no error into text."""
    function, variables = _captured(tool)
    decorated = function is not tool.on_invoke_tool._invoke_tool_impl  # type: ignore[attr-defined]
    replaced = {"self": agent, "resolve_run_config": lambda parent: config or parent}
    for name in replaced:
        _private(variables, name)
    cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
    closure = tuple(types.CellType(replaced[name]) if name in replaced else cell for name, cell in cells)
    invoker: Callable[..., Any] = types.FunctionType(function.__code__, function.__globals__, closure=closure)
    if decorated:  # Version 0.28 hands the caller's input guardrails to the sub-agent with a decorator.
        invoker = _from("run_internal.guardrails", "agent_tool_input_guardrails")()(invoker)
    return invoker


def target_of(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    """None for a handoff that was made by hand, and names its agent only when it is invoked."""
    reference = _private(handoff, "_agent_ref")
    return reference() if reference else None


# Models


class Wrapper(Model):
    """A model that answers the runner's other questions as the one that it wraps."""

    def __init__(self, wrapped: Model) -> None:
        self.wrapped = wrapped

    def get_default_model_settings(self) -> Any:
        return self.wrapped.get_default_model_settings()

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> Any:
        return _private(self.wrapped, "_get_request_settings")(*args, **kwargs)

    def _supports_default_prompt_cache_key(self) -> bool:
        return bool(getattr(self.wrapped, "_supports_default_prompt_cache_key", bool)())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await _private(self.wrapped, "_cleanup_on_run_end")(owner)


def base_url(model: Model) -> str | None:
    """It only refines the price, so a model may lack it."""
    url = getattr(getattr(model, "_client", None), "base_url", None)
    return str(url) if url else None


def watching(model: Model, watch: Callable[[Any], Any]) -> Model:
    """A copy of a Chat Completions model, whose raw reply or stream passes through `watch`."""
    fetch = _private(model, "_fetch_response")

    async def fetch_watched(*args: Any, **kwargs: Any) -> Any:
        raw = await fetch(*args, **kwargs)
        return (raw[0], watch(raw[1])) if isinstance(raw, tuple) else watch(raw)

    watched = copy.copy(model)
    vars(watched)["_fetch_response"] = fetch_watched
    return watched


def watching_responses(model: Model, watch: Callable[[Any], Any]) -> Model:
    """The same for a Responses model's whole replies. It would raise on an incomplete one, and lose it."""
    client = _private(model, "_get_client")()

    async def create(**request: Any) -> Any:
        return watch(await client.responses.create(**request))

    watched, proxy = copy.copy(model), copy.copy(client)
    vars(proxy)["responses"] = SimpleNamespace(create=create)
    vars(watched)["_get_client"] = lambda: proxy
    return watched


# Tracing


def enter_trace(trace: Trace) -> None:
    """Put the spans of this task, from now on, at the top of a trace that has been started."""
    _Scope.set_current_trace(trace)
    _Scope.set_current_span(None)
