"""What is pydantic's, and how its models name their fields. Nothing here imports pydantic."""

import functools
import sys
import typing
from typing import Any


def is_model_type(type_: object) -> bool:
    return isinstance(type_, type) and _is_model_class(type_)


def is_model(value: Any) -> typing.TypeGuard[Any]:
    return _is_model_class(value.__class__)


@functools.lru_cache(1024)
def _is_model_class(cls: Any) -> bool:
    return getattr(sys.modules.get("pydantic.main"), "BaseModel", None) in cls.__mro__


def is_root_model(value: object) -> typing.TypeGuard[Any]:
    return is_model(value) and value.__pydantic_root_model__


def is_field_info(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ()))


def as_metadata(field: Any) -> list[Any]:
    """What a `Field(...)` says of a value, apart from its default and its aliases."""
    about = ("title", "description", "examples", "json_schema_extra", "discriminator")
    given = {name: item for name in about if (item := getattr(field, name)) is not None}
    return [*field.metadata, sys.modules["pydantic"].Field(**given)]


def is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


def is_own_type(cls: object) -> bool:
    """Whether a class tells pydantic how to read it, as models, pydantic's dataclasses and URLs do."""
    return isinstance(cls, type) and (
        hasattr(cls, "__pydantic_validator__")
        or hasattr(cls, "__get_pydantic_core_schema__")
        or cls.__module__.startswith("pydantic_core")
    )


def is_own_metadata(item: object) -> bool:
    """Whether something in an `Annotated` is for pydantic: a bound, a validator, a description."""
    if type(item).__name__ == "EncodedBytes":  # Outside a model, bytes are in base64 as it is.
        return False
    modules = {cls.__module__.partition(".")[0] for cls in type(item).__mro__}
    return bool(modules & {"pydantic", "annotated_types"}) or hasattr(item, "__get_pydantic_core_schema__")


def is_built_unchecked(cls: Any) -> bool:
    """Whether a model has its own way to be built without validation, as those of providers' SDKs have."""
    return is_model_type(cls) and sum("model_construct" in vars(base) for base in cls.__mro__) > 1


def declared_fields(cls: Any) -> dict[str, Any]:
    """The `FieldInfo`s of a model or of a pydantic dataclass."""
    return cls.model_fields if is_model_type(cls) else getattr(cls, "__pydantic_fields__", {})


@functools.lru_cache(1024)
def input_keys(cls: Any) -> dict[str, str | None]:
    """The keys that validation reads, and for each its field, or None if the field lies deeper."""
    found: dict[str, str | None] = {name: name for name in declared_fields(cls)}
    for name, field in declared_fields(cls).items():
        alias = field.validation_alias
        for choice in getattr(alias, "choices", [alias]) if alias else ():
            first, *rest = getattr(choice, "path", [choice])
            found[first] = None if rest else name
    return found


@functools.lru_cache(1024)
def output_only_keys(cls: Any) -> dict[str, str]:
    """The keys that a model writes and would not read again, and for each its field."""
    written = {field.serialization_alias: name for name, field in declared_fields(cls).items()}
    return {key: name for key, name in written.items() if key and key not in input_keys(cls)}
