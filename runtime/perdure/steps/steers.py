"""The step's side of steering. `core/steers.py` has the rules."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass

from perdure.core.live import Ask
from perdure.core.operations import Operation


@dataclass
class _Block:
    has_written: bool = False


_block: contextvars.ContextVar[_Block | None] = contextvars.ContextVar("steerable", default=None)


@contextlib.contextmanager
def steerable() -> Iterator[None]:
    """A steer withdraws this block's calls that need approval, and its writes until one has been made.

    So work that has begun to change the world is not stopped half-way, unless it has to ask a person.
    """
    token = _block.set(_Block())
    try:
        yield
    finally:
        _block.reset(token)


def note_ask(ask: Ask) -> None:
    if (block := _block.get()) and ask.intent.kind in ("effect", "spawn"):
        ask.gives_way = bool(ask.schema) or not (ask.intent.effect == "read" or block.has_written)


def note_answer(op: Operation) -> None:
    if op.possibly_applied and (block := _block.get()):
        block.has_written = True
