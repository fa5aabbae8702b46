"""What a run thinks, kept apart from what it has observed."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from perdure.errors import InvalidValue
from perdure.values.text import choices

HypothesisStatus = Literal["open", "supported", "refuted"]


class Hypothesis(Struct, frozen=True, omit_defaults=True):
    """A guess, and how it has stood up to the evidence."""

    id: str
    text: str
    status: HypothesisStatus = "open"
    evidence: tuple[str, ...] = ()
    """The ids of observations or artifacts, or short remarks."""


class Scratchpad(Struct, omit_defaults=True):
    """A run's notes and guesses, kept apart from what it observed. A step has it as `ctx.scratchpad`."""

    notes: list[str] = []
    hypotheses: list[Hypothesis] = []

    def note(self, text: str) -> None:
        """Add a note."""
        self.notes.append(_text(text, "A note"))

    def hypothesize(self, text: str, *, evidence: Iterable[str] = ()) -> Hypothesis:
        """Add a hypothesis with the status "open", and return it."""
        number = max((int(h.id[1:]) for h in self.hypotheses if h.id[1:].isdecimal()), default=0) + 1
        self.hypotheses.append(
            Hypothesis(f"h{number}", _text(text, "A hypothesis"), evidence=_evidence(evidence))
        )
        return self.hypotheses[-1]

    def assess(self, id: str, status: HypothesisStatus, *, evidence: Iterable[str] = ()) -> Hypothesis:
        """Change a hypothesis's status, and add to its evidence. Even a supported one is not a fact."""
        if status not in get_args(HypothesisStatus):
            raise InvalidValue(
                f"There is no status {status!r}. {choices(str(status), get_args(HypothesisStatus))}"
            )
        for index, old in enumerate(self.hypotheses):
            if old.id == id:
                self.hypotheses[index] = Hypothesis(id, old.text, status, old.evidence + _evidence(evidence))
                return self.hypotheses[index]
        raise InvalidValue(
            f"There is no hypothesis {id!r}. {choices(str(id), (h.id for h in self.hypotheses))}"
        )


def _text(given: object, what: str) -> str:
    if not isinstance(given, str):
        raise InvalidValue(f"{what} must be text, not {given!r:.80}.")
    return given


def _evidence(given: Iterable[str]) -> tuple[str, ...]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(_text(item, "Evidence, such as an observation's id,") for item in items)
