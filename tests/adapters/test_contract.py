"""What every adapter promises, on the real SDKs. `shop.py` says how an adapter joins."""

import ast
import contextlib
import json
from pathlib import Path

import pytest

from adapters.provider import results
from adapters.shop import Shop
from adapters.workers import RUN_ID, work
from perdure import Budget, Runtime, SyncRuntime
from support.provider import Refuses, Says
from support.world import KILLED

pytestmark = pytest.mark.slow

PROMPT = "Refund o-17"
LOOKUP = ("lookup", {"order_id": "o-17"})
EMAIL = ("email", {"to": "ann"})
DONE = Says("It is all done.")


def refund(cents=8900, order_id="o-17"):
    return "refund", {"order_id": order_id, "cents": cents}


def calls(*made, **more):
    return Says(calls=list(made), **more)


def drivers(*, shape="single", every_protocol=False):
    cases = []
    for file in sorted(Path(__file__).with_name("drivers").glob("[a-z]*.py")):
        assignments = [node for node in ast.parse(file.read_text()).body if isinstance(node, ast.Assign)]
        values = {ast.unparse(node.targets[0]): node.value for node in assignments}
        protocols, shapes = (ast.literal_eval(values[name]) for name in ("PROTOCOLS", "SHAPES"))
        for protocol in protocols[: None if every_protocol else 1] * (shape in shapes):
            cases.append(pytest.param((file.stem, protocol, shape), id=f"{file.stem}-{protocol}"))
    return pytest.mark.parametrize("shop", cases, indirect=True)


@pytest.fixture
def shop(request, provider, world):
    driver, protocol, shape = request.param
    return Shop(driver, protocol, provider.url, str(world.path), shape)


@pytest.fixture
def workers(fork_servers, shop):
    return fork_servers(shop.driver)


@contextlib.asynccontextmanager
async def client(path):
    """The run, as a process that executes nothing sees it."""
    async with Runtime(path, durability="process") as runtime:
        yield await runtime.get(RUN_ID)


async def require_done(shop, path):
    async with client(path) as run:
        snapshot = await run.snapshot()
        assert snapshot.status == "completed", snapshot.reason
        assert shop.adapter.answer(await run.result()) == DONE.text
        return snapshot.usage


async def streamed(path):
    """The text that a reader of the chunks is left with."""
    async with client(path) as run:
        chunks = [chunk async for chunk in run.chunks()]
    withdrawn = {(c.effect_id, c.attempt) for c in chunks if c.superseded}
    return "".join(
        c.data for c in chunks if (c.effect_id, c.attempt) not in withdrawn and type(c.data) is str
    )


@drivers(every_protocol=True)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_calls_are_recorded_and_requests_are_charged(shop, provider, world, path, stream):
    shop.stream = stream
    provider.script[PROMPT] = [calls(LOOKUP), calls(refund()), DONE]
    await work(shop, path, PROMPT)
    usage = await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == (["lookup o-17", "refund o-17 8900"], [1, 1, 1])
    assert results(provider.requests[-1]) == ["did lookup o-17", "did refund o-17 8900"]
    assert (usage.tokens, usage.unpriced) == (3300, 0)
    assert usage.cost_usd == pytest.approx(0.0045 if shop.protocol == "messages" else 0.0105)
    assert await streamed(path) == DONE.text
    async with client(path) as run:
        assert [e.effect for e in await run.effects()] == ["read", "read", "read", "write", "read"]
    assert not stream or all(request["stream"] for request in provider.requests)


@drivers()
async def test_a_server_that_reuses_call_ids_loses_no_write(shop, provider, world, path):
    provider.script[PROMPT] = [*(calls(refund(cents), call_id="call_0") for cents in (1, 2, 2)), DONE]
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    assert world.done() == ["refund o-17 1", "refund o-17 2", "refund o-17 2"]


@drivers()
async def test_a_model_hears_nothing_of_a_write_whose_answer_is_lost(shop, provider, world, path):
    shop.mishaps = {"refund o-17 8900": "lose"}
    provider.script[PROMPT] = [calls(refund()), DONE]
    assert (await work(shop, path, PROMPT)).reason.code == "unknown_outcome"
    assert provider.asked(PROMPT) == [1, 0]
    async with client(path) as run:
        await run.resolve((await run.effects())[-1].id, result="receipt 81")
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == (["refund o-17 8900"], [1, 1])
    assert results(provider.requests[-1]) == ["receipt 81"]


@drivers()
async def test_a_model_is_told_of_bad_arguments_and_of_a_clean_failure(shop, provider, world, path):
    shop.gated, shop.mishaps = True, {"refund o-17 1": "refuse"}
    provider.script[PROMPT] = [calls(refund("lots")), calls(refund(1)), DONE]
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    bad, failed = results(provider.requests[-1])
    assert "cents" in bad and "the bank is closed" in failed and world.done() == []


