"""Between a run's messages and pydantic-ai's."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from perdure.adapters.kit.endings import ending_of
from perdure.ai.metering import providers_reason
from perdure.errors import InvalidValue
from perdure.values.codec import plain
from perdure.values.encoding import read_keeping_digits, write
from perdure.values.text import storable
from perdure.working.conversation import Message, ToolCall

_GO_ON = "Go on from where you were."
_REFUSED = "The model's provider has refused to answer."
_SHORT = {"limit": "length", "refused": "content_filter"}
_CALL_ID = re.compile(r"[!-~]{1,256}")


def whole_text(text: str) -> str:
    return storable(text, sys.maxsize)


def request_of(
    instructions: str,
    messages: Sequence[Message],
    situation: str,
    turn: int | None,
    files: Mapping[str, bytes],
) -> list[ModelMessage]:
    """Providers want the user's side to speak first and last, which a view of a conversation need not do."""
    history: list[ModelMessage] = []
    parts: list[ModelRequestPart] = []
    for message in messages:
        if not (message.content.strip() or message.tool_calls or message.tool_call_id or message.attachments):
            continue  # Some providers refuse a blank message, and would for the rest of the conversation.
        if message.role != "assistant":
            parts.append(_part_of(message, files))
        else:
            history += [
                ModelRequest(_asking(parts, message.metadata.get("situation"))),
                _response_of(message),
            ]
            parts = []
    parts = _asking(parts, situation)
    return [*history, ModelRequest(parts, instructions=instructions or None, metadata={"turn": turn})]


def _asking(parts: list[ModelRequestPart], situation: str | None) -> list[ModelRequestPart]:
    last = [SystemPromptPart(situation, scope="request")] if situation else []
    return [*(parts or [UserPromptPart(_GO_ON)]), *last]


def message_of(
    response: ModelResponse, spare_id: str, earlier: Iterable[Message] = (), situation: str = ""
) -> Message:
    """A message that can be stored whatever the model wrote, and in which each call has an id of its own.

    A `situation` is kept with it, and is sent before it in every later request.
    """
    taken = {
        call.id: (call.arguments, call.arguments_json) for message in earlier for call in message.tool_calls
    }
    calls: dict[str, ToolCall] = {}
    for index, part in enumerate(response.tool_calls):
        reused = taken.get(part.tool_call_id, arguments := _arguments(part)) != arguments
        if reused or part.tool_call_id in calls or not _CALL_ID.fullmatch(part.tool_call_id):
            part.tool_call_id = f"call_{spare_id}_{index}"
        calls[part.tool_call_id] = ToolCall(part.tool_call_id, whole_text(part.tool_name), *arguments)
    metadata: dict[str, Any] = {"situation": whole_text(situation)} if situation else {}
    text, reason = response.text or "", response.finish_reason
    if reason == "content_filter" and not text.strip():
        text = str((response.provider_details or {}).get("refusal") or _REFUSED)
    if short := _SHORT.get(ending_of(reason or providers_reason(response))):
        metadata["finish_reason"] = short
    if not all(map(_is_plain, response.parts)) and (original := _original(response)):
        metadata["response"] = original
    return Message(
        "assistant",
        whole_text(text),
        list(calls.values()),
        provider_id=response.provider_response_id and whole_text(response.provider_response_id),
        metadata=metadata,
    )


def _part_of(message: Message, files: Mapping[str, bytes]) -> ModelRequestPart:
    content: Any = message.content
    if message.attachments:
        attached = [
            BinaryContent(files[each.id], media_type=each.type, identifier=each.name or each.id)
            for each in message.attachments
        ]
        content = [content, *attached] if content.strip() else attached
    if message.role == "tool" and message.tool_call_id:
        outcome = message.metadata.get("outcome", "success")
        return ToolReturnPart(message.name or "", content, message.tool_call_id, outcome=outcome)
    return SystemPromptPart(message.content) if message.role == "system" else UserPromptPart(content)


def _response_of(message: Message) -> ModelMessage:
    if original := message.metadata.get("response"):
        [response] = ModelMessagesTypeAdapter.validate_json(msgspec.json.encode([original]))
        assert isinstance(response, ModelResponse)
        return _as_viewed(response, message)
    calls = [ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
    return ModelResponse([TextPart(message.content), *calls] if message.content else calls)


def _as_viewed(response: ModelResponse, message: Message) -> ModelResponse:
    """The provider's own parts, but with the text and the arguments that a view may have cut short."""
    viewed = {call.id: call.arguments for call in message.tool_calls}
    for part in response.tool_calls:
        if viewed.get(part.tool_call_id, written := _arguments(part)[0]) != written:
            part.args = viewed[part.tool_call_id]
    if whole_text(response.text or "") != message.content:
        first, *rest = [part for part in response.parts if isinstance(part, TextPart)] or [TextPart("")]
        first.content = message.content
        kept = [part for part in response.parts if not any(part is other for other in rest)]
        response.parts = kept if any(part is first for part in kept) else [*kept, first]
    return response


def _is_plain(part: ModelResponsePart) -> bool:
    """Whether a `Message` holds all of it. Reasoning and signatures must go back as they came."""
    return isinstance(part, TextPart | ToolCallPart) and not part.id and not part.provider_details


def _original(response: ModelResponse) -> Any:
    try:
        [original] = msgspec.json.decode(ModelMessagesTypeAdapter.dump_json([response]))
        plain(original, "The response")
    except (ValueError, RecursionError):
        return None
    return original


def _arguments(part: ToolCallPart) -> tuple[dict[str, Any] | str, str | None]:
    written = part.args or {}
    try:
        arguments = msgspec.json.decode(written, type=dict) if isinstance(written, str) else written
        plain([[[arguments]]], "The arguments")  # As deep as they will be in a message.
    except (msgspec.DecodeError, InvalidValue, UnicodeError, RecursionError):
        return whole_text(str(written)), None
    rounded = isinstance(written, str) and write(read_keeping_digits(written)) != write(arguments)
    return arguments, str(written) if rounded else None
