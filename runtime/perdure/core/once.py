"""A write that is made once for a business key, across all runs.

    look, before an approval is asked for  ->  free | busy
    take, just before the dispatch         ->  held | busy
    held -> done, once the write has succeeded; or left, once it is known not to have happened

Each question is part of a commit, and its answer comes through the run's inbox. A call that has asked
hears when the holder settles or leaves the key. A holder whose outcome is unknown does neither.
"""

from typing import Literal

from perdure.core import events as e
from perdure.core.messages import KeyNews
from perdure.core.operations import Decision, Failure, Operation
from perdure.core.outputs import Outputs
from perdure.core.reports import EditedKey
from perdure.core.state import BusinessKey, RunState
from perdure.core.status import held
from perdure.values import blobs
from perdure_storage.records import KeyChange


def state(run: RunState, op: Operation) -> str | None:
    """How the call stands with the key of the arguments that would go out."""
    key, wanted = run.keys.get(op.id), op.business_key
    return key.state if key and wanted and key.hash == wanted[0] else None


def ask(run: RunState, op: Operation, action: Literal["look", "take"]) -> Outputs:
    if not op.business_key:  # The key of an edit is still being worked out.
        return
    hash_, _ = op.business_key
    if (earlier := run.keys.get(op.id)) and earlier.hash != hash_:
        yield from _leave(op.id, earlier)
    yield e.KeyChanged(op.id, hash_, "asked")
    yield KeyChange(
        action,
        op.id,
        hash_,
        if_free=e.encode(KeyNews(hash_, "free", op.id)),
        if_taken=e.encode(KeyNews(hash_, "held", op.id)),
        if_busy=e.encode(KeyNews(hash_, "busy", op.id)),
        if_pruned=e.encode(KeyNews(hash_, "pruned")),
    )


def heard(run: RunState, news: KeyNews) -> Outputs:
    for id_, key in list(run.keys.items()):
        op = run.journal.get(id_)
        if op is None or key.hash != news.hash or key.state in ("held", "done"):
            continue
        if news.state == "settled" or news.state == "pruned":
            if op.status == "pending" and state(run, op):
                yield from _share(op, news)
        elif news.operation == id_ or (news.operation is None and key.state == "busy"):
            yield e.KeyChanged(id_, key.hash, news.state)


def edited(run: RunState, report: EditedKey) -> Outputs:
    op = run.journal.get(report.id)
    if op and op.status == "pending" and not op.edited_key:
        if report.key:
            yield e.Rekeyed(op.id, op.intent.name, *report.key)
        elif report.error:
            yield e.Failed(op.id, op.intent.name, report.error)


def review(run: RunState) -> Outputs:
    """Share the result of each write that has succeeded, and leave each key that will not be used."""
    for id_, key in list(run.keys.items()):
        op = run.journal.get(id_)
        if op and op.status == "succeeded" and not op.source:
            if key.settled != op.changed:  # Again, if a person has replaced a result that was unusable.
                yield from _settle(op, key)
        elif op is None or op.final:
            yield from _leave(id_, key) if key.state != "done" else ()
        elif op.status == "pending" and key.state == "held" and (held(run) or id_ in run.dropped):
            # The run remembers the key, since a person may yet say that an earlier attempt did succeed.
            yield from _leave(id_, key, "free")


def _settle(op: Operation, key: BusinessKey) -> Outputs:
    assert op.business_key
    answer = e.encode(KeyNews(key.hash, "settled", None, op.id, op.business_key[1], op.result, op.error))
    yield e.KeyChanged(op.id, key.hash, "done")
    pruned, large = e.encode(KeyNews(key.hash, "pruned")), sorted(blobs.references(answer))
    yield KeyChange("settle", op.id, key.hash, if_pruned=pruned, answer=answer, blobs=large)


def _leave(id_: str, key: BusinessKey, becomes: Literal["free"] | None = None) -> Outputs:
    yield e.KeyChanged(id_, key.hash, becomes)
    yield KeyChange("leave", id_, key.hash, if_free=e.encode(KeyNews(key.hash, "free")))


def _share(op: Operation, news: KeyNews) -> Outputs:
    """Another call has made the write. This one gets its result, or is told why it cannot."""
    id_, name = op.id, op.intent.name
    if op.request and op.undecided:
        yield e.Decided(id_, name, op.request.id, Decision("withdrawn"))
    made = f"Another call of {name} has already been made for this key"
    if news.state == "pruned":
        why = f"{made}, and its result has been pruned. This one was not sent."
    elif op.business_key and op.business_key[1] != news.digest:
        why = f"{made}, with other arguments: effect {news.source!r}. This one was not sent."
    else:
        yield e.Deduplicated(id_, name, news.result, news.error, source=news.source)
        return
    yield e.Failed(id_, name, Failure("AlreadyMade", why))
