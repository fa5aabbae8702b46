"""A marked word in every place that takes users' text, and a search for it in all that a database keeps.

async with runtime_of(*marked.AGENTS, database=database, notify=marked.tell) as runtime:
    await marked.plant(runtime, "ann")
assert marked.found(database, "ann") == marked.everything("ann")
"""

import contextlib
import hashlib
import re
import sqlite3
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from perdure import Agent, Call, Done, Fail, Message, Notice, Restart, ToolFailed, tool, workflow
from perdure.agents.registry import Registry
from perdure.agents.tool import code_of
from perdure.stored import creation
from perdure_storage.sqlite import formats
from support.postgres import query
from support.runs import idle, result

PLACES = (
    *("input", "goal", "state", "argument", "outcome", "large", "chunk", "toolchunk", "external", "error"),
    *("message", "observation", "scratch", "artifact", "memory", "outsidememory", "businesskey", "keyed"),
    *("question", "answer", "approval", "note", "signal", "unread", "childinput", "childresult", "result"),
    *("failure", "crash", "cancel", "openquestion", "schedule"),
)


def word(who, place):
    """One word to a search index, and one that no stemmer shortens."""
    assert place in PLACES, place
    return f"zq{who}{place}qz"


def large(who):
    return f"{word(who, 'large')} " * 1000


class Customer(msgspec.Struct):
    who: str
    text: str = ""


paid = []
"""The business key of each write that `pay` has made."""


@tool
async def send(call: Call, who: str, text: str) -> str:
    call.emit(word(who, "toolchunk"))
    call.record(external_id=word(who, "external"))
    return word(who, "outcome")


@tool(effect="read")
async def fetch(who: str) -> str:
    return large(who)


@tool(effect="read")
async def refuse(who: str) -> None:
    raise ValueError(word(who, "error"))


@tool(once=lambda who: word(who, "businesskey"))
async def pay(who: str) -> str:
    paid.append(word(who, "businesskey"))
    return word(who, "keyed") + large(who)


@tool(approval=True)
async def refund(text: str) -> None:
    pass


talk = Agent("talk", Customer)
helper = Agent("helper", Customer)
failing = Agent("failing", Customer)
crashing = Agent("crashing", Customer, restart=Restart(max_restarts=0))
asking = Agent("asking", Customer)
paying = Agent("paying", Customer)
AGENTS = [talk, helper, failing, crashing, asking, paying]


@workflow
async def tell(notice: Notice) -> None:
    """Give it as `notify=`, and notices hold copies too."""


@talk.step
async def work(ctx):
    who = ctx.state.who
    ctx.state.text = word(who, "state")
    await ctx.call(send, who, word(who, "argument"))
    await ctx.call(fetch, who)
    await ctx.call(pay, who)
    with contextlib.suppress(ToolFailed):
        await ctx.call(refuse, who)
    ctx.emit(word(who, "chunk"))
    ctx.messages.append(Message("user", word(who, "message")))
    ctx.observe("seen", word(who, "observation"))
    ctx.scratchpad.note(word(who, "scratch"))
    ctx.artifacts.put(word(who, "artifact").encode(), type="text/plain")
    await ctx.memory.put(f"user:{who}", "likes", word(who, "memory"))
    await ctx.join(await ctx.spawn(helper, Customer(who, word(who, "childinput"))))
    return consult


@talk.step
async def consult(ctx):
    who = ctx.state.who
    await ctx.ask(word(who, "question"))
    await ctx.call(refund, word(who, "approval"))
    await ctx.receive("go")
    return Done(word(who, "result"))


@helper.step
async def assist(ctx):
    return Done(word(ctx.state.who, "childresult"))


@failing.step
async def fail(ctx):
    return Fail(word(ctx.state.who, "failure"))


@crashing.step
async def crash(ctx):
    raise ValueError(word(ctx.state.who, "crash"))


@asking.step
async def ask(ctx):
    return Done(await ctx.ask(word(ctx.state.who, "openquestion")))


