"""A model whose requests are recorded calls."""

import dataclasses
import itertools
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from agents import (
    FunctionTool,
    Model,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    ModelTracing,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Usage,
)
from openai.types.responses import Response, ResponseCompletedEvent, ResponseOutputItemDoneEvent
from pydantic_core import to_jsonable_python

from perdure.adapters.kit import ModelRequests, ProviderUnavailable, Reply, protocols
from perdure.adapters.openai_agents import entry, internals, refusals
from perdure.adapters.openai_agents.tools import is_recorded


class RecordedProvider(ModelProvider):
    def __init__(self, wrapped: ModelProvider, record: Callable[[Model], Model]) -> None:
        self._wrapped, self._record = wrapped, record

    def get_model(self, model_name: str | None) -> Model:
        return self._record(self._wrapped.get_model(model_name))


class RecordedModel(internals.Wrapper):
    """The runner sees only the recorded reply, so it does the same on every entry."""

    def __init__(self, wrapped: Model, requests: ModelRequests, stream: bool) -> None:
        super().__init__(wrapped)
        self._requests = requests
        # Only of these can we tell whether a stream was cut off.
        self._streams = stream and isinstance(wrapped, OpenAIResponsesModel | OpenAIChatCompletionsModel)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        response = await self._request(*args, **kwargs)
        usage = Usage(requests=1, **dict(response.usage or {}))
        return ModelResponse(response.output, usage, response.id or None)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """For a sub-agent with `on_stream`. Its text has already gone to the run's chunks."""
        response = await self._request(*args, **kwargs)
        for index, item in enumerate(response.output):
            yield ResponseOutputItemDoneEvent.construct(
                type="response.output_item.done", item=item, output_index=index, sequence_number=index
            )
        yield ResponseCompletedEvent.construct(
            type="response.completed", response=response, sequence_number=len(response.output)
        )

    async def _request(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Any],
        output_schema: Any,
        handoffs: list[Any],
        tracing: ModelTracing,
        **more: Any,
    ) -> Response:
        now = entry.current.get()
        _require_recorded(tools)
        conversation = to_jsonable_python(input, fallback=str)
        now.call_ids.update(_call_ids(conversation if isinstance(conversation, list) else []))
        if self._streams and model_settings.include_usage is None:
            model_settings = dataclasses.replace(model_settings, include_usage=True)
        sensitive = now.config.trace_include_sensitive_data
        request = more | {
            "system_instructions": system_instructions,
            "input": input,
            "model_settings": model_settings,
            "tools": tools,
            "output_schema": output_schema,
            "handoffs": handoffs,
            "tracing": ModelTracing.ENABLED if sensitive else ModelTracing.ENABLED_WITHOUT_DATA,
        }

        async def send(reply: Reply) -> dict[str, Any]:
            now.trace_attempt()
            reply.url = internals.base_url(self.wrapped)
            data = await (self._stream if self._streams else self._fetch)(request, reply)
            _make_call_ids_unique(data["output"], now.call_ids)
            return data

        settings = {name: value for name, value in vars(model_settings).items() if value is not None}
        data = await self._requests.make(
            now.ctx,
            conversation,
            send,
            model=str(getattr(self.wrapped, "model", type(self.wrapped).__name__)),
            parameters=to_jsonable_python({k: v for k, v in settings.items() if k != "retry"}, fallback=repr),
            instructions=[system_instructions, [getattr(tool, "name", None) for tool in tools]],
        )
        now.call_ids.update(_call_ids(data["output"]))
        return Response.construct(**data)

    async def _fetch(self, request: dict[str, Any], reply: Reply) -> dict[str, Any]:
        def watch(raw: Any) -> Any:
            """The SDK's own result has no finish reason."""
            read = protocols.read_responses if isinstance(raw, Response) else protocols.read_chat
            read(reply, raw.model_dump(warnings=False))
            reply.require_whole()
            return raw

        model = self.wrapped
        if isinstance(model, OpenAIChatCompletionsModel):
            model = internals.watching(model, watch)
        elif isinstance(model, OpenAIResponsesModel):
            model = internals.watching_responses(model, watch)
        response = await model.get_response(**request)
        data = _stored(response.response_id, response.output, response.usage)
        if reply.whole:
            return data
        _read_usage(response.usage, reply)
        reply.id = response.response_id
        reply.finish(None)
        for item in data["output"]:
            if item.get("type") == "message":
                for part in item["content"]:
                    reply.emit(part.get("text", ""))
            else:
                reply.count(str(item.get("arguments", "")))
        return data

    async def _stream(self, request: dict[str, Any], reply: Reply) -> dict[str, Any]:
        model, completed = self.wrapped, None
        if is_chat := isinstance(model, OpenAIChatCompletionsModel):
            model = internals.watching(model, lambda stream: _ChatStream(stream, reply))
        events: AsyncIterator[Any] = model.stream_response(**request)
        failure = None
        try:
            async for event in events:
                if event.type == "response.output_text.delta":
                    reply.emit(event.delta)
                elif event.type.endswith(".delta"):
                    reply.count(str(event.delta))
                elif response := getattr(event, "response", None):
                    _read_usage(response.usage, reply)
                    if not is_chat:
                        reply.id, reply.answered_by = response.id, response.model
                    completed = response if event.type == "response.completed" else completed
                    failure = response.error
                    if event.type == "response.incomplete":
                        reply.finish(getattr(response.incomplete_details, "reason", None) or "incomplete")
                elif event.type == "error":
                    failure = event
        except Exception as error:
            if failure and failure.code in (None, "server_error", "rate_limit_exceeded"):
                raise ProviderUnavailable(str(failure.message)) from error
            if reply.whole:
                reply.require_whole()
            raise
        if completed is None:
            raise reply.cut_off()
        reply.finish(reply.finish_reason or completed.status)
        return _stored(reply.id, completed.output, completed.usage)


