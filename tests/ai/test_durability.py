"""A pydantic-ai agent with `Durability`, inside a step."""

import asyncio
import json

import pydantic_ai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.capabilities import Instrumentation, ModelFallback
from pydantic_ai.exceptions import ModelHTTPError, ModelRateLimitError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from ai.kit import wrecks_of
from perdure import Call, Context, NotApplied, Retry, RunFailed, tool
from perdure.ai import Durability, ScriptedModel, current_call
from support.provider import Refuses, Says, model_at
from support.runs import agent_of, forever, result_of, running, runtime_of
from support.world import KILLED, World, run_python

SCRIPT = [[{"look": {}}, {"pay": {"to": "ann"}}], {"save": {"name": "receipt"}}, "Paid."]
AT_ONCE = Retry(3, backoff=0)


def assistant_with(model, world=None, capabilities=(), **options):
    model = ScriptedModel(*model) if isinstance(model, list) else model
    durability = Durability(effects={"look": "read", "save": "idempotent"}, **options)
    assistant = pydantic_ai.Agent(model, name="clerk", capabilities=[*capabilities, durability])

    @assistant.tool_plain
    async def look() -> dict[str, int]:
        return {"balance": 10}

    @assistant.tool_plain
    async def pay(to: str) -> str:
        if to == "nobody":
            raise ModelRetry("Name someone.")
        return world.apply(f"pay {to}", current_call().idempotency_key)

    @assistant.tool_plain
    def save(name: str) -> str:
        return world.apply(f"save {name}", current_call().idempotency_key)

    return assistant


def asking(assistant, then=None):
    """A step's body that runs the agent, and then perhaps waits for a signal, so that it is re-entered."""

    async def body(ctx):
        result = await assistant.run("Pay Ann")
        if then:
            await ctx.receive(then)
        return result.output

    return body


async def test_requests_and_calls_are_in_the_ledger_and_tools_are_writes_by_default(database, world):
    model = ScriptedModel(*SCRIPT)
    async with running(asking(assistant_with(model, world), then="go"), database) as run:
        await run.wait_idle()
        await run.send("go")
        assert await run.result() == "Paid."
        effects = {effect.tool: effect for effect in await run.effects()}
        assert (await run.usage()).unpriced == 0
        assert "Pay Ann" not in json.dumps(await run.export())
    assert {name: effect.effect for name, effect in effects.items()} == {
        "clerk.model.request": "read",
        "clerk.look": "read",
        "clerk.pay": "write",
        "clerk.save": "idempotent",
    }
    paid = effects["clerk.pay"]
    assert (paid.arguments, paid.result) == ({"to": "ann"}, "did pay ann")
    assert world.records() == [("pay ann", paid.id), ("save receipt", effects["clerk.save"].id)]
    assert len(model.prompts) == 3


async def test_stopped_after_any_commit_a_write_is_never_repeated(path, world):
    store, wrecks = wrecks_of(path, world.records)
    await result_of(asking(assistant_with(SCRIPT, world)), store)
    parked = saved_again = 0
    for wreck in wrecks:
        left = World(wreck.path.with_suffix(".world"))
        for record in wreck.seen:
            left.apply(*record)
        async with running(asking(assistant_with(SCRIPT, left)), wreck.path) as run:
            if (await run.wait_idle()).status == "needs_attention":
                parked += 1
                [unknown] = [effect for effect in await run.effects() if effect.status == "unknown"]
                receipt = left.find(unknown.id)
                await run.resolve(unknown.id, **{"result": receipt} if receipt else {"applied": False})
            assert await run.result() == "Paid."
        assert left.counts()["pay ann"] == 1
        assert len(set(left.records())) == 2  # The idempotent call may run again, with the same key.
        saved_again += left.counts()["save receipt"] > 1
    assert parked
    assert saved_again


KILLED_IN_A_WRITE = """
import asyncio, sys, pydantic_ai
from perdure.ai import Durability, ScriptedModel
from support.runs import result_of
from support.world import World, die

clerk = pydantic_ai.Agent(ScriptedModel({"pay": {"to": "ann"}}), name="temp", capabilities=[Durability()])

@clerk.tool_plain
def pay(to: str) -> str:
    World(sys.argv[2]).apply(f"pay {to}")
    die()

asyncio.run(result_of(lambda ctx: clerk.run("Pay Ann"), sys.argv[1]))
"""


