"""Whether a runtime and its database are doing their work, for a probe."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct

from perdure.client.schedules import DAMAGED
from perdure.core.operations import Reason
from perdure.engine.engine import Engine
from perdure.errors import StorageError
from perdure.upkeep import encryption
from perdure.values.text import printable

PATIENCE_SECONDS = 1.5
NO_WORKER_SECONDS = 30.0
"""How long work may be due before a missing worker is reported: enough for one to be restarted."""


class Health(Struct, frozen=True):
    """What `Runtime.health` found. It prints as one line for each problem."""

    problems: list[Reason]
    """Each has a `code`, such as `"no_worker"`, and a `message` that says what is wrong."""

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __str__(self) -> str:
        return "\n".join(printable(problem.message) for problem in self.problems) or "Healthy."


async def _writing(engine: Engine) -> list[Reason]:
    await engine.store.probe()
    return []


async def _work(engine: Engine) -> list[Reason]:
    found = await engine.store.neglect(engine.clock.now() - NO_WORKER_SECONDS)
    messages = {
        "no_worker": [
            f"Agent {agent!r} has work to do, and no worker. Start one." for agent in found.overdue
        ],
        "notice_stuck": [
            f"The notice {run_id!r} has {'failed' if status == 'failed' else 'parked'}, so perhaps nobody has"
            " been told. Explain that run, then redrive or delete it."
            for run_id, status in found.notices
        ],
        "schedule_blocked": [
            f"Schedule {id_!r} is held up by the parked run {run_id!r}."
            " Explain that run to see how to continue it, or cancel it."
            for id_, run_id in found.blocked
        ],
        "schedule_damaged": [f"Schedule {id_!r} starts no runs. {DAMAGED}" for id_ in found.damaged],
    }
    problems = [Reason(code, message) for code, each in messages.items() for message in each]
    return problems + await _encryption(engine)


async def _encryption(engine: Engine) -> list[Reason]:
    """A rotation that is under way is no problem, or it would fail every worker's probe."""
    return [found for found in await encryption.shortfalls(engine.store) if found is encryption.PLAIN]


_CHECKS: list[tuple[Callable[[Engine], Coroutine[Any, Any, list[Reason]]], str, str]] = [
    (_writing, "unwritable", "The database cannot be written."),
    (_work, "unreadable", "The database cannot be read."),
]
"""They run side by side. Each has the code and the message to report if it fails or takes too long."""


async def health(engine: Engine | None) -> Health:
    if engine is None or engine.here().closing:
        return Health([Reason("stopped", "This runtime takes no work: it is not open, or is closing.")])
    engine.require_own_loop()
    tasks = [asyncio.create_task(check(engine)) for check, _, _ in _CHECKS]
    try:
        # Not a timeout around them, which would have to wait for a stalled call to be cancelled.
        await asyncio.wait(tasks, timeout=PATIENCE_SECONDS)
    finally:
        for task in tasks:
            task.cancel()
    problems = []
    for task, (_, code, message) in zip(tasks, _CHECKS, strict=True):
        if not task.done():
            why = f"No answer came in {PATIENCE_SECONDS} s. Look for a lock, or a stalled disk or server."
            problems.append(Reason(code, f"{message} {why}"))
        elif error := task.exception():
            why = str(error) if isinstance(error, StorageError) else repr(error)
            problems.append(Reason(code, f"{message} {why}"))
        else:
            problems += task.result()
    if fault := engine.fault:
        problems.append(Reason("stopped", f"This runtime has stopped taking work. {fault}"))
    return Health(problems)
