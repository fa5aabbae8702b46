"""The commands that change a run's course."""

from typing import Annotated

import msgspec
import typer

from perdure import Budget, Conflict, Effect, InvalidValue, Run, Status
from perdure.cli import inputs, output, wording
from perdure.cli.app import Database, Json, RunId, client, command, opened
from perdure.cli.exits import Code
from perdure.cli.options import By, Cost, Deadline, Steps, Tokens, ToolCalls, limited, person
from perdure.cli.output import Column
from perdure.cli.reporting import commanding, report
from perdure.frontend import standing

Payload = Annotated[str, typer.Argument(metavar="JSON", help="JSON, @file, or - for standard input.")]


@command("Steer")
async def send(
    run_id: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    payload: Payload = "null",
    message_id: Annotated[
        str | None, typer.Option(metavar="ID", help="A second signal with this id is dropped.")
    ] = None,
    by: By = None,
    db: Database = "",
) -> None:
    """Send a run a signal: a named message that its code waits for."""
    value = inputs.value(payload, "The payload")
    async with commanding(db, run_id, "Sent.") as run:
        await run.send(name, value, message_id, by=person(by))


@command("Steer")
async def pause(run_id: RunId, by: By = None, db: Database = "") -> None:
    """Let a run start no new call or step until `perdure resume`."""
    async with commanding(db, run_id, "Paused.") as run:
        await run.pause(by=person(by))


@command("Steer")
async def resume(run_id: RunId, by: By = None, db: Database = "") -> None:
    """Let a paused run go on."""
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        if (status := (await run.snapshot()).status).ended:
            raise Conflict(f"Run {run_id!r} has ended, so it cannot be resumed. Its status is {status}.")
        await run.resume(by=person(by))
        await report(db, runtime, run, "Resumed." if status == Status.PAUSED else "Not paused.")


@command("Steer")
async def cancel(
    run_id: RunId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")] = None,
    by: By = None,
    db: Database = "",
) -> None:
    """End a run and its children.

    Writes in flight finish. Nothing is undone: `perdure rollback` does that.
    """
    async with commanding(db, run_id, "Cancelled.") as run:
        if (status := (await run.snapshot()).status) in (Status.COMPLETED, Status.FAILED):
            raise Conflict(f"Run {run_id!r} {standing(status)}, so it cannot be cancelled.")
        await run.cancel(reason, by=person(by))


@command("Steer")
async def steer(
    run_id: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to say, as the user.")],
    message_id: Annotated[
        str | None, typer.Option(metavar="ID", help="A second message with this id is dropped.")
    ] = None,
    by: By = None,
    db: Database = "",
) -> None:
    """Send a user's message to a run's model, which sees it in its next request.

    Writes that have not been sent, and requests for approval, are withdrawn.
    """
    async with commanding(db, run_id, "Sent.") as run:
        await run.steer(text, message_id, by=person(by))


@command("Steer")
async def interrupt(run_id: RunId, payload: Payload = "null", by: By = None, db: Database = "") -> None:
    """Stop a run's current step, and let its agent decide what comes next.

    The agent's on_interrupt hook is given the JSON. If it has no such hook, the run pauses.
    """
    value = inputs.value(payload, "The payload")
    async with commanding(db, run_id, "Interrupted.") as run:
        await run.interrupt(value, by=person(by))


@command("Steer")
async def redrive(
    run_id: RunId,
    accept_divergence: Annotated[
        bool,
        typer.Option("--accept-divergence", help="Let the step make writes that differ from those recorded."),
    ] = False,
    by: By = None,
    db: Database = "",
) -> None:
    """Continue a run that has failed or needs attention.

    Fix the cause first: `perdure explain RUN` says what it is. Calls that succeeded do not run again.
    """
    async with commanding(db, run_id, "Redriven.") as run:
        await run.redrive(accept_divergence=accept_divergence, by=person(by))


@command("Steer")
async def budget(
    run_id: RunId,
    steps: Steps = None,
    tool_calls: ToolCalls = None,
    tokens: Tokens = None,
    cost_usd: Cost = None,
    deadline: Deadline = None,
    clear: Annotated[bool, typer.Option("--clear", help="Drop the limits that are not given.")] = False,
    by: By = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """Show a run's budget, or change some of its limits."""
    amounts = {"steps": steps, "tool_calls": tool_calls, "tokens": tokens, "cost_usd": cost_usd}
    if clear or limited(None, deadline, **amounts):
        if json:
            raise InvalidValue("--json is for showing a budget. Leave it out to change one.")
        async with commanding(db, run_id, "The budget is set.") as run:
            kept = None if clear else await run.budget()
            await run.set_budget(limited(kept, deadline, **amounts), by=person(by))
        return None
    async with opened(db, run_id) as run:
        limits, usage = await run.budget(), await run.usage()
    if json:
        return output.data({"budget": output.members(limits), "usage": output.members(usage)})
    return output.table(
        [Column("Option"), Column("Limit"), Column("Spent")],
        (
            [f"--{name.replace('_', '-')}", "none" if limit is None else limit, getattr(usage, name, None)]
            for name, limit in msgspec.structs.asdict(limits or Budget()).items()
        ),
    )


@command("Steer")
async def fork(
    run_id: RunId,
    checkpoint: Annotated[
        int, typer.Argument(metavar="CHECKPOINT", help="Its number, from `perdure checkpoints`.")
    ],
    state: Annotated[str | None, typer.Option(metavar="JSON", help="Start from this state instead.")] = None,
    new_id: Annotated[str | None, typer.Option("--id", metavar="RUN", help="The new run's id.")] = None,
    repeat_effects: Annotated[
        bool, typer.Option("--repeat-effects", help="Make later writes again, rather than reuse them.")
    ] = False,
    by: By = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """Start a new run from one of a run's checkpoints.

    The original is not changed. Where the new run asks for a write that the original has made, it gets the
    recorded result and sends nothing.
    """
    changed = None if state is None else inputs.record(state, "--state")
    async with client(db) as runtime:
        run = await (await runtime.get(run_id)).fork(
            checkpoint,
            state=changed,
            run_id=new_id,
            effects="repeat" if repeat_effects else "reuse",
            by=person(by),
        )
        if json:
            output.data(await run.snapshot())
        else:
            await report(db, runtime, run, f"Forked as {run.id}.")


@command("Steer")
async def rollback(
    run_id: RunId,
    to: Annotated[
        int | None, typer.Option(metavar="CHECKPOINT", help="Undo only the writes made after this one.")
    ] = None,
    by: By = None,
    db: Database = "",
) -> int:
    """Undo a run's writes, newest first.

    Each is undone by its tool's compensate function. A write whose tool has none stays, and is listed.
    """
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        status = (await run.rollback(to, by=person(by))).status
        unfinished = {Status.RUNNING: "Rolling back.", Status.NEEDS_ATTENTION: "The rollback has stopped."}
        await report(db, runtime, run, unfinished.get(status, "Rolled back."))
        if status not in unfinished:
            for write in await _writes_in_effect(run, to):
                output.remark(f"Not undone: {wording.called(write.tool, write.arguments)}", "yellow")
    return Code.UNFINISHED if status == Status.NEEDS_ATTENTION else Code.OK


async def _writes_in_effect(run: Run, after: int | None) -> list[Effect]:
    """Those made after a checkpoint that a rollback has passed over, as it does one with no compensation."""
    earlier = {id_ for each in await run.checkpoints() if each.id <= (after or 0) for id_ in each.effect_ids}
    confirmed = (await run.explain()).confirmed_effects
    return [write for write in confirmed if write.status == "succeeded" and write.id not in earlier]
