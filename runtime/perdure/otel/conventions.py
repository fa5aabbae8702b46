"""What spans say: the GenAI conventions' attributes where there is one, and `perdure.*` for the rest."""

import json
from typing import Any

from perdure import Event

Attributes = dict[str, Any]

PAYLOAD_CHARACTERS = 8192
_PARAMETERS = ("temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty")
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}
_PROVIDERS = {
    "google": "gcp.gemini",
    "google-gla": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "google-cloud": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
}


def of_run(created: Event, payloads: bool) -> Attributes:
    data = created.data
    about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": created.run_id}
    if parent := data.get("parent"):
        about["perdure.run.parent"] = parent[0]
    if origin := data.get("origin"):
        about["perdure.run.forked_from"] = origin["run_id"]
    if payloads and "draft" in data:
        about["perdure.input"] = _json(data["draft"].get("state", data["draft"]))
    return about


def of_call(intent: dict[str, Any], payloads: bool) -> Attributes:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": intent["name"],
        "gen_ai.tool.call.id": intent["id"],
        "gen_ai.tool.type": "function",
        "perdure.effect": intent.get("effect", "read"),
        **of_arguments(intent.get("arguments"), payloads),
    }


def of_arguments(arguments: object, payloads: bool) -> Attributes:
    return {"gen_ai.tool.call.arguments": _json(arguments)} if payloads else {}


def of_moment(event: Event) -> Attributes:
    return {"perdure.operation": event.data["name"]} if "name" in event.data else {}


def note(about: Attributes, noted: dict[str, Any]) -> str | None:
    """Add what a tool has charged or recorded. One that records a model is a model call: return its name."""
    for amount in ("tokens", "cost_usd"):
        if spent := noted.get("charge", {}).get(amount):
            about[f"perdure.usage.{amount}"] = about.get(f"perdure.usage.{amount}", 0) + spent
    if "external_id" in noted:
        about["perdure.external_id"] = noted["external_id"]
    recorded = noted.get("versions", {})
    about |= _numbers(recorded.get("parameters"), {name: f"gen_ai.request.{name}" for name in _PARAMETERS})
    about |= _numbers(recorded.get("usage"), _USAGE)
    if isinstance(recorded.get("finish_reason"), str):
        about["gen_ai.response.finish_reasons"] = (recorded["finish_reason"],)
    if isinstance(recorded.get("answered_by"), str):
        about["gen_ai.response.model"] = recorded["answered_by"]
    if not isinstance(recorded.get("model"), str):
        return None
    provider, colon, model = recorded["model"].partition(":")
    about |= {"gen_ai.operation.name": "chat", "gen_ai.request.model": model if colon else provider}
    if colon:
        about["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider)
    return f"chat {about['gen_ai.request.model']}"


def conclude(about: Attributes, role: str, event: Event, payloads: bool) -> str | None:
    """Add what the event that ends a span says. If that is an error, return its description."""
    data = event.data
    reason, error = data.get("reason") or {}, data.get("error") or {}
    if reason:
        about["perdure.reason"] = reason["code"]
    if payloads and (by := data.get("by") or data.get("decision", {}).get("by")):
        about["perdure.by"] = by
    if payloads and "result" in data and role in ("call", "run"):
        about["gen_ai.tool.call.result" if role == "call" else "perdure.result"] = _json(data["result"])
    if about.get("gen_ai.operation.name") == "chat":
        _recast_as_model_call(about)
    if isinstance(error, str):
        error = {"type": "InvalidValue", "message": error}
    if role == "call" and about["perdure.outcome"] != "succeeded":
        error = error or {"type": "Interrupted"}
    if not (error or event.kind in ("run.failed", "run.parked", "effect.stuck")):
        return None
    about["error.type"] = error.get("type") or reason["code"]
    return str((payloads and (error.get("message") or reason.get("message"))) or about["error.type"])


def _recast_as_model_call(about: Attributes) -> None:
    """Backends take a span that has a tool's attributes for a tool's."""
    about.pop("gen_ai.tool.type", None)
    names = {
        "gen_ai.tool.name": "perdure.operation",
        "gen_ai.tool.call.id": "perdure.effect.id",
        "gen_ai.tool.call.arguments": "perdure.input",
        "gen_ai.tool.call.result": "perdure.result",
        "perdure.external_id": "gen_ai.response.id",
    }
    about |= {new: about.pop(old) for old, new in names.items() if old in about}


def _numbers(recorded: object, attributes: dict[str, str]) -> Attributes:
    found = recorded if isinstance(recorded, dict) else {}
    return {new: found[name] for name, new in attributes.items() if type(found.get(name)) in (int, float)}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:PAYLOAD_CHARACTERS]
