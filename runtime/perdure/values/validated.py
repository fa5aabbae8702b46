"""The forms of the types that pydantic validates and describes. Loaded only when an annotation has one."""

import base64
import functools
import inspect
from typing import Annotated, Any

import msgspec
import pydantic
from msgspec import Raw

from perdure.values import annotations, encoding, models, records
from perdure.values.forms import Form, Misfit
from perdure.values.notes import NONE, Note, parts_of
from perdure.values.schema import Definitions, Schema

# A field is read by its name as well as by its alias, in versions of pydantic that can.
_BY_NAME: dict[str, Any] = {
    name: True
    for name in inspect.signature(pydantic.TypeAdapter.validate_json).parameters
    if name == "by_name"
}
_BASE64 = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Validated(Form):
    """A type that pydantic reads whole. Bytes outside any model are in base64, as msgspec has them."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        # The first release had pydantic read a bare union, and so its bytes as text. They are now
        # written in base64, with a note that says so.
        inside = annotations.within(annotation, into_models=False)
        self._bytes_noted = annotations.is_union(annotation) and any(each is bytes for each in inside)

    @functools.cached_property
    def adapter(self) -> pydantic.TypeAdapter[Any]:
        """Made at first use, by when a model's forward references can be resolved."""
        if annotations.is_union(self.annotation):
            return pydantic.TypeAdapter(self.annotation)
        try:
            return pydantic.TypeAdapter(self.annotation, config=_BASE64)
        except pydantic.PydanticUserError as error:
            if error.code != "type-adapter-config-unused":
                raise
            return pydantic.TypeAdapter(self.annotation)

    @functools.cached_property
    def _classes(self) -> dict[str, Any]:
        found = map(annotations.class_of, annotations.within(self.annotation))
        return {cls.__name__: cls for cls in found if cls and records.keys(cls) is not None}

    def dump(self, value: Any) -> Any:
        # A model is written by its own class, so that the fields of a subclass are not dropped.
        if models.is_model(value) or self._bytes_noted:
            return value
        try:
            return Raw(encoding.dumped(self.adapter.dump_json, value, value))
        except ValueError:
            return value

    def load(self, data: bytes | Raw, note: Note) -> Any:
        named = [each for each in note.all() if each.type or each.binary] if note is not NONE else []
        try:
            if not any(map(self._misread, named)):
                value = self.adapter.validate_json(bytes(data), **_BY_NAME)
                if not named or self._has_classes(value, note):
                    return value
            return _validate(self.adapter, *self._revive(encoding.read_keeping_digits(data), note))
        except pydantic.ValidationError as error:
            raise _misfit(error) from None

    def _misread(self, note: Note) -> bool:
        """Whether pydantic may fail to read what it wrote."""
        cls = self._classes.get(note.type)
        return note.binary or (
            cls is not None and bool(models.is_built_unchecked(cls) or models.output_only_keys(cls))
        )

    def _has_classes(self, value: Any, note: Note) -> bool:
        """Whether pydantic chose the members of unions that the notes name."""
        if models.is_root_model(value):
            return self._has_classes(value.root, note)
        if (keys := records.keys(value.__class__)) is None:
            parts = parts_of(list(value) if isinstance(value, records.SEQUENCES) else value)
        elif note.type in self._classes and note.type != type(value).__name__:
            return False
        else:
            parts = {key: getattr(value, name, None) for name, key in keys.items()}
        return all(
            self._has_classes(item, note.parts.get(str(key), NONE))
            for key, item in parts.items()
            if str(key) in note.parts
        )

    def _revive(self, data: Any, note: Note) -> tuple[Any, bool]:
        """`data` with objects in place of what the notes name, and whether there is any."""
        if note.binary and isinstance(data, str):
            return base64.b64decode(data.replace("-", "+").replace("_", "/")), True  # Either alphabet.
        cls = self._classes.get(note.type) if isinstance(data, dict) else None
        if models.is_built_unchecked(cls):
            try:
                return _validate(_adapter(cls), data, False), True
            except pydantic.ValidationError:  # It was an instance all the same, so it is built as it was.
                return cls.model_construct(**msgspec.json.decode(encoding.write(data))), True  # type: ignore[union-attr]
        revived = False
        for key, item in parts_of(data).items():
            if key in note.parts:
                data[int(key) if isinstance(data, list) else key], changed = self._revive(
                    item, note.parts[key]
                )
                revived |= changed
        if cls is None:
            return data, revived
        names = models.output_only_keys(cls)
        return _validate(
            _adapter(cls), {names.get(key, key): item for key, item in data.items()}, revived
        ), True

    def schema(self, definitions: Definitions) -> Schema:
        try:
            return definitions.adopt(self.adapter.json_schema())
        except pydantic.PydanticInvalidForJsonSchema:
            return {}

    def unstorable(self) -> Any:
        if not models.is_model_type(self.annotation):
            return None
        fields = self.adapter.core_schema.get("schema", {}).get("fields", {})
        inner = (field["schema"] for field in fields.values())
        return next((each["cls"] for each in inner if each["type"] == "is-instance"), None)


class Bounded(Form):
    """pydantic's bounds and validators, around a type that pydantic cannot read, such as a Struct."""

    def __init__(self, annotation: Any, form: Form, metadata: list[Any]) -> None:
        self.annotation, self._form = annotation, form
        cls = annotations.value_class(form.annotation)
        base = cls if cls in (str, bytes, int, float, list, dict, set, tuple) else Any
        bounded: Any = Annotated[base, *metadata]
        self._adapter = pydantic.TypeAdapter[Any](bounded)

    def dump(self, value: Any) -> Any:
        return self._form.dump(value)

    def load(self, data: bytes | Raw, note: Note) -> Any:
        value = self._form.load(data, note)
        try:
            return None if value is None else self._adapter.validate_python(value)
        except pydantic.ValidationError as error:
            raise _misfit(error) from None

    def schema(self, definitions: Definitions) -> Schema:
        bounds, base = definitions.adopt(self._adapter.json_schema()), self._form.schema(definitions)
        if "contentEncoding" in base:  # pydantic's lengths are of the bytes, and not of their base64.
            bounds = {key: item for key, item in bounds.items() if key in ("description", "title")}
        return bounds | base

    def unstorable(self) -> Any:
        return self._form.unstorable()


def whole(annotation: Any) -> Validated | None:
    """Its form, if pydantic can read all of it."""
    form = Validated(annotation)
    try:
        return form if form.adapter else None
    except pydantic.PydanticUserError:
        return None


_adapter = functools.lru_cache(1024)(pydantic.TypeAdapter[Any])


def _validate(adapter: pydantic.TypeAdapter[Any], data: Any, has_objects: bool) -> Any:
    if has_objects:
        return adapter.validate_python(data, strict=False, **_BY_NAME)
    return adapter.validate_json(encoding.write(data), **_BY_NAME)


def _misfit(error: pydantic.ValidationError) -> Misfit:
    """Every problem by its path, without the input, which may be large or private."""
    found = [
        ("".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in each["loc"]), each["msg"])
        for each in error.errors(include_url=False, include_input=False)[:5]
    ]
    if len(found) == 1:
        return Misfit(found[0][1], found[0][0])
    return Misfit("; ".join(f"{path.lstrip('.')}: {problem}" for path, problem in found))
