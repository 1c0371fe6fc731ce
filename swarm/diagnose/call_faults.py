"""Why a client could not carry out a call that it received."""

import re
from itertools import chain
from typing import Any, Literal, NamedTuple

from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.schema import misfit
from swarm.text import inline_code, one_line
from swarm.wire import ReceivedCall, Reply, RequestTerms, parse_arguments

_TAG = re.compile(r"</?[\w|:]{2,40}")
_DELIMITER = re.compile("<(/?)(?:\uff5cDSML\uff5c)?(?:parameter|arg_value|arg_key)\\b[^<>]{0,200}>")
_QUOTE = '<|"|>'


class CallFault(NamedTuple):
    """What is wrong with a call."""

    kind: Literal["markup", "name", "syntax", "type", "schema"]
    sentence: str


def first_call_fault(reply: Reply, terms: RequestTerms, *, as_written: bool = False) -> CallFault | None:
    """In the reply's calls, or in any other account of them."""
    others = (call for account in reply.other_accounts.values() for call in account if call not in reply.calls)
    faults = (call_fault(call, terms, as_written=as_written) for call in chain(reply.calls, others))
    return next(filter(None, faults), None)


def call_fault(call: ReceivedCall, terms: RequestTerms, *, as_written: bool = False) -> CallFault | None:
    """`as_written`: the raw tokens hold these very arguments, so markup in a value is the model's own text."""
    if call.freeform:
        return None
    if not call.name.strip():
        return CallFault("syntax", "A call has no name.")
    offered, arguments = terms.tools or {}, parse_arguments(call.arguments)
    if call.name not in offered and (marker := _markup_in(call.name)):
        return CallFault("markup", f"The name {_shown(call.name)} holds the markup {_shown(marker)}.")
    if terms.tool_choice == "none":
        return CallFault("name", f"{_shown(call.name)} was called, though the request allows no call.")
    if terms.tools and call.name not in offered:
        return CallFault("name", f"{_shown(call.name)} is not among the tools that were offered.")
    if not call.arguments.strip() and call.name in offered:
        # Servers send nothing at all for a call without arguments, and clients read that as `{}`.
        arguments = {}
    if arguments is None:
        return CallFault("syntax", f"The arguments of {_shown(call.name)} are not a JSON object.")
    if not as_written and (marker := _stray_delimiter(arguments)):
        return CallFault("markup", f"The arguments of {_shown(call.name)} hold the markup {_shown(marker)}.")
    if found := misfit(arguments, offered.get(call.name)):
        sentence = f"The arguments of {_shown(call.name)} break its schema: {found.clause}."
        return CallFault("type" if found.keyword == "type" else "schema", sentence)
    return None


def _markup_in(name: str) -> str | None:
    if name.isidentifier():
        return None
    return leaked_marker(name + "{") or next(iter(_TAG.findall(name)), None)


def _stray_delimiter(arguments: dict[str, Any]) -> str | None:
    """A value may be a file that quotes markers. A marker counts only if it ends a value that it never began."""
    for key, value in arguments.items():
        if "<" in key and (marker := leaked_marker(key)):
            return marker
        if not isinstance(value, str) or "<" not in value:
            continue
        if value != _QUOTE and (value.startswith(_QUOTE) or value.endswith(_QUOTE)):
            return _QUOTE
        first = _DELIMITER.search(value)
        if (
            first
            and first[1]
            and first.start()
            and value[first.end() :].lstrip()[:4] in ("", "<par", "<arg", "</fu", "</to")
        ):
            return first[0]
    return None


def _shown(text: str) -> str:
    return inline_code(one_line(text, 80))
