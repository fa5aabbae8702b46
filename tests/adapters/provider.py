"""A provider whose answer depends only on the conversation, so that its script survives a client's kill."""

from collections import Counter

from support import provider
from support.provider import Refuses, Says


class Provider(provider.Provider):
    """`script` maps a conversation's first user message to its turns.

    A turn is a `Says`, or a list of answers to successive attempts, of which the last is repeated. An answer
    may be a `Refuses`, or a function, which is called in place of any answer.
    """

    def __init__(self):
        super().__init__()
        self.script = {}
        self._asked = Counter()

    def answer(self, request):
        prompt, owed = _prompt(request), len(results(request))
        for turn, answers in enumerate(self.script.get(prompt, ())):
            answers = answers if isinstance(answers, list) else [answers]
            if owed == 0:
                self._asked[prompt, turn] += 1
                answer = answers[min(self._asked[prompt, turn], len(answers)) - 1]
                return answer if isinstance(answer, Says | Refuses) else answer()
            owed -= len(answers[-1].calls)
        return Refuses(418)

    def asked(self, prompt):
        """How many requests each turn of that conversation has had."""
        return [self._asked[prompt, turn] for turn in range(len(self.script[prompt]))]


def results(request):
    """The text of each tool result in a request."""
    found = []
    for item in _items(request):
        if item.get("role") == "tool":
            found.append(_text(item["content"]))
        elif item.get("type") == "function_call_output":
            found.append(_text(item["output"]))
        elif isinstance(item.get("content"), list):
            found += [_text(block["content"]) for block in item["content"] if block["type"] == "tool_result"]
    return found


def _prompt(request):
    return next(_text(item["content"]) for item in _items(request) if item.get("role") == "user")


def _items(request):
    items = request.get("messages") or request["input"]
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _text(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
