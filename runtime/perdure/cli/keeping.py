"""The commands that look after a database."""

from typing import Annotated

import typer

from perdure import InvalidValue, Retention
from perdure.cli import filters, hosting, inputs, loading, output, wording
from perdure.cli.app import Agents, Database, Deps, Json, client, command, required
from perdure.cli.exits import Code
from perdure.cli.output import Column, count
from perdure.frontend import check_extent, check_verdict, generate_key, is_address, transfer


def _age(help: str) -> object:
    return typer.Option(metavar="AGE", help=help)


@command("Maintain")
async def check(
    targets: Agents,
    rehearse: Annotated[
        bool,
        typer.Option(
            "--rehearse",
            help="Also run each run's step, with no tool run, to see that it still asks for the same writes.",
        ),
    ] = False,
    deps: Deps = None,
    db: Database = "",
    json: Json = False,
) -> int:
    """Say whether this code could continue the unfinished runs and schedules.

    Run it before a deploy. It changes nothing, and exits with 1 if it finds a problem.
    """
    db, agents = required(db), loading.agents(targets)
    async with loading.deps(deps) as provided:
        report = await hosting.checked(db, agents=agents, deps=provided, create=False).check(
            rehearse=rehearse
        )
    if json:
        output.data({"ok": report.ok, **output.members(report)})
    else:
        output.table(
            [*map(Column, ["Run", "Agent", "Version", "Problem"]), Column("Why", prose=True, whole=True)],
            (
                [p.run_id, p.agent, p.agent_version, p.reason.code, wording.reworded(p.reason.message)]
                for p in report.problems
            ),
        )
        output.remark(
            f"Checked {check_extent(report)}: {check_verdict(report)}",
            "green" if report.ok else "red",
        )
    return Code.OK if report.ok else Code.FAILED


@command("Maintain")
async def prune(
    runs: Annotated[str | None, _age("Remove the runs that ended this long ago.")] = None,
    payloads: Annotated[str | None, _age("Remove only their states, arguments and results.")] = None,
    artifacts: Annotated[str | None, _age("Remove only their artifacts' content.")] = None,
    ids: Annotated[str | None, _age("Let the id of a run removed this long ago be used again.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and remove nothing.")] = False,
    db: Database = "",
    json: Json = False,
) -> None:
    """Remove old runs that have ended, or some of their data.

    An AGE is a number and a unit, such as 12h or 30d.
    """
    typed = {"runs": runs, "payloads": payloads, "artifacts": artifacts, "ids": ids}
    ages = {name: inputs.duration(age, f"--{name}") for name, age in typed.items() if age is not None}
    if not ages:
        raise InvalidValue(
            "Give an age to one of --runs, --payloads, --artifacts or --ids, as in --runs 30d."
        )
    async with client(db) as runtime:
        pruned = await runtime.prune(Retention(**ages), dry_run=dry_run)
    if json:
        return output.data({"dry_run": dry_run, **output.members(pruned)})
    parts = {
        "runs": count(pruned.runs, "run"),
        "payloads": f"the payloads of {count(pruned.payloads, 'run')}",
        "artifacts": f"the artifacts of {count(pruned.artifacts, 'run')}",
        "ids": f"the record of {count(pruned.ids, 'used id')}",
    }
    output.say(f"{'Would remove' if dry_run else 'Removed'} {' and '.join(parts[name] for name in ages)}.")
    if pruned.spared:
        output.say(
            f"Spared {count(pruned.spared, 'run')}. Each is needed by a live run or a fork, or has a write"
            " of unknown outcome."
        )
    return None


