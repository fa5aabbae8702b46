"""What needs a process of its own: a real terminal, signals and pipes."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import urllib.request

import pytest

from cli.shop import world
from support.world import child_environment

PATIENCE = 60


@contextlib.contextmanager
def process(*words, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [sys.executable, "-m", "perdure", *words]
    with subprocess.Popen(command, env=child_environment(), text=True, **streams) as child:
        try:
            yield child
        finally:
            child.kill()


class Terminal:
    def __init__(self, keys, child):
        self._keys, self._unread, self.child = keys, "", child

    def until(self, text):
        """What appears, up to `text`."""
        while text not in self._unread:
            assert select.select([self._keys], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self._keys, 4096).decode(errors="replace")
        before, _, self._unread = self._unread.partition(text)
        return before

    def type(self, keys):
        os.write(self._keys, keys.encode())


@contextlib.contextmanager
def terminal(*words):
    keys, screen = pty.openpty()
    try:
        with process(*words, stdin=screen, stdout=screen, stderr=screen) as child:
            yield Terminal(keys, child)
    finally:
        os.close(keys)
        os.close(screen)


def test_approvals_are_asked_on_a_terminal_and_typing_ahead_approves_nothing(perdure):
    with terminal("run", "cli.shop:returns", "-i", '{"text": "big-1"}', "--id", "r") as tty:
        tty.type("y\n")
        assert 'pay_back(order_id="big-1", cents=12000, trouble="")' in tty.until("Approve?")
        tty.type("\n")
        tty.until("Approve?")
        tty.type("e\n")
        tty.until("as JSON: ")
        tty.type('{"cents": "few"}\n')
        assert "Error: " in tty.until("Approve?")
        assert world.done() == []
        tty.type("e\n")
        tty.until("as JSON: ")
        tty.type('{"cents": 5}\n')
        tty.until('"did pay big-1 5"')
        assert tty.child.wait(PATIENCE) == 0
    assert world.done() == ["pay big-1 5"]


def test_a_question_may_be_answered_elsewhere_or_left_for_later(perdure):
    with terminal("run", "cli.shop:interview", "--id", "r") as tty:
        tty.until("Answer")
        perdure("answer r", perdure.request("r"), "Ann")
        tty.until("no longer open")
        assert "How many?" in tty.until("Answer")
        tty.type("\x04")
        tty.until("perdure answer r ")
        assert tty.child.wait(PATIENCE) == 6


def test_ctrl_c_at_a_prompt_decides_nothing(perdure):
    with terminal("run", "cli.shop:refund", "-i", '{"order_id": "big-1"}', "--id", "r") as tty:
        tty.until("Approve?")
        tty.child.send_signal(signal.SIGINT)
        assert "Traceback" not in tty.until("Run r is safe.")
        assert tty.child.wait(PATIENCE) == 130
    assert perdure.status("r") == "waiting_for_human"


def test_ctrl_c_in_a_write_stops_safely(perdure):
    order = '{"order_id": "o-1", "trouble": "hang"}'
    with process("run", "cli.shop:refund", "-i", order, "--id", "r", "--grace", "0.05") as child:
        next(line for line in child.stderr if "pay_back(" in line)
        child.send_signal(signal.SIGINT)
        said = child.stderr.read()
        assert child.wait(PATIENCE) == 130
    assert "repeat this command with --id r" in said
    assert "Traceback" not in said
    assert "is unknown" in perdure("run cli.shop:refund --id r", code=6).err
    assert len(world.done()) == 1


def test_a_worker_logs_json_serves_a_follower_and_stops_on_sigterm(anywhere, tmp_path):
    (tmp_path / "services.py").write_text(
        "async def deps():\n    yield 'pool'\n    open('closed', 'w').close()\n"
    )
    anywhere.refund("r", "big-1", code=6)
    with (
        process("worker", "cli.shop", "--json", "--deps", "services:deps") as worker,
        process("events", "r", "--follow") as follower,
    ):
        assert json.loads(worker.stderr.readline())["event"] == "worker.started"
        next(line for line in follower.stdout if "run.suspended" in line)
        assert anywhere("workers").rows[0][1] == str(worker.pid)
        anywhere("approve r", anywhere.request("r"))
        assert "run.completed" in list(follower.stdout)[-1]
        assert follower.wait(PATIENCE) == 0
        worker.terminate()
        log = [json.loads(line) for line in worker.stderr]
        assert worker.wait(PATIENCE) == 0
    assert [line["event"] for line in log[-3:]] == ["run.completed", "worker.stopping", "worker.stopped"]
    assert "big-1" not in str(log)
    assert (tmp_path / "closed").exists()


def test_wait_stays_for_a_decision_made_elsewhere(perdure):
    with process("run", "cli.shop:refund", "-i", '{"order_id": "big-1"}', "--wait", "-q") as child:
        perdure(next(line for line in child.stderr if "perdure deny" in line).replace("perdure", "", 1))
        assert (child.stdout.read(), child.wait(PATIENCE)) == ('"ann denied pay_back"\n', 0)


def test_a_reader_that_leaves_causes_no_complaint(perdure):
    perdure.refund("r")
    reader, writer = os.pipe()
    os.close(reader)
    with process("events", "r", stdout=writer) as child:
        os.close(writer)
        assert (child.stderr.read(), child.wait(PATIENCE)) == ("", 141)


@pytest.mark.parametrize("line", ["export r", "keygen"])
def test_a_full_disk_is_not_taken_for_success(perdure, line):
    perdure.refund("r")
    with open("/dev/full", "w") as full, process(*line.split(), stdout=full) as child:
        assert child.stderr.read() == "Error: Cannot write the output: No space left on device.\n"
        assert child.wait(PATIENCE) == 1


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("run cli.shop:parrot -q >&-", 0, ""),
        ("run cli.shop:parrot 2>&-", 0, '""\n'),
        ("run cli.shop:parrot -i - <&-", 2, "Error: Standard input is empty, and should hold JSON.\n"),
    ],
)
def test_a_closed_stream_is_like_an_empty_one(perdure, line, code, said):
    command = ["sh", "-c", f'exec "$0" -m perdure {line}', sys.executable]
    done = subprocess.run(command, env=child_environment(), text=True, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout + done.stderr) == (code, said)


def test_ui_prints_an_address_that_serves_the_runs(perdure):
    perdure.refund("the-run")
    with process("ui", "--port", "0") as child:
        address = next(line for line in child.stdout if line.startswith("http://")).strip()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(address.replace("/?", "/api/runs?"), timeout=PATIENCE) as response:
            assert b"the-run" in response.read()
        port = re.search(r":(\d+)", address)[1]
        assert "is in use" in perdure("ui --port", port, code=2).err
        child.send_signal(signal.SIGINT)
        assert (child.stderr.read(), child.wait(PATIENCE)) == ("", 0)
