"""What a runtime was given."""

from dataclasses import dataclass
from typing import Any

from perdure.agents.registry import Registry
from perdure_actors import Clock, for_durations
from perdure_storage.store import Store


@dataclass(frozen=True, slots=True)
class Services:
    """Plain dependencies only. A part of the engine here would let every layer reach every other."""

    store: Store
    clock: Clock
    registry: Registry
    deps: Any

    @property
    def stopwatch(self) -> Clock:
        """The clock to measure durations by."""
        return for_durations(self.clock)
