"""The commands that need more than a message in the inbox."""

import asyncio
import contextlib
import uuid
from typing import Any

from perdure.agents import toolbox
from perdure.client import watching
from perdure.core import events as e
from perdure.core import messages as m
from perdure.core.operations import ABSENT
from perdure.core.status import Status
from perdure.core.steers import STEER
from perdure.engine import inbox
from perdure.engine.engine import Engine
from perdure.errors import Conflict, InvalidValue, NotFound
from perdure.stored import checkpoints, reading
from perdure.stored.ledger import Ledger
from perdure.upkeep import scrub
from perdure.values import blobs, notes
from perdure.values.codec import portable
from perdure.values.digest import digest
from perdure.values.text import checked_name, remark
from perdure_storage.records import Receipt, RunRow
from perdure_storage.store import Store

NO_RESULT: Any = object()
WORKER_CHECK_SECONDS = 0.5
UNCLAIMED_SECONDS = 30.0
"""When to stop waiting for a rollback that no worker takes, because they are all full or too old."""


async def send(
    engine: Engine,
    run_id: str,
    name: str,
    payload: object,
    message_id: str | None,
    *,
    wants_reply: bool = False,
    by: str | None = None,
) -> Receipt:
    large: dict[str, bytes] = {}
    message_id = None if message_id is None else checked_name(message_id, "A message's id")
    stored = blobs.pack(portable(payload, "The payload"), large)
    signal = m.Signal(
        checked_name(name, "A signal's name"),
        stored,
        engine.clock.now(),
        message_id,
        wants_reply,
        by=remark(by),
    )
    receipt = await inbox.post(engine, run_id, signal, large)
    if receipt.repeated and (earlier := await _earlier(engine.store, run_id, receipt.seq, signal)):
        if await _differs(engine.store, run_id, earlier, signal, large):
            await inbox.post(engine, run_id, m.Duplicate(name, message_id or "", by=signal.by))
        if wants_reply and not earlier.wants_reply:
            raise Conflict(
                f"Run {run_id!r} has had the message {message_id!r} from send(), so it kept no reply."
                " Use request() for each delivery of a message, or give this one another message_id."
            )
    return receipt


async def _earlier(
    store: Store, run_id: str, after: int, signal: m.Signal
) -> m.Signal | e.SignalReceived | None:
    """The first signal with this message id. The inbox is searched first, since signals move from it."""
    stored = await store.load(run_id)
    for posted in stored.unread if stored else ():
        unread = m.decode_command(posted.body)
        if isinstance(unread, m.Signal) and unread.message_id == signal.message_id:
            return unread
    async for page in reading.pages(store, run_id, after, [e.SignalReceived.kind]):
        for row in page:
            received = e.decode(row.kind, row.body)
            if isinstance(received, e.SignalReceived) and received.message_id == signal.message_id:
                return received
    return None


async def _differs(
    store: Store, run_id: str, earlier: m.Signal | e.SignalReceived, later: m.Signal, large: dict[str, bytes]
) -> bool:
    if earlier.name != later.name:
        return True
    before, now = [await reading.unpack(store, each.payload, dict(large)) for each in (earlier, later)]
    if digest(notes.read(before)) == digest(notes.read(now)):
        return False
    first_events = await store.events(run_id, 0, 1)  # A pruned payload can no longer be compared.
    return bool(first_events) and not scrub.is_scrubbed(first_events[0].body)


async def request(engine: Engine, run_id: str, name: str, payload: object, message_id: str | None) -> Any:
    message_id = uuid.uuid4().hex if message_id is None else message_id
    receipt = await send(engine, run_id, name, payload, message_id, wants_reply=True)
    return await watching.reply(engine, run_id, receipt.seq, message_id)


async def steer(engine: Engine, run_id: str, text: str, message_id: str | None, by: str | None) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise InvalidValue(f"steer() takes the text to say to the model, not {text!r:.80}.")
    await send(engine, run_id, STEER, text, message_id, by=by)


