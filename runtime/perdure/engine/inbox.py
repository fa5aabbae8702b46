"""Sending a command to a run, wherever its owner is, or if it has none."""

import asyncio
import contextlib
import time

from perdure.core import decide
from perdure.core import events as e
from perdure.core import messages as m
from perdure.core.outputs import CANCEL_DESCENDANT
from perdure.core.steers import STEER
from perdure.engine.engine import Engine
from perdure.runner.posting import judge
from perdure.stored.reading import missing
from perdure.values import blobs
from perdure_storage.errors import StorageError
from perdure_storage.records import Post, Receipt

READ_PATIENCE_SECONDS = 1.0


async def post(
    engine: Engine,
    run_id: str,
    command: m.Command,
    large: dict[str, bytes] | None = None,
    *,
    regardless: bool = False,
) -> Receipt:
    """Store a command, or raise why the run refuses it. One that changes nothing is stored only `regardless`.

    Except for a signal, this also waits a moment for the owner to read it, so that the caller's next snapshot
    shows its effect. If the owner is too slow this returns anyway, and the command stays in the inbox.
    """
    signal = isinstance(command, m.Signal | m.Duplicate)
    if not engine.registry.newest and not signal:
        await engine.store.reap()  # There may be no worker to notice that the run's owner has died.
    with engine.feed.watch(run_id) as watch:
        receipt = await engine.shielded(_store(engine, run_id, command, large or {}, regardless))
        if receipt.position and not (signal or receipt.applied):
            with contextlib.suppress(TimeoutError, StorageError):
                async with asyncio.timeout(READ_PATIENCE_SECONDS):
                    await watch.wait()
                    while await _unread(engine, run_id, receipt.position):
                        await watch.wait()
    return receipt


async def _store(
    engine: Engine, run_id: str, command: m.Command, large: dict[str, bytes], regardless: bool
) -> Receipt:
    now, body = engine.clock.now(), e.encode(command)
    signal = command if isinstance(command, m.Signal) else None
    links = blobs.links(body, large)
    posted = Post(
        run_id,
        now,
        body,
        signal.message_id if signal else None,
        links,
        urgent=signal.name == STEER if signal else not isinstance(command, m.Duplicate),
    )
    # Cancel the descendants in the same transaction, so that none starts a call in the meantime.
    if isinstance(command, m.Cancel):
        posted.below = CANCEL_DESCENDANT
    began = time.perf_counter()
    receipt = await engine.store.post(
        posted, lambda stored: judge(engine.services, stored, command, posted) or regardless
    )
    if receipt is None:
        raise await missing(engine.store, run_id)
    if posted.below:
        engine.wakeup.wake(inbox=True)
    if stored := receipt.claimed:
        row = stored.row
        admitted = row.deaths <= decide.MAX_INNOCENT_DEATHS and engine.scheduler.reserve(
            row.agent, row.version
        )
        engine.owned.adopt(run_id, row.agent, row.version, admitted=admitted, stored=stored)
    elif receipt.applied:
        engine.wakeup.wake()  # It rests again, perhaps until another time.
    elif receipt.position and (actor := engine.owned.actors.get(run_id)):
        actor.notify()
        if not signal:
            engine.supervisor.hurry(actor)
    elif receipt.position:
        engine.wakeup.wake(inbox=True)
    if receipt.applied:  # Last, so that a log handler that raises cannot leave the run with no actor.
        engine.feed.publish(run_id, receipt.applied, time.perf_counter() - began)
    return receipt


async def _unread(engine: Engine, run_id: str, position: int) -> bool:
    if (actor := engine.owned.actors.get(run_id)) and actor.has_read(position):
        return False
    return any(row.read < position for row in await engine.store.rows([run_id]))
