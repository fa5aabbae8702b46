"""Everything that the adapter needs from LangGraph and LangChain, and that they do not promise to keep."""

import dataclasses
import functools
import inspect
import itertools
import types
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import langgraph
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph import errors, pregel
from langgraph.managed.base import ManagedValue
from langgraph.prebuilt import ToolNode

from perdure.adapters.kit import private

_of_langgraph = functools.partial(private, package="langgraph", tested="1.3.6")
_of_prebuilt = functools.partial(private, package="langgraph-prebuilt", tested="1.2.0")
_of_core = functools.partial(private, package="langchain-core", tested="1.9.6")
_of_langchain = functools.partial(private, package="langchain", tested="1.7.1")
_of_anthropic = functools.partial(private, package="langchain-anthropic", tested="1.9.3")
_READ_EVENT = "_make_message_chunk_from_anthropic_event"

_runner = _of_langgraph(pregel, "_runner")
_internal = _of_langgraph(langgraph, "_internal")
_constants = _of_langgraph(_internal, "_constants")
_CHECKPOINTER: str = _of_langgraph(_constants, "CONFIG_KEY_CHECKPOINTER")
_DURABILITY: str = _of_langgraph(_constants, "CONFIG_KEY_DURABILITY")
_SCRATCHPAD: str = _of_langgraph(_constants, "CONFIG_KEY_SCRATCHPAD")

RECURSION_LIMIT: int = _of_langgraph(_of_langgraph(_internal, "_config"), "DEFAULT_RECURSION_LIMIT")
SENDS: str = _of_langgraph(_constants, "TASKS")
"""The channel that holds the next superstep's `Send`s."""
ANSWERS: str = _of_langgraph(_constants, "RESUME")
"""The channel to which a node writes the answers that its interrupts have had."""
RETURNED: str = _of_langgraph(_constants, "RETURN")
"""The channel to which a `@task` writes its result."""
INTERRUPTS: str = _of_langgraph(_constants, "INTERRUPT")
"""The name under which a checkpoint notes what it had seen when it was last resumed."""

is_refused_answer: Callable[[BaseException], bool] = _of_langgraph(errors, "is_invalid_resume")
run_node: Callable[..., Awaitable[Any]] = _of_langgraph(_runner, "arun_with_retry")
"""Runs one task of a superstep, with its retries."""


def run_nodes_with(function: Callable[..., Awaitable[Any]]) -> None:
    """Have every graph in the process call this in place of `run_node`.

    No public hook reaches the nodes of a graph that a node or a tool invokes for itself.
    """
    _runner.arun_with_retry = function


def using(saver: object) -> dict[str, object]:
    """The part of a config that gives one invocation its own checkpointer."""
    return {_CHECKPOINTER: saver}


def checkpointer(config: RunnableConfig) -> object:
    """That of the graph whose node has this config."""
    return config["configurable"].get(_CHECKPOINTER)


def for_pass(config: RunnableConfig, answers: Sequence[object]) -> RunnableConfig:
    """A config in which `interrupt()` returns these answers in turn, and subgraphs start from their top."""
    left = iter(answers)
    scratchpad = dataclasses.replace(
        config["configurable"][_SCRATCHPAD],
        resume=[],
        interrupt_counter=itertools.count().__next__,
        get_null_resume=lambda consume=False: next(left, None),
    )
    own = {_SCRATCHPAD: scratchpad, _CHECKPOINTER: None, _DURABILITY: "exit"}
    return {**config, "configurable": config["configurable"] | own}


def stopping_at(managed: Any, superstep: int) -> type[ManagedValue[Any]]:
    """A value such as `RemainingSteps` that counts to this superstep, wherever the graph was resumed."""

    class Fixed(ManagedValue[Any]):
        @staticmethod
        def get(scratchpad: Any) -> Any:
            return managed.get(dataclasses.replace(scratchpad, stop=superstep))

    return Fixed


