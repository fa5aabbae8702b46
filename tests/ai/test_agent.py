"""The ready-made agent, with a scripted model."""

import asyncio
import json
from datetime import date

import msgspec
import pytest
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from ai.kit import add, agent_with, pay, results, task
from perdure import Budget, Call, Context, InvalidValue, NotApplied, RunFailed, Runtime, tool
from perdure.ai import ModelAgent, ScriptedModel, Task
from support.runs import kinds, running


@tool(approval=True, approval_ttl=60)
async def refund(call: Call, order: str, cents: int) -> str:
    return call.deps.apply(f"refund {order} {cents}")


async def test_each_turn_is_a_checkpoint_and_results_reach_the_model(database):
    model = ScriptedModel({"add": {"a": 20, "b": 22}}, {"add": {"a": 1}}, "It is 42.")
    async with task(agent_with(model), database) as run:
        assert await run.result() == "It is 42."
        assert await results(run) == ["42", "2"]
        assert [(await run.state_at(each.id)).turns for each in await run.checkpoints()] == [0, 0, 1, 2, 3]
    assert model.prompts[1].endswith("\n42")


async def test_schemas_come_from_signatures_and_arguments_arrive_typed():
    class Guest(msgspec.Struct):
        name: str

    @tool
    async def book(call: Call, day: date, guest: Guest, nights: int = 1) -> str:
        """Book a room."""
        return f"{guest.name}, {day:%A}, {nights}"

    offered = []

    async def stream(messages, info):
        offered[:] = info.function_tools
        yield (
            "Done."
            if messages[1:]
            else {0: DeltaToolCall("book", '{"day":"2030-01-01","guest":{"name":"Ann"}}')}
        )

    async with task(agent_with(FunctionModel(stream_function=stream), tools=[book])) as run:
        await run.result()
        assert await results(run) == ["Ann, Tuesday, 1"]
    [definition] = offered
    schema = definition.parameters_json_schema
    assert (definition.name, definition.description) == ("book", "Book a room.")
    assert (list(schema["properties"]), schema["required"]) == (["day", "guest", "nights"], ["day", "guest"])
    assert schema["properties"]["day"] == {"type": "string", "format": "date"}