async def interrupt(engine: Engine, run_id: str, payload: object, by: str | None) -> None:
    large: dict[str, bytes] = {}
    await inbox.post(
        engine, run_id, m.Interrupt(blobs.pack(portable(payload, "The payload"), large), by=remark(by)), large
    )


async def resolve(
    engine: Engine,
    run_id: str,
    effect_id: str,
    result: Any,
    applied: bool | None,
    attempt: int | None,
    by: str | None,
) -> None:
    if attempt is not None and (type(attempt) is not int or not 0 < attempt < 2**31):
        raise InvalidValue(
            f"attempt= takes the effect's `attempts` as you saw it, 1 or more, not {attempt!r}."
        )
    if (result is NO_RESULT and applied is None) or (result is not NO_RESULT and applied is False):
        raise InvalidValue(
            "Give resolve() either result=... if the call happened, or applied=False if it did not."
        )
    op, _ = (await Ledger.read(engine.store, run_id)).operations.get(effect_id, (None, None))
    if op is None or op.intent.kind != "effect":
        raise NotFound(f"Run {run_id!r} has no effect {effect_id!r}. See effects() for its ids.")
    large, stored = dict[str, bytes](), ABSENT
    if applied is not False:
        data = portable(None if result is NO_RESULT else result, "result")
        code = engine.registry.newest.get((await watching.row_of(engine, run_id)).agent)
        if code and len(tools := toolbox.candidates(op.intent, code.tools)) == 1:
            tools[0].result.decode(data, "result")
        stored = blobs.pack(data, large)
    try:
        await inbox.post(
            engine, run_id, m.Resolve(effect_id, stored, attempt or op.attempts, by=remark(by)), large
        )
    except NotFound:
        raise Conflict(f"Effect {effect_id!r} is settled. Only an unknown outcome can be resolved.") from None


async def redrive(engine: Engine, run_id: str, accept_divergence: bool, by: str | None) -> None:
    await _require_payloads(engine, run_id, 1, "redrive")
    await inbox.post(engine, run_id, m.Redrive(bool(accept_divergence), by=remark(by)))


async def roll_back(engine: Engine, run_id: str, to: int | None, by: str | None) -> None:
    """Wait for the rollback to end or park, for as long as there is a worker to do it."""
    to = 1 if to is None else to
    await _require_payloads(engine, run_id, to, "roll back")
    await _require_reachable(engine.store, run_id, to)
    await inbox.post(engine, run_id, m.RollBack(to, by=remark(by)))
    agent = (await watching.row_of(engine, run_id)).agent
    idle_checks = 0
    while any(agent in worker.agents for worker in await engine.store.workers()):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(WORKER_CHECK_SECONDS):  # A worker's death writes no event, so poll.
                await watching.until(engine, run_id, _has_stopped)
                return
        idle_checks = idle_checks + 1 if (await watching.row_of(engine, run_id)).wake_at == 0 else 0
        if idle_checks * WORKER_CHECK_SECONDS >= UNCLAIMED_SECONDS:
            return


def _has_stopped(row: RunRow) -> bool:
    return row.status != Status.RUNNING and row.reason != "limit" and not row.owner


async def _require_reachable(store: Store, run_id: str, to: int) -> None:
    """Refuse a checkpoint that an earlier rollback went past: its state relies on undone writes."""
    if to not in (await Ledger.read(store, run_id)).lineage():
        raise Conflict(
            f"Run {run_id!r} has already been rolled back past checkpoint {to}. Choose one that leads to its"
            " last, or fork from that one."
        )


async def _require_payloads(engine: Engine, run_id: str, checkpoint_id: int, action: str) -> None:
    await watching.row_of(engine, run_id)
    if not await checkpoints.fields_at(engine.store, run_id, checkpoint_id):
        raise Conflict(f"Cannot {action} run {run_id!r}: its payloads have been pruned. Start a new run.")
