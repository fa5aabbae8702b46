"""A run's page says what is so, and takes no decision by accident."""

import contextlib
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from perdure import Runtime
from perdure.web import inspector
from web import desk
from web.desk import start_assistant, start_errand
from web.serving import listening
from web.shop import AGENTS, start_job, start_refund

expect = pytest.importorskip("playwright.async_api").expect

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 640}


@pytest.fixture
async def runtime(path, shop):
    async with Runtime(path, agents=[*AGENTS, *desk.AGENTS], deps=shop, shutdown_grace=0) as runtime:
        yield runtime


@pytest.fixture(scope="module")
async def context(browser):
    return await browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB")


@pytest.fixture
def visit(page, address):
    async def visit(run, tab="timeline", at=f"{address}/ops"):
        await page.goto(f"{at}/#/run?id={run.id}&tab={tab}")
        await expect(page.get_by_role("heading", level=1)).to_have_text(run.id)
        await expect(page.locator(".tabs [aria-current]")).to_have_attribute("href", re.compile(f"{tab}$"))

    return visit


@contextlib.asynccontextmanager
async def without_code(path):
    """The address of an inspector that has no agent's code, as `perdure ui` has none."""
    async with Runtime(path) as client:
        app = inspector(client, authorize=lambda request: "ann")
        async with listening(app) as address:
            try:
                yield address
            finally:
                app.state.streams.end()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def submit(page, name):
    await button(page.get_by_role("dialog"), name).press("Enter")


async def confirm(page, name):
    await submit(page, name)
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def says(locator, *texts):
    for text in texts:
        await expect(locator).to_contain_text(text)


async def request_of(run):
    return (await run.pending())[0].id


async def test_success_is_shown_only_for_what_happened(page, visit, runtime):
    paid, paused = await start_refund(runtime, "1"), await start_refund(runtime, "2")
    dialog = page.get_by_role("dialog")
    await visit(paid)
    await button(page, "Cancel run").click()
    await paid.approve(await request_of(paid))
    await paid.result(20)
    await submit(page, "Cancel run")
    await says(dialog, "Nothing was cancelled: the run has completed")

    await paused.pause()
    await visit(paused)
    await button(page, "Approve").click()
    await confirm(page, "Approve")
    await says(page.locator(".notice.warn"), "But the run is paused")
    await expect(page.locator(".notice.good")).to_have_count(0)

    counting = await start_job(runtime, "count")
    await visit(counting)
    await button(page, "Send a signal").click()
    await expect(dialog.get_by_label("Name")).to_have_value("count")
    await dialog.get_by_label("Payload").fill('"two"')
    await submit(page, "Send")
    await says(dialog, "rejected the signal")
    await dialog.get_by_label("Payload").fill("2")
    await confirm(page, "Send")
    await says(page.locator(".notice.good"), "has received")
    assert await counting.result(20) == 2


async def test_a_sleeper_stops_looking_healthy_when_its_own_worker_goes(page, visit, tmp_path):
    path, verdict = tmp_path / "other.db", page.locator(".verdict")
    async with without_code(path) as at, Runtime(path, agents=AGENTS):
        async with Runtime(path, agents=[desk.clerk]) as worker:
            await visit(await start_errand(worker, "sleep"), at=at)
            await says(verdict, "wakes by itself", "GMT+9")
        await page.get_by_role("link", name="Ledger").click()
        await says(verdict, "no worker is up", "Start a worker for agent 'clerk'")
        await says(page.locator(".title"), "No worker")
        await page.goto("about:blank")


async def test_a_result_of_the_wrong_type_can_be_given_again(page, visit, runtime, path, shop):
    shop.trouble.add("bank 1")
    run = await start_refund(runtime, "1", cents=1)
    async with without_code(path) as at:
        await visit(run, at=at)
        await button(page, "It happened").click()
        await page.get_by_role("dialog").get_by_label("Result").fill("null")
        await confirm(page, "Resolve")
        await button(page, "Give its result").click()
        await says(page.get_by_role("dialog"), "`str`")
        await page.get_by_role("dialog").get_by_label("Result").fill('"receipt"')
        await confirm(page, "Resolve")
        await button(page.locator(".verdict"), "Redrive").click()
        await confirm(page, "Redrive")
        assert (await run.result(20), len(shop.paid)) == ("receipt", 1)
        await page.goto("about:blank")


