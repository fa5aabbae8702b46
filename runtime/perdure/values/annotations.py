"""Taking annotations apart: what one stands for, what it is made of, and the fields of a record type."""

import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec
import typing_extensions

from perdure.values import models

_QUALIFIERS = (typing.Final, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """A default that is not made anew each time."""

    value: Any

    def __call__(self) -> Any:
        return self.value


class Field(NamedTuple):
    """A field of a record, or a parameter of a function."""

    name: str
    annotation: Any
    default: Callable[[], Any] | None = None
    """Makes the default, if there is one."""
    alias: str | None = None

    @classmethod
    def of(cls, name: str, annotation: Any, default: Any) -> "Field":
        """From `name: annotation = default`, where the default may be pydantic's `Field(...)`."""
        if not models.is_field_info(default):
            return cls(name, annotation, Constant(default))
        make = functools.partial(default.get_default, call_default_factory=True)
        bounded = Annotated[annotation, *models.as_metadata(default)]
        return cls(name, bounded, None if default.is_required() else make)

    @property
    def key(self) -> str:
        """Its name in JSON."""
        return self.alias or self.name


def record_type(name: str, fields: Iterable[Field], **options: Any) -> type[msgspec.Struct]:
    """A Struct with these fields, such as a function's parameters. `options` are those of a Struct."""
    declared: list[Any] = [
        (f.name, f.annotation, msgspec.field(name=f.key, default_factory=f.default or msgspec.NODEFAULT))  # type: ignore[arg-type]
        for f in fields
    ]
    return msgspec.defstruct(name, declared, kw_only=True, **options)


def resolved(annotation: Any) -> Any:
    """What an alias, a NewType, a type variable or a `Final[...]` stands for."""
    while True:
        origin = get_origin(annotation) or annotation
        if isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif isinstance(annotation, TypeVar):
            annotation = annotation.__bound__ or Any
        elif type(origin).__name__ == "TypeAliasType":
            given = dict(zip(origin.__type_params__, get_args(annotation), strict=False))
            annotation = _substituted(origin.__value__, given)
        elif origin is not annotation and origin in _QUALIFIERS:
            annotation = get_args(annotation)[0]
        else:
            return annotation


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (typing.Union, types.UnionType)


def class_of(annotation: Any) -> Any:
    """The class of an annotation's values, if it names one."""
    origin = get_origin(annotation) or annotation
    return origin if isinstance(origin, type) and origin not in (Annotated, types.UnionType, Any) else None


def value_class(annotation: Any) -> Any:
    """The same, through aliases and `Annotated`."""
    while metadata(annotation := resolved(annotation)):
        annotation = get_args(annotation)[0]
    return type(None) if annotation is None else class_of(annotation)


def arguments(annotation: Any) -> tuple[Any, ...]:
    """The annotations in its brackets."""
    origin, found = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return ()
    return (
        found[:1]
        if origin is Annotated
        else tuple(each for each in found if each is not ... and each is not msgspec.UnsetType)
    )


def in_brackets(annotation: Any) -> Iterator[Any]:
    """The annotation, and those in its brackets at any depth."""
    yield resolved(annotation)
    for argument in arguments(annotation):
        yield from in_brackets(argument)


def metadata(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()


def fields_of(annotation: Any) -> list[Field] | None:
    """The fields of a Struct, a dataclass, a TypedDict or a NamedTuple."""
    if (cls := class_of(annotation)) is None:
        return None
    if issubclass(cls, msgspec.Struct):
        return [
            _declared(f, f.type)._replace(alias=f.encode_name) for f in msgspec.structs.fields(annotation)
        ]
    if dataclasses.is_dataclass(cls):
        hints = _hints(annotation)
        return [_declared(f, hints[f.name]) for f in dataclasses.fields(cls)]
    if typing_extensions.is_typeddict(cls):
        return [
            Field(name, resolved(hint), None if _is_required(cls, name, hint) else Constant(msgspec.UNSET))
            for name, hint in _hints(annotation).items()
        ]
    if issubclass(cls, tuple) and hasattr(named := typing.cast(Any, cls), "_fields"):
        hints, defaults = _hints(annotation), named._field_defaults
        plain = [Field(name, hints.get(name, Any)) for name in named._fields]
        return [Field.of(*f[:2], defaults[f.name]) if f.name in defaults else f for f in plain]
    return None


def within(annotation: Any, *, into_models: bool = True) -> Iterator[Any]:
    """The annotation and all that it is made of, through brackets and fields."""
    seen, waiting = dict[object, Any](), [annotation]
    while waiting:
        written = waiting.pop()
        each = resolved(written)
        # A generic type is built anew each time that it is reached, so it is known by equality.
        if (key := written if _is_hashable(written) else id(written)) in seen:
            continue
        seen[key] = written
        yield each
        waiting += arguments(each)
        if models.is_model_type(each):
            waiting += [f.annotation for f in each.model_fields.values()] if into_models else ()
            continue
        try:
            waiting += [field.annotation for field in fields_of(each) or ()]
        except NameError:  # pydantic may know the name. msgspec reports it, if the type is for it to read.
            continue


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_required(typed_dict: Any, name: str, hint: Any) -> bool:
    """`__required_keys__` is wrong about a key whose annotation was written as a string."""
    if get_origin(hint) in (typing.Required, typing.NotRequired):
        return get_origin(hint) is typing.Required
    return name in typed_dict.__required_keys__


def _declared(field: Any, annotation: Any) -> Field:
    absent = (dataclasses.MISSING, msgspec.NODEFAULT)
    if not any(field.default is each for each in absent):
        return Field.of(field.name, annotation, field.default)
    return Field(field.name, annotation, None if field.default_factory in absent else field.default_factory)


def _hints(annotation: Any) -> dict[str, Any]:
    given = _type_arguments(annotation)
    hints = typing.get_type_hints(class_of(annotation), include_extras=True)
    return {name: _substituted(hint, given) for name, hint in hints.items()}


def _type_arguments(annotation: Any) -> dict[Any, Any]:
    """What the type variables of a generic class, and of its bases, stand for."""
    cls = class_of(annotation)
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    bases = [
        base
        for base in getattr(cls, "__orig_bases__", ())
        if class_of(base) not in (None, cls, typing.Generic, typing.Protocol)
    ]
    inherited = [_type_arguments(_substituted(base, own)) for base in bases]
    return functools.reduce(operator.or_, inherited, {}) | own


def _substituted(annotation: Any, given: dict[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return given.get(annotation, annotation)
    variables = getattr(annotation, "__parameters__", ()) if get_origin(annotation) and given else ()
    return annotation[tuple(given.get(each, each) for each in variables)] if variables else annotation
