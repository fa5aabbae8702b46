"""Random programs, and the agents that interpret them."""

import asyncio
import contextlib

from msgspec import Struct, structs

from perdure import (
    Agent,
    ApprovalDenied,
    ApprovalExpired,
    Call,
    Done,
    Fail,
    Limit,
    Message,
    Notice,
    Retry,
    RunCancelled,
    RunFailed,
    ToolFailed,
    tool,
)
from simulation.world import ORDER, QUOTA, SETTLE, receipt

WEEK = 7 * 86400
ROLE = "finance"
QUEUE = Limit(concurrent=3, shared="delegates")
CHANNELS = ("signal0", "signal1", "signal2")
"""One for each branch of a step."""


class Action(Struct):
    kind: str
    label: str
    seconds: float | None = None
    branches: "list[list[Action]]" = []
    children: "list[Program]" = []


class Program(Struct):
    """Both the code and the state of a run. `trail` is the kind, label and outcome of each action."""

    label: str
    steps: list[list[Action]]
    fails: bool = False
    at: int = 0
    trail: list[tuple[str, str, str]] = []
    version: int = 0
    """In a child, that of its agent. So after a deploy, the same spawn has another input."""


class Stumble(Exception):
    pass


def _metered(call, options):
    if options.get("limit") is not QUOTA:
        return contextlib.nullcontext()
    return call.deps.sim.world.metered(call, lingers=options.get("effect") == "write")


def _read(name, **options):
    async def read(call: Call, what: str) -> str:
        call.emit(what)
        call.charge(tokens=1)
        with _metered(call, options):
            await call.deps.sim.world.read(call)
        return receipt(what)

    return tool(effect="read", name=f"simulated_{name}", **options)(read)


def _write(name, *, reconciled=True, **options):
    async def write(call: Call, what: str) -> str:
        with _metered(call, options):
            return await call.deps.sim.world.write(call, what, deduplicates=name.endswith("idempotent"))

    async def undo(call: Call, result: str, what: str) -> str:
        return await call.deps.sim.world.write(call, what, undoes=True)

    async def find(call: Call, what: str) -> str:
        return await call.deps.sim.world.find(call)

    async def find_undo(call: Call, result: str, what: str) -> str:
        return await find(call, what)

    made = tool(name=f"simulated_{name}", settle=SETTLE, **options)(write)
    made.compensate(undo).reconcile(find_undo)
    if reconciled:
        made.reconcile(find)
    return made


READS = {
    "read": _read("read", retry=Retry(3), timeout=2),
    "fresh": _read("fresh", fresh=True),
    "shared_read": _read("shared_read", fresh=True, retry=Retry(3), limit=QUOTA),
}
WRITES = {
    "write": _write("write"),
    "retried": _write("retried", retry=Retry(4, backoff=6), timeout=2),
    "blind": _write("blind", reconciled=False),
    "idempotent": _write("idempotent", reconciled=False, effect="idempotent", timeout=2),
    "gated": _write("gated", approval=True, approval_ttl=3600, approvers=ROLE),
    "limited": _write("limited", limit=Limit(2, per=0.5, concurrent=1)),
    "stamped": _write("stamped"),
    "keyed": _write("keyed"),
    "shared": _write("shared", effect="write", retry=Retry(3), limit=QUOTA),
    "shared_idempotent": _write("shared_idempotent", reconciled=False, effect="idempotent", limit=QUOTA),
}
ONCE = {
    "once": _write("once", once=lambda what: what),
    "gated_once": _write("gated_once", once=lambda what: what, approval=True, approvers=ROLE),
    "shared_once": _write("shared_once", once=lambda what: what, effect="write", limit=QUOTA),
}
_OF_A_SERVICE = ["shared_read", "shared", "shared_idempotent", *ONCE]
_WAITS = ["sleep", "receive", "drain", "ask", "race"]
_NESTED = ["child", "detached", "map", "map_all"]


