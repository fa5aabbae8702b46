"""A run's record with its payloads taken out. What is left still folds, and still says what happened.

Whatever `plain` does not declare is taken out, so a new event or field is scrubbed without being listed.
"""

import functools
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from perdure.core import events as e
from perdure.core import fold
from perdure.core.operations import ABSENT, NULL, Decision
from perdure.core.state import RunState
from perdure.core.status import status_row
from perdure.core.turn import StoredRequest
from perdure.stored import reading
from perdure.upkeep import plain
from perdure.working.artifacts import Artifacts
from perdure_storage.records import RequestRow, Rewrite
from perdure_storage.store import Store

S = TypeVar("S", bound=Struct)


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
    return replace(record, **{name: rule(record) for name, rule in _rules(type(record)).items()})


@functools.cache
def _rules(type_: type[Struct]) -> dict[str, Callable[[Any], object]]:
    """For each field that is not plain, what takes its place."""
    kept = {name for base in type_.__mro__ for name in plain.PLAIN.get(base, "").split()}
    replaced = {name: rule for base in type_.__mro__ for name, rule in plain.REPLACED.get(base, {}).items()}
    others = [field for field in msgspec.structs.fields(type_) if field.name not in kept]
    return {
        field.name: functools.partial(_emptied, field) for field in others if not _is_choice(field.type)
    } | replaced


def _is_choice(type_: object) -> bool:
    if get_origin(type_) is Union:
        return all(member is NoneType or _is_choice(member) for member in get_args(type_))
    return get_origin(type_) is Literal


def _emptied(field: msgspec.structs.FieldInfo, record: Struct) -> object:
    match value := getattr(record, field.name):
        case None | int() | float():
            return value
        case Struct():
            return scrubbed(value)
        case list():
            return [scrubbed(item) for item in value if isinstance(item, Struct)]
        case Raw():
            return NULL if field.required else ABSENT
    return type(value)() if field.default is msgspec.NODEFAULT else field.default


def _request(row: RequestRow) -> RequestRow:
    body = scrubbed(msgspec.json.decode(row.body, type=StoredRequest))
    decision = row.decision and e.encode(scrubbed(msgspec.json.decode(row.decision, type=Decision)))
    return msgspec.structs.replace(row, body=e.encode(body), decision=decision)
