"""Each likely mistake says what to use instead."""

from dataclasses import dataclass

import pytest

import perdure
from perdure import Call, Context, InvalidValue, RunFailed, tool, workflow
from perdure.ai import ModelAgent, ScriptedModel
from support.runs import agent_of, result_of, runtime_of
from workflows.desk import do, errand, look, outcome, rounds


async def with_context(ctx: Context, what: str): ...
async def with_generic_context(what: str, ctx: Context[dict, None]): ...
async def with_quoted_context(ctx: "Context[dict]"): ...
async def with_dotted_context(ctx: "perdure.Context"): ...
async def with_call(call: Call): ...
async def with_rest(**rest): ...
async def with_self(self): ...
async def plain(): ...
def not_async(): ...


WITH_CONTEXT = [with_context, with_generic_context, with_quoted_context, with_dotted_context]


def model_agent(tools):
    return ModelAgent("model", ScriptedModel([]), tools=[tools])


@pytest.mark.parametrize(
    ("define", "given", "advice"),
    [
        *((tool, function, "take a Call .* make it a @workflow") for function in WITH_CONTEXT),
        *((workflow, function, r"current_context\(\)") for function in [*WITH_CONTEXT, with_call]),
        (workflow, with_rest, "Take a list or dict"),
        (workflow, with_self, "bound method"),
        (workflow, not_async, "async def"),
        (workflow, "name", r'@workflow\(name="x"\)'),
        (workflow, look, "either @tool or @workflow"),
        (tool, errand, "Run it as a child"),
        (tool(name="named"), errand, "Run it as a child"),
        (model_agent, errand, "SubAgent"),
        (model_agent, agent_of(None), "SubAgent"),
        (model_agent, plain, "@tool"),
        (runtime_of, do, "needs no listing"),
        (runtime_of, plain, "@workflow"),
        (runtime_of, errand.bind("a"), "List the workflow itself"),
        (lambda option: tool(not_applied=option)(plain), "ConnectionError", "exception classes"),
        (lambda option: tool(not_applied=option)(plain), plain, "plain `def`"),
        (lambda option: tool(not_applied=option)(plain), (OSError, Exception), "cannot take every exception"),
    ],
)
def test_in_a_definition(define, given, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        define(given)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (lambda: [errand], r"errand\.bind\(\.\.\.\)"),
        (lambda: [errand("a")], r"give its \.bind"),
        (lambda: [errand, "a"], r"a dict of its arguments by name \(what, times\)"),
        (lambda: [errand.bind("a"), {}], "no state beside it"),
        (lambda: [do, {"what": "a"}], "Await it in a @workflow"),
        (lambda: [plain], "Decorate it with @workflow"),
        (lambda: [rounds.bind(1)], r"Add it to agents="),
    ],
)
async def test_in_a_start(arguments, advice):
    async with runtime_of(errand) as runtime:
        with pytest.raises(InvalidValue, match=advice):
            await runtime.start(*arguments())


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda ctx: ctx.call(errand, "a"), "await a workflow"),
        (lambda ctx: ctx.call(errand.bind("a")), r"ctx\.spawn"),
        (lambda ctx: ctx.call(look("a")), "Await that directly"),
        (lambda ctx: ctx.spawn(look, {"what": "a"}), "is a tool"),
    ],
)
async def test_in_a_step(body, advice):
    with pytest.raises(RunFailed, match=advice):
        await result_of(body)


async def test_an_awaited_workflow_that_is_not_listed():
    with pytest.raises(RunFailed, match=r"<Workflow 'errand'.* Add it to agents="):
        await outcome(rounds.bind(1))


def test_a_class_of_ones_own_may_be_named_context():
    @dataclass
    class Context:
        topic: str

    def search(context: Context) -> None: ...

    assert tool(search).schema["required"] == ["context"]
