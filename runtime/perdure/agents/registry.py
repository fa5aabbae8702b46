"""The agents that a runtime executes, and whether one of them fits a stored run."""

import inspect
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from perdure.agents import toolbox
from perdure.agents.agent import Agent, AgentCode
from perdure.agents.tool import Tool
from perdure.agents.workflow import Bound
from perdure.core.operations import Reason
from perdure.errors import InvalidValue
from perdure.values import notes
from perdure.values.codec import portable
from perdure.values.text import choices, storable
from perdure_storage.records import AgentRow, Notifier, Want


class IncompatibleCode(Exception):
    """Today's code cannot run a stored run."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.reason = Reason(code, storable(message))


class Fit(msgspec.Struct):
    code: AgentCode
    step: str
    state: Any
    migrated: bytes | None = None
    """The state as JSON, if it had to be migrated."""
    renamed: dict[str, str] = {}


class Registry:
    def __init__(
        self, agents: Iterable[Agent[Any, Any]], notifier: Notifier | Literal[False] | None = None
    ) -> None:
        toolbox.next_generation()
        self._codes: dict[tuple[str, int], AgentCode] = {}
        self.newest: dict[str, AgentCode] = {}
        for agent in (listed := [agents] if isinstance(agents, Agent) else list(agents)):
            if not isinstance(agent, Agent):
                raise TypeError(f"agents= takes Agent objects and workflows, not {agent!r}.{_advice(agent)}")
            code = agent._code
            if self._codes.setdefault((code.name, code.version), code) is not code:
                raise ValueError(
                    f"Two agents are named {code.name!r} with version {code.version}. Rename one."
                )
            _require_whole(code)
            listed += [each for each in code.sub_agents if each not in listed]
            if code.version > getattr(self.newest.get(code.name), "version", 0):
                self.newest[code.name] = code
        self.wants = [Want(name, code.version) for name, code in self.newest.items()]
        self.rows = [
            AgentRow(name, code.queue, None if notifier and notifier.agent == name else notifier)
            for name, code in self.newest.items()
        ]
        """What every other process must know of them."""

    def __contains__(self, code: AgentCode) -> bool:
        return self._codes.get((code.name, code.version)) is code

    def exact(self, name: str, version: int) -> AgentCode | None:
        return self._codes.get((name, version))

    def code_for(self, name: str, version: int) -> AgentCode | None:
        """The code that would run a run of that version: its own, or the newest that can migrate it."""
        if exact := self.exact(name, version):
            return exact
        newer = [code for code in self._codes.values() if code.name == name and code.version > version]
        return max(newer, key=lambda code: (version in code.migrations, code.version), default=None)

    def as_newest(self, name: str, version: int, state: bytes) -> Any:
        """A stored state in the type of its agent's newest version, or `IncompatibleCode`."""
        code = self.newest.get(name)
        if code and 0 < version < code.version:
            return _migrate(code, version, "", state).state
        return self.fit(name, version, code.first_step if code else "", state).state

    def fit(self, name: str, version: int, step: str, state: bytes) -> Fit:
        """Decode a stored state for today's code, migrating it if need be, or raise `IncompatibleCode`."""
        code = self.code_for(name, version)
        if code is None:
            raise IncompatibleCode(
                "version_mismatch",
                f"The run is on version {version} of agent {name!r}, which is newer than any here."
                " Keep a worker of that version up.",
            )
        try:
            if version == code.version:
                fit = Fit(code, step, code.state.decode(state, "state"))
            elif not version:  # Started by name, from plain data.
                fit = Fit(code, step or code.first_step, code.state.accept(state, "state")[1])
            else:
                fit = _migrate(code, version, step, state)
        except InvalidValue as error:
            advice = "Restore the old type, or raise the agent's version and add a migration."
            raise IncompatibleCode(
                "state_mismatch", f"The stored {error}. {advice if version else ''}".rstrip()
            ) from None
        if fit.step not in code.steps:
            raise IncompatibleCode(
                "step_missing",
                f"Agent {name!r} has no step {fit.step!r} any more. {choices(fit.step, code.steps)}"
                " Keep the old name with step(name=...), or rename it in a migration.",
            )
        return fit


def _advice(wrong: object) -> str:
    if isinstance(wrong, Tool):
        return " A tool needs no listing: await it in a workflow or a step."
    if isinstance(wrong, Bound):
        return " List the workflow itself, and give its .bind(...) to start()."
    return " Decorate the function with @workflow." if inspect.isroutine(wrong) else ""


def _migrate(code: AgentCode, version: int, step: str, state: bytes) -> Fit:
    if version not in code.migrations:
        raise IncompatibleCode(
            "version_mismatch",
            f"The run is on version {version} of agent {code.name!r}, and the code is version {code.version}."
            f" Register the old version too, or add @agent.migrate(from_version={version}).",
        )
    data, renamed = notes.read(state), dict[str, str]()
    for from_version, migration in sorted(code.migrations.items()):
        if from_version >= version:
            try:
                data = migration.function(data)
            except Exception as error:
                raise _faulty(from_version, f"raised {error!r}") from None
            if not isinstance(data, dict):
                raise _faulty(from_version, f"returned {data!r:.80}, not a dict")
            renamed = {
                **migration.steps,
                **{old: migration.steps.get(new, new) for old, new in renamed.items()},
            }
    try:
        migrated, decoded = code.state.accept(notes.carried(state, portable(data, "state")), "state")
    except InvalidValue as error:
        raise _faulty(version, f"does not lead to version {code.version}: {str(error).rstrip('.')}") from None
    return Fit(code, renamed.get(step, step), decoded, migrated, renamed)


def _faulty(from_version: int, fault: str) -> IncompatibleCode:
    message = f"The migration from version {from_version} {fault}. Fix it and deploy again."
    return IncompatibleCode("version_mismatch", message)


def _require_whole(code: AgentCode) -> None:
    _ = code.first_step
    for name, check in code.checks.items():
        try:
            _ = check.otherwise is None or code.step_name(check.otherwise)
        except LookupError as error:
            raise ValueError(f"Success check {name!r} goes otherwise to {error}") from None
