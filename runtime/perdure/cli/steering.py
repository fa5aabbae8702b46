"""The commands that change a run. Each is on disk when it returns, whether or not a worker is up."""

import contextlib
import getpass
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
import typer

from perdure import Budget, Conflict, Effect, InvalidValue, NotFound, Run, Runtime, Status
from perdure.cli import advice, answers, inputs, output, wording
from perdure.cli.app import Database, Json, RunId, client, command, opened
from perdure.cli.exits import Code
from perdure.cli.output import Column

SETTLE_SECONDS = 2.0
"""How long a command waits to see what a worker makes of it."""

By = Annotated[
    str | None,
    typer.Option(envvar="PERDURE_BY", metavar="NAME", help="Who, for the record. By default, your login."),
]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you have. It can be repeated.")
]
RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="The request's id, from `pending`.")]
Payload = Annotated[str, typer.Argument(metavar="JSON", help="JSON, @file, or - for standard input.")]
Steps = Annotated[int | None, typer.Option(min=0, metavar="N", help="The most steps to take.")]
ToolCalls = Annotated[int | None, typer.Option(min=0, metavar="N", help="The most calls to make.")]
Tokens = Annotated[int | None, typer.Option(min=0, metavar="N", help="The most tokens to spend.")]
Cost = Annotated[float | None, typer.Option(min=0, metavar="DOLLARS", help="The most dollars to spend.")]
Deadline = Annotated[str | None, typer.Option(metavar="WHEN", help="A duration such as 2h, or a time.")]


def person(by: str | None) -> str | None:
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return by or getpass.getuser()
    return None


def limited(budget: Budget | None, deadline: str | None, **amounts: float | None) -> Budget | None:
    """`budget`, with the limits that were given in place of its own."""
    limits: dict[str, Any] = {name: amount for name, amount in amounts.items() if amount is not None}
    if deadline is not None:
        limits["deadline"] = inputs.deadline(deadline)
    try:
        return Budget(**msgspec.structs.asdict(budget or Budget()) | limits) if limits else budget
    except ValueError as error:
        raise InvalidValue(str(error)) from None


@contextlib.asynccontextmanager
async def _steering(db: str, run_id: str, done: str) -> AsyncIterator[Run]:
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        before = await run.snapshot()
        yield run
        await _report(db, runtime, run, done, before.seq)


async def _report(db: str, runtime: Runtime, run: Run, done: str, since: int | None = None) -> None:
    """Say what came of a command that was given after the event `since`, and what the run needs now."""
    now = await run.snapshot()
    served = any(now.agent in worker.agents for worker in await runtime.workers())
    if served:
        with contextlib.suppress(TimeoutError):
            await run.wait_idle(SETTLE_SECONDS)
        now = await run.snapshot()
    elif not (now.status.ended or now.status in (Status.PAUSED, Status.NEEDS_ATTENTION)):
        output.say(done)
        why = f"no worker for agent {now.agent!r} is up"
        return output.remark(f"The command is stored, but {why}. Run {run.id} goes on when one is.", "yellow")
    output.say(f"{done} Run {run.id} is {now.status}.")
    async for event in run.events(now.seq if since is None else since):
        if event.kind == "signal.rejected":
            output.remark(f"The run rejected a signal. {event.data['error']}", "red")
    if now.reason and now.status not in (Status.COMPLETED, Status.PAUSED):
        if now.status != Status.CANCELLED:
            output.remark(wording.reworded(now.reason.message), "yellow")
        await advice.suggest(db, runtime, run)
    return None


@command("Steer")
async def approve(
    run_id: RunId,
    request_id: RequestId,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Change some of the call's arguments.")
    ] = None,
    note: Note = None,
    by: By = None,
    roles: Roles = None,
    db: Database = "",
) -> None:
    """Let a call go out."""
    edits = None if arguments is None else inputs.record(arguments, "--arguments")
    async with _steering(db, run_id, "Approved.") as run:
        await run.approve(request_id, by=person(by), note=note, arguments=edits, roles=roles or ())


@command("Steer")
async def deny(
    run_id: RunId,
    request_id: RequestId,
    note: Note = None,
    by: By = None,
    roles: Roles = None,
    db: Database = "",
) -> None:
    """Refuse a call."""
    async with _steering(db, run_id, "Denied.") as run:
        await run.deny(request_id, by=person(by), note=note, roles=roles or ())


@command("Steer")
async def revoke(
    run_id: RunId,
    request_id: RequestId,
    note: Note = None,
    by: By = None,
    roles: Roles = None,
    db: Database = "",
) -> None:
    """Take back an approval whose call has not gone out."""
    async with _steering(db, run_id, "Revoked.") as run:
        await run.revoke(request_id, by=person(by), note=note, roles=roles or ())


@command("Steer")
async def answer(
    run_id: RunId,
    request_id: RequestId,
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="Text, JSON, @file, or - for standard input.")
    ],
    by: By = None,
    roles: Roles = None,
    db: Database = "",
) -> None:
    """Answer a run's question."""
    async with _steering(db, run_id, "Answered.") as run:
        schemas = [request.schema for request in await run.pending() if request.id == request_id]
        # With no open question to go by, take anything, so that the refusal is about the request.
        schema = schemas[0] if schemas else {"type": "string"}
        await run.answer(request_id, answers.given(value, schema), by=person(by), roles=roles or ())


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
    """Send a signal to a run."""
    value = inputs.value(payload, "The payload")
    async with _steering(db, run_id, "Sent.") as run:
        await run.send(name, value, message_id, by=person(by))


