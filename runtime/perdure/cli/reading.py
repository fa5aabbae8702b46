"""The commands that only look."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from perdure import Effect, InvalidValue, Status
from perdure.cli import advice, filters, narration, output, wording
from perdure.cli.app import Database, Json, RunId, client, command, opened
from perdure.cli.output import Column
from perdure.frontend import fleet

SHORT_ID = 12
"""How much of an effect's id a terminal shows. `resolve` takes any start that is unique."""
_AT_WORK = (Status.CREATED, Status.RUNNING)
InheritedTags = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only of runs that have or inherit this tag.")
]
_RUN_COLUMNS = [
    Column("Run"),
    Column("Agent", spare=3),
    Column("Status"),
    Column("Reason", spare=1),
    Column("Step", spare=4),
    Column("Updated", spare=2),
]


@command("Read", "list")
async def list_runs(
    status: Annotated[
        list[str] | None,
        typer.Option("--status", "-s", metavar="STATUS", help=f"One or more of: {', '.join(Status)}."),
    ] = None,
    stuck: Annotated[
        bool,
        typer.Option(
            "--stuck", help="Only runs that need attention, have failed, or have a write of unknown outcome."
        ),
    ] = False,
    in_doubt: Annotated[
        bool, typer.Option("--in-doubt", help="Only runs with a write of unknown outcome, ended ones too.")
    ] = False,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="WORDS",
            help="Only runs with these words, or starts of words, in their id, tags or input.",
        ),
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's runs.")] = None,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="Only runs on this version of their agent.")
    ] = None,
    parent: Annotated[str | None, typer.Option(metavar="RUN", help="Only this run's children.")] = None,
    forked_from: Annotated[str | None, typer.Option(metavar="RUN", help="Only this run's forks.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only runs with this tag.")
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="Runs on a page.")] = 50,
    cursor: Annotated[
        str | None,
        typer.Option("--cursor", metavar="CURSOR", help="Show the next page. The one before prints this."),
    ] = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """List runs, newest first."""
    statuses = [*filters.statuses(status), *([Status.NEEDS_ATTENTION, Status.FAILED] if stuck else [])]
    async with client(db) as runtime:
        served = {name for worker in await runtime.workers() for name in worker.agents}
        wanted: dict[str, Any] = {
            "status": statuses,
            "agent": agent,
            "version": version,
            "parent": parent,
            "forked_from": forked_from,
            "tags": await filters.tags(runtime, tag),
            "search": search,
            "in_doubt": in_doubt or None,
        }
        page = await fleet(runtime).runs(**wanted, or_in_doubt=stuck, limit=limit, cursor=cursor)
        hints = [] if page.items or cursor else await filters.hints(runtime, wanted)
        # A run whose process has died is still `running`, and as stuck as any.
        others = await runtime.list(status=_AT_WORK, agent=agent, limit=1000) if stuck else page
    if json:
        output.data(page)
    else:
        output.table(
            [*_RUN_COLUMNS, *([Column("Input", spare=5)] if search else [])],
            (
                [r.id, r.agent, r.status, r.reason and r.reason.code, r.step, wording.when(r.updated_at)]
                + ([r.preview] if search else [])
                for r in page
            ),
            empty="No runs match.",
        )
    for hint in hints:
        output.remark(hint, "dim")
    if json:
        return
    for name in sorted({run.agent for run in others if run.status in _AT_WORK} - served):
        output.remark(f"No worker for agent {name!r} is up, so its runs are standing still.", "yellow")
    if stuck and any(run.status in (Status.COMPLETED, Status.CANCELLED) for run in page) and not status:
        output.remark(
            "A run that has ended is listed if it has a write of unknown outcome. See `perdure explain RUN`.",
            "yellow",
        )
    if page.cursor:
        output.remark(f"There are more: add --cursor {page.cursor}", "dim")


