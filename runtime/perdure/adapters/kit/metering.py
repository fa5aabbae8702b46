"""What one attempt at a request to a model has produced, and what that costs.

An unknown price is never zero, and neither is usage that went unreported.
"""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from perdure.adapters.kit.endings import Ending, ending_of
from perdure.adapters.kit.failures import CutOff, Unfinished
from perdure.agents.call import Call
from perdure.working.projection import estimate_tokens

SHORT_ENDINGS: tuple[Ending, ...] = ("limit", "refused", "paused")
"""Those that a provider means its client to deal with."""

_MAY_HOLD_A_KEY = ("extra_headers", "default_headers", "extra_query", "api_key")


@dataclass
class Reply:
    """An adapter fills it in as the provider's answer arrives."""

    call: Call[Any]
    model: str
    """The one that was asked for."""
    url: str | None = None
    """The provider's, which may decide the price."""
    id: str | None = None
    answered_by: str | None = None
    input_tokens: int = 0
    """All of them, including those that were read from a cache or written to one."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None
    """Set it only if the provider says what the reply cost."""
    finish_reason: str | None = None
    whole: bool = False
    estimated_output: int = 0

    def emit(self, text: str) -> None:
        """Text for the user: a piece of a stream, or all of a reply that was not streamed."""
        if text:
            self.count(text)
            emit_text(self.call, text)

    def count(self, generated: str) -> None:
        """Other output, such as a tool's arguments. It is charged if the provider reports no usage."""
        self.estimated_output += estimate_tokens(generated)

    def finish(self, reason: str | None) -> None:
        """The reply is all here. For a stream, only the provider's own finish reason shows that."""
        self.whole, self.finish_reason = True, reason

    @property
    def begun(self) -> bool:
        return bool(self.whole or self.id or self.input_tokens or self.output_tokens or self.estimated_output)

    def cut_off(self) -> CutOff:
        """The error to raise if the stream ends early."""
        return CutOff(f"The stream from {self.model} ended before the reply did.")

    def require_whole(self, *handled: Ending) -> None:
        """Raise unless this is an answer, or has an ending that whoever gets it will see and deal with."""
        if not self.whole:
            raise self.cut_off()
        if (ending := ending_of(self.finish_reason)) == "answered" or ending in handled:
            return
        why = f"The reply from {self.model} ended with {self.finish_reason!r}."
        if ending == "limit":
            raise Unfinished(f"{why} Raise the limit on output or shorten the prompt, then redrive.")
        raise Unfinished(why) if ending == "refused" else CutOff(why)

    def estimate(self, sent: object) -> None:
        """Make a cautious guess at the tokens that were not reported."""
        if not (self.whole and self.input_tokens + self.output_tokens):
            self.input_tokens = self.input_tokens or estimate_tokens(json.dumps(sent, default=repr))
            self.output_tokens = max(self.output_tokens, self.estimated_output)

    def price(self) -> float | None:
        """What the provider says it cost, or else genai-prices. None if neither knows."""
        if self.cost_usd is not None:
            return self.cost_usd
        import genai_prices  # Slow to load, and `perdure.mcp` uses the kit without it.

        usage = genai_prices.Usage(**self._usage())
        for model in dict.fromkeys([self.answered_by or self.model, self.model]):
            for url in dict.fromkeys([self.url, None]):
                with contextlib.suppress(LookupError, ValueError):
                    return float(genai_prices.calc_price(usage, model, provider_api_url=url).total_price)
        return None

    def charge(self, cost_usd: float | None) -> None:
        self.call.charge(tokens=self.input_tokens + self.output_tokens, cost_usd=cost_usd)
        ending = {"finish_reason": self.finish_reason} if self.finish_reason else {}
        self.call.record(external_id=self.id, answered_by=self.answered_by, usage=self._usage(), **ending)

    def _usage(self) -> dict[str, int]:
        cached = {"cache_read_tokens": self.cache_read_tokens, "cache_write_tokens": self.cache_write_tokens}
        counted = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        return counted | {name: tokens for name, tokens in cached.items() if tokens}


def emit_text(call: Call[Any], text: str) -> None:
    call.emit(text.encode(errors="replace").decode())  # A stream may split a surrogate pair.


def record_request(call: Call[Any], model: str, parameters: Mapping[str, Any], **versions: str) -> None:
    shown = {name: value for name, value in parameters.items() if name not in _MAY_HOLD_A_KEY}
    plain = msgspec.json.decode(msgspec.json.encode(shown, enc_hook=repr))
    call.record(model=model, parameters=plain, **versions)
