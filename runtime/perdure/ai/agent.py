"""The tool-calling agent.

    begin -> turn -> turn ... -> Done, or refused -> turn       a task
    begin -> listen -> turn -> turn ... -> listen               a chat

A turn is one visit: the model's message and the result of each of its calls commit together
or not at all. So the conversation never holds a call without its result, whatever stops the run.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings
from typing_extensions import TypeVar

from perdure import (
    Agent,
    Context,
    Done,
    Fail,
    InvalidValue,
    Limit,
    Message,
    Move,
    Restart,
    Retry,
    Tool,
    ToolFailed,
)
from perdure.adapters.kit import DEFAULT_RETRY
from perdure.agents.agent import F, _require_async
from perdure.agents.moves import Step
from perdure.agents.policies import require_count
from perdure.ai import finished, limits, markers, refusals, summaries
from perdure.ai import planning as planning_actions
from perdure.ai.hearing import Said, hear, hear_steers, nudge
from perdure.ai.model import REPLY, Prompt, RecordedModel
from perdure.ai.offers import Action, Offers
from perdure.ai.results import refusal, result
from perdure.ai.subagents import SubAgent
from perdure.ai.task import Prompted, Task, take_attachments
from perdure.core.state import RunState
from perdure.steps import inline
from perdure.values.digest import digest
from perdure.views import effects_of
from perdure.working.projection import Projection

MAX_GOAL_CHARACTERS = 1000
_TOO_LONG = "Your reply reached the limit on output before it ended. Give it again, shorter."

State = TypeVar("State", bound=Task, default=Task)
Result = TypeVar("Result", default=str)


class ModelAgent(Agent[State, Result], Prompted):
    """An agent whose model calls `tools` until it has an answer. Start it with a `Task`.

    `model` is a pydantic-ai model or its name, and `settings` go with each request to it.

    - `instructions` is text, or an `async (ctx)` that returns text before each request.
    - `chat=True` gives each answer to `run.request("message", text)`, and waits for the next message.
      Otherwise the run ends with the answer.
    - `planning=True` lets the model keep a plan, notes and hypotheses.
    - `state_type` is a subclass of `Task`. With a `result_type` other than `str`, the model gives its result
      by calling a tool named `finish`.
    - `context_tokens` is how much of the run the model is shown. Older messages are summarised.
    - `max_turns` is how often the model may reply after a person last spoke. Then the run fails.
    - `retry` and `limit` apply to requests to the model.

    The other options are those of `Agent`.
    """

    def __init__(
        self,
        name: str,
        model: Model | str,
        *,
        instructions: str | Callable[[Context[State, Any]], Awaitable[str]] = "",
        tools: Iterable[Tool[..., Any] | SubAgent] = (),
        chat: bool = False,
        planning: bool = False,
        state_type: type[State] = Task,  # type: ignore[assignment]
        result_type: type[Result] = str,  # type: ignore[assignment]
        settings: ModelSettings | None = None,
        context_tokens: int = 32_000,
        max_turns: int = 50,
        retry: Retry = DEFAULT_RETRY,
        limit: Limit | None = None,
        version: int = 1,
        restart: Restart = Restart(),  # noqa: B008 (it is frozen)
        max_active: int | None = None,
        versions: Mapping[str, object] | None = None,
        queue: Limit | None = None,
    ) -> None:
        if not (isinstance(state_type, type) and issubclass(state_type, Task)):
            raise TypeError(f"state_type= takes a subclass of Task, not {state_type!r}.")
        if chat and result_type is not str:
            raise ValueError("A chat answers in text. Leave out either chat= or result_type=.")
        if not isinstance(instructions, str):
            _require_async(instructions, "instructions=, unless it is text,", "ctx")
        require_count(context_tokens, "context_tokens")
        require_count(max_turns, "max_turns")
        super().__init__(
            name,
            state_type,
            version=version,
            result_type=result_type,
            restart=restart,
            max_active=max_active,
            versions=versions,
            queue=queue,
        )
        self._model = RecordedModel(model, settings, retry, limit)
        self._instructions, self._chat = instructions, chat
        self._context_tokens, self._max_turns = context_tokens, max_turns
        self._after_interrupt: Callable[..., Awaitable[Any]] | None = None
        self._finishes = result_type is not str
        self._offers = Offers(context_tokens)
        self._code.require_fit = self._require_fit
        for each in tools:
            if isinstance(each, SubAgent):
                self._code.sub_agents.append(each.agent)
            elif isinstance(each, Tool):
                self._code.tools.append(each._code)
            elif isinstance(each, Agent):
                raise TypeError(f"tools= takes tools, not {each!r}. Wrap it: SubAgent(agent, description).")
            else:
                raise TypeError(f"tools= takes tools, not {each!r}. Decorate the function with @tool.")
            self._offers.add(each)
        for function in planning_actions.ACTIONS if planning else ():
            self.action(function)
        if self._finishes:
            self.action(_finish_with(result_type))
        for step in (self._begin, self._turn, self._listen, self._refused):
            self.step(name=step.__name__.lstrip("_"))(step)
        super().on_interrupt(self._interrupted)
        self._code.hooks["on_done"] = self._done

    def action(self, function: F) -> F:
        """Let the model call `async (ctx, ...)`, which works on the run's state as a step does.

        Like a step it may be re-entered, so it touches the world only through `ctx.call`.
        It raises `InvalidValue` to refuse the model's arguments.
        """
        self._offers.add(Action(function, sys._getframe(1).f_locals))
        return function

    def success(self, name: str, *, otherwise: Step | str | None = "refused") -> Callable[[F], F]:
        """Add a check that the model's answer must pass. By default the model is told, and goes on."""
        return super().success(name, otherwise=otherwise)

    def on_interrupt(self, function: F) -> F:
        """Run `async (ctx, payload)` after an interrupt, once the stopped turn is in the conversation.

        It returns where to go next. If it returns None, a payload of text goes to the model as the user's
        message, and with any other payload the run waits for a message.
        """
        _require_async(function, "on_interrupt", "ctx", "payload")
        if self._after_interrupt:
            raise ValueError(f"Agent {self.name!r} already has an on_interrupt hook. Combine the two.")
        self._after_interrupt = function
        return function

    def on_resume(self, function: F) -> F:
        """Run `async (ctx)` before a step is re-entered. If it replans, the model learns what was done."""
        _require_async(function, "on_resume", "ctx")

        async def resumed(ctx: Context[State]) -> Any:
            before = inline.draft_outline(ctx)
            if (move := await function(ctx)) is not None:  # The hook's own changes outrank the actions'.
                await self._keep_stopped_turn(ctx, with_changes=inline.draft_outline(ctx) == before)
            return move

        super().on_resume(resumed)
        return function

    # Steps

    async def _begin(self, ctx: Context[State]) -> Move:
        if not self._chat:  # As the goal, the task stays in view when its message has been summarised.
            ctx.goal.description = ctx.goal.description or ctx.state.prompt[:MAX_GOAL_CHARACTERS]
        prompt = ctx.state.prompt or ("" if self._chat else ctx.goal.description)
        if (attached := take_attachments(ctx.state)) or prompt:
            return hear(ctx, [prompt, *attached])
        return "listen" if self._chat else Fail("There is no task. Start the run with Task(prompt) or goal=.")

    async def _listen(self, ctx: Context[State]) -> Move:
        last = await ctx.messages.read(-1)
        answer = last[0].content if last and last[0].role == "assistant" else ""
        if last:
            await ctx.reply(answer)
        name, said = await inline.receive_or_steer(
            ctx, {"message": Said, "end": Any} if self._chat else {"message": Said}
        )
        if name != "end":
            return hear(ctx, said)
        await ctx.reply(answer)
        return Done(answer)

    async def _turn(self, ctx: Context[State]) -> Move:
        state = ctx.state
        await hear_steers(ctx)
        if state.turns - state.last_heard_turn >= self._max_turns:
            state.last_heard_turn = state.turns
            return Fail(
                f"The model has used its max_turns={self._max_turns}. Redrive to give it as many again."
            )
        try:
            reply = await self._ask_model(ctx)
        except ToolFailed as error:
            if self._chat and (move := await refusals.outlive(ctx, error)):
                return move
            raise
        state.turns += 1
        if not reply.tool_calls:
            ctx.messages.append(reply)
            move = self._after_answer(ctx, reply)
        else:
            move, results = await self._answer_calls(ctx, reply)
            ctx.messages.extend([reply, *results])
        if (move == "listen" or isinstance(move, Done)) and inline.is_steered(ctx):
            return "turn"
        if move == "listen":
            markers.end_of_turn(ctx)
        return await limits.unless_stalled(ctx, reply, move)

    async def _done(self, ctx: Context[State]) -> None:
        if not self._chat:
            markers.end_of_turn(ctx)

    async def _refused(self, ctx: Context[State]) -> Move:
        return nudge(ctx, f"You are not done. These checks do not pass: {'; '.join(ctx.goal.unmet)}.")

    # A turn

    async def _ask_model(self, ctx: Context[State]) -> Message:
        given, tools = self._instructions, self._offers.definitions(ctx)
        instructions = given if isinstance(given, str) else await given(ctx)
        offered = [(tool.name, tool.description, tool.parameters_json_schema) for tool in tools]
        version = self._code.versions.get("prompt") or digest([instructions, offered])[:12]

        async def ask(view: Projection, overflows: int) -> Message:
            system = f"{instructions}\n\n{view.background}".strip()
            attached = [each for message in view.messages for each in message.attachments]
            files = {each.id: await ctx.artifacts.content(each) for each in attached}
            prompt = Prompt(system, view.messages, version, view.situation, tools, ctx.state.turns, files)
            return await self._model.reply(ctx, prompt, view.first_message, view.omitted, overflows)

        return await limits.within_context(ctx, self._model, self._context_tokens, ask)

    def _after_answer(self, ctx: Context[State], reply: Message) -> Move:
        ending = reply.metadata.get("finish_reason")
        if self._chat and (reply.content.strip() or ending != "length"):
            return "listen"
        if ending == "length":
            return nudge(ctx, _TOO_LONG)
        if ending:
            why = f"The provider ended the model's reply with {ending!r}: {reply.content!r:.500}."
            return Fail(f"{why} Redrive to ask again.")
        if self._finishes:
            return nudge(ctx, "When you are done, give your result by calling finish.")
        return Done(reply.content) if reply.content.strip() else nudge(ctx, "Your reply was empty. Go on.")

    async def _answer_calls(self, ctx: Context[State], reply: Message) -> tuple[Move, list[Message]]:
        calls = reply.tool_calls
        if ending := reply.metadata.get("finish_reason"):  # Arguments may be valid, and yet not whole.
            why = _TOO_LONG if ending == "length" else f"The provider ended your reply with {ending!r}."
            return "turn", [refusal(call, why) for call in calls]
        if self._finishes and [call.name for call in calls] == ["finish"]:
            try:
                return Done(self._offers.parse(ctx, calls[0])[1]["result"]), [result(calls[0], "Received.")]
            except InvalidValue as error:
                return "turn", [refusal(calls[0], error)]
        return "turn", await self._offers.answer(ctx, calls)

    def _require_fit(self, run: RunState, large: Mapping[str, bytes]) -> None:
        for effect in effects_of(list(run.journal.values()), run.step, large):
            if effect.tool == REPLY and effect.status == "succeeded":
                self._offers.require_fit(run, large, msgspec.convert(effect.result, Message).tool_calls)

    # Stopping

    async def _interrupted(self, ctx: Context[State], payload: object) -> Any:
        if ctx.step == "begin":
            await self._begin(ctx)
        await self._keep_stopped_turn(ctx)
        if self._after_interrupt and (move := await self._after_interrupt(ctx, payload)) is not None:
            return move
        if payload and isinstance(payload, str):
            return hear(ctx, payload)
        markers.end_of_turn(ctx, "interrupted")
        return "listen"

    async def _keep_stopped_turn(self, ctx: Context[State], *, with_changes: bool = True) -> None:
        """Put in the conversation what the abandoned visit's model said, and what came of it."""
        await hear_steers(ctx)
        summaries.recover(ctx)
        turns = ctx.state.turns
        asked = next((effect for effect in reversed(ctx.effects) if effect.tool == REPLY), None)
        if asked and asked.status == "succeeded":
            reply = msgspec.convert(asked.result, Message)
            actions = finished.recover(ctx, reply.tool_calls, with_changes=with_changes)
            ctx.messages.extend([reply, *await self._offers.answer_stopped(ctx, reply.tool_calls, actions)])
        elif asked and asked.output:
            ctx.messages.append(Message("assistant", "".join(asked.output), metadata={"interrupted": True}))
        else:
            return
        ctx.state.turns = turns + 1


def _finish_with(result_type: object) -> Callable[..., Awaitable[None]]:
    async def finish(ctx: Context, result: Any) -> None:
        """Give your final result. Call nothing else in the same reply."""
        raise InvalidValue("Call finish alone, once you have seen the results of your other calls.")

    finish.__annotations__["result"] = result_type
    return finish
