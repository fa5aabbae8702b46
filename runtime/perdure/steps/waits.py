"""Waiting, and in particular for time and for a person's answer."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from perdure.core import events as e
from perdure.core.live import Ask
from perdure.core.operations import Operation
from perdure.errors import InvalidValue
from perdure.steps.port import Port, recorded
from perdure.stored import reading
from perdure.values import schema
from perdure.values.codec import codec_for, plain
from perdure.values.digest import digest
from perdure_actors import Duration, seconds

TURN_SPINS = 10
"""How many turns of the event loop the winner of a race gets to cancel the losers."""


def timeout_seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else _left(timeout, "timeout")


def _left(duration: Duration, name: str) -> float:
    """The duration in seconds. A negative one is 0, since a deadline may have passed during any downtime."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return seconds(0 if isinstance(duration, int | float) and duration < 0 else duration, name)


def require_in_time(op: Operation, what: str) -> None:
    if op.status == "failed":
        raise recorded(TimeoutError(f"Timed out waiting for {what}."), op)


async def wait(port: Port, ask: Ask) -> Operation:
    """Perform a wait. Finished waits reach the step one at a time, so a race's winner can cancel the rest."""
    op = await port.perform(ask)
    if op.signals or op.id in port.run.awaited or port.turnstile.locked():
        with port.dropping_if_cancelled(op.id), port.working():
            async with port.turnstile:
                await fetch_signals(port, [seq for _, seq in op.signals])
                for _ in range(0 if asyncio.current_task() is port.task else TURN_SPINS):
                    await asyncio.sleep(0)
    return op


async def fetch_signals(port: Port, seqs: Sequence[int]) -> None:
    """Have these signals, and their large payloads, at hand."""
    if not (lacking := [seq for seq in seqs if seq not in port.signals]):
        return
    rows = await port.use_store(lambda store: store.events_at(port.run.id, lacking))
    await port.use_store(lambda store: reading.fetch(store, [row.body for row in rows], port.blobs))
    for row in rows:
        signal = e.decode(row.kind, row.body)
        assert isinstance(signal, e.SignalReceived)
        port.signals[row.seq] = signal


async def sleep(port: Port, when: Duration | datetime) -> None:
    if not isinstance(when, datetime):
        left = _left(when, "a duration")
        await wait(port, Ask(port.intent("timer", "sleep", repr(left)), timeout=left))
    elif when.utcoffset() is None:
        raise InvalidValue(
            f"ctx.sleep() needs a datetime with a time zone, not {when!r}. Start from ctx.now()."
        )
    else:
        await wait(port, Ask(port.intent("timer", "sleep", f"@{when.timestamp()}"), until=when.timestamp()))


async def ask(
    port: Port, question: str, type_: Any, timeout: Duration | None, details: object, approvers: str | None
) -> Any:
    codec = codec_for(type_)
    shape = schema.describe(codec.schema(), codec)
    asked: dict[str, Any] = {"question": codec_for(str).exact(question, "The question")[1]}
    if details is not None:
        asked["details"] = msgspec.json.decode(plain(details, "details"))
    arguments, identity = port.pack(e.encode(asked)), digest(question if details is None else asked)
    duration, until = timeout_seconds(timeout), None
    while True:
        intent = port.intent("question", "ask", identity, arguments=arguments)
        op = await wait(port, Ask(intent, schema=shape, timeout=duration, until=until, approvers=approvers))
        require_in_time(op, f"an answer to {question!r}")
        try:
            return codec.decode(await port.unpack(op.result), "The answer")
        except InvalidValue:
            # The answer fits the schema, which is all that its sender could check, but not the type. Ask
            # again.
            duration, until = None, op.request.expires_at if op.request else None