async def test_a_process_killed_in_a_write_parks_until_an_operator_gives_the_result(path, world):
    run_python("-c", KILLED_IN_A_WRITE, path, world.path, expect=KILLED)
    model = ScriptedModel("Never asked for.", lambda prompt: prompt.splitlines()[-1])
    async with running(asking(assistant_with(model, world, name="temp")), path) as run:
        reason = (await run.wait_idle()).reason
        assert reason.code == "unknown_outcome"
        assert 'temp.pay {"to":"ann"} is unknown' in reason.message
        await run.resolve((await run.effects())[-1].id, result="receipt 7")
        assert await run.result() == "receipt 7"
    assert (world.done(), len(model.prompts)) == (["pay ann"], 1)


async def test_a_check_and_a_rollback_do_not_look_for_the_agents_tools_by_name(world):
    agent = agent_of(asking(assistant_with(SCRIPT, world), then="go"))
    async with runtime_of(agent) as runtime:
        run = await runtime.start(agent, {})
        await run.wait_idle()
        assert (await runtime.check()).problems == []
        assert (await run.rollback()).status == "paused"
        await run.resume()
        await run.send("go")
        assert await run.result() == "Paid."
    assert world.done() == ["pay ann", "save receipt"]


async def test_a_model_retry_and_a_value_that_looks_like_ours_come_back_the_same(world):
    model = ScriptedModel([{"pay": {"to": "nobody"}}, {"odd": {}}], lambda prompt: prompt)
    assistant, told = assistant_with(model, world), []

    @assistant.tool_plain
    async def odd() -> dict[str, int]:
        return {"pydantic_ai": 1}

    async def body(ctx):
        told.append([part.content for part in (await assistant.run("Pay")).all_messages()[2].parts])
        await ctx.receive("go")

    async with running(body) as run:
        await run.wait_idle()
        await run.send("go")
        await run.result()
    assert told == [told[0]] * 2
    assert "Name someone." in str(told[0][0])
    assert told[0][1] == {"pydantic_ai": 1}


async def test_concurrent_runs_keep_their_own_replies_whatever_order_they_start_in():
    asked = []

    async def respond(messages, info):
        asked.append(prompt := messages[0].parts[0].content)
        return ModelResponse([TextPart(prompt) if messages[1:] else ToolCallPart("look", {}, "same_id")])

    assistant, orders = assistant_with(FunctionModel(respond)), ["ab", "ba"]

    async def body(ctx):
        order = orders.pop(0)
        outputs = [result.output for result in await asyncio.gather(*map(assistant.run, order))]
        await ctx.receive("go")
        return dict(zip(order, outputs, strict=True))

    async with running(body) as run:
        await run.wait_idle()
        await run.send("go")
        assert await run.result() == {"a": "a", "b": "b"}
    assert sorted(asked) == ["a", "a", "b", "b"]


async def test_the_same_prompt_twice_is_two_runs_and_history_may_pass_between_them(world):
    model = ScriptedModel({"pay": {"to": "ann"}}, "Paid.", "Yes.")
    assistant = assistant_with(model, world)

    async def body(ctx):
        await assistant.run("Pay Ann")
        second = await assistant.run("Pay Ann")
        third = await assistant.run("Sure?", message_history=second.all_messages())
        await ctx.receive("go")
        return third.output

    async with running(body) as run:
        await run.wait_idle()
        await run.send("go")
        assert await run.result() == "Yes."
    assert (world.done(), len(model.prompts)) == (["pay ann", "pay ann"], 5)


async def test_a_prompt_that_changes_on_re_entry_parks_the_run_rather_than_pay_again(world):
    assistant, prompts = assistant_with([{"pay": {"to": "ann"}}, "Paid."], world), ["Pay at 9", "Pay at 10"]

    async def body(ctx):
        await assistant.run(prompts.pop(0))
        await ctx.receive("go")

    async with running(body) as run:
        await run.wait_idle()
        await run.send("go")
        assert (await run.wait_idle()).reason.code == "diverged"
    assert world.done() == ["pay ann"]


