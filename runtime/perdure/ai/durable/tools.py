"""What `tools=` and `effects=` say of a pydantic-ai agent's tools, each of which may go by several names."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, WrapperToolset

from perdure import NotApplied
from perdure.adapters.kit import RecordedTool, ToolOptions
from perdure.ai.durable import keys, outcomes
from perdure.core.operations import EffectClass
from perdure.values.text import choices

_called_as: ContextVar[str | None] = ContextVar("called_as", default=None)


@contextlib.contextmanager
def called_as(name: str) -> Iterator[None]:
    """The model's name for the tool, which a wrapper of its toolset may have changed."""
    token = _called_as.set(name)
    try:
        yield
    finally:
        _called_as.reset(token)


class Tools:
    def __init__(
        self, options: Mapping[str, Mapping[str, Any]] | None, effects: Mapping[str, EffectClass] | None
    ) -> None:
        self.managed = options is not None
        """Without `tools=`, approvals and failed calls are left to the step."""
        self.effects, self._options = dict(effects or {}), ToolOptions(options)
        self._made: dict[object, RecordedTool] = {}
        for name, effect in self.effects.items():
            if effect not in (known := get_args(EffectClass)):
                raise ValueError(f"There is no effect {effect!r} for {name}. {choices(str(effect), known)}")
            if name in self._options:
                raise ValueError(_twice(name))

    def require_known(
        self,
        leaves: list[AbstractToolset[Any]],
        offered: list[ToolDefinition],
        records: Callable[[ToolDefinition], bool],
    ) -> None:
        if not list(self._options):
            return
        defined = [  # With those that `prepare` hides for now.
            replace(tool.tool_def, toolset_id=leaf.id)
            for leaf in leaves
            if isinstance(leaf, FunctionToolset)
            for tool in leaf.tools.values()
        ]
        known: list[str] = []
        for each in [*offered, *defined]:
            known += (names := _names(each.toolset_id, [each.name]))
            if not records(each) and any(name in self._options for name in names):
                raise ValueError(
                    f"tools= names {each.name!r}, whose calls are not recorded, so options would do"
                    " nothing. It must be in a function, MCP or dynamic toolset, without durable=False."
                )
        self._options.require_known(known, "the agent")

    def recorded(
        self, agent: str, toolset: str, params: Any, arguments: dict[str, Any], needs_approval: bool
    ) -> tuple[RecordedTool, bool]:
        """The tool that makes a call, and whether a person may be asked about it."""
        name = params.name if toolset == keys.OWN_TOOLSET else f"{toolset}.{params.name}"
        source = getattr(params, "tool", None)
        aliases = _names(toolset, [params.name, getattr(source, "original_name", None), _called_as.get()])
        named = [alias for alias in aliases if alias in self._options]
        if len(named) + (name in self.effects) > 1:
            raise ValueError(_twice(name))
        options: dict[str, Any] = {"effect": self.effects.get(name, "write")}
        options |= self._options[named[0]] if named else {}
        if options.get("compensate"):
            options["compensate"] = outcomes.undoing(options["compensate"])

        def described_by(schema: dict[str, Any]) -> RecordedTool:
            stored, key = f"{agent}.{name}", (agent, name, *named, json.dumps(schema))
            if key not in self._made:
                self._made[key] = RecordedTool(ToolOptions({stored: options}), stored, schema)
            return self._made[key]

        if not (named or needs_approval):
            return described_by({}), False
        gated = bool(needs_approval or options.get("approval"))
        # pydantic has validated the arguments, and its aliases and validators may have reshaped them.
        tool_def = source.tool_def if source else getattr(params, "tool_def", None)
        schema = tool_def.parameters_json_schema if tool_def else {}
        listed = arguments.keys() <= schema.get("properties", {}).keys()
        if listed and (made := described_by(schema)).accepts(arguments):
            return made, gated
        return described_by({"type": "object", "properties": {name: {} for name in arguments}}), gated


def leaves_of(toolsets: Iterable[AbstractToolset[Any]]) -> list[AbstractToolset[Any]]:
    leaves: list[AbstractToolset[Any]] = []
    for toolset in toolsets:
        toolset.apply(leaves.append)
    # In newer versions of pydantic-ai, a wrapper around all the toolsets visits itself too.
    return [leaf for leaf in leaves if leaf.id or not isinstance(leaf, WrapperToolset)]


def with_edits(params: Any, asked: dict[str, Any], approved: dict[str, Any]) -> Any:
    """The call's parameters, with the arguments that an approver has changed."""
    if not (edited := [name for name in approved if name not in asked or asked[name] != approved[name]]):
        return params
    if source := getattr(params, "tool", None):
        try:
            approved = source.args_validator.validate_python(approved, context=params.ctx.validation_context)
        except ValidationError as error:
            raise NotApplied(f"The approver's arguments are not valid: {error}") from error
    return replace(params, tool_args=params.tool_args | {name: approved[name] for name in edited})


def _names(toolset: str | None, names: Iterable[str | None]) -> list[str]:
    bare = list(dict.fromkeys(filter(None, names)))
    return bare if toolset in (None, keys.OWN_TOOLSET) else [*bare, *(f"{toolset}.{name}" for name in bare)]


def _twice(name: str) -> str:
    return f"The tool {name} is named more than once in tools= and effects=. Give it one entry in tools=."
