"""The runs of a database as one person may see them: all, or those that have or inherit some tags."""

from collections.abc import Mapping
from typing import Any

from perdure.client import listing
from perdure.engine.engine import Engine
from perdure.errors import NotFound
from perdure.history.explain import Explanation, explain
from perdure.scheduling.rules import tags_of
from perdure.values.text import checked_name, storable
from perdure.views import Page
from perdure_storage.records import LimitLoad, Total


class Fleet:
    """What is hidden raises the same error as what does not exist."""

    def __init__(self, engine: Engine, tags: Mapping[str, str]) -> None:
        self._store, self._clock, self.tags = engine.store, engine.clock, tags

    def includes(self, tags: Mapping[str, str]) -> bool:
        return self.tags.items() <= tags.items()

    async def has_run(self, run_id: str) -> bool:
        return not self.tags or self.includes((await self._store.tags([run_id]))[run_id])

    async def require_run(self, run_id: str) -> None:
        if not await self.has_run(checked_name(run_id, "A run's id")):
            raise NotFound(f"There is no run {run_id!r}. Check its id.")

    async def require_request(self, request_id: str) -> None:
        """A run's commands reach its descendants' requests, and a descendant may have other tags."""
        if self.tags:
            row = await self._store.request(storable(request_id))
            if not (row and await self.has_run(row.run_id)):
                raise NotFound(f"There is no request {request_id!r}. Check its id.")

    async def explain(self, run_id: str) -> Explanation:
        await self.require_run(run_id)
        return await explain(self._store, run_id, self._clock.now(), self.has_run)

    async def runs(self, **filters: Any) -> Page:
        """Takes the filters of `listing.page`."""
        return await listing.page(self._store, within=self.tags, **filters)

    async def totals(self) -> list[Total]:
        return await self._store.totals(self.tags)

    async def limits(self) -> list[LimitLoad]:
        return await self._store.limits(self.tags)

    async def schedule_ids(self) -> set[str]:
        return {row.id for row in await self._store.schedules() if self.includes(tags_of(row))}
