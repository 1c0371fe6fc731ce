"""Compare calls: those generated with those delivered, and one account of a stream with another."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from swarm.formats import RawCall
from swarm.wire import ReceivedCall, Reply, parse_arguments

# Servers rewrite 2.0 as 2.
_JSON = msgspec.json.Decoder(float_hook=lambda text: int(float(text)) if float(text).is_integer() else float(text))
_LONE_BLANK = re.compile(r"\A (?! )|(?<! ) \Z")
_CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}


def is_broken(call: ReceivedCall) -> bool:
    """Whether a client could not carry out the call."""
    return not call.freeform and (not call.name.strip() or parse_arguments(call.arguments) is None)


def undelivered(generated: Sequence[RawCall], delivered: Sequence[ReceivedCall]) -> list[RawCall]:
    """The generated calls that did not arrive, or arrived changed."""
    spelling = _untyped_content if any(call.untyped for call in generated) else _content
    # Looked up by content, since a model that loops can write thousands of calls.
    unmatched: defaultdict[str, Counter[str]] = defaultdict(Counter)
    written_names = {call.name for call in generated}
    for arrival in delivered:
        if arrival.name.strip():
            name = next((name for name in arrival.names if name in written_names), arrival.name)
            unmatched[spelling(arrival.arguments)][name] += 1
    missing = []
    # Calls with a readable id claim their arrivals first, since a bad id may have the same arguments.
    for call in sorted(generated, key=lambda call: call.bad_id):
        # A server may fill in `{}` for arguments that the model never got to write.
        was_written = call.arguments or (call.closed and not call.malformed)
        names = unmatched[spelling(call.arguments)] if was_written else Counter()
        name = next(reversed(names), "") if call.name is None else call.name
        if name not in names:
            missing.append(call)
        elif names[name] > 1:
            names[name] -= 1
        else:
            del names[name]
    return missing


def disagreeing_account(reply: Reply) -> str | None:
    """The part of a Responses stream whose calls are not those of its finished items."""
    return next((name for name, calls in reply.other_accounts.items() if not same_calls(calls, reply.calls)), None)


def same_calls(first: Sequence[ReceivedCall], second: Sequence[ReceivedCall]) -> bool:
    """Whether two lists ask for the same work. Ids may differ."""
    return len(first) == len(second) and all(
        one.name == other.name and same_arguments(one.arguments, other.arguments)
        for one, other in zip(first, second, strict=True)
    )


def same_arguments(first: str, second: str) -> bool:
    """Compare as JSON, because servers add and remove white space."""
    return _content(first) == _content(second)


def _content(arguments: str) -> str:
    """One spelling for equal JSON."""
    return _canonical(arguments.strip() or "{}") or arguments.strip()


def _canonical(text: str) -> str | None:
    try:
        return msgspec.json.encode(_JSON.decode(text), order="sorted").decode()
    except (ValueError, msgspec.DecodeError, RecursionError):
        with_half_a_pair = parse_arguments(text)
        return None if with_half_a_pair is None else json.dumps(with_half_a_pair, sort_keys=True)


def _untyped_content(arguments: str) -> str:
    """One spelling, whatever types a server gave to values that were written as text."""
    if (values := parse_arguments(arguments)) is None:
        return _content(arguments)
    try:
        return json.dumps(_untyped(values), sort_keys=True)
    except RecursionError:
        return arguments


def _untyped(value: Any) -> Any:
    """White space counts, except for a line break on both sides, and the one blank that decoding may add."""
    if isinstance(value, dict):
        return {key: _untyped(member) for key, member in value.items()} or ""
    if isinstance(value, list):
        return list(map(_untyped, value)) or ""
    text = value if isinstance(value, str) else json.dumps(value)
    bare = text.strip()
    if bare.startswith(("{", "[")) and (nested := parse_arguments(f'{{"value": {bare}}}')):
        return _untyped(nested["value"])
    if text.startswith("\n") and text.endswith("\n"):
        text = text.strip("\n")
    return bare and (_CONSTANTS.get(bare.lower()) or _canonical(bare) or _LONE_BLANK.sub("", text))