@command("Read")
async def show(
    run_id: RunId,
    at: Annotated[
        int | None, typer.Option(metavar="CHECKPOINT", help="Print only the state at this checkpoint.")
    ] = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """Show a run's status, state and result."""
    async with opened(db, run_id) as run:
        if at is not None:
            return output.data(await run.state_at(at))
        now, requests = await run.snapshot(), await run.pending()
    if json:
        return output.data(now)
    done, error = now.status == Status.COMPLETED, now.error
    return output.fields(
        {
            "Run": now.id,
            "Agent": now.agent + (f", version {now.agent_version}" if now.agent_version else ""),
            "Status": now.status,
            "Because": wording.reworded(now.reason.message) if now.reason and not done else None,
            "Step": now.step,
            "Pending": [f"{request.id} {wording.addressed(request)}" for request in requests],
            "Parent": now.parent,
            "Forked from": now.forked_from,
            "Tags": [f"{name}={tag}" if tag else name for name, tag in now.tags.items()],
            "Created": now.created_at,
            "Updated": now.updated_at,
            "Used": wording.spent(now.usage),
            "Restarts": now.restarts or None,
            "State": output.as_json(now.state, indent=2).splitlines(),
            "Result": output.as_json(now.result, indent=2).splitlines() if done else None,
            "Error": error and (error.traceback or f"{error.type}: {error.message}").rstrip().split("\n"),
        }
    )


@command("Read")
async def explain(run_id: RunId, db: Database = "", json: Json = False) -> None:
    """Say what happened to a run, and which command moves it on."""
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        explanation = await run.explain()
        if json:
            return output.data(explanation)
        remedies = await advice.remedies(db, runtime, run, explanation)
    output.fields(wording.explained(explanation))
    if remedies:
        output.say()
    for remedy in remedies:
        output.write(sys.stdout, (f"  {remedy}", "cyan"))
    return None


@command("Read")
async def events(
    run_id: RunId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print new ones too, until it ends.")
    ] = False,
    after: Annotated[int, typer.Option(metavar="SEQ", min=0, help="Start after this event.")] = 0,
    db: Database = "",
    json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Print a run's events, oldest first."""
    async with opened(db, run_id) as run:
        async for event in run.events(after, follow):
            if json:
                output.data(event, one_line=True)
            elif output.on_terminal():
                narration.tell(event, sys.stdout)
            else:
                output.say(event.seq, event.at, event.kind, narration.gist(event))


@command("Read")
async def effects(run_id: RunId, db: Database = "", json: Json = False) -> None:
    """List the calls that a run has made, and how each ended."""
    async with opened(db, run_id) as run:
        ledger = await run.effects()
    if json:
        return output.data(ledger)
    length = SHORT_ID if output.on_terminal() else None
    return output.table(
        [
            *(Column("Effect"), Column("Kind", spare=1), Column("Status"), Column("Tries", spare=2)),
            *(Column("Call", prose=True), Column("Outcome", prose=True)),
        ],
        (
            [e.id[:length], e.effect, e.status, e.attempts, wording.called(e.tool, e.arguments), _outcome(e)]
            for e in ledger
        ),
        empty="The run has made no calls.",
    )


def _outcome(effect: Effect) -> str:
    if effect.error:
        return f"{effect.error.type}: {effect.error.message}"
    return output.as_json(effect.result) if effect.status in ("succeeded", "compensated") else ""


@command("Read")
async def checkpoints(run_id: RunId, db: Database = "", json: Json = False) -> None:
    """List the points at which a run's state was saved, for `diff`, `fork` and `rollback`."""
    async with opened(db, run_id) as run:
        found = await run.checkpoints()
    if json:
        return output.data(found)
    return output.table(
        [*map(Column, ["Checkpoint", "At", "Kind", "Step", "Next", "Calls"])],
        ([c.id, c.at, c.kind, c.step, c.next_step, len(c.effect_ids)] for c in found),
        empty="The run has no checkpoints.",
    )


@command("Read")
async def diff(
    run_id: RunId,
    before: Annotated[
        int | None, typer.Argument(metavar="BEFORE", help="A checkpoint. By default, the last but one.")
    ] = None,
    after: Annotated[
        int | None, typer.Argument(metavar="AFTER", help="A checkpoint. By default, the last.")
    ] = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """Show what changed between two checkpoints."""
    async with opened(db, run_id) as run:
        if before is None or after is None:
            last = (await run.checkpoints())[-1]
            before, after = (last.parent_id or last.id) if before is None else before, last.id
        changes = await run.diff(before, after)
    if json:
        return output.data(changes)
    return output.table(
        [Column("Change"), Column("Path"), Column("Before", prose=True), Column("After", prose=True)],
        (
            [
                *(change.kind, change.path),
                None if change.kind == "added" else output.as_json(change.before),
                None if change.kind == "removed" else output.as_json(change.after),
            ]
            for change in changes
        ),
        empty=f"Checkpoints {before} and {after} do not differ.",
    )


@command("Read")
async def pending(
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Only this run and its descendants.")
    ] = None,
    tag: InheritedTags = None,
    approvers: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="Only requests that name one of these roles.")
    ] = None,
    db: Database = "",
    json: Json = False,
) -> None:
    """List the approvals and questions that wait for a person."""
    async with client(db) as runtime:
        tags = await filters.tags(runtime, tag)
        if run_id is None:
            requests = await runtime.pending(tags=tags, approvers=approvers or None)
        else:
            requests = [
                each
                for each in await (await runtime.get(run_id)).pending()
                if tags.items() <= each.tags.items() and (not approvers or each.approvers in approvers)
            ]
    if json:
        return output.data(requests)
    return output.table(
        [
            *(
                Column("Run"),
                Column("Request"),
                Column("Kind", spare=3),
                Column("Asks", prose=True, whole=True),
            ),
            *(Column("Asked", spare=2), Column("Expires", spare=1), Column("Approvers")),
        ],
        (
            [
                *(r.run_id, r.id, r.kind, wording.asked(r)),
                *(wording.when(r.created_at), wording.when(r.expires_at), r.approvers),
            ]
            for r in requests
        ),
        empty="No open request matches." if tags or approvers else "Nothing waits for a person.",
    )


@command("Read")
async def usage(tag: InheritedTags = None, db: Database = "", json: Json = False) -> None:
    """Show what all runs have spent, or those with a tag."""
    async with client(db) as runtime:
        spent = await runtime.usage(tags=await filters.tags(runtime, tag))
    return output.data(spent) if json else output.say(wording.spent(spent))


@command("Read")
async def workers(db: Database = "", json: Json = False) -> None:
    """List the live processes that execute agents."""
    async with client(db) as runtime:
        found = await runtime.workers()
    if json:
        return output.data(found)
    return output.table(
        [Column("Host"), Column("Pid"), Column("Agents", prose=True, whole=True)],
        ([worker.host, worker.pid, ", ".join(worker.agents)] for worker in found),
        empty="No worker is up.",
    )


@command("Read")
async def export(
    run_id: RunId,
    to: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to a new file.")
    ] = None,
    db: Database = "",
    json: Annotated[bool, typer.Option("--json", help="It is JSON in any case.")] = True,
) -> None:
    """Print all that is stored of a run, as JSON."""
    async with opened(db, run_id) as run:
        document = await run.export()
    if to is None:
        return output.data(document)
    try:
        with to.open("x", encoding="utf-8") as file:
            print(output.as_json(document, indent=2), file=file)
    except OSError as error:
        raise InvalidValue(f"Cannot write {to}: {error.strerror}. Choose another name.") from None
    return output.say(f"Exported run {run_id} to {to}.")
