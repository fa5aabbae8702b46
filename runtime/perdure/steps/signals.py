"""Receiving signals, and replying to them."""

import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from perdure.core.live import Ask
from perdure.core.operations import Intent, Operation
from perdure.errors import InvalidValue
from perdure.steps import waits
from perdure.steps.port import Port, recorded
from perdure.values.codec import codec_for, portable
from perdure.values.text import checked_name, storable
from perdure_actors import Duration


class _Taken(NamedTuple):
    """The signals that one task has taken, so that concurrent branches each reply to their own."""

    received: tuple[int, ...] = ()
    """Latest first."""
    drained: Iterator[int] = iter(())
    """Those of its last drain that have had no reply."""


_REMEMBERED = 1000
_NONE = _Taken()
_taken = contextvars.ContextVar("taken", default=_NONE)


async def receive(
    port: Port, types: Mapping[str, Any], timeout: Duration | None, known_as: str = ""
) -> tuple[str, Any]:
    if not types:
        raise InvalidValue("receive_any() needs at least one signal to wait for.")
    names = tuple(checked_name(name, "A signal's name") for name in types)
    duration, until = waits.timeout_seconds(timeout), None
    while True:
        intent = port.intent("receive", known_as or "|".join(names), accepts=names)
        op = await waits.wait(port, Ask(intent, timeout=duration, until=until))
        # After a rejected signal the wait keeps its first deadline. A signal sent after that is given back.
        if late := until and any(port.signals[seq].sent >= until for _, seq in op.signals):
            port.drop(op.id)
        if late or op.status == "failed":
            raise recorded(TimeoutError(f"Timed out waiting for the signal {' or '.join(names)}."), op)
        for seq, payload in (await _take(port, op, types)).items():
            _taken.set(_Taken((seq, *_taken.get().received[:_REMEMBERED])))
            return port.signals[seq].name, payload
        duration, until = None, op.due


async def drain(port: Port, name: str, type_: Any) -> list[Any]:
    intent = port.intent("receive", checked_name(name, "A signal's name"), "drain", accepts=(name,))
    if payloads := await _take(port, await waits.wait(port, Ask(intent, drain=True)), {name: type_}):
        _taken.set(_taken.get()._replace(drained=iter(payloads)))
    return list(payloads.values())


async def drain_once(port: Port, name: str, type_: Any) -> list[Any]:
    """Like `drain`, but it records nothing if no signal waits, or once the visit has made a call."""
    id_ = port.id_of("drain", name)
    if id_ not in port.run.journal:
        calls = (op for op in port.run.journal.values() if op.intent.kind == "effect")
        if (
            name not in port.run.signals
            or port.scope != "step"
            or any(op.intent.scope == "step" for op in calls)
        ):
            return []
    intent = Intent(id_, "receive", name, "drain", scope=port.scope, accepts=(name,))
    return list((await _take(port, await waits.wait(port, Ask(intent, drain=True)), {name: type_})).values())


async def reply(port: Port, value: object) -> None:
    ask = Ask(port.intent("reply", "reply"), port.pack(portable(value, "The reply")))
    taken = _taken.get()
    if drained := next(taken.drained, None):
        ask.reply_to = (drained,)
    else:
        ask.reply_to, ask.or_latest = taken.received, True
    await port.perform(ask)


async def _take(port: Port, op: Operation, types: Mapping[str, Any]) -> dict[int, Any]:
    """The payloads that a receive reserved, by seq. One that does not fit its type is rejected."""
    payloads = {}
    with port.dropping_if_cancelled(op.id):
        for name, seq in op.signals:
            try:
                data = await port.unpack(port.signals[seq].payload)
                payloads[seq] = codec_for(types[name]).decode(data, f"Signal {name!r}")
            except InvalidValue as error:
                intent = port.intent("reply", "rejection", str(seq))
                await port.perform(Ask(intent, reply_to=(seq,), rejection=storable(str(error))))
    port.consumed.append(op.id)
    return payloads
