import json
import re
import subprocess
import time

import pytest

from cli.shop import Note, world

HOSTILE = "a\x1b]0;owned\x07\x1b[2J\x9b31m\r\u202e\tb\n[red]c[/red]"
READS = ["list", "pending", "workers", "doctor"]
READS += [
    f"{verb} r"
    for verb in ("show", "explain", "events", "effects", "checkpoints", "diff", "export", "budget")
]


def test_every_reading_command_gives_json(anywhere):
    anywhere.refund("r")
    said = {line.split()[0]: anywhere(line, "--json") for line in READS}
    events = [json.loads(line) for line in said.pop("events").out.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    found = {verb: each.json for verb, each in said.items()}
    assert found["list"]["items"][0]["usage"] == {
        "steps": 2,
        "tool_calls": 2,
        "tokens": 0,
        "cost_usd": 0,
        "unpriced": 0,
    }
    assert (found["pending"], found["workers"], found["doctor"]["ok"]) == ([], [], True)
    assert found["show"]["result"] == found["effects"][1]["result"] == "did pay o-1 300"
    assert found["explain"]["next_action"]["code"] == "none"
    assert [checkpoint["step"] for checkpoint in found["checkpoints"]] == [None, "price", "pay"]
    assert found["diff"] == [
        {"path": "state.receipt", "kind": "changed", "before": "", "after": "did pay o-1 300"}
    ]
    assert "did pay o-1 300" in json.dumps(found["export"])


def test_a_pipe_gets_bare_lines_and_a_terminal_a_table(perdure):
    perdure.refund("r")
    [row] = perdure("list").rows
    assert row[:5] == ["r", "refund", "completed", "done", "pay"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z", row[5])
    header, line = perdure("list", columns=100).out.splitlines()
    assert header.split() == ["RUN", "AGENT", "STATUS", "REASON", "STEP", "UPDATED"]
    assert re.fullmatch(r"r +refund +completed +done +pay +(now|\S+ ago) *", line)
    assert perdure("pending") == ("", "Nothing waits for a person.\n")


@pytest.mark.parametrize("columns", [30, 60, 80])
def test_a_narrow_terminal_breaks_no_id_and_hides_nothing_that_is_to_be_approved(perdure, columns):
    run_id = "refund-0123456789abcdef-17"
    perdure.refund(run_id, "big " + "word " * 40 + "END", code=6)
    listed, pending = (perdure(verb, columns=columns).out for verb in ("list", "pending"))
    assert run_id in listed
    assert "waiting_for_human" in listed
    assert all(word in pending for word in (run_id, perdure.request(run_id), "END", "cents=12000"))
    assert columns < 60 or max(map(len, (listed + pending).splitlines())) <= columns


def test_filters_and_pages(perdure):
    for number in range(3):
        perdure(f"run cli.shop:parrot --id p{number} --tag team={number % 2} --tag all")
    perdure.refund("big", "big-1", code=6)

    def ids(line):
        return [row[0] for row in perdure(f"list {line}").rows]

    assert ids("--agent parrot --tag team=0 --tag all") == ["p2", "p0"]
    assert ids("-s waiting_for_human,failed") == ["big"]
    assert ids(perdure("list -n 3").err.partition("add ")[2]) == ["p0"]
    assert "Did you mean 'paused'?" in perdure("list -s pasued", code=2).err
    assert perdure("list --cursor x", code=2).err.startswith("Error: --cursor takes")


def test_the_state_at_a_checkpoint_and_a_difference(perdure):
    perdure.refund("r")
    first, priced, _ = (row[0] for row in perdure("checkpoints r").rows)
    assert perdure("show r --at", priced).json["cents"] == 300
    assert perdure("diff r", first, priced).rows == [["changed", "state.cents", "0", "300"]]
    assert len(perdure("diff r", first).rows) == 2
    assert "`perdure checkpoints`" in perdure("diff r 1 2", code=3).err


def test_export_overwrites_nothing(perdure, tmp_path):
    perdure.refund("r")
    perdure("export r -o r.json")
    assert "exists" in perdure("export r -o runs.db", code=2).err
    assert json.loads((tmp_path / "r.json").read_text()) == perdure("export r").json


@pytest.mark.parametrize("columns", [None, 200])
def test_stored_text_cannot_steer_the_terminal(perdure, worker, columns):
    order = json.dumps({"order_id": f"big{HOSTILE}"})
    said = [
        perdure(
            "run cli.shop:refund -i",
            order,
            "--id",
            HOSTILE,
            "--goal",
            HOSTILE,
            "--tag",
            HOSTILE,
            code=6,
            columns=columns,
        )
    ]
    said.append(perdure("run cli.shop:parrot -i", json.dumps({"text": HOSTILE}), columns=columns))
    worker().start("interview", Note(HOSTILE)).wait_idle()
    said += [perdure(line, columns=columns) for line in ("list", "pending", "pending --json")]
    said.append(perdure("deny", HOSTILE, perdure.request(HOSTILE), "--note", HOSTILE, columns=columns))
    assert perdure.result(HOSTILE) == f"ann denied pay_back: {HOSTILE}"
    for verb in ("show", "explain", "events", "effects", "export", "show --json", "events --json"):
        said.append(perdure(verb, HOSTILE, columns=columns))
    said.append(perdure("show", HOSTILE + "x", code=3, columns=columns))
    for each in said:
        assert re.sub("[\n\t]", "", each.out + each.err).isprintable(), each
    assert "[red]c[/red]" in said[2].out
    assert {len(row) for row in perdure("list").rows} == {6}


def test_a_shell_turns_a_suggested_id_back_into_the_same_bytes(perdure):
    [_, deny] = perdure.refund(f"é{HOSTILE}", "big-1", code=6).commands
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {deny}"], capture_output=True, check=True).stdout
    assert perdure("", *words.decode().split("\0")[:-1]).out == "Denied.\n"


def test_progress_shows_calls_and_steps_on_stderr_and_only_the_result_on_stdout(perdure):
    said = perdure.refund("r")
    assert said.out == '"did pay o-1 300"\n'
    assert 'pay_back(order_id="o-1", cents=300, trouble="")' in said.err
    assert "price -> pay" in said.err
    assert perdure("run cli.shop:refund --id r -q") == (said.out, "")
    assert len(world.done()) == 1
    assert perdure("""run cli.shop:parrot -q -i '{"text": "a\\nb"}'""", columns=80).out == "a\nb\n"


def test_streamed_text_is_shown_as_it_comes(perdure, tmp_path):
    (tmp_path / "streamer.py").write_text(
        "from perdure import Call, tool\nfrom support.runs import agent_of\n"
        "@tool(effect='read')\nasync def babble(call: Call) -> None:\n"
        "    for chunk in ('one ', 'two\\nthr', 'ee\\x1b'):\n        call.emit(chunk)\n"
        "agent = agent_of(lambda ctx: ctx.call(babble))\n"
    )
    assert "\none two\nthree\\x1b\n" in perdure("run streamer.py").err


def test_run_sits_out_a_timer(perdure):
    assert perdure("""run cli.shop:nap -i '{"text": "0.2"}' --json""").json["result"] == "rested"


def test_list_searches_and_shows_the_input(anywhere):
    anywhere.refund("first")
    anywhere.refund("second")
    [row] = anywhere("list --search sec").rows
    assert row[0] == "second" and "o-1" in row[-1]
    assert "start with 'nobody'" in anywhere("list --search nobody").err


@pytest.fixture
def east_of_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_a_deadline_past_the_end_of_the_local_calendar_is_shown_in_utc(perdure, east_of_greenwich):
    perdure.refund("r", "big", code=6)
    perdure("budget r --deadline 999999w")
    assert "9999-12-31T23:59:59.000Z" in perdure("budget r", columns=100).out
