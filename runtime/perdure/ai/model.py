"""A model, called as a read: once it has answered, the answer is in the ledger and is not bought again.

The prompt reaches the call in a context variable, not as an argument, so the ledger does not
store the conversation once more with every turn. The call is keyed, so that on re-entry its
answer stands even if the prompt would now come out differently.
"""

import asyncio
import functools
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelContextWindowExceededError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from perdure import Call, Context, Limit, Message, Retry, tool
from perdure.adapters.kit import failures
from perdure.adapters.kit.endings import MAX_PAUSES
from perdure.ai import wire
from perdure.ai.metering import Metered, providers_reason, text_of
from perdure.steps import inline

REPLY = "ai.reply"
SUMMARY = "ai.summary"

_NOT_FOR_SUMMARIES = ("tool_choice", "parallel_tool_calls", "stop_sequences")


@dataclass(frozen=True)
class Prompt:
    instructions: str
    messages: list[Message]
    version: str
    situation: str = ""
    """Goes last, and holds for this request only, so that all before it can come from a cache."""
    tools: list[ToolDefinition] = field(default_factory=list)
    turn: int | None = None
    """From 0. A request for a summary is not a turn."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The content of the messages' attachments, by their ids."""


_prompt: ContextVar[Prompt] = ContextVar("prompt")


class RecordedModel:
    def __init__(
        self, model: Model | str, settings: ModelSettings | None, retry: Retry, limit: Limit | None
    ) -> None:
        if not isinstance(model, Model | str):
            raise TypeError(
                f'The model is a name, such as "openai:gpt-6.1-sol", or a pydantic-ai Model, not {model!r}.'
            )
        self._given = model
        self._settings = settings
        self._retry = retry = failures.for_requests(retry)

        async def reply(call: Call, first_message: int, omitted: dict[str, int]) -> Message:
            return await self._request(call, _prompt.get())

        async def summary(call: Call, start: int, stop: int) -> Message:
            written = await self._request(call, _prompt.get())
            return msgspec.structs.replace(written, metadata=written.metadata | {"stop": stop})

        self._reply = tool(effect="read", name=REPLY, retry=retry, limit=limit)(reply)
        self._summary = tool(effect="read", name=SUMMARY, retry=retry, limit=limit)(summary)

    async def reply(
        self, ctx: Context, prompt: Prompt, first_message: int, omitted: dict[str, int], overflows: int = 0
    ) -> Message:
        """The model's next message. The ledger keeps where its view began, and what that left out."""
        keyed = self._reply.keyed(_key("reply", overflows))
        return await _asking(prompt, ctx.call(keyed, first_message, omitted))

    async def summary(self, ctx: Context, prompt: Prompt, start: int, stop: int, number: int) -> Message:
        """`number` tells apart those of one turn. The message's metadata has the `stop` that it was asked."""
        return await _asking(prompt, ctx.call(self._summary.keyed(_key("summary", number)), start, stop))

    @property
    def max_tokens(self) -> int | None:
        """The limit on output, if the user has set one."""
        return {**(getattr(self._given, "settings", None) or {}), **(self._settings or {})}.get("max_tokens")

    @functools.cached_property
    def _model(self) -> Model:
        """Made at the first call, so that a process which only reads runs needs no key."""
        return infer_model(self._given)

    async def _request(self, call: Call[Any], prompt: Prompt) -> Message:
        history = wire.request_of(
            prompt.instructions, prompt.messages, prompt.situation, prompt.turn, prompt.files
        )
        parameters = ModelRequestParameters(function_tools=prompt.tools)
        history = self._model.prepare_messages(history, parameters)  # As this provider takes system messages.
        try:
            with failures.marking_transient(self._retry):
                response = await self._to_its_end(call, prompt, history, parameters)
        except FallbackExceptionGroup as group:
            if failures.as_transient(group):
                raise
            overflows = (
                each for each in group.exceptions if isinstance(each, ModelContextWindowExceededError)
            )
            raise next(overflows, group.exceptions[-1]) from None  # So that the ledger has the reason.
        if providers_reason(response) == "model_context_window_exceeded":
            why = "The model's context window was full before its reply ended."
            raise ModelContextWindowExceededError(self._model.model_name, why)
        situation = prompt.situation if _clears_old_situations(self._model) else ""
        message = wire.message_of(response, call.idempotency_key[:12], prompt.messages, situation)
        if message.content and not response.text and prompt.turn is not None:  # A refusal is not streamed.
            call.emit(message.content)
        return message

    async def _to_its_end(
        self, call: Call[Any], prompt: Prompt, history: list[ModelMessage], parameters: ModelRequestParameters
    ) -> ModelResponse:
        """A reply that pauses is continued, and one that runs in the background is asked after."""
        response, pauses = await self._stream(call, prompt, history, parameters), 0
        while response.state == "suspended":
            if (delay := self._model.continuation_delay(response)) is not None:
                await asyncio.sleep(delay)
            elif (pauses := pauses + 1) > MAX_PAUSES:
                raise failures.Unfinished(f"The model's reply has paused {pauses} times, and has not ended.")
            more = await self._stream(call, prompt, [*history, response], parameters)
            same = more.provider_response_id == response.provider_response_id
            starts_over = same or more.model_name != response.model_name
            response = more if starts_over else replace(more, parts=[*response.parts, *more.parts])
        return response

    async def _stream(
        self, call: Call[Any], prompt: Prompt, history: list[ModelMessage], parameters: ModelRequestParameters
    ) -> ModelResponse:
        settings: Any = self._settings
        if prompt.turn is None:
            settings = {
                name: value for name, value in (settings or {}).items() if name not in _NOT_FOR_SUMMARIES
            }
            if any("tool_choice" in (each.settings or {}) for each in _members(self._model)):
                settings["tool_choice"] = "auto"
        async with model_request_stream(
            Metered(self._model, call, prompt=prompt.version),
            history,
            model_settings=settings,
            model_request_parameters=parameters,
        ) as stream:
            async for event in stream:
                if prompt.turn is not None and (text := text_of(event)):
                    call.emit(wire.whole_text(text))
        return stream.get()


def has_asked(ctx: Context[Any], overflows: int) -> bool:
    """Whether an earlier entry asked for this turn's reply after so many overflows."""
    return inline.recorded_call(ctx, REPLY, _key("reply", overflows)) is not None


def _key(kind: str, number: int) -> str:
    return f"{kind}-{number}" if number else kind


def _members(model: Model) -> list[Model]:
    """The models that may answer in this one's name."""
    if isinstance(model, FallbackModel):
        return [member for each in model.models for member in _members(each)]
    return _members(model.wrapped) if isinstance(model, WrapperModel) else [model]


def _clears_old_situations(model: Model) -> bool:
    """Such an API hides them from the model itself, and binds its thinking to their being sent again."""
    return any(each.profile.get("supports_request_scoped_system_prompts") for each in _members(model))


async def _asking(prompt: Prompt, call: Awaitable[Message]) -> Message:
    token = _prompt.set(prompt)
    try:
        return await call
    finally:
        _prompt.reset(token)
