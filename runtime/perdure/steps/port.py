"""A step's connection to its actor, for the length of one entry."""

import asyncio
import contextlib
import contextvars
import functools
import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Raw, Struct

from perdure.agents.policies import Limit
from perdure.agents.running import current
from perdure.agents.toolbox import ToolCode
from perdure.bounds import MAX_OPERATIONS
from perdure.core.events import SignalReceived
from perdure.core.live import Ask, Entry, Incompatible, Live, Moved, Raised
from perdure.core.operations import Intent, Kind, Operation, Reason, Scope
from perdure.core.reports import TICK, Dropped, Fitted, Inherit
from perdure.core.state import RunState
from perdure.errors import InvalidValue
from perdure.services import Services
from perdure.steps import branches, steers
from perdure.steps.backlog import Backlog
from perdure.stored import reading
from perdure.stored.retry import patiently
from perdure.values import blobs
from perdure.values.digest import Identity
from perdure.working.draft import Draft
from perdure_storage.errors import Forgotten
from perdure_storage.records import EventRow, MemoryChange
from perdure_storage.store import Store

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

TOLD = "told"


def recorded(error: E, op: Operation) -> E:
    """Mark an error as an operation's recorded outcome, which a restart would only raise again."""
    vars(error)["_operation"] = op.id
    return error


class Quiet(Struct):
    """The step has done nothing since its port counted this much activity."""

    activity: int


class FromStep(Struct):
    port: "Port"
    content: Ask | Moved | Raised | Incompatible | Dropped | Fitted | Inherit | Quiet


class RunView(Protocol):
    """What a step may read of its run."""

    @property
    def run(self) -> RunState: ...

    @property
    def live(self) -> Live: ...

    @property
    def blobs(self) -> dict[str, bytes]:
        """The large values that this visit has made or fetched."""

    @property
    def uncommitted(self) -> Mapping[str, Operation | None]:
        """While a commit is on its way: the operations that it changes, as they are on disk."""


