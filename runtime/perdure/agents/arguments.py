"""A function's arguments as the state of a run: a dict by name, stored as a record of its parameters."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from perdure.agents.signature import Arguments, Signature
from perdure.errors import InvalidValue
from perdure.values.annotations import record_type
from perdure.values.codec import Codec, codec_for


class ArgumentsCodec:
    """Stands in for the state's `Codec`. The types are read at first use, so they may be defined later."""

    def __init__(self, signature: Signature, name: str) -> None:
        self._signature, self._name = signature, name

    @functools.cached_property
    def _record(self) -> Codec[Any]:
        return codec_for(record_type(self._name, self._signature.fields))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._record, name)

    def exact(self, value: Mapping[str, Any], what: str) -> tuple[bytes, Arguments]:
        data, back = self._record.exact(self._record.type(**self._signature.bind((), value)), what)
        return data, msgspec.structs.asdict(back)

    def parse(self, value: Mapping[str, Any], what: str) -> tuple[bytes, Arguments]:
        """The arguments may be of their declared types, as from `bind`, or plain data."""
        if all(isinstance(name, str) for name in value):
            with contextlib.suppress(InvalidValue):
                return self.exact(value, what)
        data, back = self._record.parse(value, what)
        return data, msgspec.structs.asdict(back)

    def accept(self, stored: bytes, what: str) -> tuple[bytes, Arguments]:
        data, back = self._record.accept(stored, what)
        return data, msgspec.structs.asdict(back)

    def decode(self, stored: bytes | msgspec.Raw, what: str) -> Arguments:
        return msgspec.structs.asdict(self._record.decode(stored, what))

    def unvalidated(self, value: object, back: Arguments) -> object:
        """What a start is known by. A record's digest omits defaults, so a parameter can be added."""
        return self._record.type(**back)


class ResultCodec:
    """Stands in for the `Codec` of the function's result, which is also read at first use."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature

    def __getattr__(self, name: str) -> Any:
        return getattr(self._signature.result, name)
