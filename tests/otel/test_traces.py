import asyncio
import gc
import json

import pytest
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from opentelemetry.trace import SpanKind, StatusCode

from cli import shop
from cli.shop import Note, Order, refund
from otel.kit import Backend, outline
from perdure import Agent, Call, Done, Fail, Retry, Runtime, tool
from perdure.core import events
from perdure.otel import following, instrument
from perdure.otel.story import Story
from support.programs import ROOT
from support.runs import PATIENCE, Box, Latch, agent_of
from support.stores import eventually
from support.world import KILLED, run_python

PRICED = ["invoke_agent refund", "  step price", "    execute_tool price_of", "  step pay"]


@pytest.fixture
def backend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Backend()


async def test_a_run_is_a_tree_of_steps_and_calls(backend):
    async with backend.runtime(":memory:", refund) as runtime:
        run = await runtime.start(refund, Order("o-1"), run_id="r")
        await run.result(PATIENCE)
        paid, ended = (await run.effects())[1], await run.snapshot()
    assert backend.outline() == [*PRICED, "    execute_tool pay_back"]
    [root], [call] = backend.spans("invoke_agent refund"), backend.spans("execute_tool pay_back")
    common = {"perdure.run.id": "r", "gen_ai.agent.name": "refund"}
    assert dict(root.attributes) == common | {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.conversation.id": "r",
        "gen_ai.agent.version": "1",
        "perdure.outcome": "completed",
    }
    assert dict(call.attributes) == common | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "pay_back",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": paid.id,
        "perdure.effect": "write",
        "perdure.attempt": 1,
        "perdure.outcome": "succeeded",
    }
    assert root.start_time / 1e9 == pytest.approx(ended.created_at.timestamp(), abs=1e-5)
    assert call.end_time / 1e9 == pytest.approx(paid.ended_at.timestamp(), abs=1e-5)
    assert {span.status.status_code for span in backend.spans()} == {StatusCode.UNSET}


async def test_an_approval_from_a_plain_client_a_week_later_is_in_the_same_trace(backend, database, clock):
    async with backend.runtime(database, refund, clock=clock) as runtime:
        await (await runtime.start(refund, Order("big-1"), run_id="r")).wait_idle(PATIENCE)
    clock.advance(7 * 86400)
    async with Runtime(database, clock=clock) as client:
        await (await client.get("r")).approve((await client.pending())[0].id)
    async with backend.runtime(database, refund, clock=clock) as runtime:
        await (await runtime.get("r")).result(PATIENCE)
    assert backend.outline() == [*PRICED, "    wait approval", "    execute_tool pay_back"]
    for name in ("wait approval", "step pay", "invoke_agent refund"):
        [span] = backend.spans(name)
        assert span.end_time - span.start_time == 7 * 86400 * 10**9
    assert backend.spans("wait approval")[0].attributes["perdure.outcome"] == "approved"


@pytest.mark.slow
def test_a_trace_survives_a_kill(backend, tmp_path):
    def perdure(*words, expect):
        return run_python("-m", "perdure", *words, "--db", "runs.db", expect=expect).stdout

    run = ("run", "otel.traced:refund", "--id", "r", "--otel")
    perdure(*run, "--input", '{"order_id": "o-1", "trouble": "die"}', expect=KILLED)
    perdure(*run, expect=6)
    [(_, key)] = shop.world.records()
    perdure("resolve", "r", key, "--result", '"found"', expect=0)
    assert perdure(*run, expect=0) == '"found"\n'
    spans = [json.loads(line) for line in (tmp_path / "spans.jsonl").read_text().splitlines()]
    assert outline((*list(s["context"].values())[:2], s["parent_id"], s["name"]) for s in spans) == [
        *PRICED,
        *("    run.recovered", "    execute_tool pay_back", "    effect.stuck", "    effect.resolved"),
    ]
    [cut] = [span for span in spans if span["name"] == "execute_tool pay_back"]
    assert (cut["attributes"]["perdure.outcome"], cut["attributes"]["error.type"]) == (
        "unknown",
        "Interrupted",
    )
    assert cut["status"]["status_code"] == "ERROR"


