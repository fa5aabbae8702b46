"""An append-only log. Appending costs the same at any length, since nothing is read until it is asked for."""

from typing import ClassVar, Generic, TypeVar

from perdure.values.codec import Codec
from perdure.working.draft import Draft
from perdure.working.step_io import StepIO
from perdure_storage.store import Store

T = TypeVar("T")


class Log(Generic[T]):
    """The committed items, and after them those that this entry has appended."""

    _name: ClassVar[str]
    _codec: Codec[T]

    def __init__(self, port: StepIO, draft: Draft) -> None:
        self._port = port
        self._draft = draft

    def __len__(self) -> int:
        return self._draft.length(self._name)

    async def read(self, start: int = 0, stop: int | None = None) -> list[T]:
        """The items that a slice would give, so `read(-5)` is the last five."""
        start, stop, _ = slice(start, stop).indices(len(self))
        run_id, name, committed = self._port.run.id, self._name, self._draft.lengths.get(self._name, 0)
        bodies = self._draft.appended.get(name, [])[max(start - committed, 0) : max(stop - committed, 0)]
        if start < (until := min(stop, committed)):
            bodies = await self._port.use_store(lambda store: store.log(run_id, name, start, until)) + bodies
        return [self._codec.decode(body, name) for body in bodies]

    def _append(self, item: T) -> T:
        body, back = self._codec.exact(item, f"{self._name}[{len(self)}]")
        self._draft.append(self._name, body)
        return back

    @classmethod
    async def _stored(
        cls, store: Store, run_id: str, lengths: dict[str, int], start: int, stop: int | None
    ) -> list[T]:
        start, stop, _ = slice(start, stop).indices(lengths.get(cls._name, 0))
        codec: Codec[T] = vars(cls)["_codec"]
        return [codec.decode(body, cls._name) for body in await store.log(run_id, cls._name, start, stop)]
