"""`python run_page.py PAGE` follows a Markdown page from top to bottom, in the current folder.

| A block of | Is |
| --- | --- |
| `python` | Run. A page's blocks are one script, with top-level `await` |
| `python` that starts with `# NAME.py` | Saved as that file. `# NAME.py, continued` adds to its end |
| `sh` | Run, a line at a time. Each line must succeed |
| `console` | The same for the lines that start with `$ `, and each must print what is shown under it |
| `sh` or `console` after a line `<!-- not run: WHY -->` | Only checked against the real commands |

A block inside an HTML comment runs like any other, so a page can set a scene that its reader need not see.
It needs nothing but Perdure, and uses the `perdure` command of the Python that runs it.
"""

import ast
import asyncio
import inspect
import re
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path

from page_shell import Mismatch, Shell

FENCE = re.compile(r"(?P<indent> *)(?P<marks>`{3,})(?P<language>[^`\s]*)[^`]*")
FILE = re.compile(r"# (?P<name>\w[\w/]*\.py)(?P<continued>, continued)?")
NOT_RUN = re.compile(r" *<!-- not run: .+ -->")
SHOWN_ONLY = ("text", "json", "mermaid", "toml", "yaml", "sql", "diff")


@dataclass
class Block:
    language: str
    start: int  # The number of the line that opens it.
    runs: bool
    lines: list[str] = field(default_factory=list)


def blocks_of(page):
    opened, previous = None, ""
    for number, line in enumerate(page.splitlines(), start=1):
        fence = FENCE.fullmatch(line)
        if not opened and fence:
            opened, block = fence, Block(fence["language"], number, runs=not NOT_RUN.fullmatch(previous))
        elif opened and fence and fence["marks"].startswith(opened["marks"]) and not fence["language"]:
            opened = None
            yield block
        elif opened:
            block.lines.append(line.removeprefix(opened["indent"]))
        previous = line or previous
    if opened:
        raise SyntaxError(f"The block that opens on line {block.start} is never closed.")


def script_of(blocks):
    """Code keeps its line in the page, for tracebacks. Each other block becomes a call of `__follow__`."""
    lines = []
    for index, block in enumerate(blocks):
        lines += [""] * (block.start - len(lines))
        if block.language == "python" and not (block.lines and FILE.fullmatch(block.lines[0])):
            lines += block.lines
        elif block.language in ("python", "sh", "console"):
            lines.append(f"__follow__({index})")
        elif block.language not in SHOWN_ONLY:
            raise SyntaxError(f"The block on line {block.start} must be python, sh, console or {SHOWN_ONLY}.")
    return "\n".join(lines)


def save(block):
    header = FILE.fullmatch(block.lines[0])
    file = Path(header["name"])
    file.parent.mkdir(parents=True, exist_ok=True)
    before = file.read_text(encoding="utf-8") if header["continued"] else ""
    file.write_text(before + "\n".join(block.lines) + "\n", encoding="utf-8")


def run(path):
    blocks = list(blocks_of(Path(path).read_text(encoding="utf-8")))
    shell = Shell()

    def follow(index):
        block = blocks[index]
        if block.language == "python":
            save(block)
            return
        try:
            shell.follow(block.lines, shows_output=block.language == "console", runs=block.runs)
        except Mismatch as mismatch:
            sys.exit(f"{path}, in the block on line {block.start}: {mismatch}")

    code = compile(script_of(blocks), path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__follow__ = follow
    sys.argv, sys.path[0] = [path], ""
    if inspect.iscoroutine(rest := eval(code, vars(module))):
        asyncio.run(rest)


if __name__ == "__main__":
    run(sys.argv[1])
