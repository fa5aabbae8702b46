"""Who is looking, what they may see, and what they may do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from perdure.frontend import checked_roles, checked_tags


@dataclass(frozen=True)
class Viewer:
    """A caller of the inspector, with what they may see and do. `authorize` may return it in place of a name.

    - `name` is recorded with their commands.
    - `roles` are matched against a request's `approvers`.
    - `tags` hides every run and schedule that does not have or inherit them all.
    - `read_only` refuses their commands.
    """

    name: str
    roles: Iterable[str] = ()
    tags: Mapping[str, str] | None = None
    read_only: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise TypeError(f"A Viewer needs a name, not {self.name!r}. To refuse someone, return None.")
        object.__setattr__(self, "roles", tuple(checked_roles(self.roles)))
        if self.tags is None:
            return
        if not (isinstance(self.tags, Mapping) and self.tags):  # An empty mapping would show every run.
            raise TypeError(
                f'tags= takes at least one tag, such as {{"tenant": "acme"}}, not {self.tags!r}.'
                " Leave it out to show every run."
            )
        object.__setattr__(self, "tags", checked_tags(self.tags))
