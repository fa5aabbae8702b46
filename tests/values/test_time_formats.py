"""A form offers a picker for a time only if the schema names its format."""

from datetime import datetime, time
from typing import Annotated

from msgspec import Meta, Struct

from perdure import tool


class Slot(Struct, rename="camel"):
    starts_at: datetime
    opens: time
    wall_clock: Annotated[datetime, Meta(tz=False)]
    ends: datetime | None = None
    then: "Slot | None" = None


class Visit(Struct):
    slot: Slot | None


def test_times_have_their_format_in_nested_and_optional_fields():
    @tool
    async def book(visit: Visit, at: datetime) -> None: ...

    slot = book.schema["$defs"]["Slot"]["properties"]
    assert book.schema["properties"]["at"] == slot["startsAt"] == {"type": "string", "format": "date-time"}
    assert slot["ends"]["anyOf"] == [slot["startsAt"], {"type": "null"}]
    assert slot["opens"]["format"] == "time"
    assert slot["wallClock"] == {"type": "string"}  # A picker would give it a zone, which it refuses.