@drivers()
async def test_a_prompt_edited_while_the_run_waits_disturbs_nothing(shop, provider, world, path):
    shop.gated = True
    provider.script[PROMPT] = [calls(EMAIL), calls(refund()), DONE]
    await work(shop, path, PROMPT)
    async with client(path) as run:
        [request] = await run.pending()
        assert request.arguments == refund()[1]
        await run.approve(request.id, arguments={"cents": 6000})
    shop.instructions = "You work for a better shop."
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == (["email ann", "refund o-17 6000"], [1, 1, 1])
    assert "a better shop" in json.dumps(provider.requests[-1])


@drivers()
async def test_a_waiting_run_is_rehearsed_and_a_finished_one_replayed(shop, provider, world, database):
    shop.gated = True
    provider.script[PROMPT] = [calls(EMAIL), calls(refund()), DONE]
    await work(shop, database, PROMPT)
    agent = shop.adapter.build(shop)
    report = await Runtime(database, agents=[agent]).check(rehearse=True)
    assert (report.checked, report.ok) == (1, True), report
    assert (world.done(), provider.asked(PROMPT)) == (["email ann"], [1, 1, 0])
    async with Runtime(database, agents=[agent], durability="process") as runtime:
        run = await runtime.get(RUN_ID)
        await run.approve((await run.pending())[0].id)
        await run.result()
        replay = await run.replay()
    assert replay.matches, str(replay)
    assert (world.done(), provider.asked(PROMPT)) == (["email ann", "refund o-17 8900"], [1, 1, 1])


@drivers()
def test_once_and_approvers_hold_across_the_runs_of_a_sync_runtime(shop, provider, world, path):
    shop.guarded = True
    provider.script[PROMPT] = [calls(refund()), DONE]
    agent = shop.adapter.build(shop)
    with SyncRuntime(path, agents=[agent], durability="process") as runtime:
        first = runtime.start(agent, shop.adapter.state(PROMPT))
        first.wait_idle()
        [request] = first.pending()
        assert request.approvers == "finance"
        first.approve(request.id, roles=["finance"])
        first.result()
        second = runtime.start(agent, shop.adapter.state(PROMPT))
        assert second.wait_idle().status == "completed"
    assert world.done() == ["refund o-17 8900"]
    assert results(provider.requests[-1]) == ["did refund o-17 8900"]


@drivers(every_protocol=True)
async def test_a_cut_off_stream_is_charged_and_asked_for_again(shop, provider, world, path):
    shop.stream = True
    provider.script[PROMPT] = [[Says("I will ", [refund()], ending="early"), DONE]]
    await work(shop, path, PROMPT)
    usage = await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == ([], [2])
    assert usage.tokens > 1100 and await streamed(path) == DONE.text


@drivers(every_protocol=True)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_reply_that_the_provider_gave_up_on_is_not_acted_on(shop, provider, world, path, stream):
    shop.stream = stream
    provider.script[PROMPT] = [[Says("I will ", [refund()], reason="insufficient_system_resource"), DONE]]
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == ([], [2])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    "shop",
    [
        (name, protocol, "single")
        for name in ("agents_sdk", "langchain_agent")
        for protocol in ("chat", "responses")
    ],
    indirect=True,
    ids="-".join,
)
async def test_a_reply_at_the_output_limit_is_paid_for_once_and_not_acted_on(
    shop, provider, world, path, stream
):
    shop.stream = stream
    provider.script[PROMPT] = [[Says("I will ", [refund()], ending="length"), DONE]]
    snapshot = await work(shop, path, PROMPT)
    assert (snapshot.status, snapshot.usage.tokens, world.done()) == ("failed", 1100, [])
    assert "Raise the limit on output" in snapshot.reason.message


@pytest.mark.parametrize("shop", [("langchain_agent", "messages", "single")], indirect=True)
async def test_langchain_is_not_left_with_a_paused_reply(shop, provider, path):
    provider.script[PROMPT] = [[Says("Searching.", reason="pause_turn"), DONE]]
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    assert provider.requests[1]["messages"][-1]["role"] == "assistant"


@drivers()
async def test_an_account_without_credit_is_not_asked_again(shop, provider, path):
    provider.script[PROMPT] = [[Refuses(429, error={"code": "insufficient_quota"}), DONE]]
    assert ((await work(shop, path, PROMPT)).status, provider.asked(PROMPT)) == ("failed", [1])


@drivers()
async def test_a_rate_limit_is_retried_by_the_run_and_not_by_the_sdk(shop, provider, path):
    provider.script[PROMPT] = [[Refuses(429, {"retry-after": "0"}), DONE]]
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    async with client(path) as run:
        assert ([e.attempts for e in await run.effects()], provider.asked(PROMPT)) == ([2], [2])


