"""Chat Completions, Responses and Messages on the wire: what a request is, and what a reply says."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from perdure.adapters.kit.failures import in_stream
from perdure.adapters.kit.metering import Reply

Json = Mapping[str, Any]

_INSTRUCTING_ROLES = ("system", "developer")
_INSTRUCTIONS = ("system", "instructions", "tools", "functions")
_KEPT_BY_PROVIDER = ("conversation", "background", "mcp_servers", "container")
_SETTINGS = (
    *("temperature", "top_p", "top_k", "seed", "tool_choice", "reasoning", "reasoning_effort", "thinking"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "service_tier"),
)
_HARMLESS_TOOLS = (
    *("function", "custom", "namespace", "bash_", "text_editor_", "computer", "memory_"),
    *(
        "local_shell",
        "apply_patch",
        "web_search",
        "web_fetch",
        "file_search",
        "tool_search",
        "image_generation",
    ),
)
"""How the types begin of the tools that the client runs, and of hosted ones that change nothing."""


@dataclass(frozen=True)
class Generation:
    """A request to a generation endpoint."""

    protocol: str
    body: Json
    turns: Any
    read: Callable[[Reply, Json], None]
    """Notes what a whole reply, or one event of a stream, says."""

    @classmethod
    def of(cls, path: str, body: object) -> "Generation | None":
        if not isinstance(body, dict):
            return None
        if path.endswith("/chat/completions"):
            return cls("chat", body, body.get("messages"), read_chat)
        if path.endswith("/responses"):
            return cls("responses", body, body.get("input"), read_responses)
        if path.endswith("/messages") and "messages" in body:  # Threads have an endpoint of that name too.
            return cls("messages", body, body["messages"], read_messages)
        return None

    @property
    def model(self) -> str:
        return str(self.body.get("model", "unknown"))

    @property
    def conversation(self) -> list[Any]:
        """What identifies it. A recorded stream cannot answer a request for a whole reply."""
        said = [t for t in self.turns if not _instructs(t)] if isinstance(self.turns, list) else self.turns
        earlier = [self.body.get(name) for name in ("previous_response_id", "conversation")]
        stored_prompt = self.body.get("prompt")
        variables = stored_prompt.get("variables") if isinstance(stored_prompt, dict) else None
        return [said, earlier, variables, bool(self.body.get("stream"))]

    @property
    def instructions(self) -> list[Any]:
        turns = filter(_instructs, self.turns) if isinstance(self.turns, list) else ()
        return [*turns, *(self.body[name] for name in _INSTRUCTIONS if name in self.body)]

    @property
    def settings(self) -> dict[str, Any]:
        """Only those that are known to hold no secret and no prompt."""
        return {name: self.body[name] for name in _SETTINGS if name in self.body}

    @property
    def writes(self) -> bool:
        return may_write(self.body)


def may_write(request: Json) -> bool:
    """Whether answering a request can change something at the provider, or through it."""
    kinds = (tool.get("type") or "custom" for tool in request.get("tools") or () if isinstance(tool, dict))
    hosted = any(not str(kind).startswith(_HARMLESS_TOOLS) for kind in kinds)
    return hosted or any(request.get(name) for name in _KEPT_BY_PROVIDER)


def _instructs(turn: object) -> bool:
    return isinstance(turn, dict) and turn.get("role") in _INSTRUCTING_ROLES


def _note_origin(reply: Reply, data: Json) -> None:
    reply.id, reply.answered_by = data.get("id") or reply.id, data.get("model") or reply.answered_by
    if error := data.get("error"):
        raise in_stream(f"The reply from {reply.model} ended with an error: {error}", error)


def _note_openai_usage(reply: Reply, usage: Json | None, sent: str, generated: str) -> None:
    if usage:
        reply.input_tokens, reply.output_tokens = usage.get(sent) or 0, usage.get(generated) or 0
        reply.cache_read_tokens = (usage.get(f"{sent}_details") or {}).get("cached_tokens") or 0
        reply.cache_write_tokens = (usage.get(f"{sent}_details") or {}).get("cache_write_tokens") or 0
        if isinstance(cost := usage.get("cost"), int | float):
            reply.cost_usd = cost


def read_chat(reply: Reply, data: Json) -> None:
    _note_openai_usage(reply, data.get("usage"), "prompt_tokens", "completion_tokens")
    _note_origin(reply, data)
    for choice in data.get("choices") or ():
        said = choice.get("message") or choice.get("delta") or {}
        if isinstance(text := said.get("content"), str):
            (reply.count if choice.get("index") else reply.emit)(text)
        for call in said.get("tool_calls") or ():
            reply.count(str((call.get("function") or {}).get("arguments") or ""))
        if choice.get("finish_reason") or "delta" not in choice:
            reply.finish(choice.get("finish_reason"))


def read_responses(reply: Reply, data: Json) -> None:
    kind = data.get("type")
    if kind == "response.output_text.delta":
        reply.emit(data["delta"])
    elif isinstance(data.get("delta"), str):
        reply.count(data["delta"])
    elif kind == "error":
        _note_origin(reply, {"error": data.get("error") or data})
    elif response := data if kind is None else data.get("response"):
        _note_openai_usage(reply, response.get("usage"), "input_tokens", "output_tokens")
        _note_origin(reply, response)
        for item in response.get("output") or () if kind is None else ():
            reply.count(str(item.get("arguments") or ""))
            for part in item.get("content") or ():
                reply.emit(part["text"] if part.get("type") == "output_text" else "")
        if kind in ("response.completed", "response.incomplete") or (kind is None and "output" in response):
            reply.finish((response.get("incomplete_details") or {}).get("reason") or response.get("status"))


def read_messages(reply: Reply, data: Json) -> None:
    message, delta = data.get("message") or data, data.get("delta") or {}
    if usage := message.get("usage"):  # A stream gives it in two events, and the later counts are totals.
        uncached = reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens
        reply.cache_read_tokens = usage.get("cache_read_input_tokens") or reply.cache_read_tokens
        reply.cache_write_tokens = usage.get("cache_creation_input_tokens") or reply.cache_write_tokens
        uncached = usage.get("input_tokens") or uncached
        reply.input_tokens = uncached + reply.cache_read_tokens + reply.cache_write_tokens
        reply.output_tokens = usage.get("output_tokens") or reply.output_tokens
    _note_origin(reply, message)
    for block in [*(message.get("content") or ()), delta]:
        reply.emit(block.get("text") or "")
        reply.count(str(block.get("input") or block.get("partial_json") or block.get("thinking") or ""))
    if delta.get("stop_reason") or data.get("content") is not None:
        reply.finish(delta.get("stop_reason") or data.get("stop_reason"))
