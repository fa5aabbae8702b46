"""What a run means to do, in what order, and how far it has got."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from perdure.errors import InvalidValue
from perdure.values.codec import Codec
from perdure.values.text import checked_name, choices

ItemStatus = Literal["pending", "in_progress", "completed", "failed", "skipped"]


class PlanItem(Struct, frozen=True, omit_defaults=True):
    """One thing to do. `depends_on` has the ids of the items that must come first."""

    id: str
    description: str
    depends_on: tuple[str, ...] = ()
    status: ItemStatus = "pending"
    details: Any = None


_items = Codec[PlanItem](PlanItem)


class Plan(Struct, omit_defaults=True):
    """What a run means to do, as items that may depend on each other. A step has it as `ctx.plan`.

    Iterate over it, or look an item up with `plan[id]`. Each change adds one to `version`. A change that
    repeats an id, names a missing item or makes a cycle raises `InvalidValue`, and changes nothing.
    """

    items: list[PlanItem] = []
    version: int = 0

    def __iter__(self) -> Iterator[PlanItem]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __contains__(self, id: object) -> bool:
        return any(id in (item.id, item) for item in self.items)

    def __getitem__(self, id: str) -> PlanItem:
        for item in self.items:
            if item.id == id:
                return item
        raise InvalidValue(
            f"The plan has no item {id!r}. {choices(str(id), (item.id for item in self.items))}"
        )

    @property
    def completed(self) -> list[PlanItem]:
        """The items whose status is "completed"."""
        return [item for item in self.items if item.status == "completed"]

    @property
    def pending(self) -> list[PlanItem]:
        """The items that are still to do, or are being done."""
        return [item for item in self.items if item.status in ("pending", "in_progress")]

    @property
    def ready(self) -> list[PlanItem]:
        """The pending items whose dependencies are all completed or skipped."""
        settled = {item.id for item in self.items if item.status in ("completed", "skipped")}
        return [item for item in self.pending if settled.issuperset(item.depends_on)]

    def add(
        self, description: str, *, id: str | None = None, depends_on: Iterable[str] = (), details: Any = None
    ) -> PlanItem:
        """Add an item and return it. Without an `id`, it gets the next number."""
        numbers = (int(item.id) for item in self.items if item.id.isdecimal())
        item = PlanItem(
            id or str(max(numbers, default=0) + 1), description, _ids(depends_on), details=details
        )
        self._take([*self.items, item := _checked(item)])
        return item

    def update(
        self,
        id: str,
        *,
        status: ItemStatus | None = None,
        description: str | None = None,
        depends_on: Iterable[str] | None = None,
        details: Any = None,
    ) -> PlanItem:
        """Change the fields that are given, and return the changed item."""
        given = {"status": status, "description": description, "details": details}
        given["depends_on"] = None if depends_on is None else _ids(depends_on)
        changed = msgspec.structs.replace(self[id], **{k: v for k, v in given.items() if v is not None})
        changed = _checked(changed)
        self._take([changed if item.id == id else item for item in self.items])
        return changed

    def complete(self, id: str, *, details: Any = None) -> PlanItem:
        """Mark an item as completed, and return it."""
        return self.update(id, status="completed", details=details)

    def remove(self, id: str) -> None:
        """Remove an item. No other may depend on it."""
        gone = self[id]
        self._take([item for item in self.items if item is not gone])

    def replace(self, items: Iterable[PlanItem]) -> None:
        """Put these items in place of all that the plan has."""
        self._take([_checked(item) for item in items])

    def _take(self, new: list[PlanItem]) -> None:
        graph: dict[str, tuple[str, ...]] = {}
        for item in new:
            if item.id in graph:
                raise InvalidValue(f"The plan already has an item {item.id!r}. Give this one another id.")
            graph[item.id] = item.depends_on
        dependent = {id_: needs for id_, needs in graph.items() if needs}
        for id_, needs in dependent.items():
            for need in (need for need in needs if need not in graph):
                raise InvalidValue(f"Item {id_!r} depends on {need!r}, which would not be in the plan.")
        try:
            TopologicalSorter(dependent).prepare()
        except CycleError as error:
            raise InvalidValue(
                f"The plan's items would wait for each other: {' -> '.join(error.args[1])}."
            ) from None
        self.items, self.version = new, self.version + 1


def _checked(item: PlanItem) -> PlanItem:
    """The item as it will come back from a checkpoint."""
    if not isinstance(item, PlanItem):
        raise InvalidValue(f"A plan holds PlanItem objects, not {item!r:.80}.")
    if item.status not in get_args(ItemStatus):
        raise InvalidValue(
            f"There is no status {item.status!r}. {choices(str(item.status), get_args(ItemStatus))}"
        )
    checked_name(item.id, "A plan item's id")
    return _items.exact(msgspec.structs.replace(item, depends_on=_ids(item.depends_on)), "item")[1]


def _ids(ids: Iterable[str]) -> tuple[str, ...]:
    return (ids,) if isinstance(ids, str) else tuple(ids)
