"""Finding the user's agents and deps from `module:name`."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from perdure import Agent, InvalidValue
from perdure.frontend import choices


def agents(targets: Iterable[str]) -> list[Agent[Any, Any]]:
    """Each target names an agent, a list of agents, or a module for all the agents in it."""
    return list(dict.fromkeys(agent for target in targets for agent in _agents(target)))


def agent_among_others(target: str) -> tuple[Agent[Any, Any], list[Agent[Any, Any]]]:
    """The one agent that `target` names, and all those of its module, which it may spawn."""
    first, *others = _agents(target)
    module, _ = _split(target)
    if others:
        names = [f"{module}:{name}" for name in _members(_module(module))]
        raise InvalidValue(f"{target} holds several agents. Choose from: {', '.join(names)}.")
    return first, list(dict.fromkeys([first, *_members(_module(module)).values()]))


@contextlib.asynccontextmanager
async def deps(target: str | None) -> AsyncIterator[Any]:
    """An object, or what a function or class gives. A context manager, plain or async, is entered."""
    if target is not None and not _split(target)[1]:
        raise InvalidValue(f"--deps takes module:name, such as {target}:services.")
    found = None if target is None else _find(target)
    async with contextlib.AsyncExitStack() as stack:
        try:
            if inspect.isasyncgenfunction(found):
                found = contextlib.asynccontextmanager(found)
            elif inspect.isgeneratorfunction(found):
                found = contextlib.contextmanager(found)
            if inspect.isroutine(found) or inspect.isclass(found):
                found = found()
            if inspect.iscoroutine(found):
                found = await found
            if isinstance(found, contextlib.AbstractAsyncContextManager):
                found = await stack.enter_async_context(found)
            elif isinstance(found, contextlib.AbstractContextManager):
                found = stack.enter_context(found)
        except Exception as error:
            raise InvalidValue(f"--deps {target} raised {_described(error)}") from None
        yield found


def _agents(target: str) -> list[Agent[Any, Any]]:
    found = _find(target)
    if isinstance(found, ModuleType):
        if members := _members(found):
            return list(dict.fromkeys(members.values()))
        raise InvalidValue(f"{target} has no Agent at its top level.")
    listed = list(found) if isinstance(found, list | tuple) else [found]
    if not listed or not all(isinstance(each, Agent) for each in listed):
        known = _members(_module(_split(target)[0]))
        raise InvalidValue(f"{target} is not an Agent but a {type(found).__name__}. {choices('', known)}")
    return listed


def _members(module: ModuleType) -> dict[str, Agent[Any, Any]]:
    return {name: member for name, member in vars(module).items() if isinstance(member, Agent)}


def _split(target: str) -> tuple[str, str]:
    target = target.strip()
    module, colon, name = target.rpartition(":")
    return (module, name) if colon and name.isidentifier() else (target, "")


def _find(target: str) -> Any:
    where, name = _split(target)
    module = _module(where)
    if name and not hasattr(module, name):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise InvalidValue(f"{where} has no {name!r}. {choices(name, public)}")
    return getattr(module, name) if name else module


def _module(where: str) -> ModuleType:
    """A module by its name, from the current folder too, or by its file."""
    _search(Path.cwd())
    try:
        if where.endswith(".py"):
            return _from_file(where)
        if not where.isidentifier() and os.path.isfile(f"{where}.py"):
            return _from_file(f"{where}.py")
        return _from_name(where)
    except _Absent as absent:
        raise InvalidValue(str(absent)) from None
    except (Exception, SystemExit) as error:
        raise InvalidValue(f"Importing {where} raised {_described(error)}") from None


class _Absent(Exception):
    """The target names no module. Any other exception comes from the module's own code."""


def _from_name(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise _Absent(f"Expected module:name or file.py:name, such as shop.agents:refund, not {name!r}.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    outer, _, last = name.rpartition(".")
    hint = f" Did you mean {outer}:{last}?" if hasattr(sys.modules.get(outer), last) else ""
    raise _Absent(f"There is no module {name!r}, installed or in {os.getcwd()}.{hint}")


def _from_file(where: str) -> ModuleType:
    """It gets the name that an `import` beside it would give it, so that it is not run twice."""
    if not (file := Path(where).resolve()).is_file():
        raise _Absent(f"There is no file {where!r}.")
    _search(file.parent)
    parts, root = [file.stem.replace(".", "_")], file.parent
    if re.search(rb"^\s*from\s+\.", file.read_bytes(), re.MULTILINE):  # It needs its package.
        while root != root.parent and (len(parts) == 1 or (root / "__init__.py").is_file()):
            parts, root = [root.name, *parts], root.parent
        _search(root)
    name = ".".join(parts)
    if "." in file.stem and name not in sys.modules:  # No import statement could find it.
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    module = importlib.import_module(name)
    if Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise _Absent(f"Another module is named {name!r} already. Rename {where}.")
    return module


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _described(error: BaseException) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    library = (str(Path(__file__).parents[1]), os.path.dirname(os.__file__), sys.prefix + os.sep + "lib", "<")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(library)]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
