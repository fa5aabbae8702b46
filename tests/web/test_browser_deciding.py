"""An operator decides and steers, in a real browser, through an inspector mounted under a prefix."""

import pytest

from perdure import Budget
from web.shop import start_job, start_refund

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect

LONG_NUMBER = 2**62 + 1
"""JavaScript cannot hold it."""


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def confirm(page, name):
    """By key, since a dialog takes no click in its first moment."""
    await page.get_by_role("dialog").get_by_role("button", name=name, exact=True).press("Enter")
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_the_inbox_is_worked_until_it_is_empty(page, address, runtime, shop):
    shop.trouble |= {"bank found", "bank lost"}
    approved, edited, denied = [await start_refund(runtime, n, account=LONG_NUMBER) for n in "abc"]
    found, lost = [await start_refund(runtime, name, cents=1) for name in ("found", "lost")]
    poor = await start_refund(runtime, "poor", cents=1, budget=Budget(tool_calls=1, tokens=5000))
    asking, curious = await start_job(runtime, "ask"), await start_job(runtime, "ask why")
    shop.paid.clear()
    await page.goto(f"{address}/ops/#/inbox")
    dialog = page.get_by_role("dialog")

    def card(run):
        return page.get_by_role("article").filter(has=page.get_by_role("link", name=run.id, exact=True))

    await expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox 8")
    await press(card(approved), "Approve")
    await expect(dialog).to_contain_text(str(LONG_NUMBER))
    await confirm(page, "Approve")
    await approved.result(20)

    await press(card(edited), "Edit")
    for typed, problem in (("sixty", "cents takes a number"), ("60.5", "does not fit its type")):
        await dialog.get_by_label("cents").fill(typed)
        await press(dialog, "Approve")
        await expect(dialog.get_by_role("alert")).to_contain_text(problem)
    await dialog.get_by_label("cents").fill("6000")
    await confirm(page, "Approve")
    await edited.result(20)

    await press(card(denied), "Deny")
    await dialog.get_by_label("Note").fill("Too much")
    await confirm(page, "Deny")
    assert "ann denied issue_refund: Too much" in (await denied.wait_idle(20)).reason.message

    await press(card(asking), "Answer")
    await dialog.get_by_label("speed").select_option(label="express")
    await dialog.get_by_label("parcels").fill("2")
    await dialog.get_by_label("insured").select_option(label="Yes")
    await confirm(page, "Answer")
    assert await asking.result(20) == {"speed": "express", "parcels": 2, "insured": True}

    await press(card(curious), "Answer")
    await dialog.get_by_role("textbox").fill('"42"\nand more')
    await confirm(page, "Answer")
    assert await curious.result(20) == '"42"\nand more'

    await press(card(found), "It happened")
    await dialog.get_by_label("Result").fill('"from the statement"')
    await confirm(page, "Resolve")
    assert await found.result(20) == "from the statement"
    await press(card(lost), "It did not happen")
    await confirm(page, "Resolve")
    await lost.result(20)

    await press(card(poor), "Set budget")
    await dialog.get_by_label("Tool calls").fill("")
    await confirm(page, "Set budget")
    await poor.result(20)
    assert await poor.budget() == Budget(tokens=5000)

    await expect(page.get_by_text("No decision waits on you")).to_be_visible()
    paid = [("a", 12900, LONG_NUMBER), ("b", 6000, LONG_NUMBER), ("lost", 1, 4417), ("poor", 1, 4417)]
    assert shop.paid == paid


async def test_a_dialog_keeps_its_request_when_someone_else_decides_it(page, address, runtime, shop):
    first, second = await start_refund(runtime, "1"), await start_refund(runtime, "2")
    await page.goto(f"{address}/ops/#/inbox")
    await press(page.get_by_role("article").first, "Approve")
    await page.get_by_label("Note").fill("half typed")

    await first.deny((await first.pending())[0].id, by="bob")
    await expect(page.locator("article")).to_have_count(1)
    await expect(page.get_by_label("Note")).to_have_value("half typed")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text("already denied by bob")
    assert (shop.paid, len(await second.pending())) == ([], 1)


async def test_a_failed_run_is_redriven_and_forked_and_the_fork_steered(page, address, runtime, shop):
    shop.trouble.add("fail")
    await start_job(runtime, "fail")
    await page.goto(f"{address}/ops/#/run?id=fail")
    explanation = page.get_by_role("region", name="Explanation")
    await expect(explanation).to_contain_text("the price list has no row")
    await press(page, "Redrive")
    await confirm(page, "Redrive")
    await expect(explanation).to_contain_text("Completed")

    async def fork_as(run_id):
        await page.goto(f"{address}/ops/#/run?id=fail")
        await expect(page.get_by_role("heading", level=1)).to_have_text("fail")
        await press(page, "Fork")
        await page.get_by_role("dialog").get_by_label("State").fill('{"does": "receive"}')
        await page.get_by_label("New run's id").fill(run_id)
        await confirm(page, "Fork")
        await expect(page.get_by_role("heading", level=1)).to_have_text(run_id)
        return await runtime.get(run_id)

    fork = await fork_as("again/1 & 2")
    for name in ("Pause", "Resume"):
        await press(page, name)
        await confirm(page, name)
    await press(page, "Send a signal")
    await page.get_by_role("dialog").get_by_label("Name").fill("delivered")
    await page.get_by_label("Payload").fill(f"[1.0, {LONG_NUMBER}]")
    await confirm(page, "Send")
    assert repr(await fork.result(20)) == f"[1.0, {LONG_NUMBER}]"

    fork = await fork_as("unwanted")
    await press(page, "Cancel run")
    await confirm(page, "Cancel run")
    assert (await fork.wait_idle(20)).status == "cancelled"
    await page.goto(f"{address}/ops/#/run?id=fail&tab=family")
    await expect(page.get_by_role("region", name="Forks").get_by_role("link")).to_have_count(2)


