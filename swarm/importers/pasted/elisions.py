"""Tell a harmless `...` from one that may hide a part of the reply."""

import re
from typing import Any

from swarm.importers.pasted.literals import PrintedObject
from swarm.wire import Reply, parse_arguments

_ARGUMENTS = frozenset({"arguments", "input", "args"})
_ESSENTIAL = _ARGUMENTS | {
    *("choices", "message", "delta", "content", "text", "refusal", "tool_calls", "function", "function_call", "name"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking", "summary", "output", "item", "response"),
    *("content_block", "partial_json", "additional_kwargs", "response_metadata", "invalid_tool_calls"),
    *("tool_call_chunks", "finish_reason", "done_reason", "status", "error"),
}
# An object with all the keys of one of these sets can lose its other members.
_ENOUGH = ({"choices"}, {"output"}, {"message", "finish_reason"}, {"message", "done"}, {"content", "stop_reason"})
_DOTS_OUTSIDE_STRINGS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(\.\.\.|…)')


class ElisionError(Exception):
    """What was left out could change the verdict."""


def without_elisions(value: Any, *, strict: bool = False) -> Any:
    """The value as plain JSON, less what was elided and the fields that an SDK filled in with None."""
    if value is ...:
        raise ElisionError
    if isinstance(value, list):
        return [without_elisions(item, strict=strict) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        try:
            if item is not None or not isinstance(value, PrintedObject) or key in ("content", "stop_reason"):
                kept[key] = without_elisions(item, strict=strict or key in _ARGUMENTS)
        except ElisionError:
            if strict or key in _ESSENTIAL or (key is ... and not any(keys <= value.keys() for keys in _ENOUGH)):
                raise
    return kept


def has_shortened_call(reply: Reply) -> bool:
    """Whether a call's arguments are invalid because someone wrote `...` for a part of them."""
    return any(
        call.arguments.rstrip().endswith(("...", "…")) or any(_DOTS_OUTSIDE_STRINGS.findall(call.arguments))
        for call in reply.calls
        if not call.freeform and parse_arguments(call.arguments) is None
    )
