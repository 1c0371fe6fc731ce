"""Stand in for what `...` left out of a reply, or refuse where it may hide what the verdict depends on."""

import re
from typing import Any

from swarm.importers.pasted.literals import CODE, PrintedObject
from swarm.wire import ReceivedCall, Reply, parse_arguments

TEXT_KEYS = frozenset({"content", "reasoning", "reasoning_content", "thinking", "text"})

_ARGUMENTS_NOT_SHOWN = '{"...": "..."}'
_CALL_NOT_SHOWN = {"id": "...", "type": "function", "function": {"name": "not_shown", "arguments": "..."}}
_STAND_INS: dict[str, Any] = dict.fromkeys(TEXT_KEYS | {"arguments", "id", "call_id"}, "...") | {
    "input": {"...": "..."},
    "args": {"...": "..."},
    "tool_calls": [_CALL_NOT_SHOWN],
    "function": _CALL_NOT_SHOWN["function"],
}
_ESSENTIAL = _STAND_INS.keys() - {"id", "call_id"} | {
    *("choices", "message", "delta", "refusal", "function_call", "name", "reasoning_details", "summary", "output"),
    *("item", "response", "content_block", "partial_json", "additional_kwargs", "response_metadata"),
    *("invalid_tool_calls", "tool_call_chunks", "finish_reason", "done_reason", "status", "error"),
}
# An object with all the keys of one of these sets can lose its other members.
_ENOUGH = ({"choices"}, {"output"}, {"message", "finish_reason"}, {"message", "done"}, {"content", "stop_reason"})
_DOTS_OUTSIDE_STRINGS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(\.\.\.|…)')


class ElisionError(Exception):
    """What was left out could change the verdict."""


def without_elisions(value: Any, gaps: list[object], place: tuple[object, ...] = ()) -> Any:
    """The value as plain JSON, less the fields that an SDK filled in with None.

    `gaps` gets the key of each part that matters and is not shown.
    """
    if value is ... or value is CODE:
        raise ElisionError
    if isinstance(value, list):
        return [without_elisions(item, gaps, place) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        try:
            if item is not None or not isinstance(value, PrintedObject) or key in ("content", "stop_reason"):
                kept[key] = without_elisions(item, gaps, (*place, key))
        except ElisionError:
            if not {"arguments", "input", "args"}.isdisjoint(place):
                raise
            if _has_stand_in(key, item, place):
                kept[key] = _STAND_INS[key]
            elif key is ... and _shows_its_output(value) and "delta" not in place:
                gaps.append(key)
            elif key in _ESSENTIAL or (key is ... and not any(keys <= value.keys() for keys in _ENOUGH)):
                raise
    return kept


def _has_stand_in(key: object, item: object, place: tuple[object, ...]) -> bool:
    if key in TEXT_KEYS:
        return item is ...
    # A delta's part of a call cannot be told from a whole one.
    return key in _STAND_INS and item is not CODE and "delta" not in place


def _shows_its_output(message: dict[Any, Any]) -> bool:
    has_reasoning = any(message.get(key) for key in ("reasoning", "reasoning_content", "thinking"))
    return bool(message.get("content") or message.get("tool_calls") or (has_reasoning and "content" in message))


def fill_in_calls(reply: Reply, *, has_gap: bool, has_gap_in_calls: bool) -> bool:
    """Give sound stand-ins to the calls that are not shown whole. Returns whether there was any."""
    if has_gap and (reply.promises_call or has_gap_in_calls) and not reply.calls:
        reply.calls.append(ReceivedCall("...", "not_shown", "..."))
    for call in reply.calls:
        is_broken = not call.freeform and parse_arguments(call.arguments) is None
        if is_broken and (has_gap_in_calls or _is_shortened(call.arguments)):
            call.arguments = _ARGUMENTS_NOT_SHOWN
    return any(parse_arguments(call.arguments) == {"...": "..."} for call in reply.calls)


def _is_shortened(arguments: str) -> bool:
    return arguments.rstrip().endswith(("...", "…")) or any(_DOTS_OUTSIDE_STRINGS.findall(arguments))