@drivers()
async def test_a_refused_request_fails_the_run_and_a_redrive_asks_again(shop, provider, world, path):
    provider.script[PROMPT] = [calls(refund()), [Refuses(401), DONE]]
    snapshot = await work(shop, path, PROMPT)
    assert (snapshot.status, provider.asked(PROMPT)) == ("failed", [1, 1])
    assert "not now" in snapshot.reason.message and snapshot.reason.code != "crashed"
    async with client(path) as run:
        await run.redrive()
    await work(shop, path, PROMPT)
    await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == (["refund o-17 8900"], [1, 2])


@drivers()
async def test_a_token_budget_stops_the_run_until_it_is_raised(shop, provider, world, path):
    provider.script[PROMPT] = [calls(EMAIL), calls(refund()), DONE]
    snapshot = await work(shop, path, PROMPT, budget := Budget(tokens=2000))
    assert "budget" in snapshot.reason.code
    assert (world.done(), provider.asked(PROMPT)) == (["email ann"], [1, 1, 0])
    async with client(path) as run:
        await run.set_budget(Budget(tokens=10_000))
    await work(shop, path, PROMPT, budget)
    await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == (["email ann", "refund o-17 8900"], [1, 1, 1])


@pytest.mark.slow
@drivers(every_protocol=True)
async def test_a_kill_after_a_write(shop, workers, provider, world, path):
    provider.script[PROMPT] = [calls(LOOKUP), calls(refund()), [workers.kill, DONE]]
    assert [workers.work(shop, path, PROMPT) for _ in range(2)] == [KILLED, 0]
    assert (await require_done(shop, path)).tokens == 3300
    assert (world.done(), provider.asked(PROMPT)) == (["lookup o-17", "refund o-17 8900"], [1, 1, 2])


async def killed_once(workers, shop, path, mishaps):
    shop.reconciled, shop.mishaps = True, mishaps
    assert workers.work(shop, path, PROMPT) == KILLED
    shop.mishaps = {}
    assert workers.work(shop, path, PROMPT) == 0
    await require_done(shop, path)


@pytest.mark.slow
@drivers(every_protocol=True)
async def test_a_kill_among_parallel_streamed_calls(shop, workers, provider, world, path):
    shop.stream = True
    provider.script[PROMPT] = [calls(refund(1), EMAIL, refund(2)), DONE]
    await killed_once(workers, shop, path, {"email ann": "hang", "refund o-17 2": "die"})
    assert sorted(world.done()) == ["email ann", "refund o-17 1", "refund o-17 2"]
    assert provider.asked(PROMPT) == [1, 1]
    assert results(provider.requests[-1]) == ["did refund o-17 1", "did email ann", "did refund o-17 2"]


@pytest.mark.slow
@drivers(shape="sub_agent")
async def test_a_kill_inside_a_sub_agent(shop, workers, provider, world, path):
    provider.script[PROMPT] = [calls(("ask_clerk", {"input": "Pay Ann"})), DONE]
    provider.script["Pay Ann"] = [calls(EMAIL), calls(refund()), Says("Paid.")]
    await killed_once(workers, shop, path, {"refund o-17 8900": "die"})
    assert world.done() == ["email ann", "refund o-17 8900"]
    assert (provider.asked(PROMPT), provider.asked("Pay Ann")) == ([1, 1], [1, 1, 1])


@pytest.mark.slow
@drivers(shape="handoff")
async def test_a_kill_after_a_handoff(shop, workers, provider, world, path):
    provider.script[PROMPT] = [calls(("transfer_to_clerk", {})), calls(EMAIL), calls(refund()), DONE]
    await killed_once(workers, shop, path, {"refund o-17 8900": "die"})
    assert (world.done(), provider.asked(PROMPT)) == (["email ann", "refund o-17 8900"], [1, 1, 1, 1])


@pytest.mark.slow
@drivers()
async def test_two_approvals_are_decided_in_another_process(shop, workers, provider, world, path):
    shop.gated = True
    provider.script[PROMPT] = [calls(refund(6000, "a"), refund(1, "b"), refund(7000, "c")), DONE]
    assert workers.work(shop, path, PROMPT) == 0
    async with client(path) as run:
        requests = {request.arguments["order_id"]: request for request in await run.pending()}
        assert sorted(requests) == ["a", "c"]
        await run.approve(requests["a"].id)
        await run.deny(requests["c"].id, by="finance", note="too much")
    assert workers.work(shop, path, PROMPT) == 0
    await require_done(shop, path)
    assert (world.done(), provider.asked(PROMPT)) == (["refund b 1", "refund a 6000"], [1, 1])
    assert "too much" in results(provider.requests[-1])[2]


@pytest.mark.slow
@drivers()
async def test_a_rollback_in_another_process_compensates(shop, workers, provider, world, path):
    provider.script[PROMPT] = [calls(refund()), DONE]
    assert workers.work(shop, path, PROMPT) == 0
    async with Runtime(path, agents=[shop.adapter.build(shop)]) as runtime:
        await (await runtime.get(RUN_ID)).rollback()
    assert (world.done(), provider.asked(PROMPT)) == (["refund o-17 8900", "take back o-17 8900"], [1, 1])
