"""What a real browser shows, and what it is kept from doing."""

from pathlib import Path

import pytest
from starlette.responses import HTMLResponse

from perdure import Runtime
from web.serving import listening, served
from web.shop import AGENTS, MARKUP, Job, job, start_job, start_refund

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect


async def follow(page, name):
    await page.get_by_role("link", name=name, exact=True).click()


async def test_runs_are_filtered_paged_and_live(page, address, runtime):
    await start_refund(runtime, "1", tags={"region": "eu"})
    for number in range(50):
        await runtime.start(job, Job("nothing"), run_id=f"job-{number}")
    await page.goto(f"{address}/ops")
    await follow(page, "Runs")
    rows = page.locator("tbody tr")

    await expect(rows).to_have_count(50)
    await follow(page, "Older")
    await expect(rows).to_contain_text(["refund-1"])
    await follow(page, "Waiting for a person")
    await page.get_by_label("Tag: name=value").fill("region=us")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("No run matches")).to_be_visible()

    await page.get_by_label("Agent").fill("half typed")
    await start_refund(runtime, "2", tags={"region": "us"})
    await expect(rows).to_have_count(1)
    await expect(rows).to_contain_text(["refund-2"])
    await expect(page.get_by_label("Agent")).to_be_focused()
    await expect(page.get_by_label("Agent")).to_have_value("half typed")


async def test_every_tab_shows_text_as_text_and_fits_a_phone(page, address, runtime, shop):
    shop.trouble.add("code 1")
    said = f"{MARKUP}\u202e{'x' * 300}"
    await start_refund(runtime, "1", complaint=said, tags={"from": MARKUP})
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(f"{address}/ops/#/run?id=refund-1")
    as_json = MARKUP.replace('"', '\\"')
    tabs = {
        "Timeline": ["investigate", "Crashed", "KeyError: 'carrier'", "Restarted", "issue_refund", "waiting"],
        "Ledger": ["find_order", "triage-v3", as_json],
        "State": ["state.eligible", as_json],
        "Conversation": [f"{MARKUP}\\u202ex", "I will look the order up."],
        "Plan": ["1 of 3 done", "Ready", "Blocked"],
        "Facts": ["from find_order", "Supported", MARKUP],
        "Budget": ["1,840 of 20,000", "$0.0123 of $0.50"],
        "Children and forks": ["No children or forks"],
        "Events": ["actor.restarted", "request.opened"],
        "Artifacts": ["complaint.html", "s3://photos/lid.jpg"],
    }

    async def assert_harmless_and_narrow():
        assert await page.locator("main :is(img, script)").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    await expect(page.get_by_role("region", name="Explanation")).to_contain_text("Never pay twice")
    for tab, texts in tabs.items():
        await follow(page, tab)
        for text in texts:
            await expect(page.locator(".panel")).to_contain_text(text)
        await assert_harmless_and_narrow()

    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download").click()
    file = await download.value
    assert (file.suggested_filename, Path(await file.path()).read_bytes()) == (
        "complaint.html",
        said.encode(),
    )
    for name in ("Runs", "Inbox 1"):
        await follow(page, name)
        await expect(page.get_by_role("heading", level=1)).to_have_text(name.split()[0])
        await assert_harmless_and_narrow()


async def test_a_tooltip_spells_out_characters_that_reorder_text(page, address, runtime):
    run = await start_refund(runtime, "1")
    await run.approve((await run.pending())[0].id, by="bob", note="pay \u202ennA")
    await page.goto(f"{address}/ops/#/run?id=refund-1")
    await expect(page.get_by_title("pay \\u202ennA").first).to_be_attached()
    assert await page.get_by_title("\u202e").count() == 0


async def test_a_runs_page_follows_it_and_leads_to_earlier_states_and_children(page, address, runtime):
    run = await start_refund(runtime, "1")
    await start_job(runtime, "spawn")
    await page.goto(f"{address}/ops/#/run?id=refund-1&tab=ledger")
    await page.locator("summary", has_text="issue_refund").click()

    await run.approve((await run.pending())[0].id, by="bob")
    await expect(page.locator("details[open]")).to_contain_text("receipt-1")

    await follow(page, "State")
    await expect(page.locator(".difference")).not_to_contain_text("state.eligible")
    await page.get_by_label("Changes since").select_option(label="1: Input")
    await expect(page.locator(".difference")).to_contain_text("state.eligible")
    await page.get_by_role("link", name="Input").click()
    await expect(page.locator(".panel .record")).to_contain_text("eligiblenull")

    await page.goto(f"{address}/ops/#/run?id=spawn&tab=family")
    await expect(page.locator(".verdict")).to_contain_text("which is waiting for a person.")
    await page.get_by_role("region", name="Children").get_by_role("link").first.click()
    await expect(page.get_by_text("child of spawn")).to_be_visible()
    await page.goto(f"{address}/ops/#/run?id=gone")
    await expect(page.get_by_role("heading", name="Not found")).to_be_visible()


