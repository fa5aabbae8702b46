"""The inspector behind a host's sign-in, with several viewers, on both stores."""

import contextlib

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from perdure import Runtime, current_context, tool, workflow
from perdure.web import Viewer, inspector
from web.serving import client_of, give, read

PEOPLE = {
    "root": "root",
    "ann": Viewer("ann", roles=["finance"], tags={"tenant": "acme"}),
    "bob": Viewer("bob", roles=["support"], tags={"tenant": "acme"}),
    "eve": Viewer("eve", roles=["finance"], read_only=True),
}
BODIES = {
    "approve": {"request_id": "x"},
    "deny": {"request_id": "x"},
    "revoke": {"request_id": "x"},
    "answer": {"request_id": "x", "value": 1},
}


@tool(approval=True, approvers="finance")
async def pay_out(payee: str) -> str:
    return f"paid {payee}"


@workflow
async def payout(payee: str) -> str:
    return await pay_out(payee)


@workflow
async def payroll(tags: dict[str, str]) -> str:
    ctx = current_context()
    return await ctx.join(await ctx.spawn(payout.bind("zelda"), run_id=f"{ctx.run_id}-child", tags=tags))


@pytest.fixture
async def runtime(database):
    async with Runtime(database, agents=[payout, payroll], shutdown_grace=0) as runtime:
        yield runtime


@pytest.fixture
def app(runtime):
    return inspector(runtime, authorize=lambda request: PEOPLE.get(request.cookies.get("session")))


@pytest.fixture
async def as_(app):
    """A signed-in client for each person."""
    service, base = Starlette(routes=[Mount("/ops", app)]), "http://localhost/ops/api/"
    async with contextlib.AsyncExitStack() as stack:
        yield {
            name: await stack.enter_async_context(client_of(service, base, cookies={"session": name}))
            for name in [*PEOPLE, "stranger"]
        }


async def idle(runtime, bound, run_id, tenant):
    run = await runtime.start(bound, run_id=run_id, tags={"tenant": tenant})
    await run.wait_idle(20)
    for child in await runtime.list(parent=run_id):
        await (await runtime.get(child.id)).wait_idle(20)
    return run


def routes(app):
    for route in app.routes:
        if route.path.startswith("/api/"):
            yield "POST" if "POST" in route.methods else "GET", route.path.removeprefix("/api/")


async def ask(client, method, path, id_):
    """A route is given the id if its name says that it is about one run or one schedule."""
    parameters = {"id": id_} if path.split("/")[0] in ("run", "schedule") else {}
    body = BODIES.get(path.removeprefix("run/"), {}) if method == "POST" else None
    return await client.request(method, path, params=parameters, json=body)


async def test_no_route_tells_a_hidden_run_from_a_missing_one_or_changes_it(runtime, app, as_):
    await idle(runtime, payout.bind("ann"), "ours", "acme")
    before = {route: await ask(as_["ann"], *route, "theirs") for route in routes(app)}

    theirs = await idle(runtime, payout.bind("zelda"), "theirs", "globex")
    await runtime.schedule("theirs", payout.bind("zelda"), every=3600, tags={"tenant": "globex"})
    await idle(runtime, payroll.bind({}), "theirs too", "globex")
    seq = (await theirs.snapshot()).seq

    assert len(before) > 30 and ("GET", "run/stream") in before
    for route, missing in before.items():
        hidden = await ask(as_["ann"], *route, "theirs")
        assert (hidden.status_code, hidden.text) == (missing.status_code, missing.text), route
        assert hidden.status_code == (404 if "id" in hidden.url.params else 200), route
    assert (await theirs.wait_idle(20)).seq == seq
    assert [(each.id, each.paused) for each in await runtime.schedules()] == [("theirs", False)]


async def test_no_route_obeys_a_read_only_viewer_or_answers_a_stranger(runtime, app, as_):
    run = await idle(runtime, payout.bind("ann"), "ours", "acme")
    for method, path in routes(app):
        assert (await ask(as_["stranger"], method, path, run.id)).status_code == 401, path
        if method == "POST":
            assert (await ask(as_["eve"], method, path, run.id)).status_code == 403, path
    assert (await read(as_["eve"], "session"))["read_only"]
    assert (await read(as_["eve"], "run", run))["status"] == "waiting_for_human"


async def test_only_a_viewer_with_the_role_decides(runtime, as_):
    run = await idle(runtime, payout.bind("ann"), "ours", "acme")
    [request] = (await read(as_["bob"], "inbox"))["requests"]
    for name in ("bob", "root"):
        for command in ("approve", "deny", "revoke"):
            refusal = await give(as_[name], command, run, 403, request_id=request["id"])
            assert refusal["error"]["type"] == "NotAllowed"
    await give(as_["ann"], "approve", run, request_id=request["id"])
    assert await run.result(20) == "paid ann"
    assert (await run.effects())[0].approval.by == "ann"


async def test_a_viewer_sees_the_children_that_inherit_their_tag_and_no_others(runtime, as_):
    await idle(runtime, payroll.bind({}), "same", "acme")
    mixed = await idle(runtime, payroll.bind({"tenant": "globex"}), "mixed", "acme")
    ann = as_["ann"]

    assert [run["id"] for run in (await read(ann, "runs"))["items"]] == ["mixed", "same-child", "same"]
    assert (await read(ann, "runs", tag="tenant=globex"))["items"] == []
    assert (await read(ann, "runs", parent="mixed"))["items"] == []
    assert [each["run_id"] for each in (await read(ann, "inbox"))["requests"]] == ["same-child"]
    assert await read(ann, "run/pending", mixed) == []
    [request] = await read(as_["root"], "run/pending", mixed)
    await give(ann, "approve", mixed, 404, request_id=request["id"])
    assert len(await mixed.pending()) == 1


async def test_an_explanation_says_nothing_of_a_hidden_child(runtime, as_):
    same = await idle(runtime, payroll.bind({}), "same", "acme")
    mixed = await idle(runtime, payroll.bind({"tenant": "globex"}), "mixed", "acme")

    async def advice(name, run):
        return (await read(as_[name], "run/explanation", run))["next_action"]

    assert (await advice("ann", same))["target"] == "same-child"
    assert "pay_out" in (await advice("root", mixed))["message"]
    assert await advice("ann", mixed) == {
        "code": "wait",
        "message": "Nothing: it goes on when what it waits for has ended.",
        "target": None,
    }


@pytest.mark.parametrize("wrong", [{"name": ""}, {"roles": "finance"}, {"tags": {}}, {"tags": {"t": None}}])
def test_a_viewer_that_would_get_more_than_was_meant_is_refused(wrong):
    with pytest.raises((TypeError, ValueError)):
        Viewer(**{"name": "ann"} | wrong)
