"""Runs the commands of a page's shell blocks on a terminal, and compares what they print with what is shown.

- A command must succeed, unless its comment says `exits with N`, or its last line of output is `Killed`.
- One whose comment says `Ctrl-C` is stopped that way, once it has printed what is shown, or else anything.
  Its `--port` is changed to a free one.
- `export` lasts for the rest of the page. `pip`, `make` and `git` are never run, only checked.
- Spaces and line breaks do not count, and `...` stands for anything. Times, ages and durations may differ.
  So may long ids in hex, and a later command gets the real id in place of the one shown, or of its start.
"""

import contextlib
import os
import pty
import re
import select
import signal
import socket
import subprocess
import sys
import sysconfig
import time

from page_checks import Mismatch, check, is_only_checked

__all__ = ["Mismatch", "Shell"]

PATIENCE_SECONDS = 90
ID = r"\b[0-9a-f]{20,32}\b"
VARYING = [
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?(?:\.\d+)?",
    r"\d\d:\d\d:\d\d",
    r"\b(?:[\d.]+[smhd] ago|now|in [\d.]+[smhd])\b",
    r"\b\d+(?:\.\d+)? ?m?s\b",
]
STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
FOREIGN_URL = re.compile(r"://(?!(?:[^/@\s]*@)?(?:127\.0\.0\.1|localhost)\b)")


class Shell:
    def __init__(self):
        self.real_ids = {}
        folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ["PATH"]]
        os.environ["PATH"] = os.pathsep.join(folders)
        os.environ.pop("PERDURE_DB", None)

    def follow(self, lines, *, shows_output, runs):
        for command, shown in commands_of(lines, shows_output):
            check(command)
            if runs and not is_only_checked(command):
                self.run(command, shown)

    def run(self, command, shown):
        if FOREIGN_URL.search(command):
            raise Mismatch(f"`{command}` names another machine. Put `<!-- not run: WHY -->` above its block.")
        command = re.sub(r"\b[0-9a-f]{6,32}\b", self.real_id, command)
        if command.startswith("export "):
            export(command)
            return
        serves = re.search(r"#.*Ctrl-C", command)
        if port := serves and re.search(r"--port (\d+)", command):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                free = str(probe.getsockname()[1])
            command, shown = command.replace(port[1], free), shown and shown.replace(port[1], free)
        stated = re.search(r"#.*exits with (\d+)", command)
        expected = int(stated[1]) if stated else 0
        if shown and shown.split()[-1:] == ["Killed"]:  # The reader's shell says that, not the command.
            expected, shown = 128 + signal.SIGKILL, shown.rpartition("Killed")[0]
        pattern = pattern_of("..." if shown is None else shown)
        status, printed = on_terminal(command, stop_at=pattern if serves else None)
        print(f"$ {command}\n{printed}", end="", flush=True)
        if status != expected:
            raise Mismatch(f"`{command}` exited with {status}, not {expected}, and printed:\n{printed}")
        if not (match := (pattern.match if serves else pattern.fullmatch)(printed)):
            raise Mismatch(f"`{command}` printed:\n{printed}\nThe page shows:\n{shown}")
        self.real_ids.update({name.removeprefix("id_"): real for name, real in match.groupdict().items()})

    def real_id(self, start):
        ids = (real for shown, real in self.real_ids.items() if shown.startswith(start[0]))
        return next(ids, start[0])[: len(start[0])]


def commands_of(lines, shows_output):
    """Each command, with the output that is shown under it, or None."""
    text = re.sub(r"\\\n\s*", "", "\n".join(lines))
    if not shows_output:
        return [(line, None) for line in text.splitlines() if line and not line.startswith("#")]
    before, *parts = re.split(r"^\$ ", text, flags=re.MULTILINE)
    if before:
        raise Mismatch("A console block starts with `$ `.")
    return [part.partition("\n")[::2] for part in parts]


def pattern_of(shown):
    pieces, seen = [], set()
    for piece in re.findall("|".join([ID, *VARYING, r"\.\.\.", r"\s+", "."]), shown.strip()):
        if re.fullmatch(ID, piece):
            pieces.append(f"(?P=id_{piece})" if piece in seen else f"(?P<id_{piece}>{ID})")
            seen.add(piece)
        elif piece == "...":
            pieces.append(".*?")
        elif piece.isspace():
            pieces.append(r"\s*")
        else:
            pieces.append(next((kind for kind in VARYING if re.fullmatch(kind, piece)), re.escape(piece)))
    return re.compile(rf"\s*{''.join(pieces)}\s*", flags=re.DOTALL)


def export(command):
    done = subprocess.run(["bash", "-ec", f"{command}\nenv -0"], capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise Mismatch(f"`{command}` failed:\n{done.stderr}")
    os.environ.update(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)


def on_terminal(command, stop_at):
    """The exit status and the output. Commands print tables only to a terminal, so they get one."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", command],
        env={**os.environ, "COLUMNS": "110", "TZ": "UTC", "NO_COLOR": "1"},
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    deadline, data, printed = time.monotonic() + PATIENCE_SECONDS, b"", ""
    try:
        while select.select([ours], [], [], max(0, deadline - time.monotonic()))[0]:
            if not (more := read(ours)):
                status = process.wait()
                return (128 - status if status < 0 else status), printed
            data += more
            printed = STYLE.sub("", data.decode(errors="replace")).replace("\r", "")
            if stop_at and stop_at.match(printed):
                stop_at = None
                os.killpg(process.pid, signal.SIGINT)
        raise Mismatch(f"`{command}` has not ended in {PATIENCE_SECONDS} s. It has printed:\n{printed}")
    finally:
        os.close(ours)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def read(terminal):
    with contextlib.suppress(OSError):  # Linux's way to say that the other end is closed.
        return os.read(terminal, 65536)
    return b""