@command("Steer")
async def resolve(
    run_id: RunId,
    effect_id: Annotated[str, typer.Argument(metavar="EFFECT", help="The effect's id, or its start.")],
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="It happened, and this is what the tool would return.")
    ] = None,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not happen: run it again, with the same key.")
    ] = False,
    attempt: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The attempt that you looked into. A later one is an error."),
    ] = None,
    by: By = None,
    db: Database = "",
) -> None:
    """Say whether a write of unknown outcome happened."""
    if (result is not None) == not_applied:
        raise InvalidValue("Give either --result JSON if the call happened, or --not-applied if it did not.")
    verdict = {"applied": False} if result is None else {"result": inputs.value(result, "--result")}
    async with _steering(db, run_id, "Resolved.") as run:
        found = [effect.id for effect in await run.effects() if effect_id and effect.id.startswith(effect_id)]
        if not found:
            raise NotFound(f"Run {run_id!r} has no effect {effect_id!r}. See `perdure effects` for its ids.")
        if len(found) > 1:
            raise InvalidValue(f"{len(found)} effects start with {effect_id!r}. Give more of the id.")
        await run.resolve(found[0], attempt=attempt, by=person(by), **verdict)


@command("Steer")
async def pause(run_id: RunId, by: By = None, db: Database = "") -> None:
    """Start no new call or step until `resume`."""
    async with _steering(db, run_id, "Paused.") as run:
        await run.pause(by=person(by))


@command("Steer")
async def resume(run_id: RunId, by: By = None, db: Database = "") -> None:
    """Let a paused run go on."""
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        if (status := (await run.snapshot()).status).ended:
            raise Conflict(f"Run {run_id!r} has ended: it is {status}.")
        await run.resume(by=person(by))
        await _report(db, runtime, run, "Resumed." if status == Status.PAUSED else "Not paused.")


@command("Steer")
async def cancel(
    run_id: RunId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")] = None,
    by: By = None,
    db: Database = "",
) -> None:
    """End a run and its children. Writes in flight finish."""
    async with _steering(db, run_id, "Cancelled.") as run:
        if (status := (await run.snapshot()).status) in (Status.COMPLETED, Status.FAILED):
            raise Conflict(f"Run {run_id!r} has ended already: it is {status}.")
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
    """Say something to a run's model, and withdraw the writes that have not gone out."""
    async with _steering(db, run_id, "Sent.") as run:
        await run.steer(text, message_id, by=person(by))


@command("Steer")
async def interrupt(run_id: RunId, payload: Payload = "null", by: By = None, db: Database = "") -> None:
    """Abandon the current step, and go where the agent's on_interrupt says."""
    value = inputs.value(payload, "The payload")
    async with _steering(db, run_id, "Interrupted.") as run:
        await run.interrupt(value, by=person(by))


@command("Steer")
async def redrive(
    run_id: RunId,
    accept_divergence: Annotated[
        bool, typer.Option("--accept-divergence", help="Let the step make other writes than it made before.")
    ] = False,
    by: By = None,
    db: Database = "",
) -> None:
    """Continue a failed or parked run. What succeeded does not run again."""
    async with _steering(db, run_id, "Redriven.") as run:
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
        async with _steering(db, run_id, "The budget is set.") as run:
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
        int, typer.Argument(metavar="CHECKPOINT", help="A checkpoint, from `checkpoints`.")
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
    """Start a new run from a checkpoint, and leave the original as it is."""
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
            await _report(db, runtime, run, f"Forked as {run.id}.")


@command("Steer")
async def rollback(
    run_id: RunId,
    to: Annotated[
        int | None, typer.Option(metavar="CHECKPOINT", help="Undo only the writes made after it.")
    ] = None,
    by: By = None,
    db: Database = "",
) -> int:
    """Undo a run's writes, newest first, with their tools' compensations."""
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        status = (await run.rollback(to, by=person(by))).status
        unfinished = {Status.RUNNING: "Rolling back.", Status.NEEDS_ATTENTION: "The rollback has stopped."}
        await _report(db, runtime, run, unfinished.get(status, "Rolled back."))
        if status not in unfinished:
            for write in await _writes_in_effect(run, to):
                output.remark(f"Not undone: {wording.called(write.tool, write.arguments)}", "yellow")
    return Code.UNFINISHED if status == Status.NEEDS_ATTENTION else Code.OK


async def _writes_in_effect(run: Run, after: int | None) -> list[Effect]:
    """Those made after a checkpoint that a rollback has passed over, as it does one with no compensation."""
    earlier = {id_ for each in await run.checkpoints() if each.id <= (after or 0) for id_ in each.effect_ids}
    confirmed = (await run.explain()).confirmed_effects
    return [write for write in confirmed if write.status == "succeeded" and write.id not in earlier]
