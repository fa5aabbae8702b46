"""What people type and save means what they meant, or is refused with its cause."""

import enum
import sys
from datetime import date
from typing import Any, Literal

import pytest

from cli.shop import Note
from perdure import Agent, Done, SyncRuntime


class Speed(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


TYPES = {
    "str": str,
    "str?": str | None,
    "str|int": str | int,
    "str|dict": str | dict[str, int],
    "any": Any,
    "bool": bool,
    "bool?": bool | None,
    "int": int,
    "float": float,
    "date?": date | None,
    "choice": Literal["ship", "hold", "7"],
    "enum?": Speed | None,
}
asker = Agent("asker", Note)


@asker.step
async def ask(ctx):
    return Done(repr(await ctx.ask("Well?", TYPES[ctx.state.text])))


@pytest.fixture
def answer(perdure):
    """Gives the command's words, and what the step received."""

    def give(kind, *words, **options):
        with SyncRuntime("runs.db", agents=[asker], durability="process") as runtime:
            run = runtime.start(asker, Note(kind))
            run.wait_idle()
            said = perdure("answer", run.id, run.pending()[0].id, *words, **options)
            return said.err if options.get("code") else run.result()

    return give


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        ("str", "00123", "00123"),
        ("str", "null", "null"),
        ("str", '"quoted"', "quoted"),
        ("str", '"Urgent" is right', '"Urgent" is right'),
        ("str", "{name} is a blank", "{name} is a blank"),
        ("str", "- eggs\n- milk", "- eggs\n- milk"),
        ("str", "-5 degrees", "-5 degrees"),
        ("str?", "90210", "90210"),
        ("str?", "true", "true"),
        ("str?", "null", None),
        ("str|int", "12", 12),
        ("str|int", "1.10", "1.10"),
        ("any", "two words", "two words"),
        ("any", "[1]", [1]),
        ("bool?", "YES", True),
        ("int", "-5", -5),
        ("float", "-2.5e3", -2500.0),
        ("date?", "2030-01-31", date(2030, 1, 31)),
        ("choice", "Ship ", "ship"),
        ("choice", "7", "7"),
        ("enum?", "FAST", Speed.FAST),
    ],
)
def test_an_answer_means_the_same_from_every_source(answer, tmp_path, kind, written, meant):
    (tmp_path / "answer.txt").write_bytes(f"{written}\n".replace("\n", "\r\n").encode("utf-16"))
    assert answer(kind, written, "--by", "ann") == repr(meant)
    assert answer(kind, "@answer.txt") == repr(meant)
    assert answer(kind, "-", stdin=f"{written}\n".encode()) == repr(meant)


@pytest.mark.parametrize(
    ("kind", "written", "told"),
    [
        ("str", "@dana should look", """write '"@dana should look"'"""),
        ("str", "-", "Standard input is empty"),
        ("str", "--bye", "No such option"),
        ("str|dict", "{a: 1}", "not JSON"),
        ("int", "1,200", "not JSON"),
        ("bool", "maybe", "not JSON"),
        ("choice", "sail", "'sail'"),
    ],
)
def test_an_answer_that_could_mean_something_else_is_refused(answer, kind, written, told):
    assert told in answer(kind, written, code=2)


def test_a_negative_number_is_a_payload_wherever_the_options_stand(perdure):
    perdure("run cli.shop:parcel --id -1", code=6)
    perdure("send --message-id -7 -1 price -2.5 --by bob")
    assert '"payload": -2.5' in perdure("events -1 --json").out.replace('":-', '": -')
    assert "requires an argument" in perdure("send -1 price -2 --by", code=2).err


@pytest.fixture
def stocked(perdure):
    with SyncRuntime("runs.db", durability="process") as client:
        client.start("refund", {}, run_id="north", tags={"team": "north", "tier": "gold"}).cancel()
        client.start("refund", {}, run_id="south", tags={"team": "south", "note": " padded"})
    return perdure


@pytest.mark.parametrize(
    ("words", "ids"),
    [
        ("--status CREATED", ["south"]),
        ("--status canceled,needs-attention", ["north"]),
        ("--tag 'team = north'", ["north"]),
        ("--tag 'team=north\r' --tag team=north --tag tier=gold", ["north"]),
        ("--tag 'note= padded'", ["south"]),
        ("--agent refund --agent=refund --limit 9 --limit 1", ["south"]),
    ],
)
def test_spellings_of_a_filter(stocked, words, ids):
    assert [row[0] for row in stocked(f"list {words}").rows] == ids


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("--tag team", "Recent runs have: team=north, team=south."),
        ("--tag Tier=gold", "tier=gold"),
        ("--agent refunds", "Did you mean 'refund'?"),
        ("--agent zebra --json", "Recent runs have: refund."),
        ("--status paused", "No run has the status paused. Recent runs have: cancelled, created."),
        ("--version 3", "No run has version 3. Recent runs have: 0."),
        ("--parent north", "No run is a child of 'north'."),
        ("--forked-from north", "No run is a fork of 'north'."),
        ("--tag tier=gold --status created", "no run matches them all"),
    ],
)
def test_a_filter_that_matches_nothing_says_what_is_there(stocked, words, hint):
    said = stocked(f"list {words}")
    assert hint in said.err
    assert "north" not in said.out and "south" not in said.out


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("list --tag team=north --tag 'team = south'", "'team' both 'north' and 'south'"),
        ("run cli.shop:parrot --tag team=north --tag team", "'team' both 'north' and ''"),
        ("list --agent a --agent=b", "--agent is given twice"),
        ("""run cli.shop:parrot -i {} --input '{"text": "a"}'""", "--input is given twice"),
        ("""approve r q --arguments '{"a": 1}' --arguments '{"b": 2}'""", "--arguments is given twice"),
    ],
)
def test_nothing_that_is_given_twice_is_dropped(stocked, line, told):
    assert told in stocked(line, code=2).err


def test_a_run_is_tagged_without_the_spaces(perdure):
    assert perdure("run cli.shop:parrot --tag ' team = north ' --json").json["tags"] == {"team": "north"}


APP = """
from dataclasses import dataclass
from perdure import Agent, Done

@dataclass
class Empty:
    pass

app = Agent("app", Empty)

@app.step
async def only(ctx):
    return Done("ran")
"""


@pytest.fixture
def apps(perdure, tmp_path):
    (tmp_path / "suite/inner").mkdir(parents=True)
    files = {"night.v2.py": APP, "suite/base.py": APP, "suite/__init__.py": "", "suite/inner/__init__.py": ""}
    files |= {f"suite/inner/{name}.py": "from ..base import app\n" for name in ("flows", "flows.old")}
    for name, source in files.items():
        (tmp_path / name).write_text(source)
    yield perdure
    for name in [name for name in sys.modules if name.startswith(("suite", "night_v2"))]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "target",
    [
        "night.v2.py:app",
        "night.v2",
        "suite/inner/flows.py:app",
        "suite/inner/flows.old.py:app",
        "suite/inner/flows:app",
        "suite.base:app\r",
    ],
)
def test_ways_to_name_an_agents_file(apps, target):
    assert apps("run --db :memory:", target).json == "ran"


def test_a_dot_in_place_of_the_colon_is_pointed_out(apps):
    assert "Did you mean suite.base:app?" in apps("run suite.base.app", code=2).err
