"""With no file descriptors left, each call either works or says so, and works once there are some."""

import pytest

from support.programs import output_of, run_python

pytest.importorskip("resource")

PRELUDE = """
import contextlib, logging, os, resource
from dataclasses import dataclass
from perdure import Agent, Done, Retention, StorageError, SyncRuntime, tool

@dataclass
class State:
    pass

agent = Agent("asker", State)

@tool(effect="write")
def pay() -> str:
    return "paid"

@agent.step
async def ask(ctx):
    return Done([await ctx.call(pay), await ctx.ask("Which?")])

@contextlib.contextmanager
def leaving(spare):
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.open(os.devnull, os.O_RDONLY))
    for _ in range(spare):
        os.close(taken.pop())
    yield
    for descriptor in taken:
        os.close(descriptor)

def attempt(call):
    try:
        call()
    except StorageError as error:
        assert "no file descriptors are left" in str(error), error
        return False
    return True
"""

CALLS = """
logging.basicConfig(level=logging.INFO, filename="log")
with SyncRuntime("runs.db", agents=[agent]) as runtime:
    with leaving(0):
        run = runtime.start(agent, State())
        run.wait_idle(timeout=30)
        [request] = run.pending()
        calls = {
            "workers": runtime.workers,
            "explain": run.explain,
            "export": run.export,
            "list": runtime.list,
            "check": runtime.check,
            "backup": lambda: runtime.backup("backup.db"),
            "prune": lambda: runtime.prune(Retention(runs=0)),
            "answer": lambda: run.answer(request.id, "this"),
        }
        refused = [name for name, call in calls.items() if not attempt(call)]
        assert "no file descriptors are left" in str(runtime.doctor())
    for name in refused:
        calls[name]()
    print(refused, run.result(timeout=30), "run.created" in open("log").read())
"""

OPENING = """
def work():
    with SyncRuntime("runs.db", agents=[agent]) as runtime:
        assert runtime.start(agent, State()).wait_idle(timeout=30).status == "waiting_for_human"

for spare in range(40):
    with leaving(spare):
        if attempt(work):
            break
print(0 < spare < 39)
"""


def test_calls_on_an_open_runtime():
    said = output_of(run_python("-c", PRELUDE + CALLS))
    assert said == "['workers', 'explain', 'backup', 'prune', 'answer'] ['paid', 'this'] True\n"


def test_opening_with_each_number_of_descriptors_that_is_too_few():
    done = run_python("-c", PRELUDE + OPENING)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
