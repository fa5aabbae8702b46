"""A run's first commit, whether it is started, spawned or forked."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from perdure.agents.agent import Agent, AgentCode
from perdure.agents.registry import Registry
from perdure.core import events as e
from perdure.core.state import RunState
from perdure.core.status import status_row
from perdure.core.turn import Turn
from perdure.errors import InvalidValue
from perdure.values import blobs, notes, records
from perdure.values.codec import portable
from perdure.values.digest import details, digest, digest_of_fields
from perdure.values.document import split
from perdure.values.text import checked_name
from perdure_storage.records import INDEXED_CHARACTERS, NewRun

Tags = Mapping[str, str] | Iterable[str]


class Seed(msgspec.Struct):
    """An agent and an input for it. With no `code` the input is unchecked, and a worker will check it."""

    agent: str
    code: AgentCode | None
    data: bytes
    state: Any
    given: Any
    """What the caller gave. Plain data lacks the state's defaults."""

    @property
    def digest(self) -> str:
        return digest_of_fields(
            self.code.state.unvalidated(self.given, self.state) if self.code else self.state
        )

    @property
    def details(self) -> str | None:
        return details(self.state) if not self.code or self.code.state.noted else None


def seed(registry: Registry, agent: Agent[Any, Any] | str, state: object) -> Seed:
    if isinstance(agent, Agent):
        code: AgentCode | None = agent._code
        if registry.newest and agent._code not in registry:
            raise InvalidValue(f"{agent!r} is not registered with this runtime. Add it to agents=[...].")
    else:
        code = registry.newest.get(checked_name(agent, "The agent"))
    if code:
        return Seed(code.name, code, *checked_state(code, state), state)
    return Seed(str(agent), None, plain_state(state), state, state)


def plain_state(state: object) -> bytes:
    if records.fields(state) is None:
        raise InvalidValue(f"A run's state must be a record or a dict, not {type(state).__name__}.")
    return portable(state, "state")


def checked_state(code: AgentCode, state: object) -> tuple[bytes, Any]:
    if isinstance(state, Mapping):
        return code.state.parse(state, "state")
    expected = getattr(code.state.type, "__origin__", code.state.type)
    if not isinstance(state, expected):
        raise InvalidValue(
            f"The state of agent {code.name!r} must be a {expected.__name__}, not a {type(state).__name__}."
        )
    return code.state.exact(state, "state")


def checked_tags(tags: Tags | None) -> dict[str, str]:
    """Tags by name. A bare name has the empty value."""
    if not isinstance(tags, Mapping):
        tags = dict.fromkeys([tags] if isinstance(tags, str) else tags or (), "")
    return {
        checked_name(name, "A tag's name"): value if value == "" else checked_name(value, f"The tag {name!r}")
        for name, value in tags.items()
    }


def first_commit(
    run_id: str, created: e.RunCreated, document: bytes, now: float, *, starter: AgentCode | None = None
) -> tuple[NewRun, RunState]:
    """The new run, unowned and due at once. With a `starter` it is started, and owned by its creator."""
    run, large = RunState(run_id), dict[str, bytes]()
    created.uid, created.draft = os.urandom(16).hex(), blobs.pack(document, large)
    turn = Turn(run, now, large)
    turn.take([created])
    if starter:
        turn.take([e.RunStarted(created.version, created.step, starter.versions)])
    else:
        turn.extras.release, turn.extras.wake_at = True, None if created.queued else now
    turn.extras.status_row = status_row(run)
    start = notes.text(split(document)["state"])[:INDEXED_CHARACTERS]
    return NewRun(run_id, created.agent, "", turn.commit(0), input=start), run


def fingerprint(seed: Seed, goal: object) -> str:
    """Digests of a start, separated by spaces, by which a repeated start is recognised.

    An input given as a dict gets two, with and without its defaults, because a client that lacks the agent's
    code cannot fill them in. After a `~` come the input's details, which the first release did not record and
    plain data cannot show.
    """
    is_plain = isinstance(seed.given, Mapping)
    forms = [seed.digest, digest_of_fields(seed.given)] if is_plain and seed.code else [seed.digest]
    words = " ".join({digest([seed.agent, form, goal]): None for form in forms})
    known = seed.details if seed.code or not is_plain else None
    return f"{words} ~{known}" if known else words


def same_start(first: str, second: str) -> bool:
    """Whether two fingerprints share a word, and agree in their details if both have any."""
    (words, _, known), (other_words, _, other_known) = first.partition("~"), second.partition("~")
    agree = known == other_known or not (known and other_known)
    return agree and not set(words.split()).isdisjoint(other_words.split())


def first_event(seed: Seed, **fields: Any) -> e.RunCreated:
    code = seed.code
    return e.RunCreated(
        "", seed.agent, code.version if code else 0, code.first_step if code else "", **fields
    )