def functions_of(runnable: object) -> list[Any]:
    """The user's functions and runnables that a node, a chain or a tool is made of."""
    names = ("afunc", "func", "coroutine", "bound", "runnable")
    found = [getattr(runnable, name, None) for name in names]
    return [part for part in (*found, *getattr(runnable, "steps", ())) if part is not None]


def last_tool_wrapper(node: ToolNode) -> object:
    """The `awrap_tool_call` that is nearest to the node's tools, or None."""
    return _innermost(_of_prebuilt(node, "_awrap_tool_call"))


def last_model_wrapper(agent: pregel.Pregel[Any, Any, Any, Any]) -> object:
    """The `awrap_model_call` that is nearest to the model of an agent from `create_agent`, or None."""
    scope = inspect.getclosurevars(_of_langgraph(agent.nodes["model"].bound, "afunc")).nonlocals
    return _innermost(_of_langchain(types.SimpleNamespace(**scope), "awrap_model_call_handler"))


def _innermost(wrapper: Any) -> object:
    while getattr(wrapper, "__module__", None) == "langchain.agents.factory":  # A closure over the hooks.
        scope = inspect.getclosurevars(wrapper).nonlocals
        wrapper = scope.get("inner") or scope.get("single_handler")
    return wrapper and inspect.unwrap(wrapper)


def is_sync(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is None
    return _of_core(type(tool), "_arun") is BaseTool._arun and type(tool).ainvoke is BaseTool.ainvoke


def methods_of(tool: BaseTool) -> list[Any]:
    """The code that a tool runs."""
    return functions_of(tool) or [_of_core(tool, "_run" if is_sync(tool) else "_arun")]


def validate(tool: BaseTool, call: dict[str, Any]) -> None:
    """Raise what the tool would raise over these arguments before it ran."""
    _of_core(tool, "_parse_input")(dict(call["args"]), call["id"])


def model_being_asked() -> tuple[object, bool]:
    """For an inline `on_chat_model_start`, which is not told: the model, and whether it is awaited."""
    frame = inspect.currentframe()
    while frame:
        if isinstance(model := frame.f_locals.get("self"), BaseChatModel):
            return model, bool(frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
        frame = frame.f_back
    return None, False


def http_client_of(model: object) -> object:
    """The one under the model's async SDK client, if that is OpenAI's or Anthropic's."""
    client = getattr(model, "root_async_client", None) or getattr(model, "_async_client", None)
    return getattr(client, "_client", None)


def for_one_attempt(model: Any) -> Any:
    """A copy of the model whose SDK client makes one attempt, if it is OpenAI's or Anthropic's."""
    if client := getattr(model, "root_async_client", None):
        client = client.with_options(max_retries=0)
        return model.model_copy(update={"root_async_client": client, "async_client": client.chat.completions})
    if not any(kind.__name__ == "ChatAnthropic" for kind in type(model).__mro__):
        return model
    copy = model.model_copy()
    vars(copy)["_async_client"] = _of_anthropic(model, "_async_client").with_options(max_retries=0)
    vars(copy)[_READ_EVENT] = _keeping_input_tokens(_of_anthropic(model, _READ_EVENT))
    return copy


def _keeping_input_tokens(read_event: Callable[..., Any]) -> Callable[..., Any]:
    """`ChatAnthropic` reads usage at a stream's end, but a server may count the input only at its start."""
    at_start: dict[str, Any] = {}

    def read(event: Any, *args: Any, **options: Any) -> Any:
        if event.type == "message_start" and event.message.usage:
            at_start.update(event.message.usage)
        elif event.type == "message_delta" and event.usage and event.usage.input_tokens is None:
            event.usage = event.usage.model_copy(update={k: v for k, v in at_start.items() if "input" in k})
        return read_event(event, *args, **options)

    return read


class Streaming:
    """A callback handler with these two methods makes a model stream."""

    def tap_output_aiter(self, run_id: object, output: Any) -> Any:
        return output

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output
