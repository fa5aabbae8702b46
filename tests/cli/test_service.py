"""Schedules, health, roles, tags, and runs that wait for a limit or a key."""

import os
import subprocess
import sys
import time

from perdure import Budget, Limit, Notice, SyncRuntime, current_context, tool, workflow
from perdure_actors import ManualClock
from support.programs import ROOT
from support.runs import PATIENCE


@tool(approval=True, approvers="finance team")
async def pay(cents: int) -> str:
    return "paid"


@tool(once=lambda order: order)
async def ship(order: str) -> None:
    raise ConnectionError("No answer.")


@workflow
async def claim(cents: int = 5) -> str:
    return await pay(cents)


@workflow
async def survey() -> str:
    return await current_context().ask("Why?", approvers="legal")


@workflow
async def send() -> None:
    await ship("o-1")


@workflow(queue=Limit(concurrent=1, shared="imports"))
async def load() -> None:
    await current_context().receive("go")


@workflow
async def alert(notice: Notice) -> str:
    return notice.kind


def application(**options):
    return SyncRuntime(
        os.environ["PERDURE_DB"], agents=[claim, survey, send, load], shutdown_grace=0, **options
    )


def test_schedules_are_listed_and_steered(anywhere):
    perdure = anywhere
    with application() as runtime:
        runtime.schedule("nightly", claim.bind(), cron="0 2 1 1 *", zone="Europe/Berlin")
        runtime.schedule("poll", claim.bind(), every=3600)
    assert [row[:5] for row in perdure("schedules").rows] == [
        ["nightly", "claim", "0 2 1 1 *", "Europe/Berlin", "active"],
        ["poll", "claim", "every 3600s", "UTC", "active"],
    ]
    perdure("schedules pause poll")
    assert [each["paused"] for each in perdure("schedules --json").json] == [False, True]
    assert "No worker" in perdure("schedules resume poll").err
    assert perdure("schedules run-now poll --id now --json").json["tags"]["schedule"] == "poll"
    perdure("schedules delete poll")
    assert "Did you mean 'nightly'" in perdure("schedules pause nighty", code=3).err
    assert "Which schedule" in perdure("schedules delete", code=2).err
    assert len(perdure("schedules list").rows) == 1


def test_health_has_an_exit_code(anywhere):
    with application(clock=ManualClock(time.time() - 3600)) as runtime:
        assert anywhere("health").out == "Healthy.\n"
        runtime.schedule("poll", claim.bind(), every=60)
    assert anywhere("health", code=1).rows[0][0] == "no_worker"
    assert anywhere("health --json", code=1).json["ok"] is False


def test_a_request_is_shown_with_its_role_and_decided_only_with_it(perdure):
    with application() as runtime:
        runtime.start(claim.bind(), run_id="a", tags={"tenant": "acme"}).wait_idle(PATIENCE)
        runtime.start(survey.bind(), run_id="b", tags={"tenant": "bolt"}).wait_idle(PATIENCE)
        assert [(row[0], row[-1]) for row in perdure("pending").rows] == [
            ("a", "finance team"),
            ("b", "legal"),
        ]
        assert [row[0] for row in perdure("pending --approvers legal --approvers sales").rows] == ["b"]
        assert [row[0] for row in perdure("pending --tag tenant=acme").rows] == ["a"]
        assert (
            perdure("pending a --approvers legal").rows == perdure("pending a --tag tenant=bolt").rows == []
        )
        assert "for the role legal" in perdure("show b").out
        for verb in ("approve", "deny", "revoke"):
            refusal = perdure(f"{verb} a {perdure.request('a')} --role sales", code=7).err
            assert "'finance team'" in refusal and "--role" in refusal
        perdure(f"answer b {perdure.request('b')} because", code=7)
        explained = perdure("explain a")
        assert "role 'finance team'" in explained.out
        perdure(explained.commands[0])
        perdure(perdure("explain b").commands[0].replace("VALUE", "because"))
        assert (perdure.result("a"), perdure.result("b")) == ("paid", "because")
    assert [perdure(f"usage --json --tag tenant={t}").json["tool_calls"] for t in ("acme", "bolt")] == [1, 0]
    assert perdure("usage").out == "2 steps, 1 call\n"


def test_explain_names_the_queue_and_the_run_that_holds_a_key(anywhere):
    with application() as runtime:
        for agent, run_id in [(send, "first-send"), (send, "second-send"), (load, "first-load")]:
            runtime.start(agent.bind(), run_id=run_id).wait_idle(PATIENCE)
        events = runtime.start(load.bind(), run_id="second-load").events(follow=True)
        assert any(event.kind == "permit.asked" for event in events)
        held = anywhere("explain second-send")
        assert "Run 'first-send' holds the key" in held.out
        assert held.commands == ["explain first-send"]
        queued = anywhere("explain second-load").out
        assert "queue imports" in queued and "when its turn comes" in queued
    assert anywhere("explain second-load").commands == ["worker MODULE"]


def test_a_worker_is_given_its_notifier(perdure):
    with SyncRuntime("runs.db") as runtime:
        run = runtime.start(claim.bind(), budget=Budget(steps=0))
        words = ["worker", f"{__file__}:claim", "--notify", f"{__file__}:alert"]
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
        with subprocess.Popen([sys.executable, "-m", "perdure", *words], env=environment) as process:
            try:
                assert any(event.kind == "run.parked" for event in run.events(follow=True))
                [notice] = runtime.list(agent="alert")
                assert runtime.get(notice.id).result(PATIENCE) == "parked"
            finally:
                process.terminate()
    assert "Notice" in perdure("worker cli.test_service:send --notify cli.test_service:claim", code=2).err
