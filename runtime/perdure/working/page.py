"""Sharing out a number of tokens among headed lists and messages."""

from collections.abc import Callable, Iterable

import msgspec

from perdure.working.conversation import Message
from perdure.working.exchanges import cut

MESSAGE_OVERHEAD_TOKENS = 4
ATTACHMENT_TOKENS = 1500
"""A guess. None can be cut, so those of one exchange count for a quarter of the room at most."""
_LEAST_CHARACTERS = 16


class Section(msgspec.Struct):
    heading: str
    offered: list[str]
    """Most wanted first."""
    total: int
    """How many items there are, those that were not even offered included."""
    divisible: bool
    """Whether part of a line is better than none."""
    lines: list[str] = []
    tokens: int = 0


def section(
    heading: str, lines: Iterable[str], total: int | None = None, *, divisible: bool = False
) -> Section:
    offered = list(lines)
    return Section(heading, offered, len(offered) if total is None else total, divisible)


class Page:
    """What has been given room so far."""

    def __init__(self, max_tokens: int, count: Callable[[str], int], sections: dict[str, Section]) -> None:
        self.max_tokens, self.count, self.sections = max_tokens, count, sections
        self.text_tokens = self.message_tokens = 0

    @property
    def room(self) -> int:
        return self.max_tokens - self.text_tokens - self.message_tokens

    @property
    def text(self) -> str:
        return self.text_of(self.sections)

    def text_of(self, kinds: Iterable[str]) -> str:
        parts = (self.sections[kind] for kind in kinds)
        return "\n\n".join("\n".join([f"# {part.heading}", *part.lines]) for part in parts if part.lines)

    def fill(self, kind: str, share: float = 1.0) -> None:
        """Give a section a share of the room, on top of what it has."""
        part = self.sections[kind]
        if part.lines == part.offered:
            return
        before, lines = part.lines, list[str]()
        allowed = part.tokens + self.room * share - self.count(f"\n\n# {part.heading}")
        for line in part.offered:
            if (cost := self.count(f"\n{line}")) > allowed:
                lines += self._part_of(line, allowed) if part.divisible else []
                break
            lines.append(line)
            allowed -= cost
        # The token counts of lines need not add up, so count the whole text, and drop lines until it fits.
        part.lines = lines
        while sum(map(len, lines)) > sum(map(len, before)):
            if (more := self.count(self.text) - self.text_tokens) <= self.room:
                part.tokens, self.text_tokens = part.tokens + more, self.text_tokens + more
                return
            lines.pop()
        part.lines = before

    def cost(self, messages: list[Message]) -> int:
        calls = [msgspec.json.encode(m.tool_calls).decode() for m in messages if m.tool_calls]
        texts = [*(m.content for m in messages), *calls]
        attached = min(ATTACHMENT_TOKENS * sum(len(m.attachments) for m in messages), self.max_tokens // 4)
        return sum(map(self.count, texts)) + attached + MESSAGE_OVERHEAD_TOKENS * len(messages)

    def _part_of(self, line: str, allowed: float) -> list[str]:
        limit = len(line)
        while (limit := limit * 7 // 8) >= _LEAST_CHARACTERS:
            if self.count(f"\n{cut(line, limit)}") <= allowed:
                return [cut(line, limit)]
        return []
