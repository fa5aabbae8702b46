"""How values of a declared type are written, read and described.

msgspec does it for every type that it can do whole. Any other type is taken apart here, down to
parts that msgspec can do and parts that are pydantic's.
"""

import collections
import collections.abc as abc
import dataclasses
import functools
import inspect
from pathlib import PurePath
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Raw

from perdure.values import annotations, encoding, models, records
from perdure.values.annotations import Constant, Field
from perdure.values.digest import key_text
from perdure.values.notes import NONE, Note
from perdure.values.schema import Definitions, Schema

COLLECTIONS: dict[Any, Any] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], dict),
    **{cls: cls for cls in (tuple, frozenset, collections.deque)},
}
"""The class that each kind of collection is read as."""


class Misfit(ValueError):
    """Data that does not fit its type, and the path to it."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem, path)
        self.problem, self.path = problem, path

    @classmethod
    def of(cls, error: Exception, under: str = "") -> "Misfit":
        if isinstance(error, Misfit):
            return cls(error.problem, under + error.path)
        problem, _, path = str(error).partition(" - at `$")
        return cls(problem, under + path.rstrip("`"))


class Form:
    """The way to store one type."""

    annotation: Any

    def dump(self, value: Any) -> Any:
        """What to write for a value. One of another type is written as it is, for `load` to refuse."""
        return value

    def load(self, data: bytes | Raw, note: Note) -> Any:
        """The value, or a ValueError or TypeError."""
        raise NotImplementedError

    def schema(self, definitions: Definitions) -> Schema:
        raise NotImplementedError

    def unstorable(self) -> Any:
        """A class that each value would have to hold, and that has no JSON form."""
        return None

    def load_part(self, data: bytes | Raw, note: Note, path: str) -> Any:
        try:
            return self.load(data, note)
        except (ValueError, TypeError) as error:
            raise Misfit.of(error, path) from None


class Native(Form):
    """A type that msgspec reads."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.decode = decoder(annotation)

    def load(self, data: bytes | Raw, note: Note) -> Any:
        return self.decode(data)

    def schema(self, definitions: Definitions) -> Schema:
        return definitions.describe(self.annotation)

    def unstorable(self) -> Any:
        return _unstorable(msgspec.inspect.type_info(self.annotation), ())


class Collection(Form):
    """A list, tuple, set, deque or dict. `bounds` are msgspec's, on its length."""

    def __init__(self, annotation: Any, parts: list[Form], bounds: tuple[Any, ...]) -> None:
        self.annotation, self._parts = annotation, parts
        self._class = COLLECTIONS[annotations.class_of(annotation)]
        self._fixed = self._class is tuple and ... not in get_args(annotation)
        shell: Any = list[Raw]
        if self._class is dict:
            key = parts[0].annotation if isinstance(parts[0], Native) else str
            shell = dict[key, Raw]  # type: ignore[valid-type]
        elif self._fixed:
            shell = tuple[(Raw,) * len(parts)]  # type: ignore[misc]
        self._shell = Native(Annotated[shell, *bounds] if bounds else shell)

    def _forms(self, count: int) -> list[Form]:
        return self._parts if self._fixed and count == len(self._parts) else self._parts[-1:] * count

    def dump(self, value: Any) -> Any:
        if self._class is dict and isinstance(value, abc.Mapping):
            return {key: self._parts[1].dump(item) for key, item in value.items()}
        if isinstance(value, (*records.SEQUENCES, set, frozenset)):
            return [form.dump(item) for form, item in zip(self._forms(len(value)), value, strict=True)]
        return value

    def load(self, data: bytes | Raw, note: Note) -> Any:
        raw = self._shell.decode(data)
        if self._class is dict:
            return {
                self._key(key): self._parts[1].load_part(
                    item, note.parts.get(key_text(key), NONE), f"[{key!r}]"
                )
                for key, item in raw.items()
            }
        return self._class(
            form.load_part(raw[index], note.parts.get(str(index), NONE), f"[{index}]")
            for index, form in enumerate(self._forms(len(raw)))
        )

    def _key(self, key: Any) -> Any:
        form = self._parts[0]
        return key if isinstance(form, Native) else form.load_part(encoding.write(key), NONE, f"[{key!r}]")

    def schema(self, definitions: Definitions) -> Schema:
        shell = self._shell.schema(definitions)
        if self._fixed:
            return shell | {"prefixItems": [part.schema(definitions) for part in self._parts]}
        shell |= {"uniqueItems": True} if self._class in (set, frozenset) else {}
        under = "additionalProperties" if self._class is dict else "items"
        return shell | {under: self._parts[-1].schema(definitions)}

    def unstorable(self) -> Any:
        return next(filter(None, (part.unstorable() for part in self._parts)), None) if self._fixed else None


