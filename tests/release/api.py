"""Lists the public API, a promise a line. Run it to add what is new to api.txt. It never removes a line."""

import ast
import dataclasses
import importlib
import inspect
import textwrap
import typing
from pathlib import Path

import typer

LISTING = Path(__file__).with_name("api.txt")
MODULES = [
    "perdure",
    *(f"perdure.{name}" for name in ("ai", "mcp", "otel", "sql", "testing", "web")),
    *(f"perdure.adapters.{name}" for name in ("langgraph", "openai_agents", "providers")),
]
MADE_BY_USERS = {
    *("Agent", "Runtime", "SyncRuntime", "Done", "Fail", "Retry", "Limit", "Restart", "Backoff", "Retention"),
    *("Budget", "Goal", "Message", "ToolCall", "PlanItem", "Call", "NotApplied", "ManualClock"),
    *("ModelAgent", "ScriptedModel", "Task", "Durability", "SubAgent", "Attachment", "Viewer"),
}
"""The other classes' constructors are not public."""
PLUGINS = {"Durability", "ScriptedModel"}
"""Their members are for a framework to call."""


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
        if typing.get_origin(p.annotation) is typing.Unpack:
            [options] = typing.get_args(p.annotation)
            for name in options.__optional_keys__:
                yield from (f"{path}({name})", f"{path}({name} is optional)")
        elif not p.name.startswith("_"):
            where = f"{position}: " if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) else ""
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            yield f"{path}({where}{stars}{p.name})"
            if p.default is not p.empty:
                yield f"{path}({p.name} is optional)"


def _members(path, type_):
    """Each line, with the annotation of what the member gives."""
    hints = _hints(type_)
    if issubclass(type_, BaseException):
        caught_as = [base.__name__ for base in type_.__mro__[1:-3]]
        yield from ((f"{path} < {base}", None) for base in caught_as if not base.startswith("_"))
    fields = [f.name for f in dataclasses.fields(type_)] if dataclasses.is_dataclass(type_) else []
    bases = [base for base in type_.__mro__ if base.__module__.startswith("perdure")]
    fields += [name for base in bases for name in _assigned(base)]
    for name in {*fields, *(name for base in bases for name in vars(base))}:
        if name.startswith("_") or name not in (*dir(type_), *fields):
            continue
        member = inspect.getattr_static(type_, name, None)
        member = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_function = inspect.isfunction(member)
        yield f"{path}.{name}", _hints(member).get("return") if is_function else hints.get(name)
        if is_function and "Sync" not in path:  # Those take what their async namesakes take.
            yield from ((line, None) for line in _parameters(f"{path}.{name}", member))


def _assigned(type_):
    """The attributes that its methods set on `self`."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(type_)))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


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
    from perdure.cli.exits import Code

    yield from (f"$ perdure exits with {code.value}: {code.name}" for code in Code)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"$ perdure {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for parameter in command.params:
            is_argument = parameter in arguments
            words = [f"{arguments.index(parameter)}: {parameter.metavar}"] if is_argument else parameter.opts
            yield from (f"$ perdure {name} {word}" for word in words)
            if typing.get_origin(hint := _hints(command.callback)[parameter.name]) is typing.Literal:
                yield from (f"$ perdure {name} {words[0]} {choice}" for choice in typing.get_args(hint))
            if parameter.envvar:
                yield f"$ perdure reads {parameter.envvar}"


def _routes():
    from perdure import Runtime
    from perdure.web import commands, inspector, queries, schedules

    for route in inspector(Runtime(":memory:"), authorize=lambda request: None).routes:
        yield from (
            f"{method} {route.path}" for method in route.methods - {"HEAD"} if "static" not in route.path
        )
    bodies = {f"run/{name}": body for name, body in commands.COMMANDS.items()}
    for path, body in {**bodies, "schedule/run_now": schedules.RunNow}.items():
        yield from (f"POST /api/{path} {field}" for field in body.__struct_fields__)
    yield from (f"GET /api/runs {name}" for name in queries.FILTERS)


if __name__ == "__main__":
    kept = LISTING.read_text().splitlines() if LISTING.exists() else []
    LISTING.write_text("\n".join(sorted({*kept, *promises()})) + "\n")
