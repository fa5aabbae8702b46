"""What is particular to the OpenAI Agents SDK. The contract suite has the rest."""

import asyncio
import threading
from dataclasses import dataclass, field

import agents
import pytest
from agents import (
    Agent,
    FunctionTool,
    GuardrailFunctionOutput,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    Runner,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.tracing import get_trace_provider, set_trace_provider
from agents.tracing.provider import DefaultTraceProvider
from openai import AsyncOpenAI
from pydantic import BaseModel, field_validator

from adapters.provider import results
from perdure import NotApplied, Restart, Retention, Retry, Runtime, tool
from perdure.adapters.openai_agents import durable
from support.programs import run_example
from support.provider import Refuses, Says
from support.runs import PATIENCE, forever, idle, running

DONE = Says("Done.")


def calls(*made, **more):
    return Says(calls=list(made), **more)


def pay(cents=1):
    return "pay", {"cents": cents}


def ask(prompt="Pay"):
    return "ask", {"input": prompt}


@pytest.fixture
def client(provider):
    return AsyncOpenAI(api_key="k", base_url=provider.url)


@pytest.fixture
def make(client):
    model = agents.OpenAIResponsesModel("gpt-4o", client)
    return lambda *tools, name="support", **more: Agent(name, tools=list(tools), **{"model": model} | more)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def payer(paid):
    def payer(**options):
        @function_tool(**options)
        async def pay(cents: int) -> str:
            paid.append(cents)
            return f"paid {cents}"

        return pay

    return payer


def started(agent, database=":memory:", deps=None, **options):
    return running(
        durable(agent, restart=Restart(backoff=0), **options), database, {"input": "Go"}, deps=deps
    )


async def finish(agent, **options):
    """The result, with each request approved."""
    async with started(agent, **options) as run:
        while (await idle(run)).status.startswith("waiting"):
            await run.approve((await run.pending())[0].id)
        return await run.result()


async def test_the_users_agents_are_unchanged_and_work_outside_a_run(provider, make, payer, paid):
    clerk = make(payer(), name="clerk")
    agent = make(clerk.as_tool("ask", None), handoffs=[handoff(clerk)])
    before = repr(agent), repr(clerk)
    provider.script = {"Go": [calls(ask()), DONE], "Pay": [calls(pay()), DONE]}
    assert await finish(agent) == "Done."
    assert (repr(agent), repr(clerk)) == before
    assert ((await Runner.run(agent, "Go")).final_output, paid) == ("Done.", [1, 1])


async def test_the_sdks_approvals_are_requests_that_can_be_edited_or_denied(provider, make, payer, paid):
    async def large(context, arguments, call_id):
        await asyncio.sleep(0.05 * (arguments["cents"] == 700))  # Both are listed, however slow this is.
        return arguments["cents"] > context.context

    provider.script["Go"] = [calls(pay(600), pay(1), pay(700)), DONE]
    async with started(make(payer(needs_approval=large)), deps=500) as run:
        await idle(run)
        first, second = await run.pending()
        assert (first.arguments, second.arguments, paid) == ({"cents": 600}, {"cents": 700}, [1])
        await run.approve(first.id, arguments={"cents": 550})
        await run.deny(second.id, by="ann", note="too much")
        await run.result()
    assert results(provider.requests[-1]) == ["paid 550", "paid 1", "ann denied pay: too much"]
    assert paid == [1, 550]


@pytest.mark.parametrize("on_stream", [None, lambda event: None], ids=["whole", "streamed"])
async def test_a_sub_agent_and_its_tool_each_wait_for_approval(provider, make, payer, paid, on_stream):
    clerk = make(payer(needs_approval=True), name="clerk")
    sub_agent = clerk.as_tool("ask", None, needs_approval=True, on_stream=on_stream)
    provider.script = {"Go": [calls(ask("Steal")), DONE], "Pay": [calls(pay()), Says("Paid.")]}
    async with started(make(sub_agent)) as run:
        for name, edit in (("ask", {"input": "Pay"}), ("pay", None)):
            await idle(run)
            [request] = await run.pending()
            assert (request.tool, paid) == (name, [])
            await run.approve(request.id, arguments=edit)
        await run.result()
    assert (paid, provider.asked("Pay"), results(provider.requests[-1])) == ([1], [1, 1], ["Paid."])


async def test_equal_sub_agents_at_once_each_make_their_own_calls(provider, make, payer, paid):
    provider.script = {
        "Go": [calls(ask(), ask(), call_id="c"), DONE],
        "Pay": [calls(pay(), call_id="c"), DONE],
    }
    await finish(make(make(payer(needs_approval=True), name="clerk").as_tool("ask", None)))
    assert (paid, provider.asked("Pay")) == ([1, 1], [2, 2])


async def test_a_sub_agents_failure_is_told_only_if_it_has_not_written(provider, make, payer, paid):
    agent = make(make(payer(), name="clerk").as_tool("ask", None, max_turns=1))
    provider.script = {"Go": [calls(ask()), DONE], "Pay": [calls(pay()), DONE]}
    await finish(agent, tools={"pay": {"effect": "read"}})
    assert "Max turns" in results(provider.requests[-1])[0]
    async with started(agent) as run:
        assert (await idle(run)).status == "failed"
    assert (provider.asked("Go"), paid) == ([2, 1], [1, 1])


async def test_a_sub_agent_with_its_own_config_is_recorded_and_can_be_redriven(
    provider, client, make, payer, paid
):
    config = RunConfig(model="gpt-4o", model_provider=agents.OpenAIProvider(openai_client=client))
    agent = make(Agent("clerk", tools=[payer()]).as_tool("ask", None, run_config=config))
    provider.script = {"Go": [calls(ask()), DONE], "Pay": [calls(pay()), [Refuses(429), Refuses(401), DONE]]}
    async with started(agent, retry=Retry(2, backoff=0)) as run:
        assert (await idle(run)).reason.code == "tool_failed"
        assert (await run.effects())[-1].attempts == 2
        await run.redrive()
        await run.result()
    assert (paid, provider.asked("Go"), provider.asked("Pay")) == ([1], [1, 1], [1, 3])


async def test_handoffs_of_each_kind_lead_to_recorded_agents(provider, make, payer, paid):
    triage = make()
    clerk = make(payer(), name="clerk", handoffs=[triage])

    async def choose(context, arguments):
        return make(payer(needs_approval=True), name="chosen")

    triage.handoffs += [handoff(clerk), agents.Handoff("choose", "", {}, choose, "chosen")]
    script = [("transfer_to_clerk", {}), pay(1), ("transfer_to_support", {}), ("choose", {}), pay(2)]
    provider.script["Go"] = [*map(calls, script), DONE]
    await finish(triage)
    assert (paid, provider.asked("Go")) == ([1, 2], [1] * 6)


@pytest.mark.parametrize("trouble", ["timeout", "misbehaviour"])
async def test_the_sdk_never_tells_a_model_that_a_write_in_doubt_has_failed(provider, make, trouble):
    @function_tool(timeout=0.01, failure_error_function=lambda context, error: "It failed.")
    async def pay(cents: int) -> str:
        if trouble == "timeout":
            await forever()
        raise agents.ModelBehaviorError("from an agent that this tool ran")

    provider.script["Go"] = [calls(("pay", {"cents": 1})), DONE]
    async with started(make(pay)) as run:
        assert ((await idle(run)).reason.code, provider.asked("Go")) == ("unknown_outcome", [1, 0])


async def test_a_plain_function_that_outlives_its_timeout_is_not_reconciled(provider, make, paid):
    release = threading.Event()

    @function_tool
    def pay(cents: int) -> str:
        release.wait(PATIENCE)
        paid.append(cents)
        return "paid"

    def find_nothing(call):
        raise NotApplied

    provider.script["Go"] = [calls(("pay", {"cents": 1})), DONE]
    async with started(
        make(pay), tools={"pay": {"timeout": 0.1, "reconcile": find_nothing, "settle": 0}}
    ) as run:
        assert (await idle(run)).reason.code == "overdue"
        release.set()
        assert (await run.result(), paid) == ("Done.", [1])


class Order(BaseModel):
    id: str

    @field_validator("id")
    @classmethod
    def known(cls, id_):
        if not id_.startswith("o-"):
            raise ValueError("no such order")
        return id_


async def test_arguments_are_judged_as_the_function_would_judge_them(provider, make, paid):
    @function_tool
    def refund(order: Order, cents: int = 5) -> None:
        paid.append((order.id, cents))

    provider.script["Go"] = [*(calls(("refund", {"order": {"id": id_}})) for id_ in ("x", "o-1")), DONE]
    await finish(make(refund))
    assert ("Invalid JSON input" in results(provider.requests[-1])[0], paid) == (True, [("o-1", 5)])


async def test_a_clean_failure_goes_through_the_tools_own_error_function(provider, make):
    def refuser(error_function):
        @function_tool(failure_error_function=error_function)
        async def pay(cents: int) -> str:
            raise NotApplied("closed")

        return make(pay)

    provider.script["Go"] = [calls(pay()), DONE]
    await finish(refuser(lambda context, error: f"Sorry: {error.message}"))
    assert results(provider.requests[-1]) == ["Sorry: closed"]
    async with started(refuser(None)) as run:
        assert (await idle(run)).reason.code == "tool_failed"


@pytest.mark.parametrize(
    "output",
    [
        {"b": 1, "a": [None]},
        Order(id="o-1"),
        (1, float("inf")),
        [agents.ToolOutputText(text="Here."), agents.ToolOutputImage(file_id="file_1")],
    ],
)
async def test_a_model_sees_an_output_as_it_would_outside_a_run(provider, make, payer, output):
    async def invoke(context, arguments):
        return output

    agent = make(FunctionTool("look", "", {}, invoke), payer(needs_approval=True))
    provider.script["Go"] = [calls(("look", {})), calls(pay()), DONE]
    await finish(agent)
    assert provider.asked("Go") == [1, 1, 1]
    inside = provider.requests[-1]["input"][2]["output"]
    await Runner.run(agent, "Go")
    assert inside == provider.requests[-1]["input"][2]["output"]


async def test_the_result_has_the_agents_output_type(provider, make):
    provider.script["Go"] = [Says('{"id": "o-1"}')]
    assert await finish(make(output_type=Order)) == Order(id="o-1")
    assert await finish(make(output_type=Order, handoffs=[make(name="chatty")])) == {"id": "o-1"}


@dataclass
class Ticket:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    refunded: set[str] = field(default_factory=set)


@pytest.mark.parametrize("padding", [0, 100_000])
async def test_what_tools_change_in_the_context_is_there_after_a_wait(provider, make, payer, paid, padding):
    second_ended = asyncio.Event()

    @function_tool
    async def refund(context: RunContextWrapper[Ticket], order_id: str) -> str:
        if order_id == "a":
            await second_ended.wait()
        if order_id not in context.context.refunded:
            paid.append(order_id)
        context.context.refunded |= {order_id, "x" * padding}
        second_ended.set()
        return "refunded"

    a, b = (("refund", {"order_id": order_id}) for order_id in "ab")
    provider.script["Go"] = [calls(a, b), calls(pay()), calls(a, b), DONE]
    await finish(make(refund, payer(needs_approval=True)), context=lambda ctx: Ticket())
    assert sorted(map(str, paid)) == ["1", "a", "b"]


async def test_a_guardrail_is_asked_once_and_a_hook_can_await_a_tool(provider, make, payer, paid):
    @input_guardrail
    async def polite(context, agent, input):
        paid.append("checked")
        return GuardrailFunctionOutput(Order(id="o-1"), tripwire_triggered=paid.count("checked") > 1)

    @tool
    async def announce() -> None:
        paid.append("announced")

    clerk = make(payer(needs_approval=True), name="clerk")
    agent = make(input_guardrails=[polite], handoffs=[handoff(clerk, on_handoff=lambda context: announce())])
    provider.script["Go"] = [calls(("transfer_to_clerk", {})), calls(pay()), DONE]
    await finish(agent)
    assert paid == ["checked", "announced", 1]
    async with started(agent) as run:
        assert "tripwire" in (await idle(run)).reason.message


async def test_pruning_removes_what_was_kept_of_the_context(provider, make, path):
    @function_tool
    async def note(context: RunContextWrapper[dict]) -> None:
        context.context["customer"] = "ann"

    provider.script["Go"] = [calls(("note", {})), DONE]
    async with started(make(note), path, context=lambda ctx: {}) as run:
        await run.result()
        assert "ann" in str((await run.effects())[1].versions)
    async with Runtime(path) as runtime:
        await runtime.prune(Retention(payloads=0))
        assert (await (await runtime.get("run")).effects())[1].versions == {}


async def test_a_fork_reuses_the_writes_of_a_sub_agent(provider, make, payer, paid):
    provider.script = {"Go": [calls(ask()), DONE], "Pay": [calls(pay()), DONE]}
    async with started(make(make(payer(), name="clerk").as_tool("ask", None))) as run:
        await run.result()
        fork = await run.fork((await run.checkpoints())[0].id)
        assert (await fork.result(), paid) == ("Done.", [1])


class Collector(agents.TracingProcessor):
    def __init__(self):
        self.traces, self.spans = [], []

    def on_trace_end(self, trace):
        self.traces.append(trace)

    def on_span_end(self, span):
        self.spans.append(span)

    on_trace_start = on_span_start = shutdown = force_flush = lambda *_: None


@pytest.fixture
def traced():
    """Tracing that goes to a list, and nowhere else."""
    before, own = get_trace_provider(), DefaultTraceProvider()
    own.set_processors([collector := Collector()])
    own.set_disabled(False)
    set_trace_provider(own)
    yield collector
    set_trace_provider(before)


async def test_each_call_is_traced_once_however_often_it_is_replayed(provider, make, payer, traced):
    agent = make(make(payer(needs_approval=True), name="clerk").as_tool("ask", None))
    provider.script = {"Go": [calls(ask()), DONE], "Pay": [calls(pay(1)), calls(pay(2)), DONE]}
    await finish(agent, run_config=RunConfig(tracing_disabled=True))
    assert traced.spans == traced.traces == []
    await finish(agent)
    kinds = [span.span_data.type for span in traced.spans]
    assert (kinds.count("response"), kinds.count("function"), len(kinds)) == (5, 2, 7)
    assert {trace.group_id for trace in traced.traces} == {"run"}
    assert {span.trace_id for span in traced.spans} == {trace.trace_id for trace in traced.traces}


async def test_a_tool_that_is_added_while_the_agent_runs_is_refused(provider, make, payer, paid):
    class Growing(Agent):
        async def get_all_tools(self, context):
            return [payer()]

    async with started(Growing("growing", model=make().model)) as run:
        assert "would not be recorded" in (await idle(run)).reason.message
    assert provider.requests == []


def test_what_cannot_be_made_safe_is_refused_wherever_it_is(make, payer):
    session = agents.SQLiteSession("s")
    hosted = agents.HostedMCPTool({"type": "mcp", "server_label": "bank", "server_url": "http://127.0.0.1"})
    lasting = agents.CodeInterpreterTool({"type": "code_interpreter", "container": "c1"})
    unsafe = {
        "HostedMCPTool.*@function_tool": make(hosted),
        "LocalShellTool": make(agents.LocalShellTool(executor=str)),
        "lasting container": make(lasting),
        "mcp_servers": make(mcp_servers=[object()]),
        "stored prompt": make(prompt={"id": "p"}),
        "conversation=": make(model_settings=ModelSettings(extra_body={"conversation": "c"})),
        "'ask' cannot have session=": make(make().as_tool("ask", None, session=session)),
    }
    for message, agent in unsafe.items():
        for outer in (agent, make(handoffs=[handoff(agent)]), make(agent.as_tool("inner", None))):
            with pytest.raises(ValueError, match=message):
                durable(outer)
    for option in ({"session": session}, {"conversation_id": "c"}):
        with pytest.raises(ValueError, match="give the earlier messages as the input"):
            durable(make(), **option)
    agent = make(agents.WebSearchTool(), make(payer()).as_tool("ask", None))
    with pytest.raises(ValueError, match="names 'pya'"):
        durable(agent, tools={"pya": {"approval": True}})
    with pytest.raises(ValueError, match="it is a sub-agent"):
        durable(agent, tools={"ask": {"effect": "read"}})
    assert durable(agent, tools={"pay": {"approval": True}}).name == "support"


def test_a_version_that_lacks_a_private_attribute_is_named(make, payer, monkeypatch):
    del (transfer := handoff(make()))._agent_ref
    monkeypatch.delattr(agents.Handoff, "_agent_ref")
    with pytest.raises(RuntimeError, match=r"Handoff._agent_ref, which openai-agents .* lacks"):
        durable(make(handoffs=[transfer]))


@pytest.mark.slow
def test_the_example_pays_once():
    assert run_example("openai_agent").splitlines() == [
        "The first process ended with SIGKILL.",
        "Refunded, with a receipt for o-17.",
        "Refunds paid: 1",
    ]
