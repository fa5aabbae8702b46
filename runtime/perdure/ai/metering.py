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

from perdure import Call, Retry
from perdure.adapters.kit import Reply, failures
from perdure.adapters.kit.metering import emit_text, record_request
from perdure.working.projection import estimate_tokens

_TRANSIENT = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
    exceptions.FallbackExceptionGroup,
)


def for_requests(retry: Retry) -> Retry:
    return failures.for_requests(retry, *_TRANSIENT)


class Metered(WrapperModel):
    """A model that reports to `call`, and raises if its stream is cut off."""

    def __init__(self, model: Model, call: Call[Any], **versions: str) -> None:
        super().__init__(model)
        self._call, self._versions = call, versions

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        response = await super().request(messages, self._begin(model_settings), model_request_parameters)
        self._charge(response, messages, model_request_parameters, whole=True)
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
        settings = self._begin(model_settings)
        async with super().request_stream(
            messages, settings, model_request_parameters, run_context
        ) as stream:
            try:
                yield stream
            finally:  # What was generated is paid for, however the stream ends.
                response = stream.get()
                whole = _is_whole(response, stream)
                self._charge(response, messages, model_request_parameters, whole=whole)
        if not whole:
            why = f"The stream from {self.model_id} ended before the reply did."
            raise exceptions.ModelConnectionError(self.model_name, why, phase="read")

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
        whole: bool,
    ) -> None:
        if response.state == "suspended" and not response.usage.total_tokens:
            return  # A job that goes on at the provider reports when it ends.
        if not (whole and response.usage.total_tokens):
            response = _estimated(response, messages, parameters)
        usage = response.usage
        Reply(
            self._call,
            self.model_id,
            id=response.provider_response_id,
            answered_by=response.model_name,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            finish_reason=response.finish_reason if whole else None,
        ).charge(_cost_usd(response))


def text_of(event: object) -> str:
    match event:
        case (
            PartStartEvent(part=TextPart(content=text))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
        ):
            return text
    return ""


def _is_whole(response: ModelResponse, stream: StreamedResponse) -> bool:
    """A body that ends early but cleanly raises nothing, so a provider must have said why it stopped."""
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
