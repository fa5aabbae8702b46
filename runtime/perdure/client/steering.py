"""The commands that need more than a message in the inbox."""

import uuid
from typing import Any

from perdure.agents import toolbox
from perdure.client import watching
from perdure.core import messages as m
from perdure.core.operations import ABSENT
from perdure.core.status import Status
from perdure.engine import inbox
from perdure.engine.engine import Engine
from perdure.errors import Conflict, InvalidValue, NotFound
from perdure.steps import rollback
from perdure.stored import checkpoints
from perdure.stored.ledger import Ledger
from perdure.values import blobs
from perdure.values.codec import plain
from perdure.values.text import checked_name, remark
from perdure_storage.records import Receipt

NO_RESULT: Any = object()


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
    stored = blobs.pack(plain(payload, "The payload"), large)
    signal = m.Signal(
        checked_name(name, "A signal's name"),
        stored,
        engine.clock.now(),
        message_id,
        wants_reply,
        by=remark(by),
    )
    return await inbox.post(engine, run_id, signal, large)


async def request(engine: Engine, run_id: str, name: str, payload: object, message_id: str | None) -> Any:
    message_id = uuid.uuid4().hex if message_id is None else message_id
    receipt = await send(engine, run_id, name, payload, message_id, wants_reply=True)
    return await watching.reply(engine, run_id, receipt.seq, message_id)


async def interrupt(engine: Engine, run_id: str, payload: object, by: str | None) -> None:
    large: dict[str, bytes] = {}
    await inbox.post(
        engine, run_id, m.Interrupt(blobs.pack(plain(payload, "The payload"), large), by=remark(by)), large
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
        data = plain(None if result is NO_RESULT else result, "result")
        code = engine.roster.newest.get((await watching.row_of(engine, run_id)).agent)
        if code and len(tools := toolbox.named(op.intent.name, code.tools)) == 1:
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
    """Wait for the rollback to end or park, if there is a worker to do it."""
    to = 1 if to is None else to
    await _require_payloads(engine, run_id, to, "roll back")
    await rollback.require_reachable(engine.store, run_id, to)
    await inbox.post(engine, run_id, m.RollBack(to, by=remark(by)))
    agent = (await watching.row_of(engine, run_id)).agent
    if any(agent in worker.agents for worker in await engine.store.workers()):
        await watching.until(engine, run_id, lambda row: row.status != Status.RUNNING and row.owner is None)


async def _require_payloads(engine: Engine, run_id: str, checkpoint_id: int, action: str) -> None:
    await watching.row_of(engine, run_id)
    if not await checkpoints.fields_at(engine.store, run_id, checkpoint_id):
        raise Conflict(f"Cannot {action} run {run_id!r}: its payloads have been pruned.")
