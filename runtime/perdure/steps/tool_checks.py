"""Checking that a step's tool is the one that its recorded calls were made with.

Calls are matched by the tool's name and their arguments. A deploy can change the tool behind a name,
and a factory can make many tools of one name.
"""

import asyncio
import inspect

from perdure.agents import fitting, toolbox
from perdure.agents.toolbox import ToolCode
from perdure.core.operations import Reason
from perdure.errors import InvalidValue
from perdure.steps.port import Port
from perdure.values import blobs


async def park_if_changed(port: Port, code: ToolCode) -> None:
    """Park the run if a deploy has changed the tool so that an unfinished call of it could not be made.

    The entry is ended here and not by an exception, which the step might take for a bad argument.
    """
    run = port.run
    for op in run.unfinished():
        given_up = op.id in run.dropped or op.id in run.waived
        if op.intent.name == code.name and op.status == "pending" and not (given_up or op.intent.step_only):
            why = fitting.objection(code, blobs.unpack(op.arguments, port.blobs))
            if why and not port.closed:
                await port.give_up(fitting.mismatch(op, why, may_give_up=True).reason)


async def park_if_swapped(port: Port, code: ToolCode, id_: str, digest: str) -> None:
    """Park the run if equal calls of one factory's tools come in another order than before.

    Only their order tells them apart, so one tool would write twice and another never. A changed closure
    proves nothing alone, since it may hold a renewed token. The tool that made the write must turn up too.
    """
    op = port.run.journal.get(id_)
    taken = None if op and op.final else port.answered_for.get((code.name, digest, code.captured))
    if op and op.intent.captured not in (None, code.captured) and id_ not in port.run.waived:
        port.answered_for[code.name, digest, op.intent.captured] = op
        if not op.final and toolbox.made_by_a_sibling(op.intent, code):
            taken = op
    if taken and not port.closed:
        message = (
            f"Step {port.run.step!r} has diverged. It asks for {taken.intent} from several tools of that"
            " name, in another order than before, so one would be taken for another. Restore the order and"
            " redrive. For new runs, give each tool its own name=."
        )
        await port.give_up(Reason("diverged", message))


def require_distinct(port: Port, code: ToolCode, digest: str, key: str | None) -> None:
    """Calls are matched by name, so refuse two tools of one name whose calls could be confused."""
    first = port.first_of_name.setdefault(code.name, code)
    if first is not code and _body(first) != _body(code):
        raise InvalidValue(
            f"Agent {port.run.agent!r} calls two tools named {code.name!r}. Rename one, with @tool(name=...)."
        )
    if code.effect == "read":
        return
    task = asyncio.current_task(port.loop)
    twin, its_task = port.first_of_call.setdefault((code.name, key or digest), (code, task))
    if twin is code or (key is None and its_task is task) or _closure(twin) == _closure(code):
        return
    if key is not None:
        raise InvalidValue(
            f"Two tools named {code.name!r} are called with the key {key!r}, so the second would get the"
            " first one's outcome and never run. Give each its own name=, or its own key."
        )
    raise InvalidValue(
        f"Two tools named {code.name!r} are called at once with equal arguments, and after a crash"
        " one could be taken for the other. Give each its own name=."
    )


def _body(code: ToolCode) -> object:
    """What tells tools of one name apart: a function's code, or the bound method or object itself."""
    function = code.bare or code.function.function
    return function.__code__ if inspect.isfunction(function) else function


def _closure(code: ToolCode) -> list[object]:
    return list(getattr(code.function.function, "__closure__", None) or ())
