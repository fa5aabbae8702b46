"""The commands with which a person settles what a run waits on them for."""

from typing import Annotated

import typer

from perdure import InvalidValue, NotFound
from perdure.cli import answers, inputs
from perdure.cli.app import Database, RunId, command
from perdure.cli.options import By, Roles, person
from perdure.cli.reporting import commanding

Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="Its id, from `perdure pending`.")]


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
    """Approve a call that waits for a person."""
    edits = None if arguments is None else inputs.record(arguments, "--arguments")
    async with commanding(db, run_id, "Approved.") as run:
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
    """Refuse a call that waits for a person."""
    async with commanding(db, run_id, "Denied.") as run:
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
    """Take back an approval whose call has not been sent."""
    async with commanding(db, run_id, "Revoked.") as run:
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
    async with commanding(db, run_id, "Answered.") as run:
        schemas = [r.schema for r in await run.pending() if r.id == request_id and r.kind == "question"]
        # With no open question to go by, take anything, so that the refusal is about the request.
        schema = schemas[0] if schemas else {"type": "string"}
        await run.answer(request_id, answers.given(value, schema), by=person(by), roles=roles or ())


@command("Steer")
async def resolve(
    run_id: RunId,
    effect_id: Annotated[
        str, typer.Argument(metavar="EFFECT", help="The call's id from `perdure effects`, or its start.")
    ],
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="It happened, and this is what the tool would return.")
    ] = None,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not happen, so send it again.")
    ] = False,
    attempt: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The attempt that you checked. Fails if there is a later one."),
    ] = None,
    by: By = None,
    db: Database = "",
) -> None:
    """Say whether a write happened, when a crash or an error has left that unknown.

    First look for it in the system that it was sent to. Then give --result if it is there, or --not-applied
    if it is not. `perdure explain RUN` prints both commands.
    """
    if (result is not None) == not_applied:
        raise InvalidValue("Give either --result JSON if the call happened, or --not-applied if it did not.")
    verdict = {"applied": False} if result is None else {"result": inputs.value(result, "--result")}
    async with commanding(db, run_id, "Resolved.") as run:
        found = [effect.id for effect in await run.effects() if effect_id and effect.id.startswith(effect_id)]
        if not found:
            raise NotFound(f"Run {run_id!r} has no effect {effect_id!r}. See `perdure effects` for its ids.")
        if len(found) > 1:
            raise InvalidValue(f"{len(found)} effects start with {effect_id!r}. Give more of the id.")
        await run.resolve(found[0], attempt=attempt, by=person(by), **verdict)
