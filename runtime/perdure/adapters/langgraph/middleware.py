"""`Durability`: the hooks by which an agent's requests and tool calls are recorded."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from perdure.adapters.kit import DEFAULT_RETRY, ModelRequests, RecordedTool, ToolOptions
from perdure.adapters.langgraph import internals, models, references
from perdure.adapters.langgraph.passes import Escaping
from perdure.adapters.langgraph.tools import Handler, ToolCall
from perdure.agents.policies import Limit, Retry
from perdure.agents.running import calling
from perdure.errors import InvalidValue
from perdure.steps import inline
from perdure.values.text import choices


class Durability(AgentMiddleware[Any, Any, Any]):
    """Middleware that records an agent's model requests and tool calls. Outside a run it does nothing.

    Put it last in `create_agent(middleware=[...])`.

    - `tools` gives tools the options of `@tool`, and a `reconcile` and a `compensate`, by name. A tool that
      is left out is a write.
    - `sub_agents` names the tools that run another agent. They run again when the step is re-entered, and
      that agent's calls are recorded one by one.
    - `asks_first` names the writes that change nothing before their last `interrupt()`.
    - `retry` and `limit` apply to requests to the model.
    """

    def __init__(
        self,
        *,
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        sub_agents: Iterable[str] = (),
        asks_first: Iterable[str] = (),
        retry: Retry = DEFAULT_RETRY,
        limit: Limit | None = None,
    ) -> None:
        self._options = ToolOptions(tools)
        self._sub_agents = _names("sub_agents", sub_agents)
        self._asks_first = _names("asks_first", asks_first)
        self._reads = ModelRequests("model", retry, limit=limit)
        self._writes = ModelRequests("model.write", retry, limit=limit, effect="write")
        self._recorded: dict[tuple[str, str], tuple[RecordedTool, bool]] = {}
        self._checked = False

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> ModelResponse[Any]:
        """LangChain's hook around a request to the model."""
        if (ctx := inline.context()) is None:
            response: ModelResponse[Any] = await handler(request)
            return response
        requests = self._writes if models.may_write(request) else self._reads
        return await models.request_reply(ctx, requests, request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        """LangChain's hook around a tool call. Give it to a `ToolNode` as `awrap_tool_call=`."""
        ctx = inline.context()
        if ctx is None or request.tool is None:  # For a tool that does not exist, the handler has the words.
            self._require_outside_a_tool(request)
            return await handler(request)
        try:
            if not self._checked:  # `durable` has not seen this agent.
                self._require_known(request.runtime.tools)
            tool, in_step = self._prepared(request.tool)
            with inline.still_working(ctx):
                call = ToolCall(ctx, request, handler)
                if in_step:
                    return await call.run_in_step(tool)
                return await call.record(tool, asks_first=request.tool.name in self._asks_first)
        except GraphBubbleUp:
            raise
        except Exception as error:  # Writes may have happened, so the model must not be told of a failure.
            raise Escaping from error

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        """Raises inside a run, where only `ainvoke()` can be recorded."""
        _require_outside_a_step()
        return handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """Raises inside a run, where only `ainvoke()` can be recorded."""
        _require_outside_a_step()
        self._require_outside_a_tool(request)
        return handler(request)

    def _require_outside_a_tool(self, request: ToolCallRequest) -> None:
        name = request.tool_call["name"]
        harmless = self._options.effect(name) == "read" and not self._options[name].get("approval")
        if calling.get() and request.tool and not harmless:
            refusal = (
                f"An agent calls {name!r} from inside a recorded tool, where it could be repeated or go"
                " unapproved. Name the outer tool in Durability(sub_agents=[...]), or use a @workflow."
            )
            raise Escaping(refusal) from RuntimeError(refusal)

    def _require_known(self, tools: Iterable[BaseTool]) -> None:
        names = {tool.name for tool in tools}
        self._options.require_known(names, "the graph")
        for option, given in (("sub_agents", self._sub_agents), ("asks_first", self._asks_first)):
            for name in given - names:
                raise ValueError(f"{option}= names {name!r}, which the graph lacks. {choices(name, names)}")
        self._checked = True

    def _prepared(self, tool: BaseTool) -> tuple[RecordedTool, bool]:
        """The tool's record, and whether it runs in the step. Middleware may make tools at any time."""
        schema: Any = tool.tool_call_schema
        schema = schema if isinstance(schema, dict) else schema.model_json_schema()
        if (key := (tool.name, json.dumps(schema, default=repr))) not in self._recorded:
            options = self._options
            if in_step := self._is_sub_agent(tool):
                options = ToolOptions({tool.name: {**options[tool.name], "effect": "read"}})
            self._recorded[key] = RecordedTool(options, tool.name, schema), in_step
        return self._recorded[key]

    def _is_sub_agent(self, tool: BaseTool) -> bool:
        name, given = tool.name, self._options[tool.name]
        if name not in self._sub_agents:
            code = internals.methods_of(tool)
            if "effect" in given or not any(map(_has_durability, code)):
                return False
            other = [each for function in code for each in references.other_work(function)]
            if other and not internals.is_sync(tool):
                raise ValueError(
                    f"Tool {name!r} runs a sub-agent, and also uses {', '.join(other)}. Such a tool runs"
                    " again after each crash or wait, so put any side effect in a function with Perdure's"
                    f" @tool. Then say that it is safe, with Durability(sub_agents=[{name!r}])."
                )
        if internals.is_sync(tool):
            raise TypeError(
                f"Tool {name!r} runs a sub-agent on a thread, where its calls cannot be recorded. Make it an"
                " `async def` that awaits the agent's ainvoke()."
            )
        if unfit := [option for option in given if not option.startswith("approv")]:
            raise ValueError(
                f"Tool {name!r} is a sub-agent, whose calls are recorded one by one, so it takes no"
                f" {unfit[0]!r}. Give that option to the sub-agent's own tools."
            )
        return True


def durability_of(node: ToolNode) -> Durability | None:
    wrapper = internals.last_tool_wrapper(node)
    owner = getattr(wrapper, "__self__", None)
    return owner if isinstance(owner, Durability) and wrapper == owner.awrap_tool_call else None


def _names(option: str, given: Iterable[str]) -> set[str]:
    if isinstance(given, str):
        raise TypeError(f"{option}= takes a list of tool names, such as [{given!r}].")
    return set(given)


def _has_durability(code: object) -> bool:
    return any(durability_of(node) for node in references.walk(code) if isinstance(node, ToolNode))


def _require_outside_a_step() -> None:
    if inline.context():
        raise InvalidValue("In a run, invoke() would record nothing. Await the graph's ainvoke().")
