"""A deploy changes a tool or the state's type under a run. `check` says so beforehand."""

import gc
import uuid
from dataclasses import dataclass, field, make_dataclass

import msgspec
import pydantic
import pytest

from perdure import NotApplied, Retry, Runtime, tool
from support.runs import agent_of, idle, runtime_of, waiting


@dataclass
class Payee:
    iban: str = ""


@dataclass
class RenamedPayee:
    account: str = ""


async def same(cents: int, to: Payee) -> None: ...
async def optional(cents: int, to: Payee, reason: str = "") -> None: ...
async def required(cents: int, to: Payee, reason: str) -> None: ...
async def retyped(cents: str, to: Payee) -> None: ...
async def removed(to: Payee) -> None: ...
async def nested(cents: int, to: RenamedPayee) -> None: ...


async def refused(cents: int, to: Payee) -> None:
    raise NotApplied


async def lost(cents: int, to: Payee) -> None:
    raise ConnectionResetError


STAGES = {
    "undecided": (same, {"approval": True}),
    "approved": (same, {"approval": True}),
    "to be retried": (refused, {"retry": Retry(3, backoff=600)}),
    "to be reconciled": (lost, {}),
}


async def problems_after(path, old, new, then=None, **options):
    """Leave a run that has called `old`, and check it against `new` alone, which takes the same name."""
    name = uuid.uuid4().hex
    tools = [tool(name=name, **options)(old)]

    async def body(ctx):
        await ctx.call(tools[0], 9000, Payee("DE" * 5000))
        await ctx.receive("go")

    async with runtime_of(agent := agent_of(body), database=path) as runtime:
        await idle(await runtime.start(agent, {}, run_id="run"))
    if then:
        async with runtime_of(database=path) as client:
            await then(await client.get("run"))
    del runtime, agent
    tools[:] = [tool(name=name)(new)] if new else []
    gc.collect()
    return [p.reason for p in (await Runtime(path, agents=[agent_of(body)]).check()).problems]


async def approve(run, **options):
    await run.approve((await run.pending())[0].id, **options)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("new", "code", "named"),
    [(required, "tool_mismatch", "'reason'"), (None, "tool_missing", "no tool has that name")],
)
async def test_every_unfinished_call_is_held_against_its_tool(path, stage, new, code, named):
    old, options = STAGES[stage]
    [reason] = await problems_after(path, old, new, approve if stage == "approved" else None, **options)
    assert reason.code == code
    assert named in reason.message
    assert reason.message.startswith("A person has approved") == (stage == "approved")


@pytest.mark.parametrize(
    ("new", "named"),
    [
        (retyped, "arguments.cents"),
        (removed, "'cents'"),
        (nested, "drop arguments.to.iban"),
        (optional, None),
    ],
)
async def test_ways_in_which_a_tool_changes(path, new, named):
    reasons = await problems_after(path, same, new, approval=True)
    assert [named in reason.message for reason in reasons] == ([True] if named else [])


@pytest.mark.parametrize(("new", "codes"), [(required, ["tool_mismatch"]), (optional, [])])
async def test_a_finished_write_that_the_step_could_not_ask_for_again_is_reported(path, new, codes):
    assert [reason.code for reason in await problems_after(path, same, new)] == codes


@dataclass
class Line:
    sku: str = ""


class Order(msgspec.Struct):
    note: str = ""
    payee: Payee = msgspec.field(default_factory=Payee)
    lines: list[Line] = []
    by_shop: dict[str, Payee] = {}


ORDER = Order("soon", Payee("DE1"), [Line("a"), Line("b")], {"north": Payee("DE2")})
KEPT = [("payee", Payee), ("lines", list[Line]), ("by_shop", dict[str, Payee])]


class Renamed(msgspec.Struct):
    remark: str = ""
    token: uuid.UUID = msgspec.field(default_factory=uuid.uuid4)
    payee: RenamedPayee = msgspec.field(default_factory=RenamedPayee)
    lines: list[make_dataclass("Item", [("code", str, field(default=""))])] = []
    by_shop: dict[str, RenamedPayee] = {}


class Aliased(pydantic.BaseModel):
    remark: str = pydantic.Field("", validation_alias=pydantic.AliasChoices("remark", "note"))
    payee: Payee
    lines: list[Line]
    by_shop: dict[str, Payee]


ALL = "state.note, state.payee.iban, state.lines[].sku, state.by_shop.north.iban, which"


@pytest.mark.parametrize(
    ("new", "named"),
    [
        (Renamed, ALL),
        (pydantic.create_model("Less", **{name: (type_, ...) for name, type_ in KEPT}), "state.note, which"),
        (Aliased, None),
        (msgspec.defstruct("Terse", [*KEPT, ("note", str, "soon")], omit_defaults=True), None),
        (make_dataclass("More", [*KEPT, ("note", str), ("floor", int, 0)]), None),
    ],
)
async def test_stored_fields_that_would_be_dropped_are_named(path, new, named):
    async def body(ctx):
        await ctx.receive("go")

    async with runtime_of(old := agent_of(body, state=Order), database=path) as runtime:
        await waiting(runtime, old, ORDER)
    report = await Runtime(path, agents=[agent_of(body, state=new)]).check()
    assert [p.reason.code for p in report.problems] == (["fields_dropped"] if named else [])
    if named:
        assert f"lose the stored {named}" in str(report)
        assert "1 would lose stored fields, and 0 would not go on" in str(report)
