"""Runs one visit of one step, on a real runtime, with stubs for its tools."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, ParamSpec, TypeVar

from perdure.agents.agent import Agent
from perdure.agents.moves import Done, Fail, Move, Step
from perdure.agents.running import current
from perdure.agents.signature import Function
from perdure.agents.tool import Tool
from perdure.agents.toolbox import ToolCode
from perdure.core.status import Status
from perdure.steps.context import Context
from perdure.testing import script as scripts
from perdure.testing.script import Cue
from perdure.testing.trial import RUN_ID, Trial
from perdure.views import Effect
from perdure.working.conversation import Message
from perdure.working.goal import Goal
from perdure_actors import Duration, Restart, seconds

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

_Stubs = Mapping[ToolCode, ToolCode]


@dataclass(frozen=True)
class StepOutcome(Generic[S]):
    """What the step under `run_step` did: where it goes next, the state it left, and its calls."""

    move: Move
    """The next step's function, `Done` or `Fail`."""
    state: S
    effects: list[Effect]
    messages: list[Message]


async def run_step(
    agent: Agent[S, Any],
    step: Step | str,
    state: S | Mapping[str, Any],
    *,
    tools: Mapping[Tool[..., Any], object] | None = None,
    deps: Any = None,
    script: Iterable[Cue] = (),
    agents: Iterable[Agent[Any, Any]] = (),
    goal: Goal | str | None = None,
    timeout: Duration = 30.0,
) -> StepOutcome[S]:
    """Run one step from `state`, and raise whatever escapes it.

    `tools` gives a tool's stub: a result, an exception to raise, or a function of its arguments.
    A tool with no stub really runs, on `deps`. Time passes as the step needs it to.
    """
    __tracebackhide__ = True
    try:
        name = agent._code.step_name(step)
    except LookupError as error:
        raise ValueError(f"run_step() was given {error}") from None
    raised: list[Exception] = []
    stubs = {tool._code: _stubbed(tool, stub) for tool, stub in _checked(tools or {})}
    trial = Trial([_confined(agent, name, stubs, raised), *agents], deps)
    async with trial.opened():
        await trial.play(state, scripts.checked(script), Status.COMPLETED, seconds(timeout), goal=goal)
        if raised:
            raise raised[0]
        run = await trial.worker.get(RUN_ID)
        snapshot = await run.snapshot()
        move: Move
        if snapshot.reason and snapshot.reason.code in ("step_failed", "unmet"):
            move = Fail(snapshot.reason.message)
        elif snapshot.status.ended:
            move = Done(await run.result())
        elif len(await run.checkpoints()) > 1:
            move = agent._code.steps[snapshot.step]
        else:
            raise AssertionError(" ".join([f"Step {name!r} did not finish.", *trial.statuses()]))
        return StepOutcome(move, snapshot.state, await run.effects(), await run.messages())


def _checked(tools: Mapping[Any, object]) -> Iterable[tuple[Tool[..., Any], object]]:
    for tool in tools:
        if not isinstance(tool, Tool):
            raise TypeError(f"tools= takes each tool itself as a key, not {tool!r}.")
    return tools.items()


def _stubbed(tool: Tool[..., Any], stub: Any) -> ToolCode:
    async def fixed(*arguments: Any, **named: Any) -> Any:
        if isinstance(stub, BaseException) or (isinstance(stub, type) and issubclass(stub, BaseException)):
            raise stub
        return stub

    function = stub if callable(stub) and not isinstance(stub, type) else fixed
    return replace(tool._code, function=Function(function, tool._code.signature.names), reconcile=None)


class _StubbedContext(Context[Any, Any]):
    __slots__ = ("_stubs",)

    def __init__(self, ctx: Context[Any, Any], stubs: _Stubs) -> None:
        super().__init__(ctx._port, ctx._draft)
        self._stubs = stubs

    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        if isinstance(tool, Tool) and tool._code in self._stubs:
            tool = Tool(self._stubs[tool._code], tool._key)
        return await super().call(tool, *args, **kwargs)


def _confined(agent: Agent[S, Any], first: str, stubs: _Stubs, raised: list[Exception]) -> Agent[S, Any]:
    """A copy of the agent that starts at `first`, calls the stubs, and stands still after one visit."""

    def confine(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def confined(ctx: Context[Any, Any], *arguments: Any) -> Any:
            if ctx.run_id == RUN_ID and ctx._port.visit:
                await ctx.receive("the end of the test")
            current.set(ctx := _StubbedContext(ctx, stubs))
            try:
                return await function(ctx, *arguments)
            except Exception as error:
                if ctx.run_id == RUN_ID:
                    raised.append(error)
                raise

        return confined

    code, twin = agent._code, copy.copy(agent)
    steps: dict[str, Step] = {name: confine(step) for name, step in code.steps.items()}
    twin._code = replace(
        code,
        start=first,
        steps=steps,
        names=code.names | {step: name for name, step in steps.items()},
        hooks={name: confine(hook) for name, hook in code.hooks.items()},
        checks={name: replace(each, function=confine(each.function)) for name, each in code.checks.items()},
        restart=Restart(max_restarts=0),
        tools=[],
    )
    return twin
