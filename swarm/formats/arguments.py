"""Read arguments that are written one by one, and not as a JSON object."""

import html
import json
import re
from itertools import islice
from typing import Any, NamedTuple

from swarm.formats.format import CallForm
from swarm.formats.patterns import SlotPattern, any_of, expression
from swarm.formats.values import LiteralReader

CDATA = ("<![CDATA[", "]]>")
LIST_ITEM = "item"
_MOST_QUOTED_TAGS = 32
_DEEPEST_ELEMENT = 32


class ReadArguments(NamedTuple):
    as_json: str
    end: int
    whole: bool
    """Every argument was closed."""


class ArgumentReader:
    """Reads the arguments of one call form. `call_close` finds the end of a call."""

    def __init__(self, form: CallForm, call_close: re.Pattern[str]) -> None:
        self._form, self._call_close = form, call_close
        head, _, tail = form.argument.partition("{value}")
        self._padding = head[len(head.rstrip()) :], tail[: len(tail) - len(tail.lstrip())]
        before = rf"\s*+(?:{expression(form.argument_separator)}\s*+)?"
        # A bare key could otherwise run on from the end of the call into whatever follows.
        self._head = SlotPattern(head, before + f"(?!{call_close.pattern})")
        self._tails = re.compile(rf"(?:\s*+{expression(tail)})*+" if tail.strip() else "")
        self._value_end = re.compile(f"({any_of([tail]).pattern})|{expression(head)}")
        self._follower = re.compile(
            rf"{self._tails.pattern}(?:{before}{expression(head)}|\s*+(?:{call_close.pattern}|\Z))"
        )
        self._literals = LiteralReader(form.quote) if form.quote else None
        self.untyped = not (form.quote or "{type}" in head or "{is_string}" in head)

    def read(self, text: str, at: int) -> ReadArguments:
        members, whole = [], True
        while (head := self._head.match(text, at)) and head.end() > at:
            slots = self._head.slots(head)
            if self._literals:
                value, at, closed = self._literals.read(text, head.end())
            else:
                value, at, closed = self._bare_value(text, head.end())
                if slots.get("type", "string") == "string" and slots.get("is_string", "true") == "true":
                    value = json.dumps(value)
            at = tails.end() if (tails := self._tails.match(text, at)) else at
            key = slots.get("key", "")
            members.append(f"{json.dumps(html.unescape(key) if self._form.escapes else key)}: {value}")
            whole &= closed
        return ReadArguments("{" + ", ".join(members) + "}", at, whole)

    def _bare_value(self, text: str, start: int) -> tuple[str, int, bool]:
        found = self._end_of_value(text, start)
        if found and found[1]:
            stop, end = found.span()
        else:
            limit = found.start() if found else len(text)
            call_close = self._call_close.search(text, start, limit)
            stop = end = call_close.start() if call_close else limit
        value = text[start:stop].removeprefix(self._padding[0]).removesuffix(self._padding[1])
        if self._form.cdata and value.startswith(CDATA[0]) and value.endswith(CDATA[1]):
            value = value[len(CDATA[0]) : -len(CDATA[1])]
        return value, end, bool(found and found[1])

    def _end_of_value(self, text: str, start: int) -> re.Match[str] | None:
        """The argument's closing tag, or else the next one's head. A value may quote either, as a manual does."""
        has_own_lines = self._padding == ("\n", "\n") and text.startswith("\n", start)
        first = None
        for found in islice(self._value_end.finditer(text, start), _MOST_QUOTED_TAGS):
            starts_line = has_own_lines and text.endswith("\n", 0, found.start())
            if found[1] and (starts_line or self._follower.match(text, found.end())):
                return found
            first = first or found
            if not found[1] and (starts_line or not has_own_lines or text.startswith("\n", found.end())):
                break
        return first


class ElementReader:
    """Reads arguments that are elements named after their keys. One that nests is given as JSON, with text leaves."""

    untyped = True

    def __init__(self, form: CallForm) -> None:
        head, _, tail = form.argument.partition("{value}")
        self._head = SlotPattern(head, rf"\s*+(?!{expression(tail)})")
        self._tail = SlotPattern(tail, r"\s*+")
        self._any_tag = any_of([head, tail])

    def read(self, text: str, at: int) -> ReadArguments:
        members, at, whole = self._elements(text, at, _DEEPEST_ELEMENT)
        as_text = {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for key, value in members
        }
        return ReadArguments(json.dumps(as_text), at, whole)

    def _elements(self, text: str, at: int, depth: int) -> tuple[list[tuple[str, Any]], int, bool]:
        members: list[tuple[str, Any]] = []
        while depth and (head := self._head.match(text, at)) and " " not in (key := self._head.slots(head)["key"]):
            children, at, whole = self._elements(text, head.end(), depth - 1)
            if children:
                is_list = all(name == LIST_ITEM for name, _ in children)
                members.append((key, [value for _, value in children] if is_list else dict(children)))
            else:
                at = tag.start() if (tag := self._any_tag.search(text, at)) else len(text)
                members.append((key, text[head.end() : at]))
            if not (whole and (tail := self._tail.match(text, at)) and self._tail.slots(tail)["key"] == key):
                return members, at, False
            at = tail.end()
        return members, at, True
