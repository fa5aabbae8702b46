"""An agent's request to its model, as a recorded call."""

import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.exceptions import IncompleteStreamError, ModelError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import merge_configs, var_child_runnable_config

from perdure.adapters.kit import ModelRequests, ProviderUnavailable, Reply, failures, protocols
from perdure.adapters.kit.endings import MAX_PAUSES, ending_of
from perdure.adapters.langgraph import internals, values
from perdure.errors import InvalidValue, NotApplied
from perdure.steps.context import Context

Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_REFUSALS = (400, 401, 403, 404, 413, 422, 429)
_SETTINGS = ("temperature", "top_p", "max_tokens", "reasoning_effort", "reasoning", "thinking", "seed")


class _Meter(internals.Streaming, AsyncCallbackHandler):
    """Fills in the reply as it arrives. It is paid for even if the agent then cannot parse it."""

    run_inline = raise_error = True

    def __init__(self, reply: Reply) -> None:
        self._reply, self._streamed = reply, False

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._streamed = True
        message = getattr(chunk, "message", None)
        self._reply.emit(str(message.text if message else token))
        for part in getattr(message, "tool_call_chunks", ()):
            self._reply.count(part["args"] or "")

    async def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        reply, message = self._reply, getattr(response.generations[0][0], "message", None)
        assert isinstance(message, AIMessage)
        if not self._streamed:
            reply.emit(str(message.text))
        about = message.response_metadata
        reply.id = about.get("id") or (None if str(message.id).startswith("lc_") else message.id)
        reply.answered_by = about.get("model_name") or about.get("model")
        if usage := message.usage_metadata:
            cached = usage.get("input_token_details", {})
            reply.input_tokens, reply.output_tokens = usage["input_tokens"], usage["output_tokens"]
            reply.cache_read_tokens = cached.get("cache_read") or 0
            reply.cache_write_tokens = cached.get("cache_creation") or 0
        reply.finish(_finish_reason(message))


def may_write(request: ModelRequest[Any]) -> bool:
    """Whether it offers hosted tools that can change things, or names what the provider keeps."""
    return _may_write(request.model, request.model_settings, request.tools)


def _may_write(model: object, settings: dict[str, Any], tools: Sequence[Any] = ()) -> bool:
    body = {"mcp_servers": getattr(model, "mcp_servers", None), **getattr(model, "model_kwargs", {})}
    body |= (getattr(model, "extra_body", None) or {}) | settings
    return protocols.may_write(body | {"tools": [*tools, *(body.get("tools") or ())]})


def check_own_request(settings: dict[str, Any]) -> None:
    """A node is about to ask a model. If nothing records that, refuse a write, and warn of a read."""
    model, awaited = internals.model_being_asked()
    if awaited and type(internals.http_client_of(model)).__module__ == "perdure.adapters.providers":
        return
    problem = f"A node's request to {type(model).__name__} is not recorded"
    remedy = (
        "Await a model that has http_async_client=http_client(), from perdure.adapters.providers,"
        " or ask it inside a function that has Perdure's @tool."
    )
    if _may_write(model, settings):
        raise InvalidValue(
            f"{problem}, and can change things at the provider, so a crash could repeat that. {remedy}"
        )
    warnings.warn(f"{problem}, so it is not charged, and may be made again. {remedy}", stacklevel=1)


async def request_reply(
    ctx: Context[Any, Any], requests: ModelRequests, request: ModelRequest[Any], handler: Handler
) -> ModelResponse[Any]:
    """LangChain would take a paused reply for the answer, so the model is asked to go on."""
    paused: list[Any] = []
    for left in reversed(range(MAX_PAUSES + 1)):
        asked = request.override(messages=[*request.messages, *paused])
        response = await _request_once(ctx, requests, asked, handler, may_pause=left > 0)
        if ending_of(_finish_reason(response.result[-1])) != "paused":
            break
        paused += response.result
    return ModelResponse([*paused, *response.result], response.structured_response)


def _finish_reason(message: BaseMessage) -> str | None:
    about = message.response_metadata
    short = (about.get("incomplete_details") or {}).get("reason")
    reason: str | None = short or about.get("finish_reason") or about.get("stop_reason")
    return "refusal" if message.additional_kwargs.get("refusal") else reason


async def _request_once(
    ctx: Context[Any, Any],
    requests: ModelRequests,
    request: ModelRequest[Any],
    handler: Handler,
    *,
    may_pause: bool,
) -> ModelResponse[Any]:
    model = request.model

    async def send(reply: Reply) -> Any:
        # The attempt has a copy of the context variables, so this reaches no other request.
        var_child_runnable_config.set(merge_configs(ensure_config(), {"callbacks": [_Meter(reply)]}))
        reply.url = getattr(model, "openai_api_base", None) or getattr(model, "anthropic_api_url", None)
        try:
            response = await handler(request.override(model=_for_one_attempt(model)))
        except Exception as error:
            if isinstance(error, IncompleteStreamError) or "No generations found in stream" in str(error):
                raise reply.cut_off() from error
            if (status := getattr(error, "status_code", None)) in _REFUSALS and may_write(request):
                raise NotApplied(str(error)) from failures.as_transient(error)
            if isinstance(error, ModelError) and error.is_retryable and status is None:
                raise failures.as_transient(error) or ProviderUnavailable(str(error)) from error
            raise
        answer = {"messages": response.result, "structured_response": response.structured_response}
        return values.encode(answer, "The model's reply")

    settings = {name: value for name in _SETTINGS if (value := getattr(model, name, None)) is not None}
    system = [m.content for m in (request.system_message, *request.messages) if isinstance(m, SystemMessage)]
    tools = [tool if isinstance(tool, dict) else [tool.name, tool.description] for tool in request.tools]
    answer = await requests.make(
        ctx,
        [_said(message) for message in request.messages if not isinstance(message, SystemMessage)],
        send,
        model=str(getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__)),
        parameters=settings | request.model_settings,
        instructions=[system, tools],
        handled=("paused",) if may_pause else (),
    )
    if isinstance(answer, str):  # A person has resolved a request that was a write.
        return ModelResponse([AIMessage(answer)])
    return ModelResponse(values.decode(answer["messages"]), values.decode(answer["structured_response"]))


def _said(message: BaseMessage) -> list[Any]:
    """What a request is known by. A message's id is random, and its metadata may hold times."""
    calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
    return [message.type, values.encode(message.content, "A message"), values.encode(calls, "A tool call")]


def _for_one_attempt(model: BaseChatModel) -> BaseChatModel:
    """A copy that reports its usage, does not retry, and raises if a provider's stream is cut off."""
    if not isinstance(model, BaseChatModel):  # One that is configured at run time.
        return model
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if not any(name.startswith("langchain_") and name != "langchain_core" for name in packages):
        return model
    unset = [name for name in ("stream_usage", "require_finish_signal") if getattr(model, name, ...) is None]
    copy: BaseChatModel = internals.for_one_attempt(model.model_copy(update=dict.fromkeys(unset, True)))
    return copy