@pytest.mark.parametrize(("error", "status"), [(OSError, "needs_attention"), (NotApplied, "failed")])
async def test_a_write_that_raises_is_unknown_unless_it_says_not_applied(error, status):
    assistant = assistant_with([{"send": {}}])

    @assistant.tool_plain
    async def send() -> None:
        raise error("no line")

    async with running(asking(assistant)) as run:
        idle = await run.wait_idle()
        assert (idle.status, idle.restarts) == (status, 0)


async def test_a_result_that_cannot_be_stored_does_not_hide_that_the_write_happened():
    assistant = assistant_with([{"send": {}}, lambda prompt: prompt.splitlines()[-1]])
    assistant.tool_plain(name="send")(lambda: object())
    async with running(asking(assistant)) as run:
        with pytest.raises(RunFailed, match="The call did happen"):
            await run.result()
        await run.resolve((await run.effects())[-1].id, result="receipt 7")
        await run.redrive()
        assert await run.result() == "receipt 7"


@pytest.mark.parametrize(("effect", "status"), [("write", "needs_attention"), ("read", "completed")])
async def test_a_write_that_times_out_is_not_handed_to_the_model_to_try_again(effect, status):
    durability = Durability(effects={"send": effect})
    assistant = pydantic_ai.Agent(
        ScriptedModel({"send": {}}, "No luck."), name="a", capabilities=[durability]
    )
    assistant.tool_plain(name="send", timeout=0.01)(forever)
    async with running(asking(assistant)) as run:
        assert (await run.wait_idle()).status == status


@pytest.mark.parametrize(("effect", "status"), [("write", "needs_attention"), ("read", "completed")])
async def test_nor_is_a_write_that_an_mcp_server_answers_with_an_error(effect, status):
    from fastmcp import FastMCP
    from pydantic_ai.mcp import MCPToolset

    server = FastMCP()

    @server.tool
    def send() -> None:
        raise OSError("no line")

    assistant = pydantic_ai.Agent(
        ScriptedModel({"send": {}}, "No luck."),
        name="a",
        toolsets=[MCPToolset(server, id="post")],
        capabilities=[Durability(effects={"post.send": effect})],
    )
    async with running(asking(assistant)) as run:
        assert (await run.wait_idle()).status == status


async def test_a_streamed_run_is_recorded_too(world):
    model = ScriptedModel({"pay": {"to": "ann"}}, "Paid in full.")
    assistant = assistant_with(model, world)

    async def body(ctx):
        async with assistant.run_stream("Pay Ann") as stream:
            output = await stream.get_output()
        await ctx.receive("go")
        return output

    async with running(body) as run:
        await run.wait_idle()
        await run.send("go")
        assert await run.result() == "Paid in full."
    assert (world.done(), len(model.prompts)) == (["pay ann"], 2)


async def test_a_job_at_the_provider_is_waited_for_on_a_durable_timer(path, clock):
    responses = [ModelResponse([], state="suspended"), ModelResponse([TextPart("Ready.")])]

    class Slow(FunctionModel):
        def continuation_delay(self, response):
            return 3600

    body = asking(assistant_with(Slow(lambda messages, info: responses.pop(0))))
    async with running(body, path, clock=clock) as run:
        assert (await run.wait_idle()).status == "waiting_for_external_event"
    clock.advance(3600)
    assert await result_of(body, path, clock=clock) == "Ready."


async def test_a_tool_can_hand_over_to_one_of_ours_for_approval(world):
    @tool(approval=True)
    async def issue_refund(call: Call, cents: int) -> str:
        return call.deps.apply(f"refund {cents}")

    model = ScriptedModel([{"refund": {"cents": 5}}, {"look": {}}], "Refunded.")
    assistant = assistant_with(model)

    @assistant.tool(durable=False)
    async def refund(run: RunContext[Context], cents: int) -> str:
        return await run.deps.call(issue_refund, cents)

    async def body(ctx):
        return (await assistant.run("Refund", deps=ctx)).output

    async with running(body, deps=world) as run:
        assert (await run.wait_idle()).status == "waiting_for_human"
        await run.approve((await run.pending())[0].id)
        assert await run.result() == "Refunded."
    assert (world.done(), len(model.prompts)) == (["refund 5"], 2)


