"""One request to a model, as one attempt at a call: pydantic-ai's side of the adapters' metering."""

import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import RunContext

from perdure import Call
from perdure.adapters.kit import CutOff, Reply
from perdure.adapters.kit.metering import SHORT_ENDINGS, emit_text, record_request
from perdure.ai.schemas import portable
from perdure.working.projection import estimate_tokens


class Metered(WrapperModel):
    """A model that reports to `call`, and raises if its reply is cut off."""

    def __init__(self, model: Model, call: Call[Any], **versions: str) -> None:
        super().__init__(model)
        self._call, self._versions = call, versions

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        settings, parameters = self._begin(model_settings), _portable(model_request_parameters)
        response = await super().request(messages, settings, parameters)
        self._require_whole(self._charge(response, messages, parameters, ended=True))
        if response.text:
            emit_text(self._call, response.text)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        settings, parameters = self._begin(model_settings), _portable(model_request_parameters)
        async with super().request_stream(messages, settings, parameters, run_context) as stream:
            try:
                yield stream
            finally:  # What was generated is paid for, however the stream ends.
                response = stream.get()
                reply = self._charge(response, messages, parameters, ended=_has_ended(response, stream))
        self._require_whole(reply)

    def _require_whole(self, reply: Reply) -> None:
        try:
            reply.require_whole(*SHORT_ENDINGS)
        except CutOff as error:  # As the error that pydantic-ai's fallbacks and hooks look for.
            raise exceptions.ModelConnectionError(self.model_name, str(error), phase="read") from error

    def _begin(self, settings: ModelSettings | None) -> ModelSettings:
        """Record what is asked for, without the headers, which may hold a key. Returns what to send."""
        shown = {**(self.settings or {}), **(settings or {})}
        record_request(self._call, self.model_id, shown, **self._versions)
        if "max_retries" in self.wrapped.unsupported_settings:
            return settings or {}
        return {**(settings or {}), "max_retries": 0}

    def _charge(
        self,
        response: ModelResponse,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        *,
        ended: bool,
    ) -> Reply:
        reply = Reply(self._call, self.model_id, None, response.provider_response_id, response.model_name)
        if ended:
            reply.finish(response.finish_reason or providers_reason(response))
        if response.state == "suspended" and not response.usage.total_tokens:
            return reply  # A job that goes on at the provider reports when it ends.
        if not (ended and response.usage.total_tokens):
            response = _estimated(response, messages, parameters)
        usage = response.usage
        reply.input_tokens, reply.output_tokens = usage.input_tokens, usage.output_tokens
        reply.cache_read_tokens, reply.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        reply.charge(_cost_usd(response))
        return reply


def providers_reason(response: ModelResponse) -> str | None:
    """The finish reason in the provider's own words. pydantic-ai has a word for only some of them."""
    reason = (response.provider_details or {}).get("finish_reason")
    return str(reason) if reason else None


def _portable(parameters: ModelRequestParameters) -> ModelRequestParameters:
    functions, outputs = map(portable, parameters.function_tools), map(portable, parameters.output_tools)
    return replace(parameters, function_tools=list(functions), output_tools=list(outputs))


def text_of(event: object) -> str:
    match event:
        case (
            PartStartEvent(part=TextPart(content=text))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
        ):
            return text
    return ""


def _has_ended(response: ModelResponse, stream: StreamedResponse) -> bool:
    """A body that ends early but cleanly raises nothing, so the provider must have given a finish reason."""
    if response.state != "complete":
        return response.state == "suspended"
    if response.provider_url is None or "finish_reason" in (response.provider_details or {}):
        return True
    # For OpenAI's chat protocol, pydantic-ai makes up a reason if none came.
    openai = sys.modules.get("pydantic_ai.models.openai")
    if openai and isinstance(stream, openai.OpenAIStreamedResponse):
        return response.finish_reason == "content_filter"
    return response.finish_reason is not None


def _cost_usd(response: ModelResponse) -> float | None:
    """What the provider says it cost, or else genai-prices. None if neither knows."""
    if response.usage.cost is not None:
        return float(response.usage.cost)
    try:
        return float(response.cost().total_price)
    except (LookupError, ValueError):
        return None


def _estimated(
    response: ModelResponse, messages: Sequence[ModelMessage], parameters: ModelRequestParameters
) -> ModelResponse:
    """The response, with a cautious guess for the tokens that it did not report."""
    sent = [part for message in messages for part in message.parts]
    instructions = [m.instructions for m in messages[-1:] if isinstance(m, ModelRequest)]
    tools = [(t.name, t.description, t.parameters_json_schema) for t in parameters.function_tools]
    reported = response.usage
    usage = replace(
        reported,
        input_tokens=reported.input_tokens or _tokens([*sent, *instructions, *tools]),
        output_tokens=max(reported.output_tokens, _tokens(response.parts)),
        unmeasured_requests=0,
    )
    return replace(response, usage=usage)


def _tokens(parts: Sequence[object]) -> int:
    contents = (getattr(part, "content", getattr(part, "args", part)) for part in parts)
    return sum(estimate_tokens(repr(content)) for content in contents if content)
