"""Learn the form of calls from a render of two, whose arguments are alike."""

import re
from typing import Any

from swarm.formats.format import CallForm, FormatRefused
from swarm.formats.learning.atoms import atoms, between, common_end, common_start
from swarm.formats.learning.probes import FIRST_CALL, IDS, KEYS, NAMES, NUMBER, VALUES
from swarm.formats.patterns import MARKER
from swarm.formats.values import json_reach, skip_space
from swarm.wire import parse_arguments

_ARGUMENTS = "{arguments}"
_ELEMENT_END = "</{key}>"
_TAG = f"(?:{MARKER.pattern})"
_WRAPPED_ELEMENT = re.compile(rf"(\s*{_TAG}\s*)(<\w[^<>]*\{{name\}}.*{_TAG})(\s*{_TAG}\s*)", re.DOTALL)


def learn_call_form(written: str) -> CallForm:
    """`written` holds one or two probe calls, and nothing else."""
    written, fields = _json_arguments(written) or _tagged_arguments(written)
    written = re.sub("|".join(IDS), "{id}", re.sub("|".join(NAMES), "{name}", written))
    before, *others = written.split(_ARGUMENTS)
    if len(others) == 1:
        return _unwrapped(written, "", "", "", fields)
    if len(others) != 2:
        raise FormatRefused("It writes the arguments of a call more than once.")
    before, middle, fields["first_index"] = _numbered(before, others[0])
    tail = common_start(middle, others[1])
    head = common_end(before, middle[len(tail) :])
    separator = middle[len(tail) : len(middle) - len(head)]
    return _unwrapped(head + _ARGUMENTS + tail, before.removesuffix(head), others[1][len(tail) :], separator, fields)


def _unwrapped(call: str, opening: str, closing: str, separator: str, fields: dict[str, Any]) -> CallForm:
    # Models leave out a wrapper around an element, or put two elements in one. As a section it is optional.
    if not (opening + closing).strip() and (wrapped := _WRAPPED_ELEMENT.fullmatch(call)):
        start, call, end = wrapped.groups()
        opening, closing, separator = opening + start, end + closing, end + separator + start
    return CallForm(call=call, section=opening + "{calls}" + closing, separator=separator, **fields)


def _numbered(first: str, second: str) -> tuple[str, str, int]:
    """Put `{index}` where the heads of two calls count up, and give the first number."""
    ones, others, first_index = atoms(first), atoms(second), 0
    for back in range(-1, -min(len(ones), len(others)) - 1, -1):
        if (ones[back], others[back]) in (("0", "1"), ("1", "2")):
            first_index = int(ones[back])
            ones[back] = others[back] = "{index}"
        elif ones[back] != others[back]:
            break
    return "".join(ones), "".join(others), first_index


def _json_arguments(written: str) -> tuple[str, dict[str, Any]] | None:
    start = written.rfind("{", 0, written.find(KEYS[0]))
    as_json = written[start : json_reach(written, start)[0]] if start >= 0 else ""
    return (written.replace(as_json, _ARGUMENTS), {}) if parse_arguments(as_json) == FIRST_CALL.arguments else None


def _tagged_arguments(written: str) -> tuple[str, dict[str, Any]]:
    written = re.sub(f"</(?:{'|'.join(KEYS)})>", _ELEMENT_END, written)
    before, _, first_call = written.partition(KEYS[0])
    to_value, to_next = first_call.partition(VALUES[0])[0], between(first_call, VALUES[0], KEYS[1])
    to_number, _, after = first_call.partition(KEYS[2])[2].partition(str(NUMBER))
    quote = to_value.removeprefix(to_number) if to_value.startswith(to_number) else ""
    quote = quote if quote.strip() and to_next.startswith(quote) else ""
    tail = common_start(to_next.removeprefix(quote), after)
    if _ELEMENT_END in tail:
        tail = tail[: skip_space(tail, tail.index(_ELEMENT_END) + len(_ELEMENT_END))]
    head = common_end(before, to_next[len(quote + tail) :])
    separator = to_next[len(quote + tail) : len(to_next) - len(head)]
    argument = head + "{key}" + (to_number if quote else _typed(to_value, to_number)) + "{value}" + tail
    whole = head + KEYS[0] + first_call.partition(str(NUMBER))[0] + str(NUMBER) + tail
    return written.replace(whole, _ARGUMENTS), {"argument": argument, "argument_separator": separator, "quote": quote}


def _typed(to_string: str, to_number: str) -> str:
    """What stands between a key and its value, with a slot where that tells the value's type."""
    slots = {("string", "number"): "{type}", ("string", "integer"): "{type}", ("true", "false"): "{is_string}"}
    pairs = list(zip(atoms(to_string), atoms(to_number), strict=False))
    if len(atoms(to_string)) != len(atoms(to_number)) or any(a != b and (a, b) not in slots for a, b in pairs):
        raise FormatRefused("It frames a string and a number in different ways, which no format can say.")
    return "".join(slots.get(pair, pair[0]) for pair in pairs)