@paying.step
async def pay_again(ctx):
    return Done(await ctx.call(pay, ctx.state.who))


async def plant(runtime, who):
    """Runs `<who>-<agent>` and a schedule, tagged `customer=who`, and memories in `user:<who>`.

    "talk" completes and has a child and a fork, which waits. "asking" waits with an open question.
    """

    async def start(agent, name=None, text="", **options):
        run_id = f"{who}-{name or agent.name}"
        run = await runtime.start(
            agent, Customer(who, text), run_id=run_id, tags={"customer": who}, **options
        )
        await idle(run)
        return run

    run = await start(talk, text=word(who, "input"), goal=word(who, "goal"))
    await run.answer((await _request(run, "question")).id, word(who, "answer"))
    await run.approve((await _request(run, "approval")).id, note=word(who, "note"))
    await run.send("go", word(who, "signal"))
    assert await result(run) == word(who, "result")
    before_consulting = next(mark for mark in await run.checkpoints() if mark.next_step == "consult")
    await idle(await run.fork(before_consulting.id, run_id=f"{who}-fork"))
    await start(failing)
    await start(crashing)
    await (await start(asking)).send("other", word(who, "unread"))
    cancelled = await start(asking, "cancelled")
    await cancelled.cancel(word(who, "cancel"))
    await idle(cancelled)
    await runtime.schedule(
        f"{who}-yearly", helper, Customer(who, word(who, "schedule")), every=3e7, tags={"customer": who}
    )
    await runtime.memory.put(f"user:{who}", "told", word(who, "outsidememory"))
    for summary in (await runtime.list(limit=1000)).items:
        if summary.agent == tell.name:
            await result(await runtime.get(summary.id))


async def _request(run, kind):
    while not (found := [request for request in await run.pending() if request.kind == kind]):
        await idle(run)
    return found[0]


# Searching


def hashes(who):
    """The hashes that could be worked out from a guess, by what each is of."""
    seed = creation.seed(Registry(AGENTS, None), failing, Customer(who))
    about = Call(idempotency_key="", attempt=0, run_id="", deps=None)
    return {
        "hash of the artifact": hashlib.sha256(word(who, "artifact").encode()).hexdigest(),
        "hash of the large value": hashlib.sha256(msgspec.json.encode(large(who))).hexdigest(),
        "hash of the input": creation.fingerprint(seed, None).split()[0],
        "hash of the business key": code_of(pay).business_key({"who": who}, about),
    }


def everything(who):
    """What `found` gives for a database without keys. A business key is stored only as its hash."""
    return {*PLACES, *hashes(who)} - {"businesskey"}


def found(database, who):
    """The places whose word, and the hashes, that can be read in the database's files or its dump."""
    data = raw(database)
    sought = {place: word(who, place) for place in PLACES} | hashes(who)
    return {name for name, text in sought.items() if text.encode() in data}


def raw(database):
    """A SQLite file with its log, or a schema's `pg_dump` with its binary values decoded."""
    if "://" not in str(database):
        path = Path(database)
        files = [str(file) for file in path.parent.glob(f"{path.name}*") if file.is_file()]
        # In another process, since closing a file here would drop this process's locks on it.
        return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    parts = urlsplit(database)
    parameters = dict(parse_qsl(parts.query))
    schema = parameters.pop("schema")
    url = parts._replace(query=urlencode(parameters)).geturl()
    dump = subprocess.run(["pg_dump", "--schema", schema, url], capture_output=True, check=True).stdout
    return re.sub(rb"\\\\x((?:[0-9a-f]{2})+)", lambda digits: bytes.fromhex(digits[1].decode()), dump)


def sql(database, statement, *parameters):
    """Run a statement with `$1` placeholders behind the runtime's back."""
    if "://" in str(database):
        return query(database, statement, *parameters)
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as db, db:
        formats.admit(db)
        return db.execute(statement.replace("$", "?"), parameters).fetchall()
