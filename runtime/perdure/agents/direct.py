"""What it means to await a tool directly, in a step, in another tool and outside a run."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any, cast

from perdure.agents.running import calling
from perdure.agents.toolbox import ToolCode


async def call_unrecorded(code: ToolCode, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Where no step can record a call, only a read that needs no approval may simply run."""
    outer = calling.get()
    if code.effect != "read" or code.approval:
        raise RuntimeError(_refusal(code, in_tool=outer is not None))
    if code.function.takes_call and outer is None:
        raise RuntimeError(
            f"{code.name} takes a Call, which only a run can give it. Await it in a workflow or a step."
        )
    given = cast(Any, outer), code.signature.bind(args, kwargs)
    if code.function.is_async:
        return await code.function(*given)
    value = await asyncio.to_thread(code.function, *given)
    return await value if inspect.isawaitable(value) else value


def _refusal(code: ToolCode, *, in_tool: bool) -> str:
    what = f"{code.name} {'needs approval' if code.effect == 'read' else 'is a write'}"
    if in_tool:
        return (
            f"{what}, so another tool cannot call it: a retry of the outer call would repeat it."
            " Make the outer function a @workflow, and each of its calls is recorded."
        )
    return (
        f"{what}, and this code is outside any run, or on a thread, where nothing would record it. Await it"
        f" in a workflow or a step. To run the bare function, as in a unit test, call {code.name}.function."
    )
