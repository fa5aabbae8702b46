"""A model that follows a script, for tests and examples."""

import inspect
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

Part = str | Mapping[str, Mapping[str, Any] | str]
Reply = Part | Sequence[Part]


class ScriptedModel(FunctionModel):
    """Gives a run's first turn the first reply, its second turn the second, and so on. It costs nothing.

    A reply is text, a call written `{"tool": {"argument": 1}}`, a list of those, or a function
    from the prompt's text to one. The place in the script comes from the run, so one model serves
    many runs, and goes on rightly in a new process.
    """

    def __init__(self, *replies: Reply | Callable[[str], Reply | Awaitable[Reply]]) -> None:
        super().__init__(self._respond, stream_function=self._stream, model_name="scripted")
        self._replies = replies
        self.prompts: list[str] = []
        """The text of each request that it has had."""

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        response = await super().request(*args, **kwargs)
        response.usage.cost = Decimal(0)
        return response

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(*args, **kwargs) as stream:
            stream.usage.cost = Decimal(0)
            yield stream

    async def _respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        texts = [_text(getattr(p, "content", getattr(p, "args", ""))) for m in messages for p in m.parts]
        self.prompts.append(prompt := "\n".join([info.instructions or "", *texts]))
        turn = (messages[-1].metadata or {}).get("turn", sum(m.kind == "response" for m in messages))
        if turn is None:
            return ModelResponse([TextPart("A scripted summary of the earlier conversation.")])
        if turn >= len(self._replies):
            raise LookupError(
                f"The script has {len(self._replies)} replies, and reply {turn + 1} is wanted."
                " Give ScriptedModel one for each turn."
            )
        reply: Any = self._replies[turn]
        reply = reply(prompt) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        parts: list[TextPart | ToolCallPart] = []
        for part in [reply] if isinstance(reply, str | Mapping) else reply:
            if isinstance(part, str):
                parts.append(TextPart(part))
                continue
            for name, arguments in part.items():
                written = arguments if isinstance(arguments, str) else json.dumps(arguments)
                parts.append(ToolCallPart(name, written, f"call_{turn + 1}_{len(parts) + 1}"))
        return ModelResponse(parts)

    async def _stream(
        self, messages: list[ModelMessage], info: AgentInfo
    ) -> AsyncIterator[str | DeltaToolCalls]:
        response = await self._respond(messages, info)
        if response.text or not response.tool_calls:
            for word in re.split(r"(?<= )", response.text or ""):
                yield word
        for index, call in enumerate(response.tool_calls):
            yield {index: DeltaToolCall(call.tool_name, str(call.args), tool_call_id=call.tool_call_id)}


def _text(content: object) -> str:
    if isinstance(content, BinaryContent):
        return f"[{content.media_type}, {len(content.data)} bytes]"
    if isinstance(content, list) and any(isinstance(part, BinaryContent) for part in content):
        return " ".join(map(_text, content))
    return str(content)
