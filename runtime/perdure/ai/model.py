"""A model, called as a read: once it has answered, the answer is in the ledger and is not bought again.

The prompt reaches the call in a context variable, not as an argument, so the ledger does not
store the conversation once more with every turn. The call is keyed, so that on re-entry its
answer stands even if the prompt would now come out differently.
"""

import functools
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from perdure import Call, Context, Limit, Message, Retry, tool
from perdure.ai import wire
from perdure.ai.metering import Metered, for_requests, text_of

REPLY = "ai.reply"
SUMMARY = "ai.summary"


@dataclass(frozen=True)
class Prompt:
    instructions: str
    messages: list[Message]
    version: str
    situation: str = ""
    """Goes last, and only in this request, so that all before it can come from the provider's cache."""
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
                f'The model is a name, such as "openai:gpt-5", or a pydantic-ai Model, not {model!r}.'
            )
        self._given = model
        self._settings = settings
        retry = for_requests(retry)

        async def reply(call: Call, first_message: int, omitted: dict[str, int]) -> Message:
            return await self._request(call, _prompt.get())

        async def summary(call: Call, start: int, stop: int) -> Message:
            return await self._request(call, _prompt.get())

        self._reply = tool(effect="read", name=REPLY, retry=retry, limit=limit)(reply).keyed("reply")
        self._summary = tool(effect="read", name=SUMMARY, retry=retry, limit=limit)(summary).keyed("summary")

    async def reply(
        self, ctx: Context, prompt: Prompt, first_message: int, omitted: dict[str, int]
    ) -> Message:
        """The model's next message. The ledger keeps where its view began, and what that left out."""
        return await _asking(prompt, ctx.call(self._reply, first_message, omitted))

    async def summary(self, ctx: Context, prompt: Prompt, start: int, stop: int) -> str:
        return (await _asking(prompt, ctx.call(self._summary, start, stop))).content

    @functools.cached_property
    def _model(self) -> Model:
        """Made at the first call, so that a process which only reads runs needs no key."""
        return infer_model(self._given)

    async def _request(self, call: Call[Any], prompt: Prompt) -> Message:
        history = wire.request_of(
            prompt.instructions, prompt.messages, prompt.situation, prompt.turn, prompt.files
        )
        parameters = ModelRequestParameters(function_tools=prompt.tools)
        async with model_request_stream(
            Metered(self._model, call, prompt=prompt.version),
            self._model.prepare_messages(history, parameters),  # As this provider takes system messages.
            model_settings=self._settings,
            model_request_parameters=parameters,
        ) as stream:
            async for event in stream:
                if prompt.turn is not None and (text := text_of(event)):
                    call.emit(wire.whole_text(text))
        return wire.message_of(stream.get(), call.idempotency_key[:12], prompt.messages)


async def _asking(prompt: Prompt, call: Awaitable[Message]) -> Message:
    token = _prompt.set(prompt)
    try:
        return await call
    finally:
        _prompt.reset(token)
