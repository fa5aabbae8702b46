"""The overview, search, the list and the schedules, in a real browser."""

import pytest

from perdure import Runtime
from perdure.web import Viewer, inspector
from web.serving import listening
from web.shop import Job, job, start_job, start_refund
from web.test_viewers import payout

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def press(place, name):
    await place.get_by_role("button", name=name, exact=True).click()


async def test_the_overview_leads_to_runs_and_so_does_search(page, address, runtime, shop):
    shop.trouble |= {"bank 2", "fail"}
    await start_refund(runtime, "1", tags={"customer": "c570"})
    doubtful = await start_refund(runtime, "2", cents=1)
    await doubtful.cancel()
    await start_job(runtime, "fail")
    await page.goto(f"{address}/ops/")
    rows = page.locator("tbody tr")

    await expect(link(page, "$0.0246 Known cost")).to_be_visible()
    await link(page, "1 Unknown outcome").click()
    await expect(rows).to_contain_text(["refund-2"])
    await link(page, "Inbox 2").click()
    await expect(page.get_by_role("article").first).to_contain_text("The run has ended, but")
    await expect(rows).to_contain_text(["the price list has no row for 'kettle'"])
    await expect(page.get_by_text("The number in the bar leaves these out")).to_be_visible()

    await page.keyboard.type("/c57\n")
    await expect(rows).to_contain_text(['{"order_id":"1"'])
    for query, problem in (("tag=a=1&tag=a=2", "only one value"), ("colour=red", "no filter 'colour'")):
        await page.goto(f"{address}/ops/#/runs?{query}")
        await expect(page.locator(".empty")).to_contain_text(problem)


async def test_paging_keeps_the_readers_place(page, address, runtime):
    for number in range(50):
        await runtime.start(job, Job("nothing"), run_id=f"job-{number}")
    await page.set_viewport_size({"width": 1000, "height": 400})
    await page.goto(f"{address}/ops/#/runs?limit=20")
    await link(page, "Older").click()
    await expect(link(page, "job-29")).to_be_in_viewport()
    await link(page, "Older").click()
    await expect(link(page, "job-9")).to_be_in_viewport()
    await link(page, "Newer").click()
    await link(page, "job-10").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("job-10")
    await page.go_back()
    await expect(link(page, "job-10")).to_be_in_viewport()


async def test_several_runs_are_redriven_and_each_outcome_is_shown(page, address, runtime, shop):
    shop.trouble.add("failed")
    failed = await start_job(runtime, "fail", "failed")
    await start_job(runtime, "nothing", "finished")
    waiting = await start_job(runtime, "receive", "waiting")
    await page.goto(f"{address}/ops/#/runs")
    outcomes = page.get_by_role("dialog", name="outcomes")

    for verb, run_id in (("Redrive", "failed"), ("Cancel", "waiting")):
        for each in (run_id, "finished"):
            await page.get_by_label(f"Select {each}").check()
        await expect(page.get_by_role("toolbar")).to_contain_text("2 selected")
        await press(page, verb)
        await press(page, f"{verb} 2 runs")
        await expect(outcomes.locator(".badge")).to_have_text(
            ["Done", "Refused" if verb == "Redrive" else "No effect"]
        )
        await press(outcomes, "Close")
        await expect(page.get_by_label("Select finished")).not_to_be_checked()
    assert (await failed.result(20), (await waiting.wait_idle(20)).status) == ("done", "cancelled")


async def test_a_schedule_is_paused_run_and_deleted(page, address, runtime):
    await runtime.schedule("nightly", job, Job("nothing"), every=86_400)
    await page.goto(f"{address}/ops/#/schedules")
    await expect(page.locator("tbody tr")).to_contain_text(["Every day"])
    for verb in ("Pause", "Run now"):
        await press(page.locator("main"), verb)
        await press(page.get_by_role("dialog"), verb)
        await expect(page.get_by_role("dialog")).to_have_count(0)
    await expect(page.get_by_role("heading", level=1)).to_contain_text("nightly@")
    assert [each.paused for each in await runtime.schedules()] == [True]
    await link(page, "Schedules").click()
    await press(page.locator("main"), "Delete")
    await press(page.get_by_role("dialog"), "Delete")
    await expect(page.get_by_text("No schedules")).to_be_visible()


async def test_a_viewer_is_told_of_a_missing_worker_and_a_missing_role(page, database):
    async with Runtime(database, agents=[payout]) as worker:
        for tenant in ("acme", "globex"):
            run = await worker.start(payout.bind("ann"), run_id=tenant, tags={"tenant": tenant})
            await run.wait_idle(20)
    async with Runtime(database, agents=[job]) as other:
        app = inspector(other, authorize=lambda request: Viewer("bob", tags={"tenant": "acme"}))
        async with listening(app) as address:
            await page.goto(address)
            await link(page, "1 unfinished run").click()
            await expect(page.locator("tbody .state")).to_have_text(["Waiting for a person No worker"])
            await link(page, "Inbox 1").click()
            await expect(page.get_by_role("article")).to_contain_text("“finance” must decide")
            await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