def random_program(random, label, depth=0, *, service=False):
    """Each draws on some of the kinds only, so that rare mixtures come up often."""
    every = [*READS, *WRITES, *_WAITS, "stumble", "memory", *(_NESTED if depth < 2 else ())]
    every = [kind for kind in every if kind not in _OF_A_SERVICE]
    kinds = ["write", *random.sample(every, random.randint(1, 8))]
    kinds += random.sample(_OF_A_SERVICE, random.randint(1, 4)) if service else ()

    def action(label, may_branch):
        if may_branch and random.random() < 0.3:
            branches = [actions(f"{label}{letter}", False) for letter in "abc"[: random.randint(2, 3)]]
            return Action(random.choice(["gather", "group"]), label, branches=branches)
        kind = random.choice(kinds)
        count = (random.randint(2, 3) if kind.startswith("map") else 1) if kind in _NESTED else 0
        children = [
            random_program(random, f"{label}/{n}", depth + 1 + (count > 1), service=service)
            for n in range(count)
        ]
        return Action(kind, label, random.choice([None, None, 0, 0.2, 3, WEEK]), children=children)

    def actions(label, may_branch):
        return [action(f"{label}.{n + 5}", may_branch) for n in range(random.randint(1, 2 if depth else 3))]

    steps = [
        actions(f"{label}:{n}", depth < 2) for n in range(random.randint(1, 3 - depth if depth < 3 else 1))
    ]
    return Program(label, steps, fails=random.random() < 0.1)


def random_family(random, label, generations):
    """A line of descent, in which each writes while it waits for the next."""
    kinds = ["write", "write", "retried", "blind", "sleep"]
    work = [Action(random.choice(kinds), f"{label}:0a.{n}", 0.2) for n in range(random.randint(1, 4))]
    if not generations:
        return Program(label, [work])
    kind = random.choice(["child"] * 5 + ["map", "map_all", "detached"])
    descent = Action(kind, f"{label}:0b", children=[random_family(random, f"{label}/0", generations - 1)])
    return Program(label, [[Action("gather", f"{label}:0", branches=[work, [descent]])]])


async def step(ctx):
    program, sim = ctx.state, ctx.deps.sim
    sim.require(program.version in (0, ctx.deps.version), ctx.run_id, "its state was not migrated")
    if not any(sim.audit.count(run_id, "rollback.completed") for run_id in sim.audit.lineage(ctx.run_id)):
        sim.require(len(ctx.messages) == program.at, ctx.run_id, "its messages and its state disagree")
    if program.at == len(program.steps):
        return Fail("as planned") if program.fails else Done(program.label)
    program.trail += await _sequence(ctx, program.steps[program.at], CHANNELS[0])
    program.at += 1
    ctx.messages.append(Message(role="user", content=str(program.at)))
    return step


async def look_around(ctx):
    if len(ctx.state.steps) == 3 and ctx.deps.sim.world.first_time(ctx.run_id, "replan"):
        return step
    if len(ctx.state.steps) == 2:
        with contextlib.suppress(ToolFailed):
            await ctx.call(READS["read"], "around")
    return None


async def again(ctx, payload):
    return step


def _agent(name, version, queue=None):
    agent = Agent(name, Program, result_type=str, version=version, queue=queue)
    agent.step(step)
    agent.on_resume(look_around)
    agent.on_interrupt(again)
    for old in range(1, version):
        agent.migrate(from_version=old)(lambda state: state | {"version": state["version"] + 1})
    return agent


interpreter = _agent("interpreter", 1)
"""Runs what people start, and never changes."""
DELEGATES = {version: _agent("delegate", version) for version in (1, 2, 3, 4)}
"""Runs children, and has a new version at each deploy."""
QUEUED_DELEGATES = {version: _agent("delegate", version, QUEUE) for version in DELEGATES}
herald = Agent("herald", Notice)


@herald.step
async def announce(ctx):
    return Done()


