"""Looking at a run, and waiting for it to change."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

import msgspec

from perdure.core import events as e
from perdure.core.state import Outcome, RunState
from perdure.core.status import Status
from perdure.engine.engine import Engine
from perdure.engine.feed import Watch
from perdure.errors import InvalidValue, NotFound, RunEnded, StorageError
from perdure.stored import checkpoints, reading
from perdure.values.codec import codec_for
from perdure.views import Event, Snapshot, event_of, summary_of
from perdure_actors import Duration, seconds
from perdure_storage.records import EventRow, RunRow

GRANT_CHECK_SECONDS = 0.02


@contextlib.asynccontextmanager
async def within(timeout: Duration | None, what: str) -> AsyncIterator[None]:
    """Time the caller's wait out, in real time. The run itself is not affected."""
    limit = asyncio.timeout(None if timeout is None else seconds(timeout, "timeout"))
    try:
        async with limit:
            yield
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"Timed out waiting for {what}. The run itself goes on.") from None
        raise


async def changed(engine: Engine, watch: Watch) -> None:
    if not engine.gone:
        engine.require_own_loop()
        await watch.wait()
    if engine.gone:
        raise StorageError(
            "The runtime was closed while this waited. The run is safe; open another to go on."
        )


async def row_of(engine: Engine, run_id: str) -> RunRow:
    if not (rows := await engine.store.rows([run_id])):
        raise await reading.missing(engine.store, run_id)
    return rows[0]


async def until(engine: Engine, run_id: str, done: Callable[[RunRow], bool]) -> tuple[RunRow, RunState]:
    with engine.feed.watch(run_id) as watch:
        while True:
            if done((stored := await reading.stored(engine.store, run_id)).row):
                return stored.row, reading.restored(stored)
            await changed(engine, watch)


async def outcome(engine: Engine, run_id: str) -> Outcome:
    engine.require_own_loop()
    actor = engine.owned.actors.get(run_id)
    if actor and not actor.over.done() and (completed := await asyncio.shield(actor.over)):
        return completed  # It need not be read back.
    # An unread command may be the redrive that the caller has just sent.
    _, run = await until(
        engine, run_id, lambda row: Status(row.status).ended and (row.posted == row.read or not row.owner)
    )
    assert run.outcome
    return run.outcome


async def result(engine: Engine, run_id: str, ended: Outcome) -> Any:
    if ended.status != "completed":
        raise reading.no_result(run_id, ended)
    if not ended.result:
        raise NotFound(f"Run {run_id!r} completed, but its result has been pruned.")
    code = engine.registry.exact(*ended.agent)
    data = await reading.unpack(engine.store, ended.result)
    return (code.result if code else codec_for(Any)).decode(data, "The result")


async def idle(engine: Engine, run_id: str) -> tuple[RunRow, RunState]:
    while True:
        row, run = await until(engine, run_id, lambda row: _is_idle(engine, row))
        if not run.permits:
            return row, run
        # A run also rests before a free limit, until a worker grants it. A refusal writes no event, so poll.
        if await engine.store.may_be_granted(row.key, engine.clock.now()):
            await asyncio.sleep(GRANT_CHECK_SECONDS)
        elif (await row_of(engine, run_id)).posted == row.posted:
            return row, run


def _is_idle(engine: Engine, row: RunRow) -> bool:
    status = Status(row.status)
    if row.reason == "overdue":  # Its owner stays, to record the thread's outcome.
        return row.posted == row.read
    waits = status in _WAITING or row.reason == "limit"
    if (status in (Status.CREATED, Status.RUNNING) and not waits) or row.owner is not None:
        return False
    due = row.wake_at is not None and row.wake_at <= engine.clock.now()
    # A parked or ended run that is due counts as idle if we lack its code, since no worker may ever come.
    return not due or (not waits and not engine.registry.code_for(row.agent, row.version))


_WAITING = (Status.WAITING_FOR_HUMAN, Status.WAITING_FOR_EXTERNAL_EVENT)


async def snapshot(engine: Engine, row: RunRow, run: RunState) -> Snapshot:
    stored = (await checkpoints.fields(engine.store, row.id, run.base, run.checkpoint)).get("state")
    ended, value = run.outcome, None
    if ended and ended.result:
        with contextlib.suppress(InvalidValue):
            value = await result(engine, row.id, ended)
    return Snapshot(
        **msgspec.structs.asdict(summary_of(row)),
        state=stored and checkpoints.typed_state(engine.registry, row.agent, row.version, stored),
        restarts=run.restarts,
        result=value,
        error=ended.error if ended else None,
    )


async def events(
    engine: Engine, run_id: str, after: int, follow: bool, kinds: Collection[str] = (), holding: bytes = b""
) -> AsyncIterator[Event]:
    if not isinstance(after, int) or not 0 <= after < 2**62:
        raise InvalidValue(f"after= takes the seq of an event, or 0, not {after!r}.")
    with engine.feed.watch(run_id, holding=holding) as watch:
        async for page in _pages(engine, watch, run_id, after, follow, kinds):
            for event in [each for each in page if each.body.find(holding) >= 0]:
                large = await reading.fetch(engine.store, [event.body])
                try:
                    decoded = event_of(run_id, event, large)
                except msgspec.DecodeError as error:
                    raise reading.Damaged(run_id, error) from error
                yield decoded


async def _pages(
    engine: Engine, watch: Watch, run_id: str, after: int, follow: bool, kinds: Collection[str]
) -> AsyncIterator[list[EventRow]]:
    first = None
    while True:
        watch.kept = []
        if (found := await engine.store.tail(run_id, after, kinds, reading.PAGE_EVENTS)) is None:
            raise await reading.missing(engine.store, run_id)
        row, page = found
        _require_same(row, first := first or row)
        yield page
        if len(page) == reading.PAGE_EVENTS:
            after = page[-1].seq
            continue
        if not follow or (Status(row.status).ended and (watch.holding or row.owner is None)):
            return
        after = max(after, row.seq)
        await changed(engine, watch)
        # For as long as the run is this process's, nobody else adds to it.
        while row.owner == engine.store.owner and (kept := watch.take(after)) is not None:
            after += len(kept)
            yield [each for each in kept if not kinds or each.kind in kinds]
            await changed(engine, watch)


async def still_there(engine: Engine, earlier: RunRow) -> RunRow:
    """The run's row as it is now."""
    _require_same(row := await row_of(engine, earlier.id), earlier)
    return row


def _require_same(row: RunRow, earlier: RunRow) -> None:
    """A later run that has taken a freed id is not that run."""
    if (row.key, row.created_at) != (earlier.key, earlier.created_at):
        raise NotFound(f"Run {row.id!r} was deleted while this followed it, and its id is now another's.")


async def reply(engine: Engine, run_id: str, after: int, message_id: str) -> Any:
    kinds, mine = (e.SignalReplied.kind, e.SignalRejected.kind), b'"message_id":' + e.encode(message_id)
    async for event in events(engine, run_id, after, True, kinds, mine):
        if event.data.get("message_id") == message_id:
            if error := event.data.get("error"):
                raise InvalidValue(error)
            if "value" not in event.data:
                raise NotFound(f"Run {run_id!r} replied to that request, but its reply has been pruned.")
            return event.data["value"]
    raise RunEnded(f"Run {run_id!r} has ended without replying. Have its step call ctx.reply().")