async def test_a_redriven_run_goes_on_under_the_root_that_failed(backend, tmp_path):
    async with backend.runtime(":memory:", refund) as runtime:
        run = await runtime.start(refund, Order("o-1", trouble="bug"))
        await run.wait_idle(PATIENCE)
        (tmp_path / "fixed").touch()
        await run.redrive()
        await run.result(PATIENCE)
    assert backend.outline() == [
        *PRICED,
        *("    execute_tool pay_back", "    actor.crashed", "    actor.restarted", "    actor.crashed"),
        *("  step pay", "    run.redriven", "  invoke_agent refund"),
    ]
    failed, again = backend.spans("invoke_agent refund")
    assert (failed.status.status_code, failed.attributes["error.type"]) == (StatusCode.ERROR, "KeyError")
    assert again.attributes["perdure.outcome"] == "completed"


async def test_an_earlier_end_is_remembered_past_later_steps_and_waits(backend):
    agent, verdicts = Agent("twice", Box), [Fail("no"), "listen"]

    @agent.step
    async def decide(ctx):
        return verdicts.pop(0)

    @agent.step
    async def listen(ctx):
        return Done(await ctx.receive("go", int))

    async with backend.runtime(":memory:", agent) as runtime:
        run = await runtime.start(agent, Box())
        await run.wait_idle(PATIENCE)
        await run.redrive()
        await run.wait_idle(PATIENCE)
        await run.send("go", 1)
        await run.result(PATIENCE)
    assert backend.outline() == [
        *("invoke_agent twice", "  step decide", "  step decide", "    run.redriven"),
        *("  step listen", "    wait signal", "  invoke_agent twice"),
    ]


async def test_a_long_visit_is_picked_up_from_its_start(backend):
    agent = Agent("long", Box)

    @agent.step
    async def first(ctx):
        return second

    @agent.step
    async def second(ctx):
        for number in range(30):
            await ctx.call(shop.price_of, str(number))
        ctx.emit("a chunk, whose event does not end the visit")
        await ctx.receive("go", int)
        await ctx.call(shop.price_of, "last")
        return third

    @agent.step
    async def third(ctx):
        return Done(await ctx.receive("go", int))

    async with backend.runtime(":memory:", agent) as runtime:
        run = await runtime.start(agent, Box())
        for _ in range(2):
            await run.wait_idle(PATIENCE)
            await run.send("go", 1)
        await run.result(PATIENCE)
    call = "    execute_tool price_of"
    assert backend.outline() == [
        *("invoke_agent long", "  step first", "  step second", *[call] * 30, "    wait signal", call),
        *("  step third", "    wait signal"),
    ]


async def test_a_cancel_and_a_rollback_leave_no_orphans(backend):
    async with backend.runtime(":memory:", refund) as runtime:
        run = await runtime.start(refund, Order("big-1"))
        await run.wait_idle(PATIENCE)
        await run.cancel()
        await run.wait_idle(PATIENCE)
    assert backend.outline() == [*PRICED, "    wait approval"]
    other = Backend()
    async with other.runtime(":memory:", refund) as runtime:
        run = await runtime.start(refund, Order("o-1"))
        await run.result(PATIENCE)
        await run.rollback()
    assert other.outline()[-2:] == ["  rollback", "    execute_tool pay_back.compensate"]


async def test_each_attempt_is_a_span(backend):
    @tool(effect="read", retry=Retry(3, backoff=0))
    async def wobble(call: Call) -> None:
        if call.attempt == 1:
            raise ConnectionError

    agent = agent_of(lambda ctx: ctx.call(wobble))
    async with backend.runtime(":memory:", agent) as runtime:
        await (await runtime.start(agent, Box())).result(PATIENCE)
    attempts = [span.attributes for span in backend.spans("execute_tool wobble")]
    assert [(a["perdure.attempt"], a.get("error.type")) for a in attempts] == [
        (1, "ConnectionError"),
        (2, None),
    ]


