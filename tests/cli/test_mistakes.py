"""A mistake gets one line that names it, an exit code, and leaves nothing behind."""

import os
import re
import sys

import pytest

from support.programs import ROOT

TEXT = "naïve 日本語"
DOCUMENT = f'{{\n  "text": "{TEXT}"\n}}\n'


def refusal(perdure, line, *words, code=2):
    said = perdure(line, *words, code=code)
    assert (said.out, said.err.count("\n")) == ("", 1)
    assert said.err.startswith("Error: ")
    return said.err


def test_a_mistyped_path_creates_nothing(perdure):
    lines = ["list", "pending", "workers", "doctor", "prune --runs 1d", "backup b.db", "ui --port 0"]
    lines += [
        f"{verb} r" for verb in ("show", "explain", "events", "export", "cancel", "redrive", "rollback")
    ]
    for line in [*lines, "approve r q", "send r x", "fork r 1", "check cli.shop", "worker cli.shop"]:
        assert "There is no database at" in refusal(perdure, line, code=5)
    assert "There is no database at" in refusal(perdure, "run cli.shop:refund --id r", code=5)
    assert "needs --input" in refusal(perdure, "run cli.shop:refund")
    assert "order_id" in refusal(perdure, "run cli.shop:refund -i {}")
    assert "no module 'nonesuch'" in refusal(perdure, "run cli.shop:parrot --deps nonesuch:deps")
    assert os.listdir() == []


def test_a_new_database_is_asked_for_or_announced(anywhere):
    assert "add --create" in refusal(anywhere, "worker cli.shop", code=5)
    first, second = (anywhere("run cli.shop:parrot --db new.db").err for _ in range(2))
    assert ("a new database" in first, "a new database" in second) == (True, False)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("lst", "Did you mean 'list'?"),
        ("show", "See `perdure show --help`"),
        ("list --limit 0", "--limit"),
        ("list --db ''", "set PERDURE_DB"),
        ("run cli.shop", "cli.shop:parrot"),
        ("run cli.shop:refnd", "Did you mean 'refund'?"),
        ("run cli.shop:world", "not an Agent"),
        ("run nonesuch.py", "no file"),
        ("run cli.shop:parrot -i missing.json", "Cannot read the file 'missing.json'"),
        ("run cli.shop:parrot -i .", "Cannot read the file"),
        ("run cli.shop:parrot -i '{text: 1}'", "line 1, column 2 ('text: 1}')"),
        ("run cli.shop:parrot -i [1]", "takes a JSON object"),
        ("run cli.shop:parrot -i -", "is empty"),
        ("""run cli.shop:parrot -i '{"text": 1}'""", "text"),
        ("""run cli.shop:parrot -i '{"txet": "a"}'""", "txet"),
        ("""run cli.shop:parrot -i '{"text": "a", "text": "b"}'""", "twice"),
        ("""run cli.shop:parrot -i '{"text": NaN}'""", "NaN"),
        ("run cli.shop:parrot --id ''", "id"),
        ("run cli.shop:parrot --tag =x", "tag"),
        ("run cli.shop:parrot --deadline soon", "--deadline"),
        ("run cli.shop:parrot --cost-usd inf", "cost_usd"),
        ("run cli.shop:parrot --grace nan", "grace"),
        ("send r x hello", """write '"hello"'"""),
        ("resolve r e", "--not-applied"),
        ("resolve r e --result 1 --not-applied", "either"),
        ("prune", "--runs 30d"),
        ("prune --runs 30", "a number and a unit"),
    ],
)
def test_bad_input(perdure, line, told):
    assert told in refusal(perdure, line)
    assert os.listdir() == []


def test_numbers_too_large_for_a_database(anywhere):
    anywhere.refund("r")
    for line, code in {
        "show r --at": 3,
        "diff r": 3,
        "fork r": 3,
        "rollback r --to": 3,
        "events r --after": 2,
    }.items():
        refusal(anywhere, line, 10**30, code=code)
    refusal(anywhere, "list --version", 10**30)
    refusal(anywhere, "budget r --steps", 10**30)


def test_a_run_of_another_agent_or_input_is_refused(perdure):
    perdure.refund("r")
    assert "belongs to agent 'refund'" in refusal(perdure, "run cli.shop:parrot --id r", code=4)
    assert "leave out --input" in perdure.refund("r", "o-2", code=4).err
    assert "no run 'q'" in refusal(perdure, "explain q", code=3)