async def test_the_time_axis_folds_only_long_quiet_stretches(page, address):
    await page.goto(f"{address}/ops/")
    script = """async ([times, busy]) => {
      const axis = (await import("./static/run/scale.js")).scale(times, busy);
      return times.map((time) => Math.round(axis.at(time)));
    }"""
    week = 7 * 86_400_000
    slow_calls = [{"start": 1, "end": 2000}, {"start": 2000, "end": 10_000}]
    for times, busy, places in (
        ([0, 10, 10 + week, 30 + week], [], [0, 30, 40, 100]),
        ([0, 1, 2000, 10_000], slow_calls, [0, 0, 20, 100]),
        ([0, 1, week], [], [0, 10, 100]),
        ([5, 5], [], [0, 0]),
    ):
        assert await page.evaluate(script, [times, busy]) == places


async def test_a_long_runs_record_is_shown_a_stretch_at_a_time(page, address, runtime):
    await start_job(runtime, "search")
    await page.goto(f"{address}/ops/#/run?id=search")
    await follow(page, "Earlier")
    await expect(page.get_by_text("Events 1 to 500 of")).to_be_visible()
    await follow(page, "Ledger")
    await expect(page.locator(".fold")).to_have_count(50)
    await expect(page.locator(".fold").last).to_contain_text('order_id="199"')
    await follow(page, "Show earlier")
    await expect(page.locator(".fold")).to_have_count(150)


async def test_read_only_offers_no_command_and_the_theme_can_be_switched(page, address, runtime):
    await start_refund(runtime, "1")
    await page.emulate_media(color_scheme="dark")
    await page.goto(f"{address}/view/#/run?id=refund-1")
    await expect(page.get_by_role("article")).to_contain_text("issue_refund")
    await expect(page.get_by_text("Read-only")).to_be_visible()
    assert await page.locator("main button").count() == 0

    await expect(page.locator("#bar")).to_have_css("background-color", "rgb(22, 26, 31)")
    await page.get_by_label("Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("#bar")).to_have_css("background-color", "rgb(255, 255, 255)")


async def test_a_page_from_another_port_cannot_command_but_may_link(page, address, runtime):
    run = await start_job(runtime, "receive")
    other = f"""
      <form method=post enctype=text/plain action="{address}/ops/api/run/cancel?id=receive">
        <input name='{{"reason": "' value='"}}'><button>Post</button>
      </form>
      <a href="{address}/ops/#/run?id=receive">Link</a>"""
    async with listening(HTMLResponse(other)) as elsewhere:
        await page.goto(elsewhere)
        async with page.expect_response("**/cancel?*") as response:
            await page.get_by_text("Post").click()
        assert (await response.value).status == 403
        await expect(page.get_by_text("refuses requests from other sites")).to_be_visible()
        await page.goto(elsewhere)
        await follow(page, "Link")
        await expect(page.get_by_role("heading", level=1)).to_have_text("receive")
    assert (await run.snapshot()).status == "waiting_for_external_event"


async def test_the_printed_address_signs_in_and_a_lost_server_is_noticed(page, path, shop):
    async with Runtime(path, agents=AGENTS, deps=shop) as worker:
        await start_refund(worker, "1")
    async with served(path) as printed:
        address = printed.split()[-1]
        await page.goto(address.partition("?")[0])
        await expect(page.get_by_role("heading", name="Not signed in")).to_be_visible()

        await page.goto(address)
        await follow(page, "Runs")
        await follow(page, "refund-1")
        assert "token" not in page.url
        await page.reload()
        await page.get_by_role("button", name="Approve").click()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_contain_text("no worker is up")
        await expect(page.get_by_role("region", name="Explanation")).to_contain_text("Start a worker")
    await expect(page.get_by_role("alert")).to_contain_text("does not answer")
    await expect(page.get_by_role("heading", level=1)).to_have_text("refund-1")
