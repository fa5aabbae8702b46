"""What a run has seen."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from perdure.values.codec import Codec, plain
from perdure.working.log import Log


class Observation(Struct, frozen=True):
    """A fact that a step has recorded with `ctx.observe()`, with its source and its time."""

    id: str
    kind: str
    data: Any
    """Plain data, as JSON would give it."""
    source: str | None
    at: datetime


class Observations(Log[Observation]):
    """A run's observations, oldest first. A step has them as `ctx.observations`."""

    _name = "observations"
    _codec = Codec(Observation)

    def _add(self, kind: str, data: object, source: str | None, at: datetime) -> Observation:
        data = msgspec.json.decode(plain(data, "The observation's data"))
        return self._append(Observation(f"o{len(self) + 1}", kind, data, source, at))
