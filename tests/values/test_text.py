"""Text that a library has wrapped in a class of its own."""

from perdure import tool
from support.runs import result_of


class Reply(str):
    pass


async def test_a_subclass_of_str_goes_through_as_plain_text():
    @tool
    async def post(text: str, extra) -> str:
        assert (type(text), type(extra)) == (str, str)
        return Reply(text + extra)

    async def body(ctx):
        ctx.emit(Reply("sending"))
        return type(sent := await post(Reply("a"), Reply("b"))) is str and sent

    assert await result_of(body) == "ab"
