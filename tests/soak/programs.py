"""The agents that are written on Perdure alone: four that do a job, a schedule's and the notifier."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from perdure import Agent, ApprovalDenied, Done, Limit, Notice, ToolFailed, current_context, workflow
from soak.jobs import job_of_prompt
from soak.journal import receipt
from soak.tools import TOOLS


async def _make(write):
    try:
        result = await TOOLS[write.tool](write.what)
    except ApprovalDenied:
        return
    except ToolFailed as error:
        if error.type != "AlreadyMade":  # The run that made this refund has been pruned or erased.
            raise
        return
    assert result == receipt(write.what), f"{write} was answered with {result!r}"


async def _take_turn(prompt, turn):
    await asyncio.gather(*map(_make, job_of_prompt(prompt).turns[turn]))


async def _take_all_turns(prompt: str) -> None:
    for turn in range(len(job_of_prompt(prompt).turns)):
        await _take_turn(prompt, turn)


@dataclass
class Progress:
    prompt: str
    turn: int = 0


steps = Agent("steps", Progress)


@steps.step
async def take_turn(ctx):
    await _take_turn(ctx.state.prompt, ctx.state.turn)
    if ctx.state.turn == len(job_of_prompt(ctx.state.prompt).turns) - 1:
        return Done()
    ctx.state.turn += 1
    return take_turn


plain = workflow(name="workflow")(_take_all_turns)
queued = workflow(name="queued", queue=Limit(concurrent=1, shared="pairs", each="pair"))(_take_all_turns)


@workflow
async def child(prompt: str, turn: int) -> None:
    await _take_turn(prompt, turn)


@workflow
async def family(prompt: str) -> None:
    await asyncio.gather(*(child(prompt, turn) for turn in range(len(job_of_prompt(prompt).turns))))


def tick_write(moment):
    return f"tick {int(moment.timestamp())}"


@workflow
async def tick() -> None:
    await TOOLS["send"](tick_write(datetime.fromisoformat(current_context().tags["scheduled_at"])))


@workflow
async def notifier(notice: Notice) -> None:
    """A request is announced once. A run can park again and again, so each such notice has its own name."""
    name = notice.request.id if notice.request else current_context().run_id
    await TOOLS["send"](f"notice {notice.kind} {notice.run_id} {name}")


AGENTS = [steps, plain, queued, family, child, tick]