class Defaulted(Form):
    """A field with a default. The default need not meet the field's bounds, as in pydantic's models."""

    def __init__(self, form: Form, default: abc.Callable[[], Any]) -> None:
        self.annotation, self._form, self._default = form.annotation, form, default

    def dump(self, value: Any) -> Any:
        return self._form.dump(value)

    def load(self, data: bytes | Raw, note: Note) -> Any:
        try:
            return self._form.load(data, note)
        except (ValueError, TypeError):
            if bytes(data) != encoding.write(self.dump(default := self._default())):
                raise
            return default

    def schema(self, definitions: Definitions) -> Schema:
        return self._form.schema(definitions)

    def unstorable(self) -> Any:
        return self._form.unstorable()


class Record(Form):
    """A Struct, dataclass, TypedDict or NamedTuple. It may hold itself, so it is filled in later."""

    def __init__(self, annotation: Any, fields: list[Field]) -> None:
        self.annotation, self.fields = annotation, fields
        self._class = annotations.class_of(annotation)
        self._special: dict[str, Form] = {}
        self._visiting = False

    def fill(self, forms: dict[str, Form]) -> None:
        """`forms` are those of the fields that are not msgspec's. The shell leaves their JSON unread."""
        self._special = forms
        options: dict[str, Any] = {"array_like": issubclass(self._class, tuple)}
        if config := getattr(self._class, "__struct_config__", None):
            kept = ("tag", "tag_field", "array_like", "forbid_unknown_fields")
            options = {option: getattr(config, option) for option in kept}
        self._shell_type = annotations.record_type(
            self._class.__name__,
            [
                f._replace(
                    name=f"field_{index}",  # A TypedDict's keys need not be identifiers.
                    alias=f.key,
                    annotation=Raw if f.name in forms else annotations.resolved(f.annotation),
                    default=f.default and Constant(msgspec.UNSET),
                )
                for index, f in enumerate(self.fields)
            ],
            **options,
        )
        self._shell = decoder(self._shell_type)

    def dump(self, value: Any) -> Any:
        if issubclass(self._class, dict) and isinstance(value, abc.Mapping):
            return {k: self._special[k].dump(v) if k in self._special else v for k, v in value.items()}
        if type(value) is not self._class:
            return value
        found = {f.name: getattr(value, f.name, msgspec.UNSET) for f in self.fields}
        for name, form in self._special.items():
            found[name] = found[name] if found[name] is msgspec.UNSET else form.dump(found[name])
        if getattr(getattr(value, "__struct_config__", None), "omit_defaults", False):
            omitted = [
                f.name for f in self.fields if f.default and _is_default(getattr(value, f.name), f.default())
            ]
            found |= dict.fromkeys(() if value.__struct_config__.array_like else omitted, msgspec.UNSET)
        return self._shell_type(**dict(zip(self._shell_type.__struct_fields__, found.values(), strict=True)))

    def load(self, data: bytes | Raw, note: Note) -> Any:
        shell, found = msgspec.structs.astuple(self._shell(data)), {}
        for index, field in enumerate(self.fields):
            item = shell[index]
            if item is msgspec.UNSET and field.default:
                item = field.default()
            elif form := self._special.get(field.name):
                key = str(index) if issubclass(self._class, tuple) else field.key
                item = form.load_part(item, note.parts.get(key, NONE), f".{field.key}")
            found[field.name] = item
        return self._build(found)

    def _build(self, found: dict[str, Any]) -> Any:
        if issubclass(self._class, dict):
            return {name: item for name, item in found.items() if item is not msgspec.UNSET}
        if not dataclasses.is_dataclass(self._class):
            return self._class(**found)
        # As msgspec does it: `__init__` may not take every field.
        record: Any = object.__new__(self._class)  # type: ignore[arg-type]
        for name, item in found.items():
            records.assign(record, name, item)
        if hasattr(record, "__post_init__"):
            record.__post_init__()
        return record

    def schema(self, definitions: Definitions) -> Schema:
        def body() -> Schema:
            shell = definitions.inline(definitions.describe(self._shell_type))
            places = shell.get("properties") or shell.get("prefixItems", [])
            for index, field in enumerate(self.fields, len(places) - len(self.fields)):
                place = field.key if "properties" in shell else index
                if form := self._special.get(field.name):
                    places[place] = form.schema(definitions)
                if isinstance(field.default, Constant) and type(field.default.value) in records.SCALARS:
                    places[place] = places[place] | {"default": field.default.value}
            doc = self._class.__doc__ or ""
            described = doc and not doc.startswith(f"{self._class.__name__}(")
            return shell | ({"description": inspect.cleandoc(doc)} if described else {})

        return definitions.named(self._class.__name__, self, body)

    def unstorable(self) -> Any:
        if self._visiting:
            return None
        self._visiting = True
        try:
            required = [f for f in self.fields if not f.default]
            forms = (self._special.get(f.name) or Native(f.annotation) for f in required)
            return next(filter(None, (form.unstorable() for form in forms)), None)
        finally:
            self._visiting = False


