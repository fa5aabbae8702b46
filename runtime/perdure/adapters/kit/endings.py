"""What a provider's finish reason says of a reply."""

import re
from typing import Literal

Ending = Literal["answered", "limit", "refused", "paused", "broken"]

MAX_PAUSES = 10
"""How often one reply may pause and be continued."""

_WORDS: dict[Ending, str] = {
    "broken": "error malformed unexpected",
    "limit": "length max limit exceeded",
    "refused": "filter filtered refusal safety sensitive recitation blocklist prohibited guardrail",
    "paused": "pause queued progress",
    "answered": "stop end eos eot complete completed done normal tool function compaction",
}
"""Servers spell their reasons in many ways, so a reason goes by the first of these that has a word of it."""


def ending_of(finish_reason: str | None) -> Ending:
    """A reason that is not known, such as `insufficient_system_resource`, is not taken for an answer."""
    if not finish_reason:
        return "answered"
    words = set(re.findall("[a-z]+", str(finish_reason).lower()))
    return next((ending for ending, known in _WORDS.items() if words.intersection(known.split())), "broken")