async def test_advice_names_a_move_that_the_viewer_has(page, visit, address, runtime):
    verdict, dialog = page.locator(".verdict"), page.get_by_role("dialog")
    parent = await start_job(runtime, "spawn")
    children = [
        await (await runtime.get(each.id)).wait_idle(20) for each in await runtime.list(parent=parent.id)
    ]
    [asking] = [child.id for child in children if not child.status.ended]
    fork = await parent.fork(1, run_id="fork")
    await fork.wait_idle(20)
    await visit(fork)
    await says(verdict, f"Look at the run '{asking}'")
    await verdict.get_by_role("link").click()
    await says(verdict, "Answer it below")

    wiring = await start_errand(runtime, "wire")
    await visit(wiring)
    await says(verdict, "Someone with the role finance")
    await expect(page.get_by_role("article").get_by_role("button")).to_have_count(0)
    await wiring.pause()
    await wiring.approve(await request_of(wiring), by="cy", roles=["finance"])
    await visit(wiring, "ledger")
    await page.locator(".fold summary").click()
    await says(page.locator(".fold"), "approved by cy")
    await expect(button(page, "Revoke the approval")).to_have_count(0)

    run = await start_refund(runtime, "1")
    await visit(run, at=f"{address}/view")
    await says(verdict, "Someone who may give commands")
    await visit(run)
    await button(page, "Deny").click()
    await run.approve(await request_of(run))
    await run.result(20)
    await submit(page, "Deny")
    await says(dialog, "already approved")
    await expect(dialog).not_to_contain_text("revoke()")
    await button(dialog, "Close").press("Enter")
    await button(page, "Fork").click()
    await dialog.get_by_label("New run's id").fill("fork")
    await submit(page, "Fork")
    await expect(dialog.get_by_role("alert")).to_have_text(
        "Run 'fork' exists, with other input. Use another id."
    )


async def test_the_record_shows_reuse_decisions_and_who_made_them(page, visit, runtime):
    panel, explanation = page.locator(".panel"), page.get_by_role("region", name="Explanation")
    paid = await start_refund(runtime, "1", cents=1)
    fork = await paid.fork(1, run_id="fork")
    await fork.result(20)
    await visit(fork, "ledger")
    await says(panel.locator("summary", has_text="issue_refund"), "Reused", "not sent again")
    await says(explanation, "made earlier, and not sent again")

    run = await start_refund(runtime, "2")
    request = await request_of(run)
    await run.pause()
    await run.approve(request, by="bob", arguments={"cents": 6000})
    await run.revoke(request, by="cy", note="Wrong order")
    await run.cancel("Not wanted", by="di")
    await visit(run)
    await says(panel, "approved by bob, with edits", "revoked by cy: Wrong order", "by di")
    await says(explanation, "Cancelled bydi", "revoked by cy: Wrong order")
    await says(page.locator(".ruler"), "GMT+9")
    await visit(run, "ledger")
    await says(panel.locator("summary", has_text="issue_refund"), "Revoked")
    await visit(run, "state")
    await says(panel, "added to", "the messages (3 in all)")


async def test_keys_limits_and_small_costs_read_rightly_and_a_write_is_rolled_back(
    page, visit, runtime, shop
):
    panel = page.locator(".panel")
    first, second = [await start_errand(runtime, "book", name) for name in ("first", "second")]
    await second.result(20)
    await visit(second)
    await says(panel, "made by another call, not sent again")
    await expect(button(page, "Roll back")).to_have_count(0)
    await visit(await start_errand(runtime, "look"))
    await says(panel, "waiting for the limit quota")
    await says(page.locator(".verdict"), "when its turn comes")
    await visit(first, "budget")
    await says(panel, "$0.00004", "requests to a model included")
    await button(page, "Roll back").click()
    await confirm(page, "Roll back")
    await says(page.locator(".notice.good"), "Rolled back")
    assert shop.paid == []

    sleeper = await start_errand(runtime, "sleep")
    await visit(sleeper)
    await button(page, "Interrupt").click()
    await confirm(page, "Interrupt")
    assert (await sleeper.wait_idle(20)).status == "paused"