class Union(Form):
    """The member is the one that the value's note names, or else the one that fits the data best."""

    def __init__(self, annotation: Any, members: list[Form]) -> None:
        self.annotation, self._members = annotation, members

    @functools.cached_property
    def _classes(self) -> list[Any]:
        return [annotations.value_class(member.annotation) for member in self._members]

    def dump(self, value: Any) -> Any:
        if value is None:
            return None
        pairs = list(zip(self._classes, self._members, strict=True))
        exact = [member for cls, member in pairs if COLLECTIONS.get(cls, cls) is type(value)]
        others = [member for cls, member in pairs if cls is None or is_instance(value, cls)]
        return candidates[0].dump(value) if len(candidates := exact or others) == 1 else value

    def load(self, data: bytes | Raw, note: Note) -> Any:
        if bytes(data) == b"null" and type(None) in self._classes:
            return None
        fitting, misfits = [], []
        for cls, member in zip(self._classes, self._members, strict=True):
            try:
                fitting += [member.load(data, note)] if cls is not type(None) else []
            except (ValueError, TypeError) as error:
                misfits.append((member, Misfit.of(error)))
        if len(fitting) > 1:
            return _best(fitting, msgspec.json.decode(data), note)
        if fitting:
            return fitting[0]
        if len(misfits) == 1:
            raise misfits[0][1]
        reasons = [f"as {name_of(m.annotation)}{why.path}, {why.problem}" for m, why in misfits]
        raise Misfit(f"it fits no member of the union ({'; '.join(reasons)})")

    def schema(self, definitions: Definitions) -> Schema:
        options = [member.schema(definitions) for member in self._members]
        return {"anyOf": options} if len(options) > 1 else options[0]

    def unstorable(self) -> Any:
        found = [member.unstorable() for member in self._members]
        return found[0] if all(found) else None


class Described(Form):
    """A type with msgspec's `Meta` around it, which here can only describe it."""

    def __init__(self, annotation: Any, form: Form, metas: tuple[Any, ...]) -> None:
        self.annotation, self._form, self._metas = annotation, form, metas
        self.dump, self.load, self.unstorable = form.dump, form.load, form.unstorable  # type: ignore[method-assign]

    def schema(self, definitions: Definitions) -> Schema:
        return self._form.schema(definitions) | definitions.describe(Annotated[Any, *self._metas])


def decoder(annotation: Any) -> abc.Callable[[bytes | Raw], Any]:
    return msgspec.json.Decoder(annotation, dec_hook=_read_custom).decode


def name_of(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else repr(annotation).replace("typing.", "")


def is_instance(value: object, cls: Any) -> bool:
    return cls in type(value).__mro__ or (cls in COLLECTIONS and isinstance(value, cls))


def _is_default(value: object, default: object) -> bool:
    """As msgspec's `omit_defaults` has it."""
    return value is default or (type(value) is type(default) and default in ([], {}, set()) and not value)


def _best(fitting: list[Any], data: Any, note: Note) -> Any:
    def distance(value: Any) -> tuple[int, bool, int]:
        keys = records.keys(value.__class__)
        other_class = type(value).__name__ != note.type
        if keys is None or not isinstance(data, dict):
            dropped = len(data) - len(value) if isinstance(data, dict) and isinstance(value, dict) else 0
            return dropped, other_class, type(value) is not type(data) or value != data
        given = len(data.keys() & {*keys, *keys.values(), *models.input_keys(value.__class__)})
        return len(data) - given, other_class, len(keys) - given

    first, second, *_ = sorted(fitting, key=distance)
    if distance(first) == distance(second) and all(
        records.keys(v.__class__) is not None for v in (first, second)
    ):
        raise Misfit(
            f"it could be a {type(first).__name__} or a {type(second).__name__}."
            " Give each a Literal field that tells them apart"
        )
    return first


def _read_custom(cls: Any, data: object) -> Any:
    if isinstance(cls, type) and issubclass(cls, PurePath):
        if not isinstance(data, str):
            raise TypeError(f"Expected a path as `str`, got `{type(data).__name__}`")
        return cls(data)
    if models.is_model_type(cls):  # In a class that is not taken apart, such as one of attrs.
        return cls.model_validate_json(encoding.write(data))
    if cls is object:
        return data
    raise TypeError(f"{name_of(cls)} has no JSON form. Use a dataclass, a Struct or a pydantic model")


def _unstorable(info: Any, within: tuple[Any, ...]) -> Any:
    kinds = msgspec.inspect
    if isinstance(info, kinds.Metadata):
        return _unstorable(info.type, within)
    if isinstance(info, kinds.CustomType):
        cls = annotations.class_of(info.cls) or info.cls
        return None if cls is object or issubclass(cls, PurePath) or models.is_model_type(cls) else cls
    if isinstance(info, kinds.UnionType):
        found = [_unstorable(member, within) for member in info.types]
        return found[0] if all(found) else None
    if getattr(info, "cls", None) in within:
        return None
    required = [field.type for field in getattr(info, "fields", ()) if field.required]
    inside = (*within, info.cls) if required else within
    parts = (_unstorable(part, inside) for part in (*required, *getattr(info, "item_types", ())))
    return next(filter(None, parts), None)