class Port:
    """Sends the step's asks to the actor, and wakes the step with the answers.

    Once closed it sends nothing, and a task that asks it for anything is cancelled.
    """

    def __init__(
        self,
        services: Services,
        view: RunView,
        send: Callable[[FromStep | Literal["tick"]], None],
        entry: Entry,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.services = services
        self.entry = entry
        self.visit = view.run.visit
        self.scope: Scope = "step"
        self.ran_on_resume = False
        self.closed = False
        self.busy = 0
        """How many pieces of work, other than operations, keep the step from counting as blocked."""
        self.activity = 0
        """Rises whenever the step asks or is answered, so that the actor can tell when it has gone quiet."""
        self.task: object = None
        self.tools: dict[str, tuple[ToolCode, contextvars.Context]] = {}
        self.first_of_name: dict[str, ToolCode] = {}
        self.first_of_call: dict[tuple[str, str], tuple[ToolCode, object]] = {}
        """By name and arguments or key: the tool that made the first such write, and in which task."""
        self.answered_for: dict[tuple[str, str, str | None], Operation] = {}
        """By name, digest and `captured`: the writes that a tool unlike their maker has asked for."""
        self.spawned_as: dict[str, str | None] = {}
        """For each earlier spawn that has been looked into, the digest that today's code would give it."""
        self.consumed: list[str] = []
        """The receives whose signals have reached the step."""
        self.signals: dict[int, SignalReceived] = {}
        """The signals that have been fetched from the store, by seq."""
        self.heeds_steers = False
        """Whether the step has looked for a steer, and so would not complete the run if it found one."""
        self.partial_spawns: set[str] = set()
        """See `Moved.partial_spawns`."""
        self.backlog: Backlog | None = None
        self.draft: Draft | None = None
        self.recent: Sequence[EventRow] = ()
        """The events that came with the run when it was loaded, and so need not be read again."""
        self.following: asyncio.Future[Port | None] | None = None
        self._view = view
        self.loop = loop
        self._send = send
        self._counts: dict[object, int] = {}
        self._identified = 0
        self._waiters: dict[str, list[asyncio.Future[Any]]] = {}

    @property
    def run(self) -> RunState:
        """For reading only."""
        return self._view.run

    @property
    def live(self) -> Live:
        """For reading only."""
        return self._view.live

    @property
    def blobs(self) -> dict[str, bytes]:
        return self._view.blobs

    def committed(self) -> list[Operation]:
        """The visit's operations as they are on disk. `run` is ahead of that while a commit is on its way."""
        if not (uncommitted := self._view.uncommitted):
            return list(self.run.journal.values())
        ops = (op for op in {**self.run.journal, **uncommitted}.values() if op)
        return sorted(ops, key=lambda op: op.opened)

    @functools.cached_property
    def turnstile(self) -> asyncio.Lock:
        """Held while a finished wait is handed to the step. See `waits.wait`."""
        return asyncio.Lock()

    # Identity

    def identify(self, kind: Kind, name: str, digest: str, *, ahead: bool = False) -> str:
        """The id of the next operation like this one. With `ahead`, that id is not used up."""
        counts, like = self._counts, (self.scope, kind, name, digest)
        if part := branches.part.get():
            counts, like = part.counts, (self.scope, kind, name, f"{digest} {part.name}")
        count = counts.get(like, 0)
        if not ahead:
            counts[like] = count + 1
            self._identified += 1
            if self._identified > MAX_OPERATIONS:
                raise InvalidValue(
                    f"A step may make at most {MAX_OPERATIONS:,} calls and waits before it returns. To loop,"
                    " return the step, or in a workflow use continue_with()."
                )
        return self.id_of(*like, count)

    def digest_for(self, kind: Kind, name: str, identity: Identity, key: str | None = None) -> str:
        """The digest to ask under: the first release's, if that release recorded this very operation."""
        new, old = identity
        if new == old:
            return new
        run = self.run
        id_ = self.id_of(self.scope, kind, name, key) if key else self.identify(kind, name, old, ahead=True)
        recorded = op.intent.digest == old if (op := run.journal.get(id_)) else not key and id_ in run.dropped
        return old if recorded or any(w.digest == old and w.name == name for w in run.inherited) else new

    def id_of(self, *identity: object) -> str:
        text = ascii((self.run.uid, self.visit, *identity))
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    def intent(self, kind: Kind, name: str, digest: str = "", **fields: Any) -> Intent:
        """An intent with the next id for such an operation.

        Values, timers and replies look alike in every branch, so each branch counts its own. Their ids then
        do not depend on which branch runs first.
        """
        branch = branches.name() if kind in ("value", "timer", "reply") else ""
        return Intent(
            self.identify(kind, name, digest + branch), kind, name, digest, scope=self.scope, **fields
        )

    def mark_branch(self, id_: str) -> None:
        branches.note_operation(id_, asyncio.current_task(self.loop), self.task)

    # Operations

    async def perform(self, ask: Ask, tool: ToolCode | None = None) -> Operation:
        """The operation, once it is final and on disk."""
        id_ = ask.intent.id
        self.mark_branch(id_)
        steers.note_ask(ask)
        if tool:
            self.tools[id_] = tool, (context := contextvars.copy_context())
            context.run(current.set, None)
        # A call that is recorded must be asked for at once, and one that needs a person must be shown.
        limit = (
            tool.limit if tool and not (ask.schema or ask.intent.once or id_ in self.run.journal) else None
        )
        try:
            op: Operation = await (self._ask_in_turn(ask, limit) if limit else self._ask(id_, ask))
        except asyncio.CancelledError:
            self.drop(id_)
            raise
        steers.note_answer(op)
        return op

    @contextlib.contextmanager
    def dropping_if_cancelled(self, id_: str) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            self.drop(id_)
            raise

    def drop(self, id_: str) -> None:
        """The step has cancelled its own wait for an operation."""
        if not self.closed and all(waiter.done() for waiter in self._waiters.get(id_, ())):
            self._waiters.pop(id_, None)
            self._post(Dropped(id_))

    def value(self, name: str, make: Callable[[], bytes], *, live: bool = False) -> bytes:
        """A small value, the same on every entry unless `live`. It is on disk before any later intent."""
        intent = self.intent("value", name)
        if not live and (op := self.run.journal.get(intent.id)):
            return bytes(op.result)
        data = make()
        if not self.closed:
            self._post(Ask(intent, Raw(data), fresh="always" if live else "no"))
        return data

    def emit(self, chunk: bytes) -> None:
        """Stream a chunk, once in the visit however often the step is entered."""
        intent = self.intent("value", "emit", hashlib.blake2b(chunk, digest_size=16).hexdigest())
        if not (self.closed or intent.id in self.run.journal):
            self._post(Ask(intent, self.pack(chunk), emits=True))

    def note(self, name: str, key: str, data: bytes, *, emits: bool = False) -> None:
        """Record a value once in the visit, under an id that is the same in the step and in its hooks."""
        intent = Intent(self.id_of("note", name, key), "value", name, scope=self.scope)
        if not (self.closed or intent.id in self.run.journal):
            self._post(Ask(intent, self.pack(data), emits=emits))

    async def remember(
        self, name: str, digest: str, make: Callable[[], Awaitable[bytes]], *, live: bool = False
    ) -> bytes:
        """Like `value`, for one that must be awaited and may be large."""
        ask = Ask(self.intent("value", name, digest), fresh="always" if live else "no")
        if live or ask.intent.id not in self.run.journal:
            await self._require_open()
            ask.result = self.pack(await make())
        return await self.unpack((await self.perform(ask)).result)

    async def change_memory(
        self, name: str, digest: str, make: Callable[[str], Awaitable[tuple[bytes, MemoryChange | None]]]
    ) -> bytes:
        """Record a value, and change a memory in the same commit. `make` is given the operation's id."""
        intent = self.intent("value", name, digest)
        while True:
            ask = Ask(intent)
            if intent.id not in self.run.journal:
                await self._require_open()
                data, ask.memory = await make(intent.id)
                ask.result = self.pack(data)
            with contextlib.suppress(Forgotten):  # Another run has deleted the memory, so read it again.
                return await self.unpack((await self.perform(ask)).result)

    async def tell(self, report: Fitted | Inherit) -> None:
        """Send a report to the rules, and wait until its events are committed."""
        await self._ask(TOLD, report)

    def conclude(self, ending: Moved | Raised | Incompatible, draft: Draft | None) -> None:
        """Hand in how the entry ended, and the draft for the next if that ending is committed."""
        self._send(FromStep(self, ending))
        self.close()
        self.draft = draft

    async def give_up(self, reason: Reason) -> None:
        """End the entry from within the step, because today's code cannot run it. This never returns."""
        self.conclude(Incompatible(reason), None)
        await self._require_open()

    def next(self) -> Awaitable["Port | None"]:
        """The port of the next visit, if it follows at once."""
        self.following = self.loop.create_future()
        return self.following

    def answer(self, id_: str, outcome: Operation | Exception | None) -> None:
        for waiter in self._waiters.pop(id_, ()):
            self.activity += 1
            if waiter.done():
                continue
            if isinstance(outcome, Exception):
                waiter.set_exception(outcome)
            else:
                waiter.set_result(outcome)

    def close(self) -> None:
        self.closed, self.task = True, None
        self.first_of_call.clear()  # Its tasks lead back here, and a cycle would be left to the collector.
        if self.backlog:
            self.backlog.close()
        while self._waiters:
            for waiter in self._waiters.popitem()[1]:
                waiter.cancel()

    # The store

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Count as a call in flight, so that a wait beside it does not close the entry."""
        self.change_busy(1)
        try:
            yield
        finally:
            self.change_busy(-1)

    def change_busy(self, by: int) -> None:
        self.busy += by
        self.activity += 1
        if by < 0 and not self.closed:
            self._send(TICK)

    async def use_store(self, verb: Callable[[Store], Awaitable[T]]) -> T:
        """Use the store, retrying until it works, so that a storage fault never fails the step."""
        await self._require_open()
        with self.working():
            return await patiently(lambda: verb(self.services.store))

    def pack(self, data: bytes) -> Raw:
        return blobs.pack(data, self.blobs)

    async def unpack(self, value: Raw | bytes) -> bytes:
        data = bytes(value)
        if not blobs.refers(data):
            return data
        return await self.use_store(lambda store: reading.unpack(store, data, self.blobs))

    async def _ask_in_turn(self, ask: Ask, limit: Limit) -> Any:
        await self._require_open()
        backlog = self.backlog = self.backlog or Backlog()
        try:
            if turn := backlog.join(ask.intent.id, limit):
                with branches.blocked():
                    await turn
            return await self._ask(ask.intent.id, ask)
        finally:
            backlog.leave(ask.intent.id, limit)

    async def _ask(self, id_: str, content: Ask | Fitted | Inherit) -> Any:
        await self._require_open()
        waiter = self.loop.create_future()
        self._waiters.setdefault(id_, []).append(waiter)
        self._post(content)
        if branches.work.get() is None:
            return await waiter
        with branches.blocked():
            return await waiter

    async def _require_open(self) -> None:
        if self.closed:
            await asyncio.sleep(0)  # So that a loop which swallows this cannot freeze the host.
            raise asyncio.CancelledError("this entry of the step is over")

    def _post(self, content: Ask | Dropped | Fitted | Inherit) -> None:
        self.activity += 1
        self._send(FromStep(self, content))