async def test_an_approval_is_revoked_and_a_divergence_accepted(page, address, runtime, shop):
    approved = await start_refund(runtime, "1")
    [request] = await approved.pending()
    await approved.pause()
    await approved.approve(request.id, by="bob")
    await page.goto(f"{address}/ops/#/run?id=refund-1&tab=ledger")
    await page.locator("summary", has_text="issue_refund").click()
    await press(page, "Revoke the approval")
    await confirm(page, "Revoke")
    await approved.resume()
    assert "ann denied issue_refund" in (await approved.wait_idle(20)).reason.message

    shop.trouble.add("waver")
    diverged = await start_job(runtime, "waver")
    await diverged.redrive()
    await diverged.wait_idle(20)
    await page.goto(f"{address}/ops/#/run?id=waver")
    explanation = page.get_by_role("region", name="Explanation")
    await expect(explanation).to_contain_text("redrive it and accept the divergence.")
    await expect(explanation).to_contain_text('Has happenedissue_refund(order_id="first thought"')
    await press(page, "Redrive")
    await confirm(page, "Redrive")
    assert (await diverged.wait_idle(20)).reason.code == "diverged"
    await press(page, "Redrive")
    await expect(page.get_by_role("dialog")).to_contain_text("first thought")
    await page.get_by_label("Accept the divergence").check()
    await confirm(page, "Redrive")
    assert (await diverged.result(20), shop.paid) == ("done", [("first thought", 1, 1)])


async def test_a_childs_button_sets_the_budget_that_ran_out(page, address, runtime):
    root = await start_job(runtime, "delegate", budget=Budget(tool_calls=0))
    await page.goto(f"{address}/ops/#/inbox")
    await press(page, "Set budget")
    await expect(page.get_by_role("article")).not_to_contain_text("set_budget(")
    await expect(page.get_by_role("dialog")).to_contain_text("Budget of delegate")
    await page.get_by_label("Tool calls").fill("1")
    await confirm(page, "Set budget")
    assert (await root.result(20), await root.budget()) == ("done", Budget(tool_calls=1))


async def test_of_two_people_who_say_that_it_did_not_happen_the_second_sends_nothing(
    page, context, address, runtime, shop
):
    shop.trouble.add("bank 1")
    run = await start_refund(runtime, "1", cents=1)
    async with await context.new_page() as second:
        for each, where in ((page, "inbox"), (second, "run?id=refund-1")):
            await each.goto(f"{address}/ops/#/{where}")
            await press(each.get_by_role("article"), "It did not happen")
        shop.trouble.add("bank 1")
        await confirm(page, "Resolve")
        await expect(second.locator("article")).to_contain_text("attempt 2")

        dialog = second.get_by_role("dialog")
        await expect(dialog).to_contain_text("This is about attempt 1")
        await press(dialog, "Resolve")
        await expect(dialog.get_by_role("alert")).to_contain_text("is at attempt 2")
    await expect(page.get_by_role("article")).not_to_contain_text("resolve(")
    assert ((await run.wait_idle()).reason.code, len(shop.paid)) == ("unknown_outcome", 2)


async def test_cancelling_warns_of_an_unknown_outcome(page, address, runtime, shop):
    shop.trouble.add("bank 1")
    await start_refund(runtime, "1", cents=1)
    await page.goto(f"{address}/ops/#/run?id=refund-1")
    await press(page, "Cancel run")
    await expect(page.get_by_role("dialog")).to_contain_text("still has to be resolved")
    await confirm(page, "Cancel run")
    await expect(page.get_by_role("region", name="Explanation")).to_contain_text("Cancelled")
    await expect(page.get_by_role("button", name="It happened")).to_be_visible()


async def test_an_approval_by_keyboard_alone(page, address, runtime):
    await start_refund(runtime, "1")
    run = await start_refund(runtime, "2")
    await page.goto(f"{address}/ops/#/runs")
    await expect(page.get_by_role("link", name="refund-2")).to_be_visible()
    await page.keyboard.press("i")
    await expect(page.get_by_role("article")).to_have_count(2)
    for key in ("j", "j", "Tab", "Tab", "Enter", "r", "i", "Enter"):
        await page.keyboard.press(key)
    await run.result(20)
    assert (await run.effects())[-1].approval.note == "ri"

    await expect(page.get_by_role("dialog")).to_have_count(0)
    await page.keyboard.press("r")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    await page.keyboard.type("/refund-1\n")
    await expect(page.get_by_role("heading", level=1)).to_have_text("refund-1")
    await page.keyboard.press("]")
    await expect(page.get_by_role("link", name="Ledger")).to_have_attribute("aria-current", "page")


async def test_a_question_shows_its_details_in_a_run_that_has_emitted_a_chunk(page, address, runtime):
    run = await start_job(runtime, "show a draft")
    await page.goto(f"{address}/ops/#/inbox")
    await page.get_by_role("link", name=run.id, exact=True).click()
    await expect(page.get_by_role("link", name="Events")).to_be_visible()
    card = page.get_by_role("article").filter(has_text="Send it?")
    await expect(card).to_contain_text("<i>Dear Ann</i>")
    await press(card, "Answer")
    await expect(page.get_by_role("dialog")).to_contain_text("<i>Dear Ann</i>")
    await page.get_by_role("dialog").get_by_role("textbox").fill("yes")
    await confirm(page, "Answer")
    assert await run.result(20) == "yes"
    await page.get_by_role("link", name="Events").click()
    await expect(page.locator("summary").filter(has_text="step.emitted")).to_contain_text("<b>Drafting</b>")
