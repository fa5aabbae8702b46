"""Choosing the form of each part of an annotation."""

import collections
import enum
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any

import msgspec

from perdure.values import annotations, forms, models
from perdure.values.annotations import Field
from perdure.values.forms import Form


class Compiler:
    """Makes the form of one annotation.

    Unless `validating`, what is written for pydantic outside its models is passed over, as the first
    release did. That gives an argument as its caller wrote it, which is what a call is known by.
    """

    def __init__(self, *, validating: bool = True) -> None:
        self._validating = validating
        self._records: dict[Any, Form] = {}
        self.validates = False
        """Whether it has met anything that `validating` makes a difference to."""
        self.members: set[type] = set()
        """The classes that only a note can tell from the other members of their unions."""

    def form(self, written: Any) -> Form:
        annotation = annotations.resolved(written)
        if not _holds(annotation, _is_special):
            try:
                return forms.Native(written)
            except TypeError:
                if not _holds(annotation, annotations.is_union):
                    raise
        if annotations.metadata(annotation):
            return self._annotated(annotation, written)
        if annotations.is_union(annotation):
            return self._union(annotation)
        cls = annotations.class_of(annotation)
        if cls in forms.COLLECTIONS:
            return self._collection(annotation, ())
        fields = None if models.is_model_type(cls) else annotations.fields_of(annotation)
        if models.is_own_type(cls) and (fields is None or self._pydantic_reads(annotation)):
            return _validated().Validated(annotation)  # type: ignore[no-any-return]
        return forms.Native(written) if fields is None else self._record(annotation, fields)

    def field(self, field: Field) -> Form:
        form = self.form(field.annotation)
        return (
            forms.Defaulted(form, field.default) if field.default and has_bounds(field.annotation) else form
        )

    def _pydantic_reads(self, dataclass: Any) -> bool:
        """A pydantic dataclass is pydantic's, unless that would read its stored base64 as text."""
        self.validates = True
        base64 = getattr(dataclass, "__pydantic_config__", {}).get("val_json_bytes") == "base64"
        return self._validating and (base64 or not _holds_bytes(dataclass))

    def _annotated(self, annotation: Any, written: Any) -> Form:
        [base], metadata = annotations.arguments(annotation), annotations.metadata(annotation)
        metas = tuple(item for item in metadata if isinstance(item, msgspec.Meta))
        if own := [item for item in metadata if models.is_own_metadata(item)]:
            self.validates = True
            if self._validating:
                validated = _validated()
                whole = None if _keeps_its_form(annotation, base) else validated.whole(written)
                rest = Annotated[base, *metas] if metas else base
                return whole or validated.Bounded(annotation, self.form(rest), own)  # type: ignore[no-any-return]
            return self.form(Annotated[base, *metas] if metas else base)
        if annotations.class_of(base := annotations.resolved(base)) in forms.COLLECTIONS:
            return self._collection(base, metas)
        return forms.Described(annotation, self.form(base), metas) if metas else self.form(base)

    def _union(self, annotation: Any) -> Form:
        members = annotations.arguments(annotation)
        if sum(member is not type(None) for member in members) > 1:
            has_model = any(map(_names_model, members))
            if (
                has_model
                and not _holds(annotation, _is_msgspecs)
                and (whole := _validated().whole(annotation))
            ):
                return whole  # type: ignore[no-any-return]
            inside = (each for member in members for each in annotations.in_brackets(member))
            self.members.update(filter(None, map(annotations.class_of, inside)))
        return forms.Union(annotation, [self.form(member) for member in members])

    def _collection(self, annotation: Any, bounds: tuple[Any, ...]) -> Form:
        parts = annotations.arguments(annotation) or (Any,)
        return forms.Collection(annotation, [self.form(part) for part in parts], bounds)

    def _record(self, annotation: Any, fields: list[Field]) -> Form:
        if annotation not in self._records:
            self._records[annotation] = record = forms.Record(annotation, fields)
            found = {field.name: self.field(field) for field in fields}
            record.fill({name: form for name, form in found.items() if not isinstance(form, forms.Native)})
        return self._records[annotation]


def has_bounds(annotation: Any) -> bool:
    """Whether it holds any of pydantic's, outside a model."""
    return _holds(annotation, _has_pydantic_metadata)


def _validated() -> Any:
    try:
        from perdure.values import validated
    except ImportError:
        raise TypeError("its bounds need pydantic. Install that, or write them with msgspec.Meta") from None
    return validated


def _holds(annotation: Any, test: Callable[[Any], bool]) -> bool:
    return any(map(test, annotations.within(annotation, into_models=False)))


def _keeps_its_form(annotation: Any, base: Any) -> bool:
    """Whether pydantic cannot read it, or would spell it otherwise than it has been stored."""
    spelled_otherwise = any(each in (bytes, timedelta) for each in annotations.in_brackets(base))
    in_record = annotations.fields_of(base) is not None and _holds_bytes(base)
    return spelled_otherwise or in_record or _holds(annotation, _is_msgspecs)


def _holds_bytes(annotation: Any) -> bool:
    return _holds(annotation, lambda each: each is bytes)


def _names_model(annotation: Any) -> bool:
    return any(map(models.is_model_type, annotations.in_brackets(annotation)))


def _has_pydantic_metadata(annotation: Any) -> bool:
    return any(map(models.is_own_metadata, annotations.metadata(annotation)))


def _is_special(annotation: Any) -> bool:
    """Whether msgspec would refuse its values, or read them without the checks that it asks for."""
    cls = annotations.class_of(annotation)
    own = models.is_own_type(cls) and not issubclass(cls, enum.Enum | msgspec.Struct)
    return own or cls is collections.deque or _has_pydantic_metadata(annotation)


def _is_msgspecs(annotation: Any) -> bool:
    """Whether pydantic would refuse it, or pass over its bounds."""
    cls = annotations.class_of(annotation)
    return (cls is not None and issubclass(cls, msgspec.Struct)) or any(
        isinstance(item, msgspec.Meta) for item in annotations.metadata(annotation)
    )
