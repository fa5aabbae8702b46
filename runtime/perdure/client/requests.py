"""Listing the requests that wait for a person, and deciding them."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from perdure.agents.policies import checked_roles, require_count
from perdure.client.watching import row_of
from perdure.core.commands import judge
from perdure.core.messages import Decide
from perdure.core.operations import ABSENT, Decision, Verdict
from perdure.core.turn import StoredRequest
from perdure.engine import inbox
from perdure.engine.engine import Engine
from perdure.errors import InvalidValue, NotAllowed, NotFound, RequestClosed
from perdure.stored import reading, yielding
from perdure.stored.creation import Tags, checked_tags
from perdure.values import blobs, notes, schema
from perdure.values.codec import portable
from perdure.values.document import split
from perdure.values.text import remark, storable
from perdure.views import HumanRequest, request_of
from perdure_storage.records import RequestRow

_request = msgspec.json.Decoder(StoredRequest).decode
_decision = msgspec.json.Decoder(Decision).decode


async def pending(
    engine: Engine,
    run_id: str | None,
    limit: int | None = None,
    tags: Tags | None = None,
    approvers: str | Iterable[str] | None = None,
) -> list[HumanRequest]:
    """The open requests. Damaged and expired ones are skipped, and do not count towards `limit`."""
    if limit is not None:
        require_count(limit, "limit")
    roles = (
        None if approvers is None else checked_roles([approvers] if isinstance(approvers, str) else approvers)
    )
    now, wanted = engine.clock.now(), limit
    while True:
        rows = await engine.store.requests(run_id, wanted, checked_tags(tags), roles)
        live = list(itertools.compress(rows, await yielding.each(lambda row: _is_open(row, now), rows)))
        if wanted is None or len(rows) < wanted or len(live) >= (limit or 0):
            break
        wanted *= 4
    found, tags_of = [], await engine.store.tags({row.run_id for row in live[:limit]})
    for number, row in enumerate(live[:limit], 1):
        if not number % 500:  # Most are read with no wait, and the host's loop must go on meanwhile.
            await asyncio.sleep(0)
        with contextlib.suppress(reading.Damaged):
            found.append(await _view(engine, row, tags_of[row.run_id]))
    return found


def _is_open(row: RequestRow, now: float) -> bool:
    try:
        return now < (_request(row.body).expires_at or math.inf)
    except msgspec.DecodeError:
        return False


async def decide(
    engine: Engine,
    run_id: str,
    request_id: str,
    verdict: Verdict,
    by: str | None,
    note: str | None,
    roles: Iterable[str],
    value: Any = None,
) -> None:
    roles = checked_roles(roles)
    row = await _find(engine, run_id, request_id)
    request, large = await _view(engine, row, {}), dict[str, bytes]()
    if request.approvers is not None and request.approvers not in roles:
        has = f"has only {', '.join(map(repr, roles))}" if roles else "has been given no role"
        raise NotAllowed(
            f"Request {request_id!r} is for the role {request.approvers!r}, and {remark(by) or 'the caller'}"
            f" {has}. Someone with that role must decide it."
        )
    if (request.kind == "question") != (verdict == "answered"):
        right = (
            "a question: use answer()"
            if request.kind == "question"
            else "an approval: use approve() or deny()"
        )
        raise InvalidValue(f"Request {request_id!r} is {right}.")
    if request.kind == "question":
        schema.check(request.schema, data := portable(value, "The answer"), "The answer")
    else:
        data = await _edited(engine, row, request, value)
    decision = Decision(verdict, remark(by), remark(note), blobs.pack(data, large) if data else ABSENT)
    if row.decision and not (verdict == "revoked" and _decision(row.decision).verdict == "approved"):
        return judge(request_id, _decision(row.decision), decision)
    try:
        await inbox.post(engine, row.run_id, Decide(request_id, decision), large)
    except RequestClosed:
        # If the visit has ended meanwhile, only the index of requests still has the earlier decision.
        if not (closed := (await _find(engine, run_id, request_id)).decision):
            raise
        judge(request_id, _decision(closed), decision)
    return None


async def _find(engine: Engine, run_id: str, request_id: str) -> RequestRow:
    """The request, if it is the run's own or a descendant's."""
    row = await engine.store.request(storable(request_id)) if isinstance(request_id, str) else None
    asker = row.run_id if row else None
    while asker not in (None, run_id):
        asker = (await row_of(engine, asker or "")).parent
    if row is None or asker is None:
        raise NotFound(f"Run {run_id!r} has no request {request_id!r}. See pending() for their ids.")
    return row


async def _view(engine: Engine, row: RequestRow, tags: Mapping[str, str]) -> HumanRequest:
    return request_of(row.id, row.run_id, _request(await reading.unpack(engine.store, row.body)), tags)


async def _edited(engine: Engine, row: RequestRow, request: HumanRequest, edits: Any) -> bytes:
    """An approval's arguments with the edits laid over them. Nothing, if those change nothing."""
    if edits is None:
        return b""
    if not isinstance(edits, Mapping):
        raise InvalidValue(f"arguments= takes a dict of the arguments to change, not {edits!r}.")
    stored = split(_request(await reading.unpack(engine.store, row.body)).arguments)
    changed = {}
    for name, value in edits.items():
        before = bytes(stored.get(name, b""))
        after = notes.carried(before, portable(value, f"arguments[{name!r}]"))
        if after != before:
            changed[str(name)] = Raw(after)
    if not changed:
        return b""
    data = msgspec.json.encode(stored | changed)
    schema.check(request.schema, data, "arguments", unchanged=stored.keys() - changed.keys())
    return data