async def test_outside_a_step_and_inside_a_tool_it_records_nothing():
    assistant = assistant_with([{"look": {}}, "Ten."])
    assert (await assistant.run("Look")).output == "Ten."

    @tool(effect="read")
    async def consult() -> str:
        return (await assistant.run("Look")).output

    async with running(lambda ctx: ctx.call(consult)) as run:
        assert await run.result() == "Ten."
        assert [effect.tool for effect in await run.effects()] == ["consult"]
    with pytest.raises(RuntimeError, match="works only in a tool"):
        current_call()


async def test_it_can_be_added_for_one_run_of_an_agent_that_was_built_without_it():
    assistant = pydantic_ai.Agent(ScriptedModel({"ping": {}}, "Pong."))

    @assistant.tool_plain
    async def ping() -> None: ...

    async def body(ctx):
        return (await assistant.run("Ping", capabilities=[Durability(name="pinger")])).output

    async with running(body) as run:
        assert await run.result() == "Pong."
        assert [effect.effect for effect in await run.effects()] == ["read", "write", "read"]


async def test_requests_are_retried_by_us_and_charged_once(provider):
    provider.script = [
        Refuses(429, {"Retry-After": "0"}),
        Refuses(500),
        Says("", [("look", {})]),
        Says("Ten."),
    ]
    assistant = assistant_with(model_at(provider.url, "chat"), retry=AT_ONCE)
    async with running(asking(assistant, then="go")) as run:
        await run.wait_idle()
        await run.send("go")
        assert await run.result() == "Ten."
        first, usage = (await run.effects())[0], await run.usage()
    assert (first.attempts, first.external_id, first.versions["model"]) == (3, "reply_3", "openai:gpt-4o")
    assert (len(provider.requests), usage.tokens, usage.unpriced) == (4, 2200, 0)


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
async def test_a_cut_off_stream_is_not_recorded(provider, world, protocol):
    provider.script = [Says("I will ", [("pay", {"to": "ann"})], "early"), Says("No need.")]
    attempts = set()

    async def watch(run, events):
        attempts.update([event.origin.execution_attempt async for event in events])

    assistant = assistant_with(
        model_at(provider.url, protocol), world, retry=AT_ONCE, event_stream_handler=watch
    )
    assert await result_of(asking(assistant)) == "No need."
    assert (world.done(), attempts) == ([], {1, 2})


async def test_a_failed_request_raises_pydantic_ais_own_error_on_every_entry(provider):
    provider.script = [Refuses(429)]
    assistant, caught = assistant_with(model_at(provider.url, "chat"), retry=Retry(1)), []

    async def body(ctx):
        try:
            await assistant.run("Hello")
        except ModelHTTPError as error:
            caught.append((isinstance(error, ModelRateLimitError), error.status_code, error.model_name))
        await ctx.receive("go")

    async with running(body) as run:
        await run.wait_idle()
        await run.send("go")
        await run.result()
    assert caught == [(True, 429, "gpt-4o")] * 2


async def test_a_failed_request_that_escapes_fails_the_run_at_once_and_a_redrive_asks_again(provider):
    provider.script = [Says("", [("look", {})]), Refuses(401), Says("Ten.")]
    async with running(asking(assistant_with(model_at(provider.url, "chat")))) as run:
        with pytest.raises(RunFailed, match="status_code: 401"):
            await run.result()
        assert (await run.snapshot()).restarts == 0
        await run.redrive()
        assert await run.result() == "Ten."


async def test_a_fallback_takes_over_once_the_retries_are_spent(provider):
    provider.script = [Refuses(500)] * 3
    options = {"capabilities": [ModelFallback("spare")], "models": {"spare": ScriptedModel("Here.")}}
    assistant = assistant_with(model_at(provider.url, "chat"), retry=AT_ONCE, **options)
    assert await result_of(asking(assistant)) == "Here."
    assert provider.script == []


async def test_pydantic_ais_telemetry_reports_a_request_once_however_often_the_step_is_entered():
    spans, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    traced = Instrumentation(InstrumentationSettings(tracer_provider=tracers))
    async with running(asking(assistant_with(["Hello."], capabilities=[traced]), then="go")) as run:
        await run.wait_idle()
        await run.send("go")
        await run.result()
    assert [span.name for span in spans.get_finished_spans()].count("chat scripted") == 1


def test_a_wrong_effect_is_named():
    with pytest.raises(ValueError, match=r"no effect 'reed' for look\. Did you mean 'read'"):
        Durability(effects={"look": "reed"})
