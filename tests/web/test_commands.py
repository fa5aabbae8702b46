"""What the API changes, and whose name it records."""

import pytest

from perdure import Budget, Runtime
from perdure.web import inspector, wire
from web.serving import client_of, give, read
from web.shop import AGENTS, start_job, start_refund


async def request_of(run):
    [request] = await run.pending()
    return request.id


async def names(run):
    """Who is recorded, by the kind of event."""
    found = {event.kind: event.data.get("decision", event.data).get("by") async for event in run.events()}
    return {kind: by for kind, by in found.items() if by}


async def test_an_edited_approval_goes_out_once_under_the_callers_name(api, runtime, shop):
    run = await start_refund(runtime, "1")
    fields = {"request_id": await request_of(run), "arguments": {"cents": 6000}, "note": "half"}

    receipt = await give(api, "approve", run, **fields)
    assert receipt == {
        "run_id": run.id,
        "worker": True,
        "outcome": "done",
        "message": "Approved issue_refund.",
    }
    await run.result()
    assert (await give(api, "approve", run, **fields))["outcome"] == "no_effect"

    approval = (await run.effects())[-1].approval
    assert (approval.by, approval.note, shop.paid) == ("ann", "half", [("1", 6000, 4417)])
    refusal = await give(api, "deny", run, 409, request_id=fields["request_id"])
    assert "already approved by ann" in refusal["error"]["message"]


async def test_a_denied_or_revoked_call_does_not_go_out(api, runtime, shop):
    denied, revoked = await start_refund(runtime, "1"), await start_refund(runtime, "2")
    await give(api, "deny", denied, request_id=await request_of(denied))
    request_id = await request_of(revoked)
    await give(api, "pause", revoked)
    await give(api, "approve", revoked, request_id=request_id)
    await give(api, "revoke", revoked, request_id=request_id)
    await give(api, "resume", revoked)

    assert [(await run.wait_idle()).status for run in (denied, revoked)] == ["failed", "failed"]
    assert shop.paid == []
    assert await names(revoked) == dict.fromkeys(["run.paused", "request.closed", "run.resumed"], "ann")


async def test_an_answer_must_fit_its_type(api, runtime):
    run = await start_job(runtime, "ask")
    request_id = await request_of(run)
    refusal = await give(api, "answer", run, 400, request_id=request_id, value={"speed": "x", "parcels": 1})
    assert "speed" in refusal["error"]["message"]

    await give(api, "answer", run, request_id=request_id, value={"speed": "express", "parcels": 2})
    assert await run.result() == {"speed": "express", "parcels": 2, "insured": False}


@pytest.mark.parametrize(
    ("fields", "result", "calls"), [({"result": "found"}, "found", 1), ({"applied": False}, "receipt-1", 2)]
)
async def test_an_unknown_outcome_is_resolved(api, runtime, shop, fields, result, calls):
    shop.trouble.add("bank 1")
    run = await start_refund(runtime, "1", cents=1)
    effect_id = (await read(api, "run/explanation", run))["next_action"]["target"]

    await give(api, "resolve", run, 400, effect_id=effect_id)
    await give(api, "resolve", run, effect_id=effect_id, **fields)
    assert (await run.result(), len(shop.paid)) == (result, calls)
    assert list((await names(run)).values()) == ["ann"]


async def test_a_verdict_on_an_earlier_attempt_is_refused(api, runtime, shop):
    shop.trouble.add("bank 1")
    run = await start_refund(runtime, "1", cents=1)
    effect_id = (await run.effects())[-1].id
    shop.trouble.add("bank 1")
    await give(api, "resolve", run, effect_id=effect_id, applied=False, attempt=1)
    await run.wait_idle()

    await give(api, "resolve", run, 409, effect_id=effect_id, applied=False, attempt=1)
    await give(api, "resolve", run, 400, effect_id=effect_id, applied=False, attempt=0)
    await give(api, "resolve", run, effect_id=effect_id, result="found", attempt=2)
    assert (await run.result(), len(shop.paid)) == ("found", 2)


