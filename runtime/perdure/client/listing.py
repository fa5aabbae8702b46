"""Listing runs a page at a time."""

from collections.abc import Iterable
from typing import Any

from perdure.agents.agent import Agent
from perdure.agents.policies import require_count
from perdure.core.status import Status
from perdure.errors import InvalidValue
from perdure.stored.creation import Tags, checked_tags
from perdure.values.text import choices, remark
from perdure.views import Page, summary_of
from perdure_storage.records import Filter
from perdure_storage.store import Store

MAX_PAGE = 10_000
MAX_SEARCH_CHARACTERS = 1000


async def page(
    store: Store,
    *,
    status: str | Iterable[str] | None = None,
    agent: Agent[Any, Any] | str | None = None,
    version: int | None = None,
    parent: str | None = None,
    forked_from: str | None = None,
    tags: Tags | None = None,
    within: Tags | None = None,
    search: str | None = None,
    in_doubt: bool | None = None,
    or_in_doubt: bool = False,
    limit: int = 100,
    cursor: str | None = None,
) -> Page:
    """`tags` must be a run's own, while those of `within` may be inherited."""
    require_count(limit, "limit")
    statuses = [str(each) for each in ([status] if isinstance(status, str) else status or ())]
    for wrong in set(statuses).difference(Status):
        raise InvalidValue(f"There is no status {wrong!r}. {choices(wrong, map(str, Status))}")
    if cursor is not None and not (isinstance(cursor, str) and cursor.isdecimal() and len(cursor) < 19):
        raise InvalidValue(f"cursor= takes the cursor of an earlier page, not {cursor!r}.")
    if version is not None and not (isinstance(version, int) and 0 <= version < 2**31):
        raise InvalidValue(f"version= takes an agent's version, not {version!r}.")
    for option, run_id in {"parent": parent, "forked_from": forked_from}.items():
        if not isinstance(run_id, str | None):
            raise InvalidValue(f"{option}= takes a run's id, not {run_id!r}.")
    if not isinstance(search, str | None) or len(search or "") > MAX_SEARCH_CHARACTERS:
        raise InvalidValue(f"search= takes a few words, of at most {MAX_SEARCH_CHARACTERS} characters.")
    if not isinstance(in_doubt, bool | None):
        raise InvalidValue(f"in_doubt= is True, False or None, not {in_doubt!r}.")
    limit, name = min(limit, MAX_PAGE), agent.name if isinstance(agent, Agent) else remark(agent)
    before = None if cursor is None else int(cursor)
    where = Filter(
        *(statuses, name, version, remark(parent), remark(forked_from), checked_tags(tags)),
        before=before,
        limit=limit + 1,
        within=checked_tags(within),
        search=search or "",
        in_doubt=in_doubt,
        or_in_doubt=or_in_doubt,
    )
    rows = await store.runs(where)
    return Page([summary_of(row) for row in rows[:limit]], str(rows[limit - 1].key) if rows[limit:] else None)


async def counts(store: Store, tags: Tags | None) -> dict[str, dict[Status, int]]:
    found: dict[str, dict[Status, int]] = {}
    for total in await store.totals(checked_tags(tags)):
        found.setdefault(total.agent, {})[Status(total.status)] = total.runs
    return found