def test_an_error_in_the_users_module_names_its_line(perdure, tmp_path):
    (tmp_path / "broken_app.py").write_text("import os\nos.environ['NO_SUCH_KEY']\n")
    assert "KeyError: 'NO_SUCH_KEY'" in (told := refusal(perdure, "worker broken_app"))
    assert "broken_app.py, line 2" in told


def test_a_missing_extra_is_named(perdure, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("perdure.otel", "opentelemetry"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert "extra `otel`" in refusal(perdure, "run cli.shop:parrot --otel")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_from_any_editor_reads_like_a_clean_one(perdure, tmp_path, encoding):
    (tmp_path / "in.json").write_bytes(content := DOCUMENT.replace("\n", "\r\n").encode(encoding))
    assert perdure("run cli.shop:parrot --db :memory: -i in.json").json == TEXT
    assert perdure("run cli.shop:parrot --db :memory: -i -", stdin=content).json == TEXT


def test_a_legacy_encoding_is_not_guessed(perdure, tmp_path):
    (tmp_path / "in.json").write_bytes('{\n"text": "naïve"}'.encode("cp1252"))
    assert "at line 2. Save it as UTF-8" in refusal(perdure, "run cli.shop:parrot -i @in.json")


@pytest.mark.parametrize(
    "line",
    [
        "list --db postgresql://ann:hunter2@[bad/shop",
        "list --db postgresql//ann:hunter2@localhost/shop",
        "list --db mysql://ann:hunter2@localhost/shop",
        "list --db 'host=localhost password=my hunter2'",
        "run cli.shop:parrot --db ann:hunter2@localhost",
        "list postgresql://ann:hunter2@localhost/shop",
        "postgresql://ann:hunter2@localhost/shop",
        "worker postgresql://ann:hunter2@localhost/shop",
        "backup postgresql://ann:hunter2@localhost/shop",
        "backup 'host=localhost password=hunter2'",
        "list \"host=localhost password = 'my hunter2'\"",
        "copy postgresql://ann:hunter2@localhost/shop runs.db",
    ],
)
def test_a_url_in_the_wrong_shape_or_place_shows_no_password(perdure, line):
    said = perdure(line, code=None)
    assert said.err.startswith("Error: ")
    assert "hunter2" not in said.out + said.err


def test_db_may_come_first_and_beats_the_environment(perdure):
    perdure("--db other.db run cli.shop:parrot --id r")
    assert perdure("--db=other.db list").rows[0][0] == "r"
    assert not os.path.exists("runs.db")


def test_help_and_the_manual_list_every_command(perdure):
    from perdure.cli.app import app

    listed, manual = perdure("").out, (ROOT / "docs/operating.md").read_text(encoding="utf-8")
    for command in app.registered_commands:
        name = command.name or command.callback.__name__
        assert f"\n  {name} " in listed
        assert re.search(rf"^\| [^|]*`{name}[ `]", manual, re.MULTILINE)
        helped = perdure(name, "-h").out
        assert helped.startswith(f"Usage: perdure {name}")
        assert not re.search(r"<(str|int|list)|\[\[", helped)


def test_the_users_own_function_is_not_taken_for_a_command(perdure, tmp_path):
    (tmp_path / "quiz.py").write_text(
        "from perdure import Restart, workflow\n"
        "def answer(question): ...\n"
        "@workflow(restart=Restart(max_restarts=0))\n"
        "async def quiz(): answer()\n"
    )
    for said in perdure("run quiz:quiz --id r", code=1), *map(perdure, ["show r", "explain r", "events r"]):
        assert "TypeError: answer() missing" in said.out + said.err
        assert "perdure answer" not in said.out + said.err


def test_advice_names_commands_and_not_methods(perdure, tmp_path):
    (tmp_path / "till.py").write_text(
        "from perdure import tool, workflow\n"
        "@tool\n"
        "async def charge() -> int: return 'no number'\n"
        "@workflow\n"
        "async def till(): await charge()\n"
    )
    assert "Give its result with `perdure resolve`," in perdure("run till:till --id t", code=1).err
    assert "Change it with `perdure budget`." in perdure("run cli.shop:parrot --steps 0", code=6).err
    assert "`perdure steer` takes the text" in refusal(perdure, "steer t ''")


def test_an_answer_to_an_approval_is_told_the_right_command(perdure):
    perdure.refund("r", "big", code=6)
    told = refusal(perdure, "answer r", perdure.request("r"), "yes")
    assert "use `perdure approve` or `perdure deny`" in told


def test_the_id_to_go_on_with_can_be_pasted(perdure):
    assert "with --id 'order $7'," in perdure.refund("order $7", "big", code=6).err
