"""Reading a function for the graphs and tool nodes that it uses."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command, interrupt

from perdure.adapters.langgraph import internals
from perdure.agents.tool import Tool

_HARMLESS = frozenset(
    {"ainvoke", "content", "text", "get", "state", "context", "config", "tool_call_id", "str", "len", "strip"}
)
"""The attributes and built-in names that it takes to hand a task to an agent and to read its answer."""


def walk(code: object) -> Iterator[Pregel[Any, Any, Any, Any] | ToolNode]:
    """The graphs and tool nodes that a runnable or a function is, is made of or names, at any depth."""
    waiting, seen = [code], dict[int, object]()
    while waiting:
        if id(code := waiting.pop()) in seen:
            continue
        seen[id(code)] = code
        if isinstance(code, Pregel):
            yield code
            waiting += [node.bound for node in code.nodes.values()]
        elif isinstance(code, ToolNode):
            yield code
        elif isinstance(code, Runnable):
            waiting += internals.functions_of(code)
        else:
            named = (item for value in _references(code).values() for item in _items(value))
            waiting += [item for item in named if isinstance(item, Pregel | ToolNode)]


def other_work(function: object) -> list[str]:
    """The names by which a function might do more than run a graph."""
    known = _references(function)
    names = (
        _names(_function(function).__code__) | known.keys() if inspect.isroutine(_function(function)) else ()
    )
    return sorted(
        n for n in names if not (all(map(_is_inert, _items(known[n]))) if n in known else n in _HARMLESS)
    )


def _is_inert(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, BaseMessage | Command)
    return value is interrupt or isinstance(value, Pregel | Tool | str | int | float | None)


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    return [value.__self__ if inspect.ismethod(value) else value]


def _function(code: Any) -> Any:
    while isinstance(code := inspect.unwrap(code), functools.partial):
        code = code.func
    return code


def _references(code: object) -> dict[str, Any]:
    """The values of the global and enclosing variables, and of the attributes of `self`, that it names."""
    function = _function(code)
    if not hasattr(function, "__code__"):
        return {}
    scope = function.__globals__ | getattr(getattr(function, "__self__", None), "__dict__", {})
    found = {name: scope[name] for name in _names(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is assigned further down.
            found[name] = cell.cell_contents
    return found


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )
