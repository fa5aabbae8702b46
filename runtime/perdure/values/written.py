"""Plain data as a person or a model wrote it, compared with the typed value that was made of it."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from perdure.values import models, records
from perdure.values.encoding import Number
from perdure.values.notes import parts_of


def mend(data: Any, parsed: Any) -> Any:
    """`data` respelled, where decoding passed over a field's other name or rounded a `Decimal`."""
    if isinstance(data, Number) and isinstance(parsed, Decimal):
        return data.text
    if models.is_root_model(parsed):
        return mend(data, parsed.root)
    if isinstance(data, list) and isinstance(parsed, set | frozenset) and parsed:
        return [mend(item, next(iter(parsed))) for item in data]
    mended = {key: mend(data[key], item) for key, item in _pairs(data, parsed)}
    if isinstance(data, list):
        return [mended.get(index, item) for index, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    others = {key: read for key, read in _other_names(parsed.__class__).items() if read not in data}
    return {others.get(key, key): mended.get(key, item) for key, item in data.items()}


def unknown_field(data: Any, parsed: Any, rewritten: Any, path: str) -> str | None:
    """A key that the type has no field for, and so would drop. `rewritten` is `parsed` as plain data."""
    if models.is_root_model(parsed):
        return unknown_field(data, parsed.root, rewritten, path)
    kept, keys = parts_of(rewritten), records.keys(parsed.__class__) or {}
    known = _known(data, parsed) if isinstance(data, dict) else None
    if known is not None and (extra := [key for key in data if key not in known and key not in kept]):
        names = ", ".join(map(str, keys.values() or known))
        return f"{path} has no field {extra[0]!r}. Its fields are: {names}."
    inputs = models.input_keys(parsed.__class__)
    for key, item in _pairs(data, parsed):
        inner = kept.get(keys.get(inputs.get(key) or "") or str(key))
        where = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}"
        if found := unknown_field(data[key], item, inner, where):
            return found
    return None


def _pairs(data: Any, parsed: Any) -> Iterator[tuple[Any, object]]:
    """The keys or positions in `data`, each with what was made of it."""
    if isinstance(data, list) and isinstance(parsed, records.SEQUENCES):
        return zip(range(len(data)), parsed, strict=False)
    known = (_known(data, parsed) or {}) if isinstance(data, dict) else {}
    return ((key, item) for key, item in known.items() if key in data)


def _known(data: dict[str, Any], parsed: Any) -> Mapping[Any, object] | None:
    """What `parsed` holds, by each key that it may have been read from."""
    if (fields := records.fields(parsed)) is None:
        return None
    if isinstance(parsed, Mapping):
        if len(fields) == len(data) and fields.keys() != data.keys():  # Its keys are not strings.
            return dict(zip(data, fields.values(), strict=True))
        return fields
    names = {key: name for name, key in (records.keys(parsed.__class__) or {}).items()}
    if isinstance(parsed, msgspec.Struct):
        return {key: fields[name] for key, name in names.items()}
    aliases = names | models.input_keys(parsed.__class__)
    return {**fields, **{key: fields.get(name) for key, name in aliases.items()}}


def _other_names(cls: Any) -> dict[str, str]:
    """Names of a record's fields that its decoder does not read, each with the one that it does."""
    if not issubclass(cls, msgspec.Struct):
        return models.output_only_keys(cls)
    keys = records.keys(cls) or {}
    return {name: key for name, key in keys.items() if name not in keys.values()}


def may_need_mending(annotation: Any) -> bool:
    """Of one annotation, and not of those inside it."""
    return isinstance(annotation, type) and bool(_other_names(annotation))
