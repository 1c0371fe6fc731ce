"""Tell output that ends in a loop from a table, a rule or a list of zeros."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import msgspec

from swarm.wire import ReceivedCall

_PROBE = 32
_STRIDE = 4096
_LONGEST_UNIT = 4000
# A loop that the token limit ended needs less proof than one that the model ended itself.
_REPEATS, _REPEATS_AT_THE_LIMIT = 8, 4
_CHARACTERS, _CHARACTERS_AT_THE_LIMIT = 160, 48
_CHARACTERS_OF_AN_ANSWER = 256
_CHARACTERS_OF_BLANKS = 500
_CHARACTERS_OF_DATA = 2000

_REPEATS_OF_A_CALL = 5
_LONGEST_CYCLE = 3
_SEVERAL = "times|five|six|seven|eight|nine|ten|eleven|twelve|dozen|twenty"

_RULE = "-=_*#~+.:| \u2014\u2500-\u259f"
# Rules, numbers, base64 of like bytes, rows of a table, and lines of code or of a list.
_DATA = re.compile(
    rf"[{_RULE}\d,\s\[\]]+|[A/]|(?=.*[A-Z])[A-Za-z\d+/]+|(?=.*\n).*[|(){{}};=,\d].*|.*[{{\[].*", re.DOTALL
)
_SENTENCE = re.compile(r"[^\W\d]{2} [^\W\d]+ [^\W\d]+[^\n|=(){}]{0,80}[.?!](?:\s|\Z)|[\u3002\uff01\uff1f]")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


class Loop(NamedTuple):
    """The end of an output, which is `unit` over and over."""

    unit: str
    repeats: int


def endless_loop(output: str, *, at_the_limit: bool, answered: bool) -> Loop | None:
    """The loop in which the output ends. An answer may well end in repeated data, and thinking alone may not."""
    content = output.rstrip()
    if len(output) - len(content) >= _CHARACTERS_OF_BLANKS:
        return Loop(output[-1], len(output) - len(content))
    loop = _final_loop(content) or _final_loop(content.rstrip(".\u2026\u3002"))
    if loop is None or loop.repeats < (_REPEATS_AT_THE_LIMIT if at_the_limit else _REPEATS):
        return None
    size = len(loop.unit) * loop.repeats
    is_everything = len(content.lstrip()) - size <= len(loop.unit)
    # Digits that make up the whole output are a loop, and not a long number.
    if _is_data(loop.unit) and not (is_everything and (loop.unit.isdigit() or not answered)):
        is_endless = size >= _CHARACTERS_OF_DATA if at_the_limit else not answered and size >= _CHARACTERS
    elif answered and not at_the_limit and len(loop.unit) > 1:
        is_endless = size >= _CHARACTERS_OF_AN_ANSWER
    else:
        is_endless = size >= (_CHARACTERS_AT_THE_LIMIT if at_the_limit or is_everything else _CHARACTERS)
    return loop if is_endless else None


def repeated_call(calls: Sequence[ReceivedCall]) -> Loop | None:
    """The call, or the few calls in turn, in whose repetition a reply ends. Its very last call may be cut short."""
    if len(calls) < _REPEATS_OF_A_CALL:
        return None
    written = [f"{call.name}({call.arguments})" for call in reversed(calls)]
    for latest, period in product((written, written[1:]), range(1, _LONGEST_CYCLE + 1)):
        length = next((at for at, call in enumerate(latest) if call != latest[at % period]), len(latest))
        if length // period >= _REPEATS_OF_A_CALL:
            return Loop(" ".join(reversed(latest[:period])), length // period)
    return None


def asks_for_several(task: str, loop: Loop) -> bool:
    """Whether a task may mean a call to be made so often, as in rolling ten dice."""
    return bool(re.search(rf"(?i)\b(?:{loop.repeats}|{_SEVERAL})\b", task))


def was_asked_for(loop: Loop, request: bytes) -> bool:
    """Whether one text in the request holds both the repeated words and the number of repeats."""
    try:
        texts = _JSON_STRING.findall(msgspec.json.encode(msgspec.json.decode(request)).decode().casefold())
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    # The unit may begin and end inside a word, and its first or last turn may lack a separator.
    words = re.findall(r"\w+|\S", loop.unit.casefold())
    word, count = max(words, key=len, default="\\n"), re.compile(rf"(?<!\d)(?:{loop.repeats}|{loop.repeats + 1})(?!\d)")
    return any(word in text and count.search(text) for text in texts)


def _final_loop(content: str) -> Loop | None:
    """One search near the end settles it for a healthy reply."""
    last_probe = len(content) - _PROBE
    earlier = content.rfind(content[-_PROBE:], max(0, last_probe - _LONGEST_UNIT), len(content) - 1)
    if earlier < 0 or last_probe <= 0:
        return None
    unit, start = content[earlier - last_probe :], len(content)
    for stride in (unit * (_STRIDE // len(unit) + 1), unit):
        while content.endswith(stride, 0, start):
            start -= len(stride)
    return Loop(unit, (len(content) - start) // len(unit))


def _is_data(unit: str) -> bool:
    # Objects with no comma between them are repeated arguments, and not a list.
    return bool(_DATA.fullmatch(unit)) and not (_SENTENCE.search(unit * 2) or '}{"' in unit * 2)