async def test_a_child_is_in_its_parents_trace_under_its_spawning(backend):
    async with backend.runtime(":memory:", shop.returns, refund) as runtime:
        await (await runtime.start(shop.returns, Note("o-1 o-2"), run_id="all")).result(PATIENCE)
    children = backend.spans("invoke_agent refund")
    assert [span.attributes["perdure.run.parent"] for span in children] == ["all", "all"]
    assert backend.outline().count("      invoke_agent refund") == 2
    assert {span.parent.span_id for span in children} == {
        span.context.span_id for span in backend.spans("child.spawned")
    }
    assert len(backend.spans("step price")) == 2


async def test_the_same_id_in_another_database_is_another_trace(backend):
    for _ in range(2):
        async with backend.runtime(":memory:", shop.parrot) as runtime:
            await (await runtime.start(shop.parrot, Note(), run_id="same")).result(PATIENCE)
    assert len({span.context.trace_id for span in backend.spans()}) == 2


async def test_a_tool_that_records_a_model_is_a_chat_span(backend):
    @tool(effect="read")
    async def consult_model(call: Call) -> str:
        call.record(model="mistral:large", parameters={"temperature": 0.5, "user": "ann"})
        call.record(external_id="resp-1", usage={"input_tokens": 30, "output_tokens": 12})
        call.record(finish_reason="stop", usage={"cache_read_tokens": 20, "cache_write_tokens": 5})
        call.charge(tokens=42, cost_usd=0.25)
        return "hello"

    agent = agent_of(lambda ctx: ctx.call(consult_model))
    async with backend.runtime(":memory:", agent) as runtime:
        await (await runtime.start(agent, Box())).result(PATIENCE)
    [span] = backend.spans("chat large")
    assert span.kind == SpanKind.CLIENT
    assert {name: value for name, value in span.attributes.items() if name.startswith("gen_ai.")} == {
        "gen_ai.agent.name": "agent",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mistral_ai",
        "gen_ai.request.model": "large",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.id": "resp-1",
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 12,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_creation.input_tokens": 5,
        "gen_ai.response.finish_reasons": ("stop",),
    }
    assert (span.attributes["perdure.usage.tokens"], span.attributes["perdure.usage.cost_usd"]) == (42, 0.25)
    tokens = backend.points("gen_ai.client.token.usage")
    assert {key[-1]: point.sum for key, point in tokens.items()} == {"input": 30, "output": 12}
    assert list(backend.points("gen_ai.client.operation.duration")) == [("chat", "mistral_ai", "large")]


async def test_a_model_agents_turns_are_chat_spans(backend):
    from perdure.ai import ModelAgent, ScriptedModel, Task

    model = ScriptedModel({"price_of": {"order_id": "o-1"}}, "It is 300.")
    agent = ModelAgent("pricer", model, tools=[shop.price_of])
    async with backend.runtime(":memory:", agent) as runtime:
        run = await runtime.start(agent, Task("What does o-1 cost?"))
        await run.result(PATIENCE)
        usage = await run.usage()
    calls = [line.strip() for line in backend.outline() if line.startswith("    ")]
    assert calls == ["chat scripted", "execute_tool price_of", "chat scripted"]
    chats = [span.attributes for span in backend.spans("chat scripted")]
    assert sum(chat["perdure.usage.tokens"] for chat in chats) == usage.tokens > 0
    assert (
        sum(chat[f"gen_ai.usage.{side}_tokens"] for chat in chats for side in ("input", "output"))
        == usage.tokens
    )


@pytest.mark.parametrize("payloads", [False, True])
async def test_payloads_stay_out_unless_asked_for(backend, payloads):
    async with backend.runtime(":memory:", refund, payloads=payloads) as runtime:
        run = await runtime.start(refund, Order("big-s3cret", trouble="drop"))
        await run.wait_idle(PATIENCE)
        await run.approve((await run.pending())[0].id, by="annabel", arguments={"cents": 77777})
        await run.wait_idle(PATIENCE)
        await run.resolve((await run.effects())[1].id, result="hush-hush")
        await run.result(PATIENCE)
    sent = "".join(f"{dict(span.attributes)} {span.status.description}" for span in backend.spans())
    secrets = ["s3cret", "annabel", '"cents": 77777', "hung up", "hush-hush"]
    assert [secret for secret in secrets if secret in sent] == (secrets if payloads else [])


