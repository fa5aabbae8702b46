"""The state of a `ModelAgent`'s run."""

import msgspec

from perdure import Attachment


class _KeywordFields(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Kept apart, so that these do not shift the positions of a subclass's own fields."""

    attachments: list[Attachment] = []
    """Images and documents that go with the prompt. They move to the conversation when the run begins."""


class Task(_KeywordFields):
    """The state of a `ModelAgent`'s run. To keep more, subclass it with `kw_only=True`."""

    prompt: str = ""
    """The user's first message. A chat needs none."""
    turns: int = 0
    """How many times the model has replied."""
    last_heard_turn: int = 0
    """What `turns` was when a person last spoke."""


class Prompted:
    """An agent that is started with a prompt."""

    _chat: bool


def take_attachments(task: Task) -> list[Attachment]:
    """Remove them, so that checkpoints do not copy them. A subclass's own field of that name stays."""
    declared = {field.name: field.type for field in msgspec.structs.fields(task)}
    if declared["attachments"] != list[Attachment]:
        return []
    taken, task.attachments = task.attachments, []
    return taken
