"""Whole calls that arrived as text or as reasoning, in a known family's form or in one that has drifted from it."""

import ast
import json
import re
import warnings
from collections.abc import Container, Iterator
from itertools import chain
from typing import Any, NamedTuple

from swarm.diagnose.markers import leaked_marker, marker_pattern
from swarm.formats import Format, calls_in
from swarm.formats.quoting import MASK, without_quotes

_NAME = r"(?P<name>[\w.-]{1,200}+)"
# Where a call begins, and what must come somewhere after that.
_TAGGED = [
    (re.compile(head), re.compile(end))
    for head, end in [
        (rf'invoke name="{_NAME}"\s*+>', r"</[^<>\s]{0,30}invoke>"),
        (rf"<function={_NAME}>", r"</function>|</parameter>\s*+</tool_call>"),
        (rf"(?<![\w.-]){_NAME}\s*+<arg_key>", r"</arg_value>\s*+(?:</tool_call>|\Z)"),
    ]
]
_LITERAL_HEAD, _LITERAL_END = re.compile(rf"call:{_NAME}\(?\{{"), re.compile(r"\}\)?(?=\s*+(?:<[|\w]|call:|\Z))")
_PYTHON_CALL = re.compile(rf"\s*+\[?{_NAME}\((?:\s*+\w++\s*+=.*)?\)\]?\s*", re.DOTALL)

_JSON_CALL_HEAD = re.compile(
    rf"[\s\[]*+\{{\W{{0,20}}(?:type\W{{1,9}}function\W{{1,9}})?name\W{{1,9}}{_NAME}\W{{1,20}}(?:parameters|arguments)\b"
)
_OBJECT_START = re.compile(r'\{\s*+["}]')
_MOST_OBJECTS = 16
_LONGEST_LITERAL = 20_000
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_HEAD_LENGTH = 300
# Once its markers are blanked: the name, and all that may stand between it and the arguments.
_NAME_BEFORE = re.compile(
    r"(?P<recipient>to=|(?=functions\.[\w.-]+:\d))?(?<![\w.-])(?:functions\.)?(?P<name>[\w.-]+?)(?::\d+)?"
    r"(?:[\s(]|commentary|analysis|json|code)*+\Z"
)
_WRAPPER = " \t\r\n[],;()"


class _Found(NamedTuple):
    name: str
    start: int
    end: int
    framed: bool
    """Markup says that it is a call."""


def stray_call(text: str, offered: Container[str] | None, format: Format | None = None) -> str | None:
    """The name of the first whole call that is not quoted.

    Without markup around it, a call may be data or an example. It then counts only if it opens or ends the text, and
    names one of the `offered` tools. None stands for any name.
    """
    may_be_python = "(" in text and ("[" in text or text.rstrip().endswith(")"))
    if not ("{" in text or "<" in text or may_be_python):
        return None
    plain = without_quotes(text)
    edges = len(text) - len(text.lstrip(_WRAPPER)), len(text.rstrip(_WRAPPER))
    for call in chain(_known(text, format), _drifted(text, plain), _objects(text, plain), _python_literal(text)):
        is_offered = offered is None or call.name in offered
        if plain[call.start] != MASK and (call.framed or (is_offered and _stands_alone(text, call, *edges))):
            return call.name
    return None


def damaged_call(text: str, offered: Container[str]) -> str | None:
    """The name of the offered tool that a text sets out to call, in JSON that then goes wrong."""
    if not (head := _JSON_CALL_HEAD.match(text)) or head["name"] not in offered:
        return None
    try:
        json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        return head["name"]
    return None


def _stands_alone(text: str, call: _Found, first: int, last: int) -> bool:
    if call.start <= first:
        return call.end >= last or text[call.end] in "\r\n,;{"
    before = text[max(0, call.start - 4) : call.start].removesuffix("[")
    # After a comma or a colon on the same line, it is part of a sentence.
    return call.end >= last and not re.search(r"[\w,:] +\Z", before)


def _known(text: str, format: Format | None) -> Iterator[_Found]:
    for call in calls_in(text, format):
        start, end = call.span or (0, len(text))
        yield _Found(call.name or call.id or "", start, end, not call.unmarked or bool(leaked_marker(text[start:end])))


def _drifted(text: str, plain: str) -> Iterator[_Found]:
    if "</" in plain:
        for head, end in _TAGGED:
            if (begun := head.search(plain)) and (ended := end.search(plain, begun.end())):
                yield _Found(begun["name"], begun.start(), ended.end(), True)
    if (begun := _LITERAL_HEAD.search(plain)) and (ended := _LITERAL_END.search(plain, begun.end())):
        yield _Found(begun["name"], begun.start(), ended.end(), bool(leaked_marker(plain[: ended.end()])))
    if "(" in plain[:_HEAD_LENGTH] and (call := _PYTHON_CALL.fullmatch(bare := marker_pattern().sub("", plain))):
        yield _Found(call["name"], 0, len(text), bare != plain)


def _objects(text: str, plain: str) -> Iterator[_Found]:
    """JSON that names its tool, or that follows the tool's name."""
    end = 0
    for _ in range(_MOST_OBJECTS):
        if not (found := _OBJECT_START.search(plain, end)):
            return
        start = found.start()
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            end = found.end()
            continue
        head = plain[max(0, start - _HEAD_LENGTH) : start]
        blanked = marker_pattern().sub(lambda marker: " " * len(marker[0]), head + "{")[:-1]
        if name := _name_in(value):
            yield _Found(name, start, end, _is_opener(head))
        elif named := _NAME_BEFORE.search(blanked):
            framed = (
                named["recipient"] is not None or _is_opener(head[: named.start()]) or "[ARGS]" in head[named.start() :]
            )
            yield _Found(named["name"], start - len(head) + named.start(), end, framed)


def _python_literal(text: str) -> Iterator[_Found]:
    """A text that is nothing but a call object in Python's notation."""
    literal = text.strip()
    if not literal.startswith("{'") or len(literal) > _LONGEST_LITERAL:
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # an odd escape in a string is not the user's concern
            value = ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return
    if isinstance(value, dict) and (name := _name_in(value)):
        yield _Found(name, text.index("{"), len(text), False)


def _is_opener(head: str) -> bool:
    """Whether the text ends in markup that announces a call."""
    return bool(re.search(r"(?i)[<\[][^<>/\s]{0,30}(?:tool|function|python_tag)[^<>\s]{0,30}[>\]][\s\[]*\Z", head))


def _name_in(value: Any) -> str | None:
    for key in ("tool_calls", "tool_call", "function", "function_call"):
        inner = value.get(key) if isinstance(value, dict) else None
        inner = inner[0] if inner and isinstance(inner, list) else inner
        value = inner if isinstance(inner, dict) else value
    name = next((value[key] for key in ("name", "tool", "function") if isinstance(value.get(key), str)), None)
    return name.removeprefix("functions.") if name and any(key in value for key in _ARGUMENT_KEYS) else None
