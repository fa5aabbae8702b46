"""The concurrent branches of a step: how their operations are told apart, and whether they are still working.

All of it lives in context variables, so a task inherits it from the one that started it.
"""

import asyncio
import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field


@dataclass
class Part:
    """A piece of a step that counts its operations for itself, from zero each time that it is entered."""

    name: str
    outer: "Part | None" = None
    counts: dict[object, int] = field(default_factory=dict)
    operations: set[str] = field(default_factory=set)
    """The ids of those that it, or a part within it, has waited for."""
    took_context: bool = False


@dataclass
class _Work:
    """A branch that has said that it is working."""

    change_busy: Callable[[int], None]
    blocked: int = 0
    done: bool = False


part: contextvars.ContextVar[Part | None] = contextvars.ContextVar("part", default=None)
_mark = contextvars.ContextVar[tuple[Callable[[], object], str]]("mark", default=(lambda: None, ""))
"""A weak reference to a task that the step started, and the first operation that the task asked for."""
work: contextvars.ContextVar[_Work | None] = contextvars.ContextVar("work", default=None)


def name() -> str:
    """What the current branch is known by: the id of its first operation. The step's own task has none."""
    return _mark.get()[1]


def note_operation(id_: str, task: object, step_task: object) -> None:
    if task is not step_task and _mark.get()[0]() is not task:
        _mark.set((weakref.ref(task), id_))
    within = part.get()
    while within:
        within.operations.add(id_)
        within = within.outer


@contextlib.contextmanager
def in_part(name: str) -> Iterator[Part]:
    outer = part.get()
    part_token = part.set(entered := Part(f"{outer.name}/{name}" if outer else name, outer))
    mark_token = _mark.set((weakref.ref(asyncio.current_task()), ""))
    try:
        yield entered
    finally:
        _mark.reset(mark_token)
        part.reset(part_token)


@contextlib.contextmanager
def working(change_busy: Callable[[int], None]) -> Iterator[None]:
    with blocked():  # While the inner block runs, it counts as working in place of the outer one.
        token = work.set(branch := _Work(change_busy))
        change_busy(1)
        try:
            yield
        finally:
            work.reset(token)
            branch.done = True
            if not branch.blocked:
                change_busy(-1)


@contextlib.contextmanager
def blocked() -> Iterator[None]:
    """The current branch waits for something, and so is not working."""
    if (branch := work.get()) is None:
        yield
        return
    branch.blocked += 1
    if branch.blocked == 1 and not branch.done:
        branch.change_busy(-1)
    try:
        yield
    finally:
        branch.blocked -= 1
        if not (branch.blocked or branch.done):
            branch.change_busy(1)
