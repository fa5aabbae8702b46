"""What is said to the model: by a person, or by the runtime."""

from typing import Any

from perdure import Context, Message, Move


def hear(ctx: Context[Any], text: str) -> Move:
    ctx.messages.append(Message("user", text))
    ctx.state.last_heard_turn = ctx.state.turns
    return "turn"


def nudge(ctx: Context[Any], text: str) -> Move:
    ctx.messages.append(Message("user", text, name="runtime"))
    return "turn"
