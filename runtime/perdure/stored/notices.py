"""The runs that tell people of a request, a parked run or a failure.

They are created by the commit that they announce, so a notice is never lost and never made twice.
Only the store knows, in that transaction, whether the run's agent has a notifier.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from perdure.agents.agent import Agent
from perdure.agents.workflow import Workflow
from perdure.core import events as e
from perdure.core.status import Status, status
from perdure.core.turn import StoredRequest, Turn
from perdure.errors import InvalidValue
from perdure.stored import creation
from perdure.values import blobs
from perdure.values.document import document
from perdure.views import Notice, request_of
from perdure_storage.records import NOTICE_TAG, NewRun, Notifier


def notifier_of(agent: object) -> Notifier:
    if isinstance(agent, Workflow) and agent._signature.names:
        first, *others = agent._signature.fields
        if first.annotation in (Notice, Any) and all(other.default for other in others):
            return Notifier(agent.name, first.name)
    elif isinstance(agent, Agent) and agent._code.state.type is Notice:
        return Notifier(agent.name)
    raise TypeError(
        f"notify= takes a @workflow of one Notice, or an Agent whose state is a Notice, not {agent!r}."
    )


@dataclass
class Announcement:
    """What one commit has to tell. The store calls it, perhaps on another thread and more than once."""

    run_id: str
    agent: str
    tags: Mapping[str, str]
    now: float
    trouble: tuple[Literal["parked", "failed"], str] | None = None
    """The notice's kind and message."""
    requests: list[tuple[str, StoredRequest]] = field(default_factory=list)
    large: Mapping[str, bytes] = field(default_factory=dict)
    made: list[NewRun] = field(default_factory=list)

    def __call__(self, notifier: Notifier) -> list[NewRun]:
        if notifier.agent == self.agent or NOTICE_TAG in self.tags:  # A notice sends no notices.
            return []
        notices = [self._of_request(id_, stored) for id_, stored in self.requests]
        if self.trouble:
            notices.append(self._notice(*self.trouble))
        self.made = [self._run(notifier, notice) for notice in notices]
        return self.made

    def _notice(self, kind: Literal["request", "parked", "failed"], message: str) -> Notice:
        return Notice(kind, self.run_id, self.agent, dict(self.tags), message)

    def _of_request(self, id_: str, stored: StoredRequest) -> Notice:
        whole = msgspec.json.decode(blobs.unpack(e.encode(stored), self.large), type=StoredRequest)
        request = request_of(id_, self.run_id, whole, self.tags)
        message = request.question or f"Waiting for a person to approve {request.tool}."
        return msgspec.structs.replace(self._notice("request", message), request=request)

    def _run(self, notifier: Notifier, notice: Notice) -> NewRun:
        try:
            state = creation.plain_state({notifier.field: notice} if notifier.field else notice)
        except InvalidValue:  # The request is too large to copy. Its notice must not hold up the run.
            return self._run(notifier, self._notice(notice.kind, notice.message[:1000]))
        created = e.RunCreated("", notifier.agent)
        new, _ = creation.first_commit(f"notice-{os.urandom(12).hex()}", created, document(state), self.now)
        new.tags, new.tags_from, new.fingerprint = {NOTICE_TAG: self.run_id}, self.run_id, new.id
        return new


def of_turn(turn: Turn, tags: Mapping[str, str], large: Mapping[str, bytes]) -> Announcement:
    run, event = turn.run, turn.trouble
    told = Announcement(run.id, run.agent, tags, turn.now, None, turn.requests, large)
    if isinstance(event, e.RunFailed):
        told.trouble = "failed", event.reason.message
    # A write of unknown outcome needs a person even if its run has ended.
    elif event and (status(run)[0] == Status.NEEDS_ATTENTION or isinstance(event, e.Stuck)):
        told.trouble = "parked", event.reason.message
    return told
