"""The tools that every agent shares. Each makes one write to the journal, which is the runtime's `deps`."""

import asyncio
import random
import zlib

from perdure import Backoff, Call, Limit, NotApplied, Retry, current_call
from soak.jobs import LIMIT
from soak.journal import receipt
from support.runs import tool_of

ROLE = "finance"


async def travel():
    """Time for a kill to land before the write does, or after."""
    await asyncio.sleep(random.uniform(0, 0.1))


async def _write(tool_name, what):
    call = current_call()
    with call.deps.during(tool_name, what):
        await travel()
        call.deps.write(what, call.idempotency_key)
        await travel()
    if call.attempt == 1 and zlib.crc32(what.encode()) % 16 == 0:
        raise ConnectionResetError("The answer was lost.")
    return receipt(what)


async def send(what: str) -> str:
    """A write that can be found and undone."""
    return await _write("send", what)


async def send_limited(what: str) -> str:
    """The same, under a limit that all workers share."""
    return await _write("send_limited", what)


async def pay(what: str) -> str:
    """The same, once it has been approved."""
    return await _write("pay", what)


async def send_blind(what: str) -> str:
    """A write that can be neither found nor undone, so a kill can park its run."""
    return await _write("send_blind", what)


async def refund(what: str) -> str:
    """A write that is made once, however many runs ask for it."""
    return await _write("refund", what)


async def find(call: Call, what: str) -> str:
    call.deps.note("looked", what)
    if found := call.deps.find(call.idempotency_key):
        return found
    raise NotApplied


async def undo(call: Call, result, what: str) -> str:
    with call.deps.during("undo", what):
        await travel()
        call.deps.undo(what, call.idempotency_key)
        await travel()
    return receipt(what)


FUNCTIONS = [send, send_limited, pay, send_blind, refund]

_FINDABLE = {
    "reconcile": find,
    "settle": 0.05,
    "timeout": 0.5,
    "retry": Retry(1000, backoff=Backoff(factor=1)),
}
"""On a busy machine a call can time out before it has begun. That is a clean failure, and is tried again."""
_UNDOABLE = _FINDABLE | {"compensate": undo}
OPTIONS = {
    "send": _UNDOABLE,
    "send_limited": _UNDOABLE | {"limit": Limit(concurrent=LIMIT, shared="provider", fair_by="pair")},
    "pay": _UNDOABLE | {"approval": True, "approvers": ROLE},
    "send_blind": {},
    "refund": _FINDABLE | {"once": lambda what: what},
}
"""As an adapter's `tools=` takes them."""


TOOLS = {function.__name__: tool_of(function, **OPTIONS[function.__name__]) for function in FUNCTIONS}