async def test_redrive_cancel_budget_and_fork_are_recorded(api, runtime, shop):
    shop.trouble.add("fail")
    failed, waiting = await start_job(runtime, "fail"), await start_job(runtime, "receive")
    poor = await start_refund(runtime, "1", cents=1, budget=Budget(tool_calls=1))

    await give(api, "redrive", failed)
    await give(api, "cancel", waiting, reason="too late")
    await give(api, "set_budget", poor, 400, steps=-1)
    await give(api, "set_budget", poor, tool_calls=9)
    assert (await failed.result(), await poor.result()) == ("done", "receipt-1")
    assert (await waiting.wait_idle()).reason.message == "too late"
    fork = await runtime.get((await give(api, "fork", poor, checkpoint_id=1))["run_id"])

    assert (await fork.result(), len(shop.paid)) == ("receipt-1", 1)
    assert [await names(run) for run in (failed, waiting, poor, fork)] == [
        {kind: "ann"} for kind in ("run.redriven", "run.cancelling", "budget.set", "run.created")
    ]


async def test_a_command_with_no_worker_is_stored_and_says_so(path, shop):
    async with Runtime(path, agents=AGENTS, deps=shop) as worker:
        run = await start_job(worker, "receive")
    async with Runtime(path) as client:
        api = client_of(inspector(client, authorize=lambda request: "ann"))
        assert (await give(api, "send", run, name="delivered", payload=2**60 + 1))["worker"] is False
    async with Runtime(path, agents=AGENTS, deps=shop) as worker:
        assert await (await worker.get(run.id)).result(20) == 2**60 + 1


async def test_a_wrong_body_changes_nothing(api, runtime, monkeypatch):
    monkeypatch.setattr(wire, "MAX_BODY_BYTES", 100_000)
    run = await start_refund(runtime, "1")
    start = b'{"request_id": "%s"' % (await request_of(run)).encode()
    cases = {
        b"": (400, "request_id"),
        b"{": (400, "truncated"),
        b"[]": (400, "object"),
        start + b', "by": "the boss"}': (400, "`by`"),
        start + b', "note": "\xff"}': (400, "does not fit"),
        start + b', "arguments": {"cents": "1"}}': (400, "cents"),
        start + b', "arguments": {"tip": 1}}': (400, "tip"),
        start + b', "arguments": {"cents": ' + b"[" * 50_000: (400, "does not fit"),
        b" " * 100_001: (413, "bytes"),
        b'{"request_id": "other"}': (404, "other"),
    }
    for body, (status, words) in cases.items():
        headers = {"Content-Type": "application/json"}
        response = await api.post("run/approve", params={"id": run.id}, content=body, headers=headers)
        assert (response.status_code, words in response.text) == (status, True), response.text
    assert len(await run.pending()) == 1


async def test_a_command_is_done_only_if_it_took_effect(api, runtime):
    ended, waiting = await start_job(runtime, "nothing"), await start_job(runtime, "count")
    denied, paused = await start_refund(runtime, "1"), await start_refund(runtime, "2")
    parent = await start_job(runtime, "spawn")
    for child in await runtime.list(parent=parent.id):
        await (await runtime.get(child.id)).wait_idle(20)
    denial, approval = {"request_id": await request_of(denied)}, {"request_id": await request_of(paused)}
    answer = {"request_id": await request_of(parent), "value": {"speed": "express", "parcels": 1}}
    for run, command, fields, outcome, words in (
        (ended, "cancel", {}, "no_effect", "has completed"),
        (ended, "resume", {}, "no_effect", "has completed"),
        (ended, "set_budget", {"steps": 9}, "no_effect", "has completed"),
        (waiting, "resume", {}, "no_effect", "is waiting"),
        (waiting, "set_budget", {"steps": 9}, "done", "Set the budget"),
        (waiting, "send", {"name": "cuont"}, "pending", "Waiting for the signal count"),
        (waiting, "send", {"name": "count", "payload": "two"}, "no_effect", "rejected"),
        (waiting, "send", {"name": "count", "payload": 2}, "done", "has received"),
        (denied, "deny", denial, "done", "Denied"),
        (denied, "deny", denial | {"note": "Fraud"}, "no_effect", "already denied by ann"),
        (paused, "pause", {}, "done", "Paused"),
        (paused, "pause", {}, "no_effect", "already paused"),
        (paused, "approve", approval, "pending", "is paused"),
        (paused, "revoke", approval, "done", "Revoked"),
        (paused, "rollback", {}, "done", "Rolled back"),
        (paused, "cancel", {}, "done", "Cancelled"),
        (parent, "answer", answer, "done", "Answered"),
    ):
        receipt = await give(api, command, run, **fields)
        assert (receipt["outcome"], words in receipt["message"]) == (outcome, True), (command, receipt)
