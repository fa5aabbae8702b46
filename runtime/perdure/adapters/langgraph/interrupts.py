"""Whether a tool that has called `interrupt()` can run again from its top without repeating a write."""

import dis
from types import FrameType

from langchain_core.tools import BaseTool
from langgraph.types import interrupt

from perdure.adapters.langgraph import internals

_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_OTHER_WORK = (
    *("GET_AWAITABLE", "FOR_ITER", "GET_ANEXT", "BEFORE_WITH", "IMPORT_NAME"),
    *("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_SUBSCR"),
)


class InterruptedWrite(Exception):
    """A write has called `interrupt()`, and may have changed something first."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} ran other code before it called interrupt(), and would run that again with the answer."
            f" If that code changes nothing, say so with Durability(asks_first=[{name!r}]). Otherwise call"
            " interrupt() first, or in a tool of its own."
        )


def came_first(tool: BaseTool, stop: BaseException) -> bool:
    """Whether the tool's own function raised this by `interrupt()`, and can have called nothing else."""
    own = [getattr(function, "__code__", None) for function in internals.methods_of(tool)]
    trace = stop.__traceback__
    while trace and trace.tb_frame.f_code not in own:
        trace = trace.tb_next
    if not (trace and trace.tb_next and trace.tb_next.tb_frame.f_code is interrupt.__code__):
        return False
    return _only_interrupts(trace.tb_frame, trace.tb_lasti)


def _only_interrupts(frame: FrameType, stopped_at: int) -> bool:
    bytecode = dis.Bytecode(frame.f_code)
    steps = {step.offset: step for step in bytecode}
    before = [step for step in steps.values() if step.offset <= stopped_at]
    in_loop = any(
        step.opcode in dis.hasjrel and step.argval <= stopped_at < step.offset for step in steps.values()
    )
    in_try = any(
        entry.start <= stopped_at < entry.end and steps[entry.target].opname == "PUSH_EXC_INFO"
        for entry in vars(bytecode)["exception_entries"]
    )
    if in_loop or in_try or any(step.opname in _OTHER_WORK for step in before):
        return False
    calls = sum(step.opname in _CALLS for step in before)
    loads = (step.argval for step in before if step.opname == "LOAD_GLOBAL")
    return calls == sum(frame.f_globals.get(name) is interrupt for name in loads)