class _ChatStream:
    """Requires a finish reason. The SDK requires one only of OpenAI's own servers."""

    def __init__(self, stream: Any, reply: Reply) -> None:
        self._stream, self._chunks, self._reply = stream, aiter(stream), reply

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> "_ChatStream":
        return self

    async def __anext__(self) -> Any:
        reply = self._reply
        try:
            chunk = await anext(self._chunks)
        except StopAsyncIteration:
            if reply.finish_reason is None:
                raise reply.cut_off() from None
            raise
        reply.id, reply.answered_by = chunk.id or reply.id, chunk.model or reply.answered_by
        for choice in chunk.choices or ():
            reply.finish_reason = choice.finish_reason or reply.finish_reason
        return chunk


def _require_recorded(tools: list[Any]) -> None:
    """A hook or a subclass may bring tools that were not there when the agent was copied."""
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            refusals.check_tool(tool, "The agent")
        elif not is_recorded(tool):
            raise ValueError(
                f"The tool {tool.name!r} was added while the agent ran, so its calls would not be recorded."
                " List it in the agent's tools from the start, and use is_enabled= to hide it."
            )


def _read_usage(usage: Any, reply: Reply) -> None:
    if usage:
        details = usage.input_tokens_details
        reply.input_tokens, reply.output_tokens = usage.input_tokens or 0, usage.output_tokens or 0
        reply.cache_read_tokens = getattr(details, "cached_tokens", 0) or 0
        reply.cache_write_tokens = getattr(details, "cache_write_tokens", 0) or 0


def _stored(id_: str | None, output: list[Any], usage: Any) -> dict[str, Any]:
    """The fields of a `Response` that the runner needs."""
    counts = {
        name: getattr(usage, name, 0) or 0 for name in ("input_tokens", "output_tokens", "total_tokens")
    }
    for name in ("input_tokens_details", "output_tokens_details"):
        counts[name] = to_jsonable_python(getattr(usage, name, None))
    items = [item.model_dump(exclude_unset=True, by_alias=True, warnings=False) for item in output]
    # A model may write half of a surrogate pair, which cannot be stored.
    text = json.dumps({"id": id_ or "", "output": items, "usage": counts}, ensure_ascii=False)
    data: dict[str, Any] = json.loads(text.encode(errors="replace"))
    return data


def _call_ids(items: list[Any]) -> list[str]:
    return [item["call_id"] for item in items if isinstance(item, dict) and item.get("call_id")]


def _make_call_ids_unique(output: list[dict[str, Any]], used: set[str]) -> None:
    """Some servers reuse ids. The SDK would refuse such a call, or skip it if its arguments are the same."""
    for item in output:
        if item.get("type") == "function_call":
            given = item.get("call_id") or "call"
            ids = itertools.chain([given], (f"{given}_{n}" for n in itertools.count(2)))
            item["call_id"] = next(id_ for id_ in ids if id_ not in used)
            used.add(item["call_id"])
