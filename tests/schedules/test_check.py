"""The check before a deploy, on what schedules have stored."""

import pytest

from perdure import Runtime, workflow
from perdure_storage.sql import schedules
from schedules.kit import job


@workflow(name="job")
async def needs_more(name: str, wait: bool, region: str) -> str:
    return name


@workflow(name="job")
async def takes_more(name: str, wait: bool, region: str = "eu") -> str:
    return name


@workflow(name="job", version=2)
async def has_no_migration(name: str, wait: bool) -> str:
    return name


@workflow
async def other() -> None:
    pass


@pytest.mark.parametrize(
    ("agent", "code"),
    [(job, None), (takes_more, None), (needs_more, "state_mismatch"), (has_no_migration, "version_mismatch")],
)
async def test_check_tries_the_input_of_each_schedule(database, client, agent, code, monkeypatch):
    monkeypatch.setattr(schedules, "AT_ONCE", 2)
    await client.schedule("another", other.bind(), every=60)
    for name in "abc":
        last = await client.schedule(name, job.bind(name, wait=False), every=60)
    await last.pause()

    report = await Runtime(database, agents=[agent]).check()
    found = {problem.run_id: problem.reason.code for problem in report.problems}
    assert found == (dict.fromkeys("abc", code) if code else {})
    assert str(report).startswith("0 unfinished runs and 3 schedules checked")


async def test_check_finds_a_misfit_that_a_client_scheduled_by_name(database, client):
    await client.schedule("s", "job", {"name": ["not", "text"]}, every=60)
    [problem] = (await Runtime(database, agents=[job]).check()).problems
    assert (problem.run_id, problem.reason.code) == ("s", "state_mismatch")
    assert "this schedule" in problem.reason.message