async def test_sampling_keeps_or_drops_a_run_whole(backend):
    backend = Backend(sampler=ParentBased(TraceIdRatioBased(0.5)))
    async with backend.runtime(":memory:", shop.parrot) as runtime:
        for run in [await runtime.start(shop.parrot, Note()) for _ in range(40)]:
            await run.result(PATIENCE)
    kept = [
        {s.attributes["perdure.run.id"] for s in backend.spans(n)}
        for n in ("invoke_agent parrot", "step repeat")
    ]
    assert kept[0] == kept[1]
    assert 0 < len(kept[0]) < 40
    assert backend.values("perdure.runs.ended") == {("parrot", "completed"): 40}


async def test_the_applications_own_spans_keep_their_ids_and_adopt_nothing(backend):
    with backend.tracers.get_tracer("shop").start_as_current_span("request") as request:
        async with backend.runtime(":memory:", shop.parrot) as runtime:
            await (await runtime.start(shop.parrot, Note())).result(PATIENCE)
    [root] = backend.spans("invoke_agent parrot")
    assert root.parent is None
    assert root.context.trace_id != request.get_span_context().trace_id


def stories():
    gc.collect()
    return sum(type(each) is Story for each in gc.get_objects())


async def test_a_waiting_run_holds_no_memory_and_a_working_one_not_for_ever(backend, monkeypatch):
    latch = Latch()

    @tool(effect="read")
    async def linger() -> None:
        await latch()

    slow, before = agent_of(lambda ctx: ctx.call(linger)), stories()
    async with backend.runtime(":memory:", shop.parcel, slow) as runtime:
        for run in [await runtime.start(shop.parcel, Note()) for _ in range(20)]:
            await run.wait_idle(PATIENCE)
            await run.send("something else")
            await run.wait_idle(PATIENCE)
        run = await runtime.start(slow, Box())
        await latch.reached()
        assert stories() == before + 1
        monkeypatch.setattr(following, "IDLE_SECONDS", 0)
        await (await runtime.start(shop.parcel, Note())).cancel()  # This brings the next upkeep forward.
        await eventually(lambda: asyncio.sleep(0.3, stories() == before))
        latch.open()
        await run.result(PATIENCE)
    assert len(backend.spans("execute_tool linger")) == 1


async def test_a_run_that_ends_in_the_grace_period_is_reported(backend, path):
    latch = Latch()

    async def body(ctx):
        await ctx.receive("go", int)
        await ctx.call(dawdle)

    @tool
    async def dawdle() -> None:
        await latch()

    agent = agent_of(body)
    async with backend.runtime(path, agent) as runtime:
        run = await runtime.start(agent, Box(), run_id="r")
        await run.wait_idle(PATIENCE)
        await run.send("go", 1)
        await latch.reached()
        asyncio.get_running_loop().call_later(0.05, latch.open)
    async with backend.runtime(path, agent) as runtime:
        await (await runtime.get("r")).result(PATIENCE)
    assert backend.outline() == [
        "invoke_agent agent",
        "  step only",
        "    wait signal",
        "    execute_tool dawdle",
    ]


async def test_a_full_backlog_drops_spans_and_says_so(backend, monkeypatch, caplog):
    monkeypatch.setattr(following, "MAX_WAITING_COMMITS", 0)
    async with backend.runtime(":memory:", shop.parcel) as runtime:
        run = await runtime.start(shop.parcel, Note())
        await run.wait_idle(PATIENCE)
        await run.send("delivered", {})
        assert await run.result(PATIENCE) == {}
    assert "Spans may be missing" in caplog.text


async def test_it_works_with_no_sdk_configured_and_refuses_an_open_runtime():
    async with instrument(Runtime(":memory:", agents=[shop.parrot])) as runtime:
        assert await (await runtime.start(shop.parrot, Note("hi"))).result(PATIENCE) == "hi"
        with pytest.raises(RuntimeError, match="open already"):
            await instrument(runtime).__aenter__()


def test_the_manual_names_every_kind_of_event():
    manual = (ROOT / "docs/observability.md").read_text(encoding="utf-8")
    kinds = {type_.kind for type_ in vars(events).values() if isinstance(getattr(type_, "kind", None), str)}
    assert len(kinds) > 40
    assert [kind for kind in kinds if f"{kind}`" not in manual] == []
