"""What can be told of a page's command without running it: that what it names exists."""

import contextlib
import io
import itertools
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Mismatch(Exception):
    """The page says something that is not so."""


def is_only_checked(command):
    """These would change the environment, use the network, or need the clone as their folder."""
    return any(words[0] in ("pip", "make", "git") for words in programs_of(command))


def check(command):
    syntax = subprocess.run(["bash", "-n", "-c", command], capture_output=True, text=True)
    if syntax.returncode:
        raise Mismatch(f"`{command}` is not valid bash: {syntax.stderr}")
    checks = {"perdure": check_perdure, "pip": check_extras, "make": check_targets}
    for program, *arguments in programs_of(command):
        if program in checks:
            checks[program](arguments)
    for path in re.findall(r"(?<![\w/.-])(?:tests|examples|benchmarks|\.ci)/[\w/.-]*", command):
        if not (ROOT / path).exists():
            raise Mismatch(f"`{command}` names {path}, which is not in the repository.")


def programs_of(command):
    """The words of each program in a line, without the variables before it or the redirection after it."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_between, group in itertools.groupby(lexer, lambda word: word in ("|", "||", "&&", ";", "(", ")")):
        words = itertools.dropwhile(re.compile(r"\w+=").match, group)
        if not is_between and (words := list(itertools.takewhile(re.compile(r"(?![<>])").match, words))):
            yield words


def check_perdure(arguments):
    import typer

    from perdure import PerdureError
    from perdure.cli.app import app

    command, words = typer.main.get_command(app), arguments
    if words and not words[0].startswith("-"):
        name, *words = words
        if (command := command.commands.get(name)) is None:
            raise Mismatch(f"perdure has no command `{name}`.")
    try:
        with contextlib.suppress(typer.Exit), contextlib.redirect_stdout(io.StringIO()):  # As for --help.
            command.make_context("perdure", list(words))
    except (typer.TyperException, PerdureError) as error:
        reason = error.format_message() if isinstance(error, typer.TyperException) else error
        raise Mismatch(f"`perdure {shlex.join(arguments)}` is refused: {reason}") from None


def check_extras(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in filter(None, map(re.compile(r"(?:\.|perdure)\[(.*?)\]").match, arguments)):
        for extra in extras[1].split(","):
            if extra not in project["optional-dependencies"]:
                raise Mismatch(f"Perdure has no extra `{extra}`.")


def check_targets(arguments):
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    for word in arguments:
        name, is_variable, _ = word.partition("=")
        if not re.search(rf"^{re.escape(name)}{' *[?:]=' if is_variable else ':'}", makefile, re.MULTILINE):
            raise Mismatch(f"The Makefile has no `{name}`.")