async def test_the_conversation_has_its_attachments_and_the_turn_in_progress(page, visit, runtime):
    run = await start_assistant(runtime)
    await visit(run, "conversation")
    await says(
        page.get_by_role("region", name="The unfinished turn"), "I will write to Ann.", "Awaits approval"
    )
    async with page.expect_download() as download:
        await button(page, "Download offer.svg").click()
    assert Path(await (await download.value).path()).read_bytes() == b"<script>alert(1)</script>"
    assert await page.locator("main :is(img, svg, script)").count() == 0

    await button(page, "Steer").click()
    await page.get_by_label("Message").fill("Do not write to her.")
    await confirm(page, "Steer")
    await says(page.locator(".conversation"), "Do not write to her.", "Very well.")


async def test_nothing_is_decided_or_discarded_by_accident(page, visit, runtime):
    dialog, mailing, run = (
        page.get_by_role("dialog"),
        await start_errand(runtime, "mail"),
        await start_refund(runtime, "1"),
    )
    await page.set_viewport_size(PHONE)
    await visit(mailing)
    await button(page, "Approve").click()
    await expect(dialog.get_by_text("ann@example.com")).to_be_in_viewport()

    await visit(run)
    await expect(dialog).to_have_count(0)
    second_tap_confirms = """(deny) => {
      deny.click();
      const confirm = document.querySelector("dialog .danger");
      const { x, y } = confirm.getBoundingClientRect();
      return document.elementFromPoint(x + 9, y + 9) === confirm;
    }"""
    assert await button(page, "Deny").evaluate(second_tap_confirms) is False
    await dialog.get_by_label("Note").fill("Too much")
    for _ in range(3):
        await page.keyboard.press("Escape")
    await expect(dialog.get_by_label("Note")).to_have_value("Too much")
    await button(dialog, "Deny").click()
    await says(page.locator(".notice.good"), "Denied")


async def test_forms_take_ordinary_types_without_json(page, visit, runtime):
    dialog, run = page.get_by_role("dialog"), await start_errand(runtime, "plan")
    await visit(run)
    await button(page, "Answer").click()
    await says(dialog, "day *", "street *", "Default: NL.", "Default: 2.")
    typed = {"day": "2030-01-31", "at": "2030-01-31T18:00", "address street": "Dam 1", "remark": "Ring twice"}
    for name, text in typed.items():
        await dialog.get_by_label(name, exact=True).fill(text)
    await confirm(page, "Answer")
    answer = await run.result(20)
    assert datetime.fromisoformat(answer["at"]) == datetime(2030, 1, 31, 9, tzinfo=UTC)
    assert (answer["day"], answer["remark"], answer["helpers"]) == ("2030-01-31", "Ring twice", 2)
    assert answer["address"] == {"street": "Dam 1", "country": "NL"}

    run = await start_errand(runtime, "mail")
    await visit(run)
    await button(page, "Edit").click()
    await expect(dialog.get_by_label("cc", exact=True)).to_have_value("bob@example.com")
    await dialog.get_by_label("cc", exact=True).fill("")
    await confirm(page, "Approve")
    assert await run.result(20) == "ann@example.com None"


async def test_the_reader_keeps_their_place(page, visit, address, runtime):
    for name in "12":
        await start_refund(runtime, name)
    await page.goto(f"{address}/ops/#/inbox")
    await button(page.get_by_role("article").first, "Approve").click()
    await confirm(page, "Approve")
    await expect(page.get_by_role("article")).to_have_count(1)
    await expect(page.get_by_role("article")).to_be_focused()

    run = await start_job(runtime, "search and wait")
    await visit(run)
    await page.locator(".legend").scroll_into_view_if_needed()
    await expect(page.locator("li.line").last).to_be_in_viewport()
    assert await page.evaluate("document.documentElement.scrollHeight") < 1500

    await page.set_viewport_size(PHONE)
    await visit(run, "events")
    await page.evaluate("scrollTo(0, document.querySelector('.tabs').offsetTop - 100)")
    await expect(page.locator(".tabs [aria-current]")).to_be_in_viewport(ratio=0.9)
