"""The options that several commands share for who gives a command, and for a budget."""

import contextlib
import getpass
from typing import Annotated, Any

import msgspec
import typer

from perdure import Budget, InvalidValue
from perdure.cli import inputs

By = Annotated[
    str | None,
    typer.Option(envvar="PERDURE_BY", metavar="NAME", help="Who, for the record. By default, your login."),
]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you have. It can be repeated.")
]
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
