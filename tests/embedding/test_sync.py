"""The runtime for code with no event loop."""

import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import Call, Done, NotFound, Run, Runtime, StorageError, SyncRun, SyncRuntime, tool
from support.runs import PATIENCE, Tally, agent_with
from support.world import child_environment, run_python


@tool(approval=True)
def double(call: Call, n: int) -> int:
    call.emit(None)
    call.emit("doubled")
    return n * 2


async def step(ctx):
    return Done(await ctx.call(double, ctx.state.n))


agent = agent_with(step)


def approved(runtime, n):
    run = runtime.start(agent, Tally(n))
    assert run.wait_idle(PATIENCE).status == "waiting_for_human"
    run.approve(run.pending()[0].id, by="script")
    return run


@pytest.mark.parametrize(("blocking", "original"), [(SyncRuntime, Runtime), (SyncRun, Run)])
def test_it_has_every_method_with_the_same_parameters(blocking, original):
    def methods(type_):
        public = {name: value for name, value in vars(type_).items() if name[0] != "_"}
        return {
            name: inspect.isfunction(it) and inspect.signature(it).parameters for name, it in public.items()
        }

    assert methods(blocking) == methods(original)
    assert inspect.signature(SyncRuntime).parameters == inspect.signature(Runtime).parameters


def test_a_script_starts_approves_follows_and_forks(database):
    with SyncRuntime(database, agents=[agent]) as runtime:
        run = approved(runtime, 21)
        assert [event.kind for event in run.events(follow=True)][-1] == "run.completed"
        assert [chunk.data for chunk in run.chunks()] == [None, "doubled"]
        assert run.result(PATIENCE) == run.fork(1).result(PATIENCE) == 42
        assert {runtime.get(run.id), run} == {run}
        with pytest.raises(NotFound):
            runtime.get("nobody")
    with SyncRuntime(database) as client:
        assert client.get(run.id).snapshot().state == {"n": 21, "seen": []}


def test_many_threads_share_one_and_none_of_its_own_outlives_it(path):
    before = set(threading.enumerate())
    with SyncRuntime(path, agents=[agent]) as runtime, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: approved(runtime, n).result(PATIENCE), range(24))
        assert list(results) == list(range(0, 48, 2))
    for thread in set(threading.enumerate()) - before:
        thread.join(PATIENCE)
        assert not thread.is_alive()


def test_closing_releases_a_blocked_thread_and_later_calls_say_why_they_fail(path):
    with ThreadPoolExecutor(1) as pool:
        with SyncRuntime(path, agents=[agent]) as runtime:
            run = runtime.start(agent, {})
            abandoned, events = run.events(follow=True), run.events(follow=True)
            next(abandoned)
            blocked = pool.submit(list, events)
            run.wait_idle(PATIENCE)
        assert isinstance(blocked.exception(PATIENCE), StorageError | RuntimeError)
    for late in (run.snapshot, runtime.pending, lambda: next(abandoned)):
        with pytest.raises(RuntimeError, match="not open"):
            late()


def test_a_failure_to_open_and_the_scripts_own_exception_come_through_as_they_are(path):
    with pytest.raises(StorageError, match="does not exist"), SyncRuntime(path / "missing" / "runs.db"):
        pass
    with pytest.raises(KeyError), SyncRuntime(path) as runtime:
        raise KeyError
    with runtime, pytest.raises(RuntimeError, match="open already"), runtime:
        pass


def test_check_needs_no_block_and_touches_no_run(path):
    with SyncRuntime(path) as client:
        run = client.start("agent", {"n": "many"})
        assert not SyncRuntime(path, agents=[agent]).check().ok
        assert run.snapshot().seq == 1


def test_a_step_that_blocks_on_its_own_runtime_is_told_so():
    async def meddle(ctx):
        runtime.pending()

    with SyncRuntime(":memory:", agents=[meddler := agent_with(meddle)]) as runtime:
        assert "would block" in runtime.start(meddler, {}).wait_idle(PATIENCE).error.message


SCRIPT = """
import sys
from perdure import SyncRuntime
from support.runs import agent_of

agent = agent_of(lambda ctx: ctx.ask("Well?"))
runtime = SyncRuntime(sys.argv[1], agents=[agent])
"""


def test_one_that_is_never_closed_does_not_block_exit(path):
    child = run_python(
        "-c", SCRIPT + "runtime.__enter__().start(agent, {}).wait_idle()", path, timeout=PATIENCE
    )
    assert child.stderr == ""


def test_a_forked_child_is_told_to_open_its_own(path):
    body = """
import os
with runtime:
    if not os.fork():
        try:
            runtime.pending()
        except RuntimeError as error:
            print(error)
        sys.exit()
    os.wait()
"""
    assert "after the fork" in run_python("-c", SCRIPT + body, path, timeout=PATIENCE).stdout


def test_ctrl_c_stops_a_blocked_script_and_leaves_its_run_waiting(path):
    body = """
with runtime:
    (run := runtime.start(agent, {}, run_id="r")).wait_idle()
    print(flush=True)
    run.result()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT + body, path], env=child_environment(), **pipes
    ) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=PATIENCE)[1].endswith("KeyboardInterrupt\n")
        finally:
            child.kill()
    with SyncRuntime(path) as client:
        assert client.get("r").snapshot().status == "waiting_for_human"
