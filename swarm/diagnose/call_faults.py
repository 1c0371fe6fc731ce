"""Why a client could not carry out a call that it received."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal, NamedTuple

from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.schema import has_only_wrong_types, misfit
from swarm.diagnose.vocabulary import Cause
from swarm.text import short_code
from swarm.wire import ReceivedCall, Reply, RequestTerms, parse_arguments
from swarm.wire.documents import Json

FaultKind = Literal["markup", "name", "syntax", "type", "schema"]
"""`type`: the arguments would fit, but for values that came as strings, or the reverse."""

_CAUSES: dict[FaultKind, Cause] = {"markup": "parser_leak", "type": "wrong_argument_types"}
_TAG = re.compile(r"</?[\w|:]{2,40}")
_DELIMITER = re.compile("<(/?)(?:\uff5cDSML\uff5c)?(?:parameter|arg_value|arg_key)\\b[^<>]{0,200}>")
_TAG_ENDING_A_KEY = re.compile(r'(</(?:parameter|arg_value|arg_key|function|invoke)>?)(?:\\n)*"\s*:')
_QUOTE = '<|"|>'


class CallFault(NamedTuple):
    kind: FaultKind
    sentence: str

    @property
    def cause(self) -> Cause | None:
        """The cause that the fault shows by itself."""
        return _CAUSES.get(self.kind)


def first_call_fault(reply: Reply, terms: RequestTerms, *, as_written: bool = False) -> CallFault | None:
    """In the reply's calls, or in any other account of them."""
    others = (call for account in reply.other_accounts.values() for call in account if call not in reply.calls)
    faults = (call_fault(call, terms, as_written=as_written) for call in chain(reply.calls, others))
    return next(filter(None, faults), None)


def call_fault(call: ReceivedCall, terms: RequestTerms, *, as_written: bool = False) -> CallFault | None:
    """`as_written`: the raw tokens hold these very arguments, so markup in a value is the model's own text."""
    if call.freeform:
        return None
    schema = schema_of(call, terms.tools or {})
    if schema is None and terms.tools:
        schema = schema_of(call, terms.tools_added_later())
    return _fault_of_the_name(call, terms, is_offered=schema is not None) or _fault_of_the_arguments(
        call, schema, as_written
    )


def schema_of(call: ReceivedCall, tools: Mapping[str, Json]) -> Json | None:
    return next((tools[name] for name in call.names if name in tools), None)


def _fault_of_the_name(call: ReceivedCall, terms: RequestTerms, *, is_offered: bool) -> CallFault | None:
    name = call.name
    if not name.strip():
        return CallFault("syntax", "A call has no name.")
    if not is_offered and (marker := _markup_in(name)):
        return CallFault("markup", f"The name {short_code(name)} holds the markup {short_code(marker)}.")
    if terms.tool_choice == "none":
        return CallFault("name", f"{short_code(name)} was called, though the request allows no call.")
    if name in terms.custom_tools and not call.namespace:
        return CallFault("name", f"{short_code(name)} is a custom tool, but it was called as a function.")
    if is_offered or not terms.tools:
        return None
    if name.strip() in terms.tools:
        return CallFault("markup", f"The name {short_code(name)} keeps the white space that stood around it.")
    return CallFault("name", f"{short_code(name)} is not among the tools that were offered.")


def _fault_of_the_arguments(call: ReceivedCall, schema: Json | None, as_written: bool) -> CallFault | None:
    def fault(kind: FaultKind, predicate: str) -> CallFault:
        return CallFault(kind, f"The arguments of {short_code(call.name)} {predicate}.")

    # Servers send nothing at all for a call without arguments, and clients read that as `{}`.
    arguments = {} if schema is not None and not call.arguments.strip() else parse_arguments(call.arguments)
    if arguments is None:
        if not as_written and (tag := _TAG_ENDING_A_KEY.search(call.arguments)):
            return fault("markup", f"hold the markup {short_code(tag[1])}")
        if _is_encoded_twice(call.arguments, schema):
            return fault("type", "are an object inside a string")
        return fault("syntax", "are not a JSON object")
    if not as_written and (marker := _stray_delimiter(arguments)):
        return fault("markup", f"hold the markup {short_code(marker)}")
    if schema and (clause := misfit(arguments, schema)):
        return fault("type" if has_only_wrong_types(arguments, schema) else "schema", f"break its schema: {clause}")
    return None


def _is_encoded_twice(arguments: str, schema: Json | None) -> bool:
    inner = (parse_arguments(f'{{"inner": {arguments}}}') or {}).get("inner")
    decoded = parse_arguments(inner) if isinstance(inner, str) else None
    return decoded is not None and has_only_wrong_types(decoded, schema)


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