@command("Maintain")
async def erase(
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="RUN", help="The runs' ids.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Or the runs that have all these tags.")
    ] = None,
    memory: Annotated[
        list[str] | None, typer.Option(metavar="SCOPE", help="Also remove this scope's memories.")
    ] = None,
    free_ids: Annotated[
        bool, typer.Option("--free-ids", help="Let their ids and once= keys be used again.")
    ] = False,
    compact: Annotated[
        bool, typer.Option("--compact", help="Also rewrite a large SQLite file. Runs wait meanwhile.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and change nothing.")] = False,
    db: Database = "",
    json: Json = False,
) -> int:
    """Cancel and remove someone's runs, schedules and memories.

    It lists any run that had to stay, and then exits with 1. If it is interrupted, run it again.
    """
    async with client(db) as runtime:
        tags = await filters.tags(runtime, tag)
        report = await runtime.erase(
            tags=tags, run_ids=run_ids, memory=memory, free_ids=free_ids, compact=compact, dry_run=dry_run
        )
    if json:
        output.data({"dry_run": dry_run, **output.members(report)})
    else:
        output.say(
            f"{'Would erase' if dry_run else 'Erased'} {count(len(report.runs), 'run')},"
            f" {count(len(report.schedules), 'schedule')} and {count(report.memories, 'memory item')}."
        )
        output.table([Column("Kept"), Column("Why", prose=True, whole=True)], map(list, report.kept.items()))
    if report.warning:
        output.remark(f"Warning: {report.warning}", "yellow")
    return Code.FAILED if report.kept else Code.OK


@command("Maintain")
async def backup(
    to: Annotated[str, typer.Argument(metavar="FILE", help="A file that does not exist yet.")],
    db: Database = "",
    json: Json = False,
) -> None:
    """Copy a SQLite database to a new file, while runs go on."""
    if "://" in to or is_address(to):
        raise InvalidValue("A backup goes to a file. To move to PostgreSQL, use `perdure copy`.")
    async with client(db) as runtime:
        made = await runtime.backup(to)
    if json:
        return output.data(made)
    output.say(f"Backed up {count(made.runs, 'run')} to {made.path}.")
    if made.parked:
        output.say(f"In the backup, {count(made.parked, 'unfinished run')} will wait for `perdure redrive`.")
    return None


@command("Maintain")
async def doctor(db: Database = "", json: Json = False) -> int:
    """Look for damage in the database and in each run's record. It changes nothing."""
    async with client(db) as runtime:
        found = await runtime.doctor()
    if json:
        output.data({"ok": found.ok, **output.members(found)})
    else:
        output.table(
            [Column("Run"), Column("Part"), Column("Problem", prose=True, whole=True)],
            ([fault.run_id, fault.code, fault.message] for fault in found.problems),
        )
        summary = "no problems" if found.ok else count(len(found.problems), "problem")
        output.remark(
            f"Examined {count(found.runs, 'run')} and found {summary}.", "green" if found.ok else "red"
        )
    return Code.OK if found.ok else Code.FAILED


@command("Maintain")
async def health(db: Database = "", json: Json = False) -> int:
    """Say whether work is getting done, and exit with 1 if it is not."""
    async with client(db) as runtime:
        found = await runtime.health()
        # Printed before closing, which may have to wait for the lock that has just been reported.
        if json:
            output.data({"ok": found.ok, **output.members(found)})
        elif found.ok:
            output.say("Healthy.")
        else:
            output.table(
                [Column("Problem"), Column("Why", prose=True, whole=True)],
                ([problem.code, problem.message] for problem in found.problems),
            )
    return Code.OK if found.ok else Code.FAILED


@command("Maintain")
async def keygen() -> None:
    """Print a new encryption key, for PERDURE_KEYS.

    Keep it safe: data that it encrypts cannot be read without it.
    """
    output.say(generate_key())


@command("Maintain")
async def rekey(db: Database = "", json: Json = False) -> int:
    """Encrypt all that is stored with the first key in PERDURE_KEYS, while runs go on."""
    async with client(db) as runtime:
        done = await runtime.rekey()
    if json:
        output.data(done)
    else:
        output.say(
            f"Encrypted {count(done.values, 'value')} with the first key. It is the only one needed now."
        )
        if done.damaged:
            output.say(f"Left {count(done.damaged, 'damaged value')} unchanged. See `perdure doctor`.")
    return Code.FAILED if done.damaged else Code.OK


@command("Maintain")
async def copy(
    source: Annotated[str, typer.Argument(metavar="FILE", help="A SQLite file that nothing is using.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty postgresql:// database or schema.")],
    json: Json = False,
) -> None:
    """Move every run from SQLite to PostgreSQL, and verify the copy.

    The file is then sealed: it can no longer be written, so no run goes on in both places.
    """
    copied = await transfer.copy(required(source), required(url))
    if json:
        return output.data({"runs": copied.runs, **output.members(copied)})
    output.say(f"Copied and verified {count(copied.runs, 'run')} in {copied.target}.")
    return output.say(f"{copied.source} is sealed, so start the workers with the URL.")
