"""What tools change in the SDK's context object, which a replay would lose, since it runs no tool.

An attempt records the new values with its call, and an entry that replays the call puts them back. Parallel
calls may be replayed in another order than they ended in, so each record has a number, and the highest wins.
"""

import contextlib
import typing
from collections.abc import Iterator, MutableMapping
from typing import Any

import msgspec

from perdure.agents.running import current_call
from perdure.errors import InvalidValue
from perdure.values.codec import Codec, codec_for

NOTE = "perdure.context"
"""The name of the record among the call's versions."""


class _Record(msgspec.Struct):
    number: int
    values: dict[str, str | None]
    """Each changed field as JSON, or None if it was removed."""


class ContextChanges:
    def __init__(self, context: object) -> None:
        """`context` is a dict or an object with attributes. With None there is nothing to keep."""
        self._context = context
        self._numbers: dict[str, int] = {}
        """For each field, the record that it is up to date with."""
        self._types: dict[str, Any] = {}
        with contextlib.suppress(NameError, TypeError):
            self._types = typing.get_type_hints(type(context))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        before = self._values()
        try:
            yield
        finally:
            after, present = self._values(), self._fields()
            changed: dict[str, str | None] = {k: v for k, v in after.items() if before.get(k) != v}
            changed |= {name: None for name in before if name not in present}
            if changed:
                number = max(self._numbers.values(), default=0) + 1
                self._numbers |= dict.fromkeys(changed, number)
                current_call().record(**{NOTE: {"number": number, "values": changed}})

    def restore(self, stored: bytes) -> None:
        record, context = msgspec.json.decode(stored, type=_Record), self._context
        for name, data in record.values.items():
            if context is None or self._numbers.get(name, 0) >= record.number:
                continue
            self._numbers[name] = record.number
            is_dict = isinstance(context, MutableMapping)
            target: Any = context
            if data is not None:
                value = self._codec(name).decode(data.encode(), f"The context's {name}")
                target.__setitem__(name, value) if is_dict else setattr(target, name, value)
            elif name in self._fields():
                target.pop(name) if is_dict else delattr(target, name)

    def _fields(self) -> dict[str, Any]:
        context = self._context
        if isinstance(context, MutableMapping):
            return {name: value for name, value in context.items() if isinstance(name, str)}
        names = [*self._types, *getattr(context, "__dict__", ())]
        return {name: getattr(context, name) for name in names if hasattr(context, name)}

    def _values(self) -> dict[str, str]:
        """The fields that can be stored. The others, such as connections, are not state."""
        values = {}
        for name, value in self._fields().items():
            with contextlib.suppress(InvalidValue, TypeError):
                values[name] = self._codec(name).exact(value, name)[0].decode()
        return values

    def _codec(self, name: str) -> Codec[Any]:
        return codec_for(self._types.get(name, Any))
