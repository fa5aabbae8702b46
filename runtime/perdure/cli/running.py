"""The commands that execute agents."""

import asyncio
import contextlib
import logging
import os
import re
import uuid
from typing import Annotated, Literal

import typer

from perdure import (
    Conflict,
    InvalidValue,
    NotFound,
    PerdureError,
    Run,
    Runtime,
    Snapshot,
    Status,
    StorageError,
)
from perdure.cli import advice, hosting, inputs, loading, narration, options, output
from perdure.cli.app import Agents, Database, Deps, app, client, command, required
from perdure.cli.attending import Attendant
from perdure.cli.exits import code_of
from perdure.frontend import is_address, shown

Grace = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long calls in flight get after a stop signal.")
]
Otel = Annotated[bool, typer.Option("--otel", help="Report to OpenTelemetry's global providers.")]


@command("Run", "run")
async def run_agent(
    target: Annotated[str, typer.Argument(metavar="AGENT", help="module:agent or file.py:agent.")],
    state: Annotated[
        str | None,
        typer.Option(
            "--input",
            "-i",
            metavar="JSON",
            help="A workflow's arguments by name, or an agent's first state: JSON, a file, or - for stdin.",
        ),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--id", metavar="RUN", help="The run's id. An existing run goes on.")
    ] = None,
    goal: Annotated[str | None, typer.Option(metavar="TEXT", help="What the run is for.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Tag the run.")] = None,
    steps: options.Steps = None,
    tool_calls: options.ToolCalls = None,
    tokens: options.Tokens = None,
    cost_usd: options.Cost = None,
    deadline: options.Deadline = None,
    deps: Deps = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Stay until the run ends, whatever it waits for.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    grace: Grace = 5.0,
    otel: Otel = False,
    by: options.By = None,
    roles: options.Roles = None,
    db: Database = "",
    json: Annotated[bool, typer.Option("--json", help="Print the run's snapshot, not its result.")] = False,
) -> int:
    """Run an agent here, with live progress, and print its result."""
    agent, agents = loading.agent_among_others(target)
    first = None if state is None else inputs.record(state, "--input")
    budget = options.limited(
        None, deadline, steps=steps, tool_calls=tool_calls, tokens=tokens, cost_usd=cost_usd
    )
    id_, tags = uuid.uuid4().hex[:16] if run_id is None else run_id, inputs.tags(tag)

    async def start(runtime: Runtime) -> Run:
        return await runtime.start(agent, first or {}, run_id=id_, goal=goal, budget=budget, tags=tags)

    def stopping() -> None:
        output.remark("")
        output.remark(f"Stopping. Calls in flight get {grace:g} s; a second signal stops at once.")

    found, absence = await _existing(required(db), run_id)
    if found and found.agent != agent.name:
        raise Conflict(f"Run {id_!r} belongs to agent {found.agent!r}, not to {agent.name!r}.")
    if not found:
        try:
            async with Runtime(":memory:") as rehearsal:  # So that bad input leaves no empty database behind.
                await start(rehearsal)
        except InvalidValue as error:
            if first is not None or not str(error).startswith("state "):
                raise
            raise absence or InvalidValue(f"The run needs --input, since its {error}") from None
    progress = None if quiet else narration.Progress()
    new = db != ":memory:" and not is_address(db) and not os.path.exists(os.path.expanduser(db))
    try:
        with hosting.logged(logging.ERROR):
            async with hosting.hosted(
                db, deps, otel, stopping, agents=agents, shutdown_grace=grace
            ) as runtime:
                run = await (runtime.get(id_) if found and first is None else start(runtime))
                if progress:
                    output.remark(f"Run {id_} in {shown(db)}" + ", a new database" * new, "bold")
                attendant = Attendant(db, runtime, run, progress, found.seq if found else 0)
                now = await attendant.attend(wait, options.person(by), roles or ())
    except hosting.Stopped as stopped:
        output.remark(f"Run {id_} is safe. To go on, repeat this command with --id {advice.quoted(id_)}")
        return stopped.code
    if json:
        output.data(now)
    elif now.status == Status.COMPLETED and isinstance(now.result, str) and output.on_terminal():
        for line in now.result.split("\n"):
            output.say(line)
    elif now.status == Status.COMPLETED:
        output.data(now.result)
    if not now.status.ended or now.status == Status.FAILED:
        output.remark(
            f"Then repeat this command with --id {advice.quoted(id_)}, or leave the run to a worker."
        )
    return code_of(now.status)


async def _existing(db: str, run_id: str | None) -> tuple[Snapshot | None, PerdureError | None]:
    """The run, or why it is not there."""
    if run_id is None:
        return None, None
    try:
        async with client(db) as runtime:
            return await (await runtime.get(run_id)).snapshot(), None
    except (NotFound, StorageError) as absence:
        return None, absence


@command("Run")
async def worker(
    targets: Agents,
    deps: Deps = None,
    notify: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:AGENT",
            help="Run this agent whenever a run asks a person, needs attention or fails.",
        ),
    ] = None,
    create: Annotated[bool, typer.Option("--create", help="Create the database if it is missing.")] = False,
    max_active: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most runs to execute at once.")
    ] = 1000,
    grace: Grace = 5.0,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="The least serious events to log.")
    ] = "info",
    otel: Otel = False,
    db: Database = "",
    json: Annotated[bool, typer.Option("--json", help="Log lines of JSON.")] = False,
) -> None:
    """Execute these agents' runs until SIGINT or SIGTERM."""
    agents, log = loading.agents(targets), logging.getLogger("perdure.worker")
    settings = {"agents": agents, "max_active": max_active, "shutdown_grace": grace, "create": create}
    if notify is not None:
        settings["notify"], _ = loading.agent_among_others(notify)

    def stopping() -> None:
        log.info("worker.stopping", extra={"grace_seconds": grace})

    with hosting.logged(logging.getLevelNamesMapping()[log_level.upper()], json):
        try:
            async with hosting.hosted(required(db), deps, otel, stopping, **settings):
                names = sorted({agent.name for agent in agents})
                log.info("worker.started", extra={"agents": names, "database": shown(db)})
                await asyncio.Event().wait()
        except hosting.Stopped:
            log.info("worker.stopped")
        except StorageError as error:
            if re.search("There is no database at|[Nn]o runtime has used", str(error)):
                raise StorageError(f"{error} To begin a new one, add --create.") from None
            raise


@command("Run")
async def ui(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1. 0 picks a free one.")
    ] = 8765,
    read_only: Annotated[bool, typer.Option("--read-only", help="Allow no change to any run.")] = False,
    db: Database = "",
) -> None:
    """Serve the web inspector on this machine."""
    web = hosting.extra("web")
    with contextlib.suppress(hosting.Stopped):
        async with hosting.until_signalled():
            await web.serve(required(db), port=port, read_only=read_only)


@app.command(rich_help_panel="Run")
def demo() -> int:
    """Kill an agent in the middle of its work, and watch it recover."""
    from perdure.demo import main

    return main()
