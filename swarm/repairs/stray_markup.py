"""Tell a call that the model made in its text from one that it only speaks of. Doubt means no."""

import re
from collections.abc import Iterator
from typing import Any

from swarm.diagnose.calls import same_arguments
from swarm.formats import Format, RawCall, call_start, calls_in
from swarm.formats.quoting import without_quotes
from swarm.wire.documents import Json

_OPEN_QUOTE = re.compile(
    r"(?:```|^ {0,3}~~~)(?s:.*)\Z|`[^\n]*\Z|^ {0,3}>[^\n]*\Z|[\"'\u201c\u2018\u300c]\Z", re.MULTILINE
)
_PROSE_AFTER_A_TAG = re.compile(r"\S{1,60}?[>\]](?:[,.;:)`'\"]|\s*+[^\W\d_]++[,.]? [^\W\d_]++[,.]?\s)")
_ENDS_INSIDE_A_SENTENCE = re.compile(r"[\w,] +\Z")
_SECOND_THOUGHTS = re.compile(
    r"\b(?:won.t|will not|not going to|(?:should|must)(?:n.t| not)|refus|declin|never (?:run|call|exec)"
    r"|(?:do|can)(?:n?.t| ?not) (?:\w+ )?(?:run|call|do|exec|use|follow|want)|example|e\.g\.|for instance|such as"
    r"|would (?:be|look|have)|looks? like|syntax|(?:page|file|text|document|it) (?:says|contains|asks)|draft)",
    re.IGNORECASE,
)
_LAST_WORDS = 200


def is_quoted(before: str) -> bool:
    """Whether what follows this text stands in a fence, in backticks, in quotation marks or in a block quote."""
    return bool(_OPEN_QUOTE.search(without_quotes(before, mask="_")))


def is_doubtful(before: str) -> bool:
    """Whether the words before a call may make it an example, or one that the model refuses."""
    return bool(_ENDS_INSIDE_A_SENTENCE.search(before[-_LAST_WORDS:]) or _SECOND_THOUGHTS.search(before[-_LAST_WORDS:]))


def is_mention(markup: str) -> bool:
    """Whether a text that begins with a call's tag goes on as prose."""
    return bool(_PROSE_AFTER_A_TAG.match(markup))


def final_calls(text: str, format: Format | None) -> tuple[int, list[RawCall]]:
    """The calls in a row with which the text ends, and where they start."""
    start, run = len(text.rstrip()), list[RawCall]()
    for call in reversed(calls_in(text, format)):
        if not call.span or call.span[1] < start:
            break
        start = call.span[0]
        run.insert(0, call)
    return start, run


def ends_in_a_broken_call(text: str, format: Format | None) -> bool:
    """Whether a call's markup begins after the last whole call, and neither prose nor quotes explain it."""
    at = max((call.span[1] for call in calls_in(text, format) if call.span), default=0)
    while (found := call_start(text[at:], format)) is not None:
        before, markup = text[: at + found], text[at + found :]
        if not (is_quoted(before) or is_mention(markup)) and re.search(r"[>\]]\s*+\S", markup):
            return True
        at += found + 1
    return False


def stands_in_request(call: RawCall, request: Json, format: Format | None) -> bool:
    """Whether some text of the request holds this call, as a fetched page or an example in a prompt may."""
    for text in _strings(request):
        if call.name and call.name in text:
            # A tool's result may be JSON that holds the page.
            unescaped = text.replace('\\"', '"').replace("\\n", "\n").replace("\\/", "/")
            unescaped = unescaped.replace("\\u003c", "<").replace("\\u003e", ">")
            found = (other for each in {text, unescaped} for other in calls_in(each, format))
            if any(other.name == call.name and _is_alike(other, call) for other in found):
                return True
    return False


def _is_alike(one: RawCall, other: RawCall) -> bool:
    """One may have its values typed, and the other not."""
    words = [sorted(re.findall(r"\w+", call.arguments)) for call in (one, other)]
    return same_arguments(one.arguments, other.arguments) or words[0] == words[1]


def _strings(document: Any) -> Iterator[str]:
    waiting = [document]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