async def _sequence(ctx, actions, channel):
    trail = []
    for action in actions:
        if action.kind == "gather":
            ends = await asyncio.gather(*_branches(ctx, action))
        elif action.kind == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(branch) for branch in _branches(ctx, action)]
            ends = [task.result() for task in tasks]
        else:
            ends = [[await _attempt(ctx, action, channel)]]
        trail += [entry for end in ends for entry in end]
    return trail


def _branches(ctx, action):
    return [_sequence(ctx, *pair) for pair in zip(action.branches, CHANNELS, strict=False)]


async def _attempt(ctx, action, channel):
    label = action.label
    if action.kind == "stamped":
        label = f"{label} {ctx.uuid()} {ctx.now():%X.%f}!"
    try:
        return action.kind, label, await _perform(ctx, action, label, channel)
    except (ToolFailed, ApprovalDenied, ApprovalExpired, TimeoutError, RunFailed, RunCancelled):
        return action.kind, label, "no"


async def _perform(ctx, action, label, channel):
    sim, kind, delegate = ctx.deps.sim, action.kind, ctx.deps.sim.delegates[ctx.deps.version]
    children = [structs.replace(child, version=delegate.version) for child in action.children]
    if called := READS.get(kind) or WRITES.get(kind):
        result = await ctx.call(called.keyed(label) if kind == "keyed" else called, label)
        sim.require(result == receipt(label), ctx.run_id, f"{label} got the result {result:.40}")
    elif kind in ONCE:
        order = f"{ORDER}{kind} {6 + len(label) % 2}"
        result = await ctx.call(ONCE[kind], order)
        landed = any(what == order for _, what in sim.world.landed.values())
        sim.require(landed and result == receipt(order), ctx.run_id, f"{order} got the result {result:.40}")
    elif kind == "sleep":
        await ctx.sleep(action.seconds or 0)
    elif kind == "receive":
        await ctx.reply(word := await ctx.receive(channel, str, timeout=action.seconds))
        return word
    elif kind == "race":
        return await _race(ctx, action, channel)
    elif kind == "drain":
        return " ".join(await ctx.drain(channel, str))
    elif kind == "ask":
        answer = await ctx.ask(label, str, timeout=action.seconds, approvers=ROLE)
        sim.require(answer == label, ctx.run_id, f"{label} got the answer {answer}")
    elif kind == "memory":
        await ctx.memory.put("simulation", label, label)
    elif kind == "stumble":
        await ctx.call(READS["read"], label)  # Until its first call, a branch is known only by its turn.
        if sim.world.first_time(ctx.run_id, label):
            raise Stumble
    elif kind == "detached":
        await ctx.spawn(delegate, children[0], detached=True)
    else:
        if kind == "child":
            results = [await ctx.join(await ctx.spawn(delegate, children[0]), action.seconds)]
        else:
            results = await ctx.map(delegate, children, concurrency=2, return_exceptions=kind == "map_all")
        for result, child in zip(results, children, strict=True):
            fits = isinstance(result, RunFailed | RunCancelled) or result == child.label
            sim.require(fits, ctx.run_id, f"the child {child.label} gave {result}")
    return "yes"


async def _race(ctx, action, channel):
    """A signal against a timer. The write names the winner, so another winner on re-entry diverges."""
    signal = asyncio.create_task(ctx.receive(channel, str), name="signal")
    seconds = (action.seconds or 0) + CHANNELS.index(channel) / 1000  # Equal ones are told apart by order.
    timer = asyncio.create_task(ctx.sleep(seconds), name="timer")
    finished = []
    try:
        for task in (signal, timer):
            task.add_done_callback(finished.append)
        await asyncio.wait([signal, timer], return_when=asyncio.FIRST_COMPLETED)
        word = signal.result() if signal.done() else ""
    finally:
        signal.cancel()
        timer.cancel()
    await asyncio.wait([signal, timer])
    with contextlib.suppress(ToolFailed):
        await ctx.call(WRITES["write"], f"{action.label} won by the {finished[0].get_name()}")
    return word
