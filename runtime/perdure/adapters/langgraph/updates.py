"""Records what a plain node returned, for a superstep that is entered again before it has a checkpoint.

A node often returns much of its input, so the update is stored as a delta on that. Message ids may be new on
each entry, so they are stored as positions in the input.
"""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from langgraph.types import PregelExecutableTask

from perdure.adapters.langgraph import internals, values
from perdure.errors import InvalidValue
from perdure.steps import inline
from perdure.steps.context import Context
from perdure.values import delta

_ID = "message id"


class _NotRecorded(Exception):
    """The node has finished, and runs again on the next entry."""


async def run_once(
    ctx: Context[Any, Any], name: str, task: PregelExecutableTask, run: Callable[[], Awaitable[bool]]
) -> None:
    """Fill in the task's writes. `run` does that, and says whether a later entry may skip it."""
    try:
        data = values.encode(task.input, "The input")
        ids = list(dict.fromkeys(values.message_ids(data)))
        given = _numbered(data, ids)
    except (InvalidValue, UnicodeError):
        await run()
        return
    ran = False

    async def run_and_record() -> bytes:
        nonlocal ran
        ran = True
        if await run():
            with contextlib.suppress(InvalidValue, UnicodeError):
                writes = [list(write) for write in task.writes if write[0] != internals.ANSWERS]
                return msgspec.json.encode(delta.diff(given, _numbered(values.encode(writes, name), ids)))
        raise _NotRecorded

    with contextlib.suppress(_NotRecorded):
        identity = f"{name} {hashlib.sha256(given).hexdigest()}"
        splices = await inline.remember(ctx, "node", identity, run_and_record)
        if not ran:
            delta.patch(text := bytearray(given), msgspec.json.decode(splices))
            task.writes.extend(map(tuple, values.decode(_restored(msgspec.json.decode(text), ids))))


def _numbered(data: Any, ids: list[str]) -> bytes:
    marks = {id_: {values.TYPE: _ID, "at": position} for position, id_ in enumerate(ids)}

    def mark(item: Any) -> Any:
        if type(item) is dict:
            return {key: mark(value) for key, value in item.items()}
        if type(item) is list:
            return [mark(value) for value in item]
        return marks.get(item, item)

    return msgspec.json.encode(mark(data) if marks else data)


def _restored(item: Any, ids: list[str]) -> Any:
    if type(item) is list:
        return [_restored(value, ids) for value in item]
    if type(item) is not dict:
        return item
    return (
        ids[item["at"]] if item.get(values.TYPE) == _ID else {k: _restored(v, ids) for k, v in item.items()}
    )
