"""An event loop on which time is a number, and on which one seed always gives one schedule."""

import asyncio
import contextlib
import itertools
import selectors
import uuid
from unittest import mock

from anyio._backends._asyncio import CancelScope

from perdure.engine.feed import Watch
from perdure.runner import clockwatch
from perdure_actors import Actor

SECONDS_PER_TURN = 1e-5
MAX_TURNS = 1_500_000


class Spinning(BaseException):
    """The loop has turned far more often than any healthy simulation makes it."""


class _Selector(selectors.SelectSelector):
    """Skips the time that it is asked to wait."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.turns = 0

    def select(self, timeout=None):
        self.now += max(timeout or 0, SECONDS_PER_TURN)
        self.turns += 1
        if self.turns % MAX_TURNS == 0:
            raise Spinning
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._timeline = _Selector()
        super().__init__(self._timeline)
        self.offset = 1_000_000.0
        """What the wall clock is ahead of the loop's. Change it to make the wall clock jump."""

    def time(self):
        return self._timeline.now

    def wall(self):
        return self.time() + self.offset


@contextlib.contextmanager
def repeatable(loop, random):
    """Tie the clocks to the loop, ids to `random`, and the order of sets of objects to their history."""
    serials = itertools.count()

    def serial(self):
        if not hasattr(self, "_serial"):
            self._serial = next(serials)
        return self._serial

    numbered = {}

    def number(self):
        return numbered.setdefault(id(self), (len(numbered), self))[0]

    class Task(asyncio.Task):
        __slots__ = ("_serial",)
        __hash__ = serial

    def mark(services):
        """As in real life, each process keeps its own watch on the system clock."""
        memory = watches.get(services.deps, {"_mark": None, "_process": 0})
        vars(clockwatch).update(memory)
        found = real_mark(services)
        watches[services.deps] = {name: getattr(clockwatch, name) for name in memory}
        return found

    watches, real_mark = {}, clockwatch.mark
    loop.set_task_factory(lambda loop, work, **options: Task(work, loop=loop, **options))
    patches = {
        "time.time": loop.wall,
        "time.monotonic": loop.time,
        "os.urandom": random.randbytes,
        "uuid.uuid4": lambda: uuid.UUID(bytes=random.randbytes(16), version=4),
    }
    with contextlib.ExitStack() as stack:
        for name, replacement in patches.items():
            stack.enter_context(mock.patch(name, replacement))
        stack.enter_context(mock.patch.multiple(clockwatch, mark=mark, _mark=None, _process=0))
        for type_ in (Actor, Watch, CancelScope):
            stack.enter_context(mock.patch.object(type_, "__hash__", number))
        yield
