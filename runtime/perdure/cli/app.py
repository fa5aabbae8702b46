"""What all commands share: their registry, their common options, and the way to the database."""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Annotated, Any, ParamSpec

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from perdure import InvalidValue, Run, Runtime
from perdure.cli import output
from perdure.frontend import shown

P = ParamSpec("P")
Command = Callable[P, Coroutine[Any, Any, int | None]]

GROUPS = {
    "Run": "Run agents",
    "Read": "Look at runs",
    "Steer": "Change a run",
    "Maintain": "Look after the database",
}
"""The headings in the help."""
_NO_OPTION = re.compile(r"-[\d.]|-+\s")
"""How a negative number starts, or text that begins with a dash."""
_ONCE = {"--agent", "--version", "--parent", "--forked-from", "--input", "--arguments", "--state", "--result"}
"""Filters and data. For a setting, such as --db or --limit, a later value overrides an earlier one."""


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for group, heading in GROUPS.items():
            members = {name: c for name, c in self.commands.items() if vars(c)["rich_help_panel"] == group}
            with formatter.section(heading):
                summaries = {name: (c.help or "").partition("\n")[0] for name, c in members.items()}
                formatter.write_dl([(f"{name:<11}", summary) for name, summary in summaries.items()])


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left to itself, the parser takes -5 for an option, and keeps the last of an option's values."""
        options = [each for each in self.params if isinstance(each, TyperOption) and not each.is_flag]
        valued = {spelling: option.opts[0] for option in options for spelling in option.opts}
        named, positional, values = list[str](), list[str](), dict[str, str]()
        for word in (words := iter(args)):
            if word == "--":
                positional += words
            elif word == "-" or not word.startswith("-") or _NO_OPTION.match(word):
                positional.append(word)
            else:
                spelling, _, value = word.partition("=")
                named.append(word)
                if word in valued:
                    if (following := next(words, None)) is None:
                        return super().parse_args(ctx, named)  # It says that the value is missing.
                    named.append(value := following)
                if (option := valued.get(spelling)) in _ONCE and values.setdefault(option, value) != value:
                    raise InvalidValue(f"{option} is given twice, and takes one value. Keep one.")
        return super().parse_args(ctx, [*named, "--", *positional])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.replace("{", "").replace("}", "") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Left to itself, the help follows an argument's name with its Python type, such as <list[str]>."""
        arguments, options = list[tuple[str, str]](), list[tuple[str, str]]()
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                if isinstance(each, TyperArgument):
                    arguments.append((record[0].partition(" ")[0], record[1]))
                else:
                    options.append(record)
        for heading, records in ("Arguments", arguments), ("Options", options):
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Database = Annotated[
    str,
    typer.Option(
        "--db",
        envvar="PERDURE_DB",
        metavar="DATABASE",
        show_default=False,
        help="A SQLite file or a postgresql:// URL.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Deps = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME",
        help="What steps and tools get as `deps`: an object, or a function or context manager that gives it.",
    ),
]
Agents = Annotated[
    list[str],
    typer.Argument(metavar="AGENTS", help="module:agent, or a module or file for all of its agents."),
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"perdure {version('perdure')}")
        raise typer.Exit


@app.callback()
def perdure(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run agents that survive crashes, and look at and change their runs.

    When a run is stuck, find it with `perdure list --stuck`. Then `perdure explain RUN` prints the command
    that moves it on.
    """


def command(group: str, name: str | None = None) -> Callable[[Command[P]], Command[P]]:
    """Register a coroutine function as a command. It returns its exit code, or None for success."""

    def register(function: Command[P]) -> Command[P]:
        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> int | None:
            return asyncio.run(function(*args, **kwargs))

        app.command(name, cls=_Command, rich_help_panel=group)(run)
        return function

    return register


def required(db: str) -> str:
    if not db:
        raise InvalidValue("Which database? Give --db with a path or a postgresql:// URL, or set PERDURE_DB.")
    if "://" not in db and shown(db) == db and re.search(r":[^/\\]*@|\bpassword=", db):
        # Taken for a path, it would be quoted, password and all.
        raise InvalidValue("The database looks like a mistyped URL. Write postgresql://user@host/database.")
    return db


def client(db: str) -> Runtime:
    """A runtime that executes nothing, on a database that must exist."""
    return Runtime(required(db), create=False)


@contextlib.asynccontextmanager
async def opened(db: str, run_id: str) -> AsyncIterator[Run]:
    async with client(db) as runtime:
        yield await runtime.get(run_id)