async def test_a_model_can_call_a_tool_whose_parameters_are_positional_only():
    @tool
    async def subtract(a: int, b: int, /, times: int = 1) -> int:
        return (a - b) * times

    model = ScriptedModel({"subtract": {"b": 2, "a": 7}}, "Five.")
    async with task(agent_with(model, tools=[subtract])) as run:
        await run.result()
        assert await results(run) == ["5"]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ({"refund": {"order": "o-1", "cents": "lots"}}, "cents does not fit its type"),
        ({"refund": {"order": "o-1"}}, "missing a required argument: 'cents'"),
        ({"refund": {"order": "o-1", "cents": 1, "force": True}}, "unexpected keyword argument 'force'"),
        ({"refund": '{"order": "o-1", "cen'}, "one valid JSON object"),
        ({"refund": "[1, 2]"}, "one valid JSON object"),
        ({"refund": '{"order": "\\ud800", "cents": 1}'}, "one valid JSON object"),
        ({"refund": '{"order": ' + "[" * 5000 + "]" * 5000 + "}"}, "one valid JSON object"),
        ({"refunds": {}}, "There is no tool 'refunds'. Did you mean 'refund'"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_bad_arguments_go_back_to_the_model_before_anyone_is_asked_to_approve(world, call, told):
    model = ScriptedModel(call, "Sorry.")
    async with task(agent_with(model, tools=[refund]), deps=world) as run:
        assert await run.result() == "Sorry."
        assert {effect.tool for effect in await run.effects()} == {"ai.reply"}
    assert told in model.prompts[1]


async def test_parallel_calls_run_at_once_and_equal_ones_are_told_apart_by_id():
    both = asyncio.Barrier(2)

    @tool
    async def draw(call: Call) -> str:
        await both.wait()
        return call.idempotency_key

    async with task(agent_with([[{"draw": {}}, {"draw": {}}], "Drawn."], tools=[draw])) as run:
        await run.result()
        ids = {effect.key: effect.id for effect in await run.effects()}
        assert await results(run) == [ids["call_1_1"], ids["call_1_2"]]


async def test_calls_to_which_the_model_gave_one_id_each_get_their_own(world):
    async def stream(messages, info):
        if messages[1:]:
            yield "Paid."
            return
        for index, to in enumerate(["ann", "bob"]):
            yield {index: DeltaToolCall("pay", json.dumps({"to": to}), tool_call_id="same")}

    async with task(agent_with(FunctionModel(stream_function=stream)), deps=world) as run:
        await run.result()
        assert await results(run) == ["did pay ann", "did pay bob"]


async def test_reasoning_goes_back_to_the_provider_with_its_signature():
    sent = []

    async def stream(messages, info):
        sent[:] = messages
        if messages[1:]:
            yield "Two."
            return
        yield {0: DeltaThinkingPart(content="Adding is best.", signature="signed")}
        yield {1: DeltaToolCall("add", '{"a": 1}', tool_call_id="c1")}

    async with task(agent_with(FunctionModel(stream_function=stream))) as run:
        assert await run.result() == "Two."
    assert [type(message) for message in sent] == [ModelRequest, ModelResponse, ModelRequest]
    assert (sent[1].parts[0].content, sent[1].parts[0].signature) == ("Adding is best.", "signed")


async def test_a_tools_failure_and_a_large_result_are_told_to_the_model():
    @tool
    async def close_account() -> None:
        raise NotApplied("it has a balance")

    @tool(effect="read")
    async def statement() -> dict[str, str]:
        return {"text": "x" * 20_000}

    script = [[{"close_account": {}}, {"statement": {}}], "It stays open."]
    async with task(agent_with(script, tools=[close_account, statement])) as run:
        await run.result()
        failure, large = await results(run)
    assert failure == "close_account failed with NotApplied: it has a balance"
    assert json.loads(large) == {"text": "x" * 20_000}


async def test_denials_edits_and_expiries_are_told_to_the_model(database, world, clock):
    model = ScriptedModel([{"refund": {"order": order, "cents": 900}} for order in "abc"], "One is paid.")
    async with task(agent_with(model, tools=[refund]), database, deps=world, clock=clock) as run:
        await run.wait_idle()
        requests = {request.arguments["order"]: request.id for request in await run.pending()}
        await run.deny(requests["a"], by="finance", note="Too late.")
        await run.approve(requests["b"], by="finance", arguments={"cents": 500}, note="Half.")
        await run.wait_idle()
        clock.advance(61)
        await run.result()
        assert await results(run) == [
            "The call was not made. finance denied refund: Too late.",
            'finance changed the arguments to {"order":"b","cents":500}.\nApproved with this note: Half.\n'
            "did refund b 500",
            "The call was not made: nobody approved it in time.",
        ]
    assert (world.done(), len(model.prompts)) == (["refund b 500"], 2)


async def test_the_prompts_version_follows_the_instructions_and_tools_unless_it_is_given():
    async def version(**options):
        async with task(agent_with(["Hello."], **options)) as run:
            await run.result()
            return (await run.effects())[0].versions["prompt"]

    assert await version() == await version()
    assert len({await version(), await version(instructions="Be kind."), await version(tools=[add])}) == 3
    assert await version(versions={"prompt": "v7"}) == "v7"


async def test_the_prompt_is_not_stored_again_with_every_call():
    agent = agent_with([*[{"add": {"a": 1}}] * 5, "Done."], instructions="Standing orders.")
    async with running(agent, state=Task("Start")) as run:
        await run.result()
        stored = json.dumps(await run.export())
        sizes = [
            len(json.dumps(effect.arguments)) for effect in await run.effects() if effect.tool == "ai.reply"
        ]
    assert "Standing orders." not in stored
    assert len(sizes) == 6
    assert len(set(sizes)) == 1


async def test_a_chat_answers_each_request_and_outlives_its_runtime(database):
    model = ScriptedModel("Hello.", {"add": {"a": 1}}, "Two.")
    agent = agent_with(model, chat=True)
    async with running(agent, database) as run:
        assert await run.request("message", "Hi", message_id="m1") == "Hello."
    async with running(agent, database) as run:
        assert await run.request("message", "Hi", message_id="m1") == "Hello."
        assert await run.request("message", "One and one?") == "Two."
        await run.send("end")
        assert await run.result() == "Two."
    assert len(model.prompts) == 3


async def test_a_long_chat_is_summarised_and_stays_within_its_context():
    model = ScriptedModel(*[reply for n in range(30) for reply in ({"add": {"a": n}}, f"Answer {n}.")])
    async with running(agent_with(model, chat=True, context_tokens=800)) as run:
        for n in range(30):
            assert await run.request("message", f"Question {n}. " + "word " * 30) == f"Answer {n}."
        summaries, messages = await run.summaries(), await run.messages()
        asked = [effect.arguments for effect in await run.effects() if effect.tool == "ai.reply"]
    assert len(messages) == 120
    assert 2 <= len(summaries) <= 10
    assert all(messages[summary.stop].role != "tool" for summary in summaries)
    assert not any(arguments["omitted"] for arguments in asked)
    assert max(map(len, model.prompts)) < 800 * 4
    assert "A scripted summary" in model.prompts[-1]
    assert "Question 0." not in model.prompts[-1]
    requests = [prompt for prompt in model.prompts if prompt.startswith("Summarise")]
    assert all(
        any(f"Question {n}." in prompt for prompt in [*requests, model.prompts[-1]]) for n in range(30)
    )
    assert "Summary of what came before: A scripted summary" in requests[-1]


@pytest.mark.parametrize("letter", ["a", "語"])
async def test_the_request_for_a_summary_fits_the_context_too(letter):
    model = ScriptedModel(*["Yes."] * 3)
    async with running(agent_with(model, chat=True, context_tokens=800)) as run:
        for _ in range(3):
            await run.request("message", letter * 5000)
    records = [prompt.partition("\n")[2] for prompt in model.prompts if prompt.startswith("Summarise")]
    assert len(records) == 2
    assert all(500 * 3 < len(record.encode()) <= 800 * 3 for record in records)


async def test_the_model_keeps_a_plan_notes_and_hypotheses():
    items = [{"id": "a", "description": "Look"}, {"id": "b", "description": "Fix", "depends_on": ["a"]}]
    model = ScriptedModel(
        [
            {"set_plan": {"items": items}},
            {"note": {"text": "Mind the cents"}},
            {"hypothesize": {"text": "Rounding"}},
        ],
        [
            {"update_plan": {"id": "a", "status": "completed"}},
            {"assess": {"id": "h1", "status": "supported", "evidence": ["it reads so"]}},
        ],
        "Done.",
    )
    async with task(agent_with(model, planning=True)) as run:
        await run.result()
        plan, pad = await run.plan(), await run.scratchpad()
    assert [item.id for item in plan.ready] == ["b"]
    assert (list(pad.notes), [guess.status for guess in pad.hypotheses]) == (
        ["Mind the cents"],
        ["supported"],
    )
    assert "- Mind the cents" in model.prompts[-1].partition("# Notes")[2]


@pytest.mark.parametrize(
    "call",
    [
        {"set_plan": {"items": [{"id": "x", "description": "Loop", "depends_on": ["x"]}]}},
        {"set_plan": {"items": [{"id": "x", "description": "Wait", "depends_on": ["nothing"]}]}},
        {"set_plan": {"items": [{"id": "x", "description": "One"}, {"id": "x", "description": "Two"}]}},
        {"update_plan": {"id": "nothing", "status": "completed"}},
        {"update_plan": {"id": "a", "status": "nearly"}},
        {"assess": {"id": "h9", "status": "supported", "evidence": []}},
        {"assess": {"id": "h1", "status": "supported", "evidence": ["o1"]}},
        {"note": {"text": 5}},
    ],
    ids=str,
)
async def test_a_bad_change_to_the_working_state_is_refused_and_changes_nothing(call):
    first = [
        {"set_plan": {"items": [{"id": "a", "description": "Look"}]}},
        {"hypothesize": {"text": "Rounding"}},
    ]
    async with task(agent_with([first, call, "Done."], planning=True)) as run:
        await run.result()
        assert (await run.messages(-2))[0].metadata == {"outcome": "failed"}
        before, after = (await run.checkpoints())[2:4]
        assert len(await run.diff(before.id, after.id)) == 1  # The count of turns.


async def test_an_action_works_on_the_state_and_may_refuse():
    class Basket(Task, kw_only=True):
        items: list[str] = msgspec.field(default_factory=list)

    agent = agent_with([[{"put": {"item": "tea"}}, {"put": {"item": "tea"}}], "Done."], state_type=Basket)

    @agent.action
    async def put(ctx: Context[Basket], item: str) -> int:
        if item in ctx.state.items:
            raise InvalidValue("It is there already.")
        ctx.state.items.append(item)
        return len(ctx.state.items)

    async with running(agent, state=Basket("Shop")) as run:
        await run.result()
        assert await results(run) == ["1", "It is there already."]
        assert (await run.snapshot()).state.items == ["tea"]


async def test_a_claim_to_be_done_faces_the_success_checks(world):
    model = ScriptedModel("All paid.", {"pay": {"to": "ann"}}, "Now it is.")
    agent = agent_with(model)

    @agent.success("Ann has her money")
    async def paid(ctx, answer):
        return bool(world.done())

    async with task(agent, deps=world) as run:
        assert await run.result() == "Now it is."
    assert "You are not done. These checks do not pass: Ann has her money." in model.prompts[1]


async def test_a_typed_result_comes_through_finish():
    class Sum(msgspec.Struct):
        total: int

    good, bad = {"finish": {"result": {"total": 2}}}, {"finish": {"result": {"total": "two"}}}
    async with task(agent_with(["Two.", bad, [{"add": {"a": 1}}, good], good], result_type=Sum)) as run:
        assert await run.result() == Sum(2)
        ill_typed, added, early, received = await results(run)
    assert "result.total does not fit its type" in ill_typed
    assert (added, received) == ("2", "Received.")
    assert early.startswith("Call finish alone")


async def test_a_model_that_goes_round_in_circles_is_stopped_and_can_be_redriven():
    async with task(agent_with([{"add": {"a": 1}}, "", {"add": {"a": 1}}, "Two."], max_turns=2)) as run:
        with pytest.raises(RunFailed, match="max_turns=2"):
            await run.result()
        await run.redrive()
        assert await run.result() == "Two."


async def test_a_budget_of_calls_stops_a_turn_halfway_and_it_goes_on_from_there(world):
    model = ScriptedModel([{"pay": {"to": "ann"}}, {"pay": {"to": "bob"}}], "Paid.")
    agent = agent_with(model)
    async with Runtime(":memory:", agents=[agent], deps=world) as runtime:
        run = await runtime.start(agent, Task("Pay"), budget=Budget(tool_calls=2))
        assert (await run.wait_idle()).reason.code == "budget_exceeded"
        await run.set_budget(None)
        await run.result()
    assert (world.done(), len(model.prompts)) == (["pay ann", "pay bob"], 2)


async def test_a_replay_asks_no_model_and_finds_no_difference(world):
    model = ScriptedModel([{"pay": {"to": "ann"}}, {"note": {"text": "Paid Ann"}}], "Paid.")
    async with task(agent_with(model, planning=True), deps=world) as run:
        await run.result()
        assert (await run.replay()).difference is None
    assert (world.done(), len(model.prompts)) == (["pay ann"], 2)


async def test_a_run_with_no_task_says_so():
    async with running(agent_with([])) as run:
        with pytest.raises(RunFailed, match="There is no task"):
            await run.result()
        assert "effect.started" not in await kinds(run)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": None}, TypeError, "The model is a name"),
        ({"tools": [print]}, TypeError, "Decorate the function with @tool"),
        ({"tools": [pay, pay]}, ValueError, "two tools named 'pay'"),
        ({"state_type": dict}, TypeError, "subclass of Task"),
        ({"chat": True, "result_type": int}, ValueError, "A chat answers in text"),
        ({"instructions": lambda ctx: ""}, TypeError, "async def"),
        ({"context_tokens": 0}, ValueError, "context_tokens"),
        ({"retry": 3}, TypeError, "takes a Retry"),
    ],
)
def test_a_wrong_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        ModelAgent("assistant", **{"model": "openai:gpt-5"} | options)
