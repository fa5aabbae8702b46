"""What working state needs from the step that it belongs to."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from perdure.core.live import Live
from perdure.core.operations import Scope
from perdure.core.state import RunState
from perdure_storage.records import MemoryChange
from perdure_storage.store import Store

T = TypeVar("T")


class StepIO(Protocol):
    """Met by `steps.port.Port`, which documents each member."""

    @property
    def run(self) -> RunState: ...

    @property
    def live(self) -> Live: ...

    @property
    def scope(self) -> Scope: ...

    def value(self, name: str, make: Callable[[], bytes], *, live: bool = False) -> bytes: ...

    async def remember(
        self, name: str, digest: str, make: Callable[[], Awaitable[bytes]], *, live: bool = False
    ) -> bytes: ...

    async def change_memory(
        self, name: str, digest: str, make: Callable[[str], Awaitable[tuple[bytes, MemoryChange | None]]]
    ) -> bytes: ...

    async def use_store(self, verb: Callable[[Store], Awaitable[T]]) -> T: ...
