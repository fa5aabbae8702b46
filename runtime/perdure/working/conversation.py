"""The messages of a run, and the summaries that can stand for them."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from perdure.errors import InvalidValue
from perdure.values.codec import Codec
from perdure.working.artifacts import Artifact
from perdure.working.log import Log


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A call that a model has proposed. `arguments` is a string if the model's JSON was not an object."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    arguments_json: str | None = None
    """The model's own JSON, if it has a number whose digits a float in `arguments` does not keep."""


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a run's conversation with a model."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[ToolCall] = []
    """In an assistant's message: the calls that the model asks for."""
    tool_call_id: str | None = None
    """In a tool's message: the call that it answers."""
    name: str | None = None
    """In a tool's message: the tool. In any other: who said it, if the role does not tell."""
    provider_id: str | None = None
    """The provider's id for the response."""
    metadata: dict[str, Any] = {}
    attachments: list[Artifact] = []
    """The images and documents that came with it."""


class Summary(Struct, frozen=True):
    """Stands, in a model's context, for the messages from `start` up to but not including `stop`."""

    text: str
    start: int
    stop: int


class Summaries(Log[Summary]):
    """The summaries of a conversation, oldest first. `ctx.messages.summarize()` adds one."""

    _name = "summaries"
    _codec = Codec(Summary)


class Conversation(Log[Message]):
    """A run's messages, oldest first. A step has them as `ctx.messages`, and can only add to them."""

    _name = "messages"
    _codec = Codec(Message)

    def append(self, message: Message) -> None:
        """Add a message. It is stored when the step returns."""
        self._append(message)

    def extend(self, messages: Iterable[Message]) -> None:
        """Add several messages, in order."""
        for message in messages:
            self._append(message)

    def _leave_out(self, positions: Iterable[int]) -> None:
        """Keep these messages from the model: steps read them emptied. `run.messages()` has them whole."""
        self._left_out.extend(sorted(positions))

    async def read(self, start: int = 0, stop: int | None = None) -> list[Message]:
        """The messages that a slice would give, so `read(-5)` is the last five."""
        messages, left_out = await super().read(start, stop), set(self._left_out)
        first = slice(start, stop).indices(len(self))[0]
        return [_emptied(each) if at in left_out else each for at, each in enumerate(messages, first)]

    @property
    def _left_out(self) -> list[int]:
        return self._draft.field("left_out", list[int])

    @property
    def summaries(self) -> Summaries:
        """The summaries that `summarize` has added."""
        return Summaries(self._port, self._draft)

    def summarize(self, text: str, *, start: int = 0, stop: int | None = None) -> Summary:
        """Let `text` stand for a range of messages, by default all so far. The messages stay."""
        stop = len(self) if stop is None else stop
        if not 0 <= start < stop <= len(self):
            raise InvalidValue(f"Cannot summarize messages {start} to {stop}: there are {len(self)}.")
        return self.summaries._append(Summary(text, start, stop))


def _emptied(message: Message) -> Message:
    """A result must still say how its call ended, or the model might make the call again."""
    outcome = message.metadata.get("outcome", "success")
    content = (
        f"This call's outcome was: {outcome}. Its result cannot be shown." if message.tool_call_id else ""
    )
    return replace(message, content=content, attachments=[], metadata=message.metadata | {"left_out": True})
