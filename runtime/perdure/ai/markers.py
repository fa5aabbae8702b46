"""The chunks that mark a turn's progress in `run.chunks(turns=True)`. Each is streamed once in a visit."""

from typing import Any

from perdure import Context, Message, ToolCall
from perdure.steps import inline
from perdure.working.exchanges import cut

MAX_RESULT_CHARACTERS = 1000


def tool_call(ctx: Context[Any], call: ToolCall) -> None:
    inline.mark(ctx, "tool_call", call.id, {"id": call.id, "name": call.name, "arguments": call.arguments})


def tool_result(ctx: Context[Any], result: Message) -> None:
    data = {
        "id": result.tool_call_id,
        "name": result.name,
        "outcome": result.metadata.get("outcome", "success"),
        "content": cut(result.content, MAX_RESULT_CHARACTERS),
    }
    inline.mark(ctx, "tool_result", result.tool_call_id or "", data)


def end_of_turn(ctx: Context[Any], outcome: str = "answered") -> None:
    """The agent has finished speaking, and it is the user's turn."""
    inline.mark(ctx, "end_of_turn", "", {"outcome": outcome})
