"""All that the database holds about one run, as plain data."""

import base64
from typing import Any

import msgspec

from perdure.stored import checkpoints, reading, yielding
from perdure.stored.ledger import Ledger
from perdure.values import blobs, notes
from perdure.views import event_of, plain_of, summary_of
from perdure.working.artifacts import STORED, Artifacts
from perdure_storage.records import Stored
from perdure_storage.store import Store

FORMAT = 1


async def export(store: Store, run_id: str) -> dict[str, Any]:
    """As of one event, even if the run goes on meanwhile."""
    stored = await reading.stored(store, run_id)
    try:
        return await _whole(store, stored)
    except msgspec.DecodeError as error:
        raise reading.Damaged(run_id, error) from error


async def _whole(store: Store, stored: Stored) -> dict[str, Any]:
    run_id = stored.row.id
    rows = [row async for page in reading.pages(store, run_id, until=stored.row.seq) for row in page]
    await yielding.each((ledger := Ledger(run_id)).apply, rows)
    run, ended = ledger.run, ledger.run.outcome
    bodies = [*(row.body for row in rows), *(command.body for command in stored.unread)]
    large = await reading.fetch(store, bodies)
    fields = await checkpoints.fields(store, run_id, run.base, run.checkpoint)
    logs = {
        log: await yielding.each(msgspec.json.decode, await store.log(run_id, log, 0, length))
        for log, length in run.logs.items()
    }
    for artifact in logs.get(Artifacts._name, ()):
        artifact["content_base64"] = await _content(store, artifact["location"])
    whole = {
        "format": FORMAT,
        "run": summary_of(stored.row),
        "budget": run.budget,
        "state": None,
        **{name: plain_of(value, {}) for name, value in fields.items()},
        "result": plain_of(ended.result, large) if ended else None,
        "error": ended.error if ended else None,
    }
    inbox = [notes.read(blobs.unpack(command.body, large)) for command in stored.unread]
    return {
        **_as_data(whole),
        "logs": logs,
        "checkpoints": await yielding.each(_as_data, checkpoints.listed(ledger)),
        "effects": await yielding.each(_as_data, await ledger.effects(store)),
        "events": await yielding.each(lambda row: _as_data(event_of(run_id, row, large)), rows),
        "inbox": _as_data(inbox),
    }


def _as_data(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


async def _content(store: Store, location: str) -> str | None:
    sha256 = location.removeprefix(STORED)
    content = (await store.blobs([sha256])).get(sha256) if sha256 != location else None
    return None if content is None else base64.b64encode(content).decode()
