"""A module of workflows at the command line."""

import sys

import pytest

LETTERS = """
from perdure import current_context, tool, workflow

@tool
async def post(text: str) -> None: ...

@workflow
async def confirm(text: str) -> bool:
    return await current_context().ask("Send it?", bool, details={"draft": text + "\\x1b[2J"})

@workflow
async def letter(to: str, greeting: str = "Dear") -> str:
    ctx = current_context()
    ctx.emit("Drafting\\x1b[2J")
    ctx.emit({"progress": 1})
    await post(f"{greeting} {to}" + (ctx.deps or ""))
    return "sent" if await confirm(to) else "kept"

signature = "!"
"""


@pytest.fixture(autouse=True)
def letters(tmp_path):
    (tmp_path / "letters.py").write_text(LETTERS)
    yield
    sys.modules.pop("letters", None)


def test_a_workflow_is_run_with_its_arguments_as_the_input(perdure):
    assert "needs --input" in perdure("run letters:letter", code=2).err
    assert "letters:confirm, letters:letter" in perdure("run letters", code=2).err
    started = perdure("run letters:letter --id r --input", '{"to": "Ann"}', code=6)
    assert "Drafting" in started.err
    assert '{"progress": 1}' in started.err.replace('":1', '": 1')

    [row] = perdure("pending").rows
    assert row[3].startswith('Send it? {"draft":')
    assert perdure("pending --json").json[0]["details"] == {"draft": "Ann\x1b[2J"}
    for line in ("pending", "show r", "events r", "explain r"):
        assert "\x1b" not in perdure(line, columns=120).out + started.err
    assert "Drafting" in perdure("events r", columns=120).out

    perdure("answer", row[0], row[1], "yes")
    assert perdure("run letters:letter --id r").json == "sent"


def test_check_rehearses_with_the_deps(perdure):
    perdure("run letters:letter --id r --input", '{"to": "Ann"}', code=6)
    assert "Checked 2 unfinished runs" in perdure("check letters --rehearse").err
    perdure("check letters --deps letters:signature")
    [row] = perdure("check letters --rehearse --deps letters:signature", code=1).rows
    assert row[:4] == ["r", "letter", "1", "diverges"]
    assert 'post(text="Dear Ann!")' in row[4]
