"""Stops a step that has lost a tool's change to `ctx.state`.

A tool that is handed the step's `Context` can change its draft. On re-entry the tool does not run, so
the change is not made. Its outcome therefore notes the parts of the draft that changed while it ran, each
with a digest of what it was before. A part that is still as it was before has lost that change.
"""

import asyncio
import contextlib
import logging

from perdure import Context
from perdure.agents.registry import IncompatibleCode
from perdure.core.timing import CATCH_UP_SECONDS
from perdure.steps import inline
from perdure.values import records
from perdure.values.digest import digest

Digests = dict[str, str]

_LOOKS = 40
_ADVICE = (
    "Have the tool return the value and the step keep it, or declare the tool with durable=False and"
    " make its writes with ctx.call."
)
_log = logging.getLogger("perdure.ai")


def digests(ctx: Context) -> Digests:
    parts = {f"ctx.state.{name}": value for name, value in (records.fields(ctx.state) or {}).items()}
    parts |= {"ctx.goal": ctx.goal, "ctx.plan": ctx.plan, "ctx.scratchpad": ctx.scratchpad}
    parts["ctx.messages"] = inline.log_length(ctx, "messages")
    parts["ctx.observations"] = inline.log_length(ctx, "observations")
    found = {}
    for name, value in parts.items():
        with contextlib.suppress(Exception):  # What cannot be stored is reported at the checkpoint.
            found[name] = digest(value)
    return found


def since(before: Digests, ctx: Context, tool: str) -> Digests:
    """What has changed, as it was `before`."""
    now = digests(ctx)
    if changed := {name: old for name, old in before.items() if now.get(name) != old}:
        _log.warning(
            "%s changed while %s ran. If the tool did that, the run will park if its step is re-entered. %s",
            *(", ".join(changed), tool, _ADVICE),
        )
    return changed


async def require_kept(changed: Digests, ctx: Context, tool: str) -> None:
    """Another task of the step may have made the change. It gets time to make it again."""
    with inline.still_working(ctx):
        for _ in range(_LOOKS):
            now = digests(ctx)
            if not (lost := [name for name, old in changed.items() if now.get(name) == old]):
                return
            await asyncio.sleep(CATCH_UP_SECONDS / _LOOKS)
    raise IncompatibleCode(
        "diverged",
        f"The tool {tool} changed {', '.join(lost)} when it ran. A recorded call does not run again, so that"
        f" change would now be lost. {_ADVICE} To go on without the change, use"
        " redrive(accept_divergence=True).",
    )
