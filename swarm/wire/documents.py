"""JSON that belongs to someone else. It stays in plain dicts, so that fields we do not know survive a repair."""

import json
from typing import Any

import msgspec

from replay_formats.conversation import Json as Json
from swarm.wire import sse
from swarm.wire.exchange import Exchange


class _NotFinite(float):
    """msgspec would write NaN as null, and refuses this."""


def parse(data: bytes) -> Json:
    """The JSON object in `data`, or {}."""
    try:
        document = msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        try:
            # This takes NaN, and half a surrogate pair, which JavaScript clients send after cutting a string.
            document = json.loads(data, parse_constant=_NotFinite)
        except (ValueError, RecursionError):
            return {}
    return document if isinstance(document, dict) else {}


def json_object(exchange: Exchange) -> Json:
    """The body of a successful reply, or {} when there is no such JSON object."""
    return parse(exchange.response) if exchange.status == 200 else {}


def encode(document: Json) -> bytes:
    try:
        return msgspec.json.encode(document)
    except (TypeError, UnicodeError):
        return json.dumps(document, separators=(",", ":")).encode()


def with_fields(body: bytes, fields: Json) -> bytes:
    """A JSON object with fields set. New ones are put at its end, which saves parsing a long history."""
    if not fields:
        return body
    closed = body.rstrip()
    if b'"' in closed and closed.endswith(b"}") and not any(key.encode() in body for key in fields):
        return b"%s,%s" % (closed[:-1], encode(fields)[1:])
    return encode(parse(body) | fields)


def objects(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def member(document: object, key: str) -> Json:
    """The object under `key`, or {}."""
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}


def parse_event(event: bytes) -> Json:
    """The JSON object that a server-sent event carries, or {}."""
    return parse(sse.payload(event))


def encode_event(document: Json) -> bytes:
    """A server-sent event. Where the document has a type, that names the event too."""
    kind = document.get("type")
    # A line break in the name would start an event of its own.
    name = f"event: {kind}\n".encode() if isinstance(kind, str) and kind.isprintable() else b""
    return b"%sdata: %s\n\n" % (name, encode(document))
