"""Finding the tool that made a recorded write, so that no other reconciles it, repeats it or undoes it.

Usually the definition stored with the write identifies the tool (see `toolbox`). If not, the visit is
rehearsed: the step runs against the journal, with nothing sent, until it asks for that write and so names the
tool.
"""

import asyncio
import contextlib
from collections.abc import Collection

import msgspec

from perdure.agents import toolbox
from perdure.agents.registry import IncompatibleCode
from perdure.agents.toolbox import ToolCode
from perdure.core import events as e
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.errors import PerdureError
from perdure.services import Services
from perdure.steps.rehearsal import Enter, Rehearsal, fitted_draft
from perdure.stored import reading
from perdure.stored.ledger import Ledger
from perdure.stored.retry import patiently

REHEARSAL_SECONDS = 30.0


def certain(services: Services, run: RunState, op: Operation) -> ToolCode | None:
    """The write's tool, if its stored definition identifies one without a rehearsal."""
    code = services.registry.code_for(run.agent, run.version)
    return toolbox.maker(op.intent, code.tools if code else ())


def lack(op: Operation) -> tuple[str, str]:
    """The code and the text of the reason why a write's tool was not found."""
    if toolbox.candidates(op.intent):
        return (
            "tool_ambiguous",
            "its step no longer asks for it, so which tool made it is unclear",
        )
    return "tool_missing", "this process defines no tool of that name"


async def in_this_visit(services: Services, enter: Enter, run: RunState, op: Operation) -> ToolCode | None:
    found = await _rehearse(services, enter, msgspec.json.decode(e.encode(run), type=RunState), [op])
    return found.get(op.id) or toolbox.only_candidate(op.intent)


async def in_history(
    services: Services, enter: Enter, run: RunState, ops: Collection[Operation]
) -> dict[str, ToolCode]:
    """The tools of those writes, of any of the run's visits, that can be found."""
    found = {op.id: tool for op in ops if (tool := certain(services, run, op))}
    sought = {op.id: op for op in ops if op.id not in found}
    ledger = Ledger(run.id)

    async def ask_visit() -> None:
        if here := [sought[id_] for id_ in ledger.run.journal if id_ in sought]:
            found.update(await _rehearse(services, enter, ledger.run, here))

    if sought:
        async for page in reading.pages(services.store, run.id):
            for row in page:
                if row.kind in _VISIT_ENDS:
                    await ask_visit()
                ledger.apply(row)
        await ask_visit()
    return {op.id: tool for op in ops if (tool := found.get(op.id) or toolbox.only_candidate(op.intent))}


_VISIT_ENDS = (e.StepCompleted.kind, e.StepAbandoned.kind, e.RollbackCompleted.kind)


async def _rehearse(
    services: Services, enter: Enter, run: RunState, ops: list[Operation]
) -> dict[str, ToolCode]:
    """Enter the step, or the hook or rollback that made these writes, until it has asked for them."""
    found: dict[str, ToolCode] = {}
    stored, _ = await patiently(lambda: reading.document(services.store, run.id, run.base, run.checkpoint))
    passes = [(scope, scope == "on_resume") for scope in dict.fromkeys(op.intent.scope for op in ops)]
    if run.resuming and ("step", False) in passes:  # It may need what `on_resume` did to the state.
        passes.append(("step", True))
    for scope, resuming in passes:
        if not (owed := {op.id for op in ops if op.intent.scope == scope} - found.keys()):
            continue
        with contextlib.suppress(IncompatibleCode, PerdureError, TimeoutError):
            draft, step = fitted_draft(services.registry, run, stored, run.step)
            as_then = msgspec.structs.replace(
                run,
                step=step,
                origin=None,
                hold=None,
                resuming=resuming,
                interrupts=run.interrupts if scope == "on_interrupt" else [],
                rollback=run.rollback if scope == "rollback" else None,
            )
            port = Rehearsal(services, as_then, owed)
            try:
                async with asyncio.timeout(REHEARSAL_SECONDS):
                    await port.play(enter, draft, to_the_end=False)
            finally:
                found |= port.makers
    return found
