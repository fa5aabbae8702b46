"""Keeping a story for each run that is at work here, and none for any other.

A story is only a cache. When a run wakes, or comes from another process, its story is read
back from the database, and its commits wait in memory until then.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import cast

from perdure import Event, NotFound, Run, Runtime, StorageError
from perdure.otel.story import DUE, ENDS, Span, Story

MAX_WAITING_COMMITS = 50_000
IDLE_SECONDS = 60.0
SETTLE_SECONDS = 5.0

_log = logging.getLogger("perdure.otel")


class Follower:
    """Gives each commit to its run's `Story`, and reports the spans that it ends."""

    def __init__(self, runtime: Runtime, report: Callable[[Span], None], payloads: bool) -> None:
        self._runtime, self._report, self._payloads = runtime, report, payloads
        self._stories: dict[str, tuple[Story, float]] = {}
        self._behind: dict[str, deque[list[Event]]] = {}
        self._waiting = self._dropped = 0
        self._closing = False
        self._tasks: set[asyncio.Task[None]] = set()

    def take(self, events: list[Event]) -> None:
        """Take one commit."""
        run_id = events[0].run_id
        if run_id not in self._behind and self._tell(events):
            return
        if self._waiting >= MAX_WAITING_COMMITS:
            self._dropped += 1
            return
        if run_id not in self._behind:
            self._behind[run_id] = deque()
            self._tasks.add(task := asyncio.create_task(self._catch_up(run_id)))
            task.add_done_callback(self._tasks.discard)
        self._behind[run_id].append(events)
        self._waiting += 1

    def forget_idle(self) -> None:
        """A run can also leave with no event that says so, as when another worker takes it."""
        since = time.monotonic() - IDLE_SECONDS
        self._stories = {run_id: held for run_id, held in self._stories.items() if held[1] > since}
        if self._dropped:
            _log.warning(
                "Spans may be missing: their runs were not read back in time (commits: %d).", self._dropped
            )
            self._dropped = 0

    async def settle(self) -> None:
        """Finish catching up. From now on no story is let go, since it might not be read back in time."""
        self._closing = True
        if self._tasks:
            for task in (await asyncio.wait(self._tasks, timeout=SETTLE_SECONDS))[1]:
                task.cancel()
        self.forget_idle()

    def _tell(self, events: list[Event], story: Story | None = None, *, partly: bool = False) -> bool:
        """Report a commit's spans, unless that takes more of the run's past than is at hand."""
        first, kinds = events[0], {event.kind for event in events}
        if first.seq == 1:
            story, events = Story(first, self._payloads), events[1:]
        elif not story:
            story, _ = self._stories.get(first.run_id, (None, 0))
            if not story or story.seq != first.seq - 1:
                return kinds.isdisjoint(DUE)
            if not (story.whole or partly or kinds.isdisjoint(ENDS)):
                return False
        spans = [span for event in events for span in story.take(event)]
        if story.resting and not self._closing:
            self._stories.pop(first.run_id, None)
        else:
            self._stories[first.run_id] = story, time.monotonic()
        for span in spans:
            self._report(span)
        return True

    async def _catch_up(self, run_id: str) -> None:
        commits = self._behind[run_id]
        try:
            while commits:
                if not self._tell(events := commits[0]):
                    try:
                        story = await self._recall(events)
                    except (NotFound, StorageError, RuntimeError):  # The last is a runtime that has closed.
                        self._dropped += not self._tell(events, partly=True)
                    else:
                        self._tell(events, story)
                commits.popleft()
                self._waiting -= 1
        except Exception:
            _log.exception("Could not report the spans of run %r", run_id)
        finally:
            self._waiting -= len(self._behind.pop(run_id))

    async def _recall(self, events: list[Event]) -> Story:
        """The story up to this commit: of the current visit only, unless the commit ends the run."""
        run, last = await self._runtime.get(events[0].run_id), events[0].seq - 1
        story = Story(await _first(run), self._payloads)
        if all(event.kind not in ENDS for event in events) and (end := await _last_visit_end(run, last)):
            story.skip_to(end)
        async with contextlib.aclosing(_events(run, story.seq)) as past:
            while story.seq < last:
                story.take(await anext(past))
        return story


async def _first(run: Run) -> Event:
    async with contextlib.aclosing(_events(run, 0)) as events:
        return await anext(events)


async def _last_visit_end(run: Run, last: int) -> Event | None:
    """Looks back in widening windows, so that the cost follows the visit and not the history.

    The end of a rollback will not do, since it does not say whether the run had ended.
    """
    width = 64
    while last > 1:
        after, found = max(last - width, 1), None
        async with contextlib.aclosing(_events(run, after)) as events:
            for _ in range(last - after):
                event = await anext(events)
                found = event if event.kind in ("step.completed", "step.abandoned") else found
        if found:
            return found
        last, width = after, width * 4
    return None


def _events(run: Run, after: int) -> AsyncGenerator[Event, None]:
    return cast("AsyncGenerator[Event, None]", run.events(after))
