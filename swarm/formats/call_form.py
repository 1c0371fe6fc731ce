"""Read one call of one form."""

import html
import json
import re
from typing import NamedTuple

from swarm.formats.arguments import ArgumentReader, ElementReader
from swarm.formats.format import CallForm
from swarm.formats.generation import RawCall
from swarm.formats.habits import ParserHabits
from swarm.formats.patterns import SLOT, SlotPattern, any_of, expression, fill, has_markup
from swarm.formats.values import json_reach, skip_space
from swarm.wire import parse_arguments


class Envelope(NamedTuple):
    """A JSON object that holds a call's name as well as its arguments. Its keys may come in any order."""

    before: str
    after: str
    keys: dict[str, str]
    """By slot. There is none for `name` where the name is itself the key."""


def envelope_of(form: CallForm) -> Envelope | None:
    opening = re.search(r'\{\s*"', form.call)
    if form.argument or not opening:
        return None
    rest = fill(form.call[opening.start() :], arguments='"{arguments}"')
    end, _ = json_reach(rest, 0)
    members = parse_arguments(rest[:end]) or {}
    keys = {slot[1]: key for key, value in members.items() if (slot := SLOT.fullmatch(str(value)))}
    return Envelope(form.call[: opening.start()], rest[end:], keys) if "arguments" in keys else None


class CallFormReader:
    """A call is a head, a body and a tail. The head alone tells which form it has."""

    def __init__(self, form: CallForm, habits: ParserHabits) -> None:
        self._form, self._habits = form, habits
        self.section_open, _, self.section_close = form.section.partition("{calls}")
        self.head, _, self.tail = form.call.partition("{arguments}")
        self._envelope, ahead = envelope_of(form), ""
        if self._envelope:
            is_marked = has_markup(self.section_open + self._envelope.before)
            # Without a marker, only its keys tell a call from other JSON.
            ahead = r"\s*+(?=\{)" if is_marked else rf"\s*+(?={expression(self.head[len(self._envelope.before) :])})"
            self.head, self.tail = self._envelope.before, self._envelope.after
        elif not form.argument and (not has_markup(self.head) or self.head.endswith("{name}")):
            ahead = r"(?=\s*+\{)"
        elif self.head.strip() == "{name}" and not self.section_open:
            ahead = rf"(?=\s*+{expression(form.argument.partition('{value}')[0])})"
        self.wraps_each_call = self.section_open.strip() in form.separator
        self.stands_alone = has_markup(self.head)
        section = rf"(?:{expression(self.section_open)}\s*+){'?' if self.stands_alone else ''}"
        self.first = SlotPattern(self.head, section, ahead)
        self.next = SlotPattern(self.head, rf"\s*+{expression(self._form.separator)}\s*+", ahead)
        self.closing = re.compile(rf"\s*+{expression(self.section_close)}" if self.section_close.strip() else "")
        self._tail = any_of([self.tail])
        self._arguments: ArgumentReader | ElementReader | None = None
        if form.argument:
            self._arguments = ElementReader(form) if form.has_elements else ArgumentReader(form, self._tail)

    def read(self, text: str, at: int, slots: dict[str, str], boundary: re.Pattern[str]) -> tuple[RawCall, int]:
        """The call whose head ends at `at`, and its end. `boundary` finds what no call runs past."""
        if not self._arguments:
            body, end, closed = self._json_body(text, at, boundary)
            return self._unwrapped(body, slots, closed) if self._envelope else self.call(slots, body, closed), end
        if text.endswith('"/>', 0, at):
            return self.call(slots, "{}", closed=True), at
        arguments = self._arguments.read(text, at)
        stray, end, closed = self.rest_of_call(text, arguments.end, boundary)
        forgiven = self._habits.forgives_open_argument
        malformed = bool(closed and stray) or not (arguments.whole or forgiven)
        # Stray text in a call that was never closed may as well be prose that mentions its head.
        malformed |= bool(stray) and not has_markup(stray)
        if not closed and has_markup(self.tail) and has_markup(self.section_close) and self.closing.match(text, end):
            closed = malformed = True
        return self.call(slots, arguments.as_json, closed or not self.tail.strip(), malformed=malformed), end

    def rest_of_call(self, text: str, at: int, boundary: re.Pattern[str]) -> tuple[str, int, bool]:
        """What stands before the call's tail or another boundary, the call's end, and whether the tail is there."""
        if tail := self._tail.match(text, skip_space(text, at)):
            return "", tail.end(), True
        stop = found.start() if (found := boundary.search(text, at)) else len(text)
        tail = self._tail.match(text, stop)
        return text[at:stop].strip(), tail.end() if tail else stop, bool(tail)

    def call(self, slots: dict[str, str], arguments: str, closed: bool, *, malformed: bool = False) -> RawCall:
        name, call_id = slots.get("name"), slots.get("id")
        if name and self._form.escapes:
            name = html.unescape(name)
        if self._form.id and call_id is not None:
            name = self._name_in(call_id)
        elif not name:
            malformed = True
        readable = not self._habits.readable_id or re.fullmatch(self._habits.readable_id, call_id or "")
        return RawCall(
            name=name,
            arguments=arguments,
            id=call_id,
            bad_id=not (readable or malformed),
            closed=closed,
            malformed=malformed,
            untyped=bool(self._arguments and self._arguments.untyped),
        )

    def _name_in(self, call_id: str) -> str | None:
        prefix, _, suffix = self._form.id.partition("{name}")
        stop = SLOT.split(suffix)[0]
        name, found, _ = call_id.partition(stop) if stop else (call_id, True, "")
        return name.removeprefix(prefix) if found else None

    def _json_body(self, text: str, start: int, boundary: re.Pattern[str]) -> tuple[str, int, bool]:
        value_end, is_whole = json_reach(text, start)
        if is_whole:
            if not self.tail.strip():
                return text[start:value_end].strip(), value_end, True
            after = skip_space(text, value_end)
            if after == len(text) or self._tail.match(text, after) or boundary.match(text, after):
                return text[start:value_end].strip(), *self.rest_of_call(text, value_end, boundary)[1:]
        # An unclosed string may have swallowed the next call's marker, so the search for that starts over. A form
        # without markers goes on from here, since starting over at every brace would take quadratic time.
        resume = start if self.stands_alone else value_end
        rest, end, closed = self.rest_of_call(text, resume, boundary)
        return (text[start:resume] + rest).strip(), end, closed or (not self.tail.strip() and end < len(text))

    def _unwrapped(self, body: str, slots: dict[str, str], closed: bool) -> RawCall:
        assert self._envelope
        keys, members = self._envelope.keys, parse_arguments(body)
        if members is None:
            key = rf'"{re.escape(keys["name"])}"\s*+:' if "name" in keys else r"\A\{"
            named = re.search(rf'{key}\s*+"([^"]*+)"', body)
            return self.call(slots | ({"name": named[1]} if named else {}), body, closed)
        name = str(members.get(keys["name"], "")) if "name" in keys else slots.get("name") or next(iter(members), "")
        key = fill(keys["arguments"], name=name)
        if key == "parameters" and key not in members:
            key = "arguments"  # Llama writes either, and its parsers take both.
        found = {"name": name} | ({"id": str(members[keys["id"]])} if keys.get("id") in members else {})
        return self.call(slots | found, json.dumps(members.get(key, {})), closed, malformed=key not in members)
