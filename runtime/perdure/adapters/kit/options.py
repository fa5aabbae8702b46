"""The options of tools that were not made with `@tool`, given by name: `tools={"refund": {...}}`."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from perdure.adapters.kit.signature import Companion, Described
from perdure.agents.tool import Tool, code_of, tool
from perdure.core.operations import EffectClass
from perdure.values.text import choices

_COMPANIONS = ("reconcile", "compensate")
_KNOWN = [
    *(p.name for p in inspect.signature(tool).parameters.values() if p.kind is p.KEYWORD_ONLY),
    *_COMPANIONS,
]


class ToolOptions:
    """Refuses at once whatever `@tool` would. A tool that is left out is a write."""

    def __init__(self, given: Mapping[str, Mapping[str, Any]] | None, *, parameter: str = "tools") -> None:
        """`parameter` is what the user passed them as."""
        self._parameter = parameter
        example = '{"lookup": {"effect": "read"}}'
        if not isinstance(given, Mapping | None):
            raise TypeError(
                f"{parameter}= takes options by tool name, such as {example}, not a {type(given).__name__}."
                " The tools themselves stay where they are."
            )
        self._given: dict[str, dict[str, Any]] = {}
        for name, options in (given or {}).items():
            if not (isinstance(name, str) and isinstance(options, Mapping)):
                raise TypeError(
                    f"{parameter}= maps a name to a dict, as in {example}, not {name!r} to {options!r}."
                )
            self._given[name] = dict(options)
            try:
                _check(name, self._given[name])
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{parameter}[{name!r}]: {error}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __getitem__(self, name: str) -> Mapping[str, Any]:
        return self._given.get(name, {})

    def __contains__(self, name: object) -> bool:
        return name in self._given

    def effect(self, name: str) -> EffectClass:
        effect: EffectClass = self[name].get("effect", "write")
        return effect

    def require_known(self, names: Iterable[str], owner: str) -> None:
        """Refuse a name that matches none of `owner`'s tools, so that a typo never drops a gate."""
        known = set(names)
        for name in self:
            if name not in known:
                raise ValueError(
                    f"{self._parameter}= names {name!r}, which {owner} lacks. {choices(name, known)}"
                )

    def build(
        self, name: str, function: Callable[..., Any], schema: Mapping[str, Any], *, prefix: str = ""
    ) -> Tool[..., Any]:
        """A tool of `function(call, /, **arguments)`, whose arguments `schema` describes."""
        options = {"name": prefix + name, **self[name]}
        approval, once, reconcile, compensate = map(options.get, ("approval", "once", *_COMPANIONS))
        made: Tool[..., Any] = _decorator(options)(function)
        code = code_of(made)
        code.signature = signature = Described(function, code.name, schema)
        code.approval = Companion(approval, signature) if callable(approval) else bool(approval)
        if once:
            code.once = Companion(once, signature)
        if reconcile:
            code.reconcile = Companion(reconcile, signature)
        if compensate:
            code_of(made.compensate(compensate)).function = Companion(compensate, signature, leading=1)
        return made


def _check(name: str, options: Mapping[str, Any]) -> None:
    for option in options:
        if option not in _KNOWN:
            raise TypeError(f"There is no option {option!r}. {choices(str(option), _KNOWN)}")
    for option in _COMPANIONS:
        if (function := options.get(option)) is None:
            continue
        if not callable(function) or isinstance(function, Tool):
            raise TypeError(f"{option} takes a plain function, not {function!r}.")
        if options.get("effect") == "read":
            raise TypeError(f"{name} is a read, so there is nothing to {option}. Is it really a write?")
    _decorator({**options, "name": "unnamed"})(lambda: None)


def _decorator(options: Mapping[str, Any]) -> Any:
    """`@tool` with these options, less the functions over the tool's parameters, which `build` adds."""
    own = {key: value for key, value in options.items() if key not in _COMPANIONS}
    tool(**own)  # It checks how the options go together.
    own.update(approval=bool(own.get("approval")), once=None)
    return tool(**own)
