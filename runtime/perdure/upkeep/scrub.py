"""A run's record with its payloads taken out. What is left still folds, and still says what happened.

Payloads are found by their type, so a new event or field is scrubbed without being listed here.
"""

import functools
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from perdure.core import events as e
from perdure.core import fold
from perdure.core.operations import ABSENT, NULL, Decision, Failure, Inherited, Reason
from perdure.core.state import RunState
from perdure.core.status import status_row
from perdure.core.turn import StoredRequest
from perdure.stored import reading
from perdure.values import blobs
from perdure.working.artifacts import Artifacts
from perdure_storage.records import RequestRow, Rewrite
from perdure_storage.store import Store

S = TypeVar("S", bound=Struct)

MESSAGE = "The details have been pruned."
MAX_VERSION_BYTES = 200
"""A longer recorded version is taken to be content, such as a whole prompt, and is scrubbed."""

_EMPTY = Raw(b"{}")


def is_scrubbed(first_event: bytes) -> bool:
    return bytes(msgspec.json.decode(first_event, type=e.RunCreated).draft) == reading.PRUNED


async def rewrite(store: Store, run_id: str) -> Rewrite:
    run, bodies, requests = RunState(run_id), dict[int, bytes](), list[RequestRow]()
    async for page in reading.pages(store, run_id):
        for row in page:
            try:
                event = scrubbed(e.decode(row.kind, row.body))
                fold.apply(run, event, row.at)
            except Exception as error:
                raise reading.Damaged(run_id, error) from error
            if (body := e.encode(event)) != row.body:
                bodies[row.seq] = body
            if isinstance(event, e.Requested) and (request := await store.request(event.request)):
                requests.append(_request(request))
    logs = [log for log in run.logs if log != Artifacts._name]
    return Rewrite(bodies, e.encode(run), status_row(run).message, requests, logs)


def scrubbed(record: S) -> S:
    changes = {field.name: _value(getattr(record, field.name), field) for field in _fields(type(record))}
    return replace(record, **changes | _exceptions(record))


def _value(value: Any, field: msgspec.structs.FieldInfo) -> Any:
    match value:
        case Raw():
            return NULL if field.required else ABSENT
        case Struct():
            return scrubbed(value)
        case list():
            return [_value(item, field) for item in value if not isinstance(item, Raw)]
        case dict():
            return {
                key: item for key, item in value.items() if not isinstance(item, Raw) or _is_name(key, item)
            }
    return value


def _exceptions(record: Struct) -> dict[str, Any]:
    """The texts that may quote a payload, and the draft."""
    match record:
        case e.Checkpoint():
            return {"draft": Raw(reading.PRUNED), "base": 0}
        case Reason():
            return {"message": MESSAGE}
        case Failure():
            return {"message": "", "traceback": None}
        case Decision():
            return {"note": None}
        case Inherited():
            return {"shown": record.name}
        case e.SignalReplied():
            return {"error": record.error and MESSAGE}
    return {}


def _is_name(key: str, version: Raw) -> bool:
    if key.startswith("perdure."):  # What an adapter keeps with a call is content.
        return False
    return len(version) <= MAX_VERSION_BYTES and blobs.MARK not in bytes(version)


def _request(row: RequestRow) -> RequestRow:
    body = replace(msgspec.json.decode(row.body, type=StoredRequest), arguments=_EMPTY, schema=_EMPTY)
    decision = row.decision and e.encode(scrubbed(msgspec.json.decode(row.decision, type=Decision)))
    return row._replace(body=e.encode(body), decision=decision)


_fields = functools.cache(msgspec.structs.fields)
