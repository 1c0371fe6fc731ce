"""The one reading of a call whose name or arguments are only spelled wrongly."""

import msgspec

from swarm.diagnose.call_faults import call_fault, schema_of
from swarm.diagnose.schema import retyped
from swarm.wire import ReceivedCall, RequestTerms, parse_arguments
from swarm.wire.documents import Json, encode

_MOST_ENCODINGS = 3


def mended_call(call: ReceivedCall, terms: RequestTerms) -> ReceivedCall:
    """The call itself if it is sound, or if mending it would take a guess."""
    if not call_fault(call, terms):
        return call
    tools = terms.tools or {}
    name = call.name if any(name in tools for name in call.names) else call.name.strip().removeprefix("functions.")
    mended = ReceivedCall(call.id, name, call.arguments, call.namespace)
    schema = schema_of(mended, tools)
    if schema is None or (arguments := _decoded(call.arguments)) is None:
        return call
    if (typed := retyped(arguments, schema)) is not None:
        mended.arguments = encode(typed).decode()
    return call if call_fault(mended, terms) else mended


def _decoded(arguments: str) -> Json | None:
    """Arguments that lack their start are not guessed at, since whole keys may have gone with it."""
    half = arguments.strip()[: len(arguments.strip()) // 2]
    if half and arguments.strip() == half * 2:
        arguments = half
    for _ in range(_MOST_ENCODINGS):
        if (decoded := parse_arguments(arguments.strip() or "{}")) is not None:
            return decoded
        try:
            arguments = msgspec.json.decode(arguments, type=str)
        except (ValueError, msgspec.DecodeError):
            break
    return None
