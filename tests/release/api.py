"""Lists the public API, a promise a line. Run it to add what is new to api.txt. It never removes a line."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import typer

LISTING = Path(__file__).with_name("api.txt")
MODULES = [
    *(
        "perdure",
        "perdure.testing",
        "perdure.ai",
        "perdure.mcp",
        "perdure.web",
        "perdure.otel",
        "perdure.sql",
    ),
    "perdure.adapters.langgraph",
    "perdure.adapters.openai_agents",
    "perdure.adapters.providers",
]
MADE_BY_USERS = {
    *("Agent", "Runtime", "SyncRuntime", "Done", "Fail", "Retry", "Limit", "Restart", "Backoff", "Retention"),
    *("Budget", "Goal", "Message", "ToolCall", "PlanItem", "Call", "NotApplied", "ManualClock"),
    *("ModelAgent", "ScriptedModel", "Task", "Durability"),
}
"""The other classes' constructors are not public."""
PLUGINS = {"Durability", "ScriptedModel"}
"""Their members are for pydantic-ai to call."""


def promises():
    found, types = set(), {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found.add(path)
            if inspect.isclass(value) and name not in PLUGINS:
                types.setdefault(value, path)
            if inspect.isfunction(value) or name in MADE_BY_USERS:
                found.update(_parameters(path, value))
                types |= {t: t.__name__ for t in _ours(_hints(value).get("return")) if t not in types}
    waiting = list(types)
    while waiting:
        type_ = waiting.pop()
        for line, annotation in _members(types[type_], type_):
            found.add(line)
            for reached in _ours(annotation):
                if reached not in types:  # Not exported, but users hold its instances.
                    types[reached] = reached.__name__
                    waiting.append(reached)
    return sorted(found | set(_commands()) | set(_routes()))


def _parameters(path, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, p in enumerate(parameters):
        if not p.name.startswith("_"):
            where = f"{position}: " if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) else ""
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            yield f"{path}({where}{stars}{p.name})"
            if p.default is not p.empty:
                yield f"{path}({p.name} is optional)"


def _members(path, type_):
    """Each line, with the annotation of what the member gives."""
    hints = _hints(type_)
    if issubclass(type_, BaseException):
        bases = [base.__name__ for base in type_.__mro__[1:-3]]
        yield from ((f"{path} < {base}", None) for base in bases if not base.startswith("_"))
    fields = [f.name for f in dataclasses.fields(type_)] if dataclasses.is_dataclass(type_) else []
    own = [name for base in type_.__mro__ if base.__module__.startswith("perdure") for name in vars(base)]
    for name in {*own, *fields}:
        if name.startswith("_") or name not in (*dir(type_), *fields):
            continue
        member = inspect.getattr_static(type_, name, None)
        member = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_function = inspect.isfunction(member)
        yield f"{path}.{name}", _hints(member).get("return") if is_function else hints.get(name)
        if is_function and "Sync" not in path:  # Those take what their async namesakes take.
            yield from ((line, None) for line in _parameters(f"{path}.{name}", member))


def _hints(value):
    try:
        return typing.get_type_hints(value)
    except NameError:
        return {}


def _ours(annotation):
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin) and origin.__module__.startswith("perdure"):
        yield origin
    for argument in typing.get_args(annotation):
        yield from _ours(argument)


def _commands():
    from perdure.cli.app import app

    for name, command in typer.main.get_command(app).commands.items():
        yield f"$ perdure {name}"
        for parameter in command.params:
            yield from (f"$ perdure {name} {option}" for option in parameter.opts if option.startswith("-"))


def _routes():
    from perdure import Runtime
    from perdure.web import inspector
    from perdure.web.commands import COMMANDS

    for route in inspector(Runtime(":memory:"), authorize=lambda request: None).routes:
        yield from (
            f"{method} {route.path}" for method in route.methods - {"HEAD"} if "static" not in route.path
        )
    for name, command in COMMANDS.items():
        yield from (f"POST /api/run/{name} {field}" for field in command.__struct_fields__)


if __name__ == "__main__":
    kept = LISTING.read_text().splitlines() if LISTING.exists() else []
    LISTING.write_text("\n".join(sorted({*kept, *promises()})) + "\n")
