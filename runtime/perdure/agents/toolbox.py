"""A tool as the engine sees it, and finding the one that made a recorded write.

A name is not enough for that: one factory can make a tool for each of many banks. So a write's
intent also holds its tool's `definition`: a random token, which only the process that made the tool
knows, and for a function at the top of a module, the place where it is written. Where neither
helps, as for a closure after a crash, the step is asked (see `steps.finding`).
"""

import gc
import inspect
import os
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw

from perdure.agents import closures
from perdure.agents.call import Call
from perdure.agents.policies import Limit, Retry
from perdure.agents.running import current
from perdure.agents.signature import Arguments, Function, Signature
from perdure.core.operations import EffectClass, Intent, Scope
from perdure.errors import InvalidValue
from perdure.values.codec import Codec, codec_for, plain
from perdure.values.digest import digest
from perdure_storage.store import Store


class Undo(msgspec.Struct):
    """A compensation's stored arguments."""

    result: Raw
    arguments: Raw


@dataclass(eq=False)
class ToolCode:
    name: str
    function: Function
    signature: Signature
    effect: EffectClass
    retry: Retry | None
    timeout: float | None
    limit: Limit | None
    approval: bool | Function
    approval_ttl: float | None
    fresh: bool
    settle: float
    version: str | None
    reconcile: Function | None = None
    compensation: "ToolCode | None" = None
    undoing: bool = False
    """Whether it is a compensation, and so has the signature of the tool that it undoes."""
    approvers: str | None = None
    once: Function | None = None
    not_applied: Callable[[BaseException], bool] | None = None
    after_recorded: Callable[[Call[Any], Store], Awaitable[None]] | None = None
    """Tidies up once a success is on disk. A crash may skip it, and its errors are only logged."""
    bare: Callable[..., Any] | None = None
    """What the user wrote, if `function` wraps it."""
    step_only: bool = False
    """Its function works only while its step runs, as when it calls a closure over a framework's state."""
    label: str | None = None
    """What the caller knows a call by, such as a model's id for it."""
    token: str = ""
    """Random, so that only the process that made the tool knows it."""
    place: str = ""
    """`module:name`, if its function is at the top of a module."""
    captured: str | None = None
    """A hash of what its closure holds. See `closures`."""
    made_in_step: bool = False
    generation: int = 0
    """How many runtimes the process had made when it was defined."""

    @property
    def result(self) -> Codec[Any]:
        return codec_for(Any) if self.undoing else self.signature.result

    def companion(self, function: Callable[..., Any]) -> Function:
        return Function(function, self.signature.names, leading=self.undoing)

    def intent(self, id_: str, digest: str, arguments: Raw, scope: Scope, key: str | None) -> Intent:
        attempts = self.retry.attempts if self.retry else 3
        return Intent(
            *(id_, "effect", self.name, digest, arguments, self.effect, scope, key),
            *(attempts, self.settle, self.timeout, self.version),
            undoes=key if self.undoing else None,
            step_only=self.step_only,
            definition=_stored_definition(self) if self._may_be_sought else None,
            label=self.label,
            captured=self.captured,
        )

    @property
    def _may_be_sought(self) -> bool:
        return self.effect != "read" and (not self.step_only or bool(self.reconcile or self.compensation))

    def business_key(self, arguments: Arguments, call: Call[Any]) -> str:
        """The hash under which `once=` guards a call with these arguments."""
        assert self.once
        key = self.once(call, arguments)
        if key is None or key == "":
            raise InvalidValue(
                f"The once= of {self.name} gave {key!r}, so the call was not made. It must give a key,"
                " such as the order's id."
            )
        plain(key, f"The once= key of {self.name}")  # Refuses an object that would be a new key each time.
        return digest([self.name, key])

    def inputs(self, stored: bytes) -> tuple[Arguments, *tuple[Any, ...]]:
        """What its functions are called with, after the `Call`."""
        if not self.undoing:
            return (self.signature.decode(stored, "arguments"),)
        undo = msgspec.json.decode(stored, type=Undo)
        known = bytes(undo.result) != b"null"  # The result may have been one that could not be stored.
        result = self.signature.result.decode(undo.result, "result") if known else None
        return self.signature.decode(bytes(undo.arguments), "arguments"), result


_ONE_OF_MANY = "+"
"""Ends the stored definition of a tool that may have had others of its name beside it."""

_alive: dict[str, weakref.WeakSet[ToolCode]] = {}
_ever = Counter[str]()
"""How many tools have had each name, and each place in a module. Unlike `_alive`, no collector changes it."""


_generation = 0


def next_generation() -> None:
    """A runtime is being made. Tools defined from now on may replace earlier ones, which may linger."""
    global _generation
    _generation += 1


def register(code: ToolCode) -> ToolCode:
    function = code.function.function
    if not code.undoing:  # A compensation keeps those of the tool that it undoes.
        plain = inspect.isfunction(function) and not function.__closure__ and "<" not in function.__qualname__
        code.token = os.urandom(6).hex()
        code.place = f"{function.__module__}:{function.__qualname__}" if plain else ""
        if code.effect != "read" and not code.step_only:
            code.captured = closures.captured(code.bare or function)
    code.generation = _generation
    code.made_in_step = current.get() is not None
    _alive.setdefault(code.name, weakref.WeakSet()).add(code)
    _ever.update([code.name, f"{code.name} {code.place}"])
    return code


def maker(intent: Intent, declared: Iterable[ToolCode]) -> ToolCode | None:
    """The tool that made a write, if that is certain. `declared` are those that its agent lists by name."""
    token, _, place = (intent.definition or "").rstrip(_ONE_OF_MANY).partition(" ")
    only_one_there = bool(place) and _ever[f"{intent.name} {place}"] == 1
    for code in _alive.get(intent.name, ()):
        if code.token == token or (only_one_there and code.place == place):
            return code
    return next((code for code in declared if code.name == intent.name), None)


def only_candidate(intent: Intent) -> ToolCode | None:
    """The tool of that name, if neither this process nor the one that made the write has had another."""
    if (intent.definition or "").endswith(_ONE_OF_MANY):
        return None
    return next((code for code in _alive.get(intent.name, ()) if _is_alone(code)), None)


def candidates(intent: Intent, declared: Iterable[ToolCode] = ()) -> list[ToolCode]:
    """The tools that may have made a call, for checks and advice. Nothing is run on the strength of it."""
    return [code] if (code := maker(intent, declared)) else list(_alive.get(intent.name, ()))


def made_by_a_sibling(intent: Intent, code: ToolCode) -> bool:
    """Whether the program still holds another tool of this name that is like the write's maker."""
    if not _has_sibling(code, intent.captured):
        return False
    gc.collect()  # A tool that has been replaced may only be waiting for the collector.
    return _has_sibling(code, intent.captured)


def _has_sibling(code: ToolCode, captured: str | None) -> bool:
    others = (other for other in _alive.get(code.name, ()) if other is not code and not other.made_in_step)
    return any((other.captured, other.generation) == (captured, code.generation) for other in others)


def _is_alone(code: ToolCode) -> bool:
    return _ever[code.name] == 1 and not code.made_in_step


def _stored_definition(code: ToolCode) -> str:
    return f"{code.token} {code.place}{'' if _is_alone(code) else _ONE_OF_MANY}"
