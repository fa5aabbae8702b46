"""The `perdure` command. It knows runs only through the API that applications use."""

import io
import os
import sys
from collections.abc import Sequence

import typer

from perdure import PerdureError
from perdure.cli import deciding, keeping, output, reading, running, schedules, steering  # noqa: F401 (commands)
from perdure.cli.app import app
from perdure.cli.exits import Code, code_for
from perdure.cli.wording import complaint

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, by default the process's own, and return its exit code."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    _prepare_streams()
    try:
        code = app(_command_first(words) or ["--help"], prog_name="perdure", standalone_mode=False)
        sys.stdout.flush()
        return int(code or Code.OK)
    except typer.TyperException as mistake:
        context = getattr(mistake, "ctx", None)
        path = context.command_path if context else "perdure"
        output.complain(f"{mistake.format_message().rstrip('.')}. See `{path} --help`.".replace("?.", "?"))
        return Code.BAD_INPUT
    except PerdureError as error:
        output.complain(complaint(error))
        return code_for(error)
    except (typer.Abort, KeyboardInterrupt):
        return Code.INTERRUPTED
    except output.Unwritable as failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the last flush would complain.
        if isinstance(failure.error, BrokenPipeError):
            return Code.READER_GONE
        output.complain(f"Cannot write the output: {failure.error.strerror}.")
        return Code.FAILED


def _prepare_streams() -> None:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # The process was started with it closed.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _command_first(words: list[str]) -> list[str]:
    """`--db` belongs to each command, and people also write it in front."""
    length = 2 if words[:1] == ["--db"] else 1 if words and words[0].startswith("--db=") else 0
    return [*words[length : length + 1], *words[:length], *words[length + 1 :]]
