"""A result too large for the context becomes an artifact, which the model can read a part at a time."""

from typing import Any

from msgspec.structs import replace

from perdure import Context, InvalidValue, Message
from perdure.steps import inline
from perdure.working.projection import BYTES_PER_TOKEN

READER = "read_artifact"
MAX_START_BYTES = 2000
_NOTE_BYTES = 200


class LargeResults:
    def __init__(self, context_tokens: int) -> None:
        self._room = context_tokens * BYTES_PER_TOKEN * 2 // 3
        """The bytes that the results of one reply may take together."""

    def ids(self, ctx: Context[Any]) -> list[str]:
        """The artifacts that hold results."""
        return inline.field(ctx, "large_results", list[str])

    def set_aside(self, ctx: Context[Any], results: list[Message], *, readable: bool) -> list[Message]:
        """The results, with the largest put in artifacts until the rest fit."""
        sizes = [len(each.content.encode()) for each in results]
        start_bytes = min(MAX_START_BYTES, self._room // (2 * len(results)))
        excess, fitted = sum(sizes) - self._room, list(results)
        for index in sorted(range(len(results)), key=lambda index: -sizes[index]):
            whole, saved = results[index], sizes[index] - start_bytes - _NOTE_BYTES
            if excess <= 0 or saved <= 0:
                break
            if readable and whole.name == READER:
                continue
            artifact = inline.keep_payload(ctx, whole.content, f"The result of {whole.name}")
            self.ids(ctx).append(artifact.id)
            note = (
                f"[This result has {len(whole.content):,} characters. All of it is in artifact {artifact.id}"
                f"{f', which you can read with {READER}' if readable else ''}. It starts:]"
            )
            fitted[index] = replace(whole, content=f"{note}\n{_start(whole.content, start_bytes)}")
            excess -= saved
        return fitted

    async def read_artifact(self, ctx: Context[Any], id: str, offset: int = 0, find: str = "") -> str:
        """Read part of a large result, from the character at `offset`.

        With `find`, read from just before the next place where that text occurs.
        """
        if id not in (known := self.ids(ctx)):
            raise InvalidValue(f"No result is kept as {id!r}. The latest are: {', '.join(known[-10:])}.")
        text, size = (await ctx.artifacts.content(id)).decode(), max(self._room // 4, _NOTE_BYTES)
        if not 0 <= offset < len(text):
            raise InvalidValue(f"offset must be from 0 to {len(text) - 1}.")
        if find:
            if (found := text.find(find, offset)) < 0:
                return f"That text does not occur from offset {offset} on. Capitals must match."
            offset = max(found - size // 20, offset)
        part = _start(text[offset : offset + size], size)
        return f"[Characters {offset} to {offset + len(part)} of {len(text)}:]\n{part}"


def _start(text: str, max_bytes: int) -> str:
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")
