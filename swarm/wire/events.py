"""Decode the JSON of a reply's events, salvaging what a lenient client would."""

import json
import re
from itertools import chain
from typing import Any, TypeVar

import msgspec

from swarm.text import one_line
from swarm.wire.reply import Reply, ServerError
from swarm.wire.sse import DONE

T = TypeVar("T")

# Until the deltas are joined, a character for private use stands in for each half of a surrogate pair.
_STAND_INS = {half: half - 0xD800 + 0x10F000 for half in range(0xD800, 0xE000)}
_HALVES = {stand_in: half for half, stand_in in _STAND_INS.items()}
_LONE_HALF = re.compile(rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|[c-fC-F](?<!\\u[dD][89abAB]..\\u..))")

_KEYS_OF_WORDS = ("text", "thinking", "summary", "refusal", "content")
_STATUS_OF_TYPE = {
    "rate_limit": 429,
    "overloaded": 529,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "invalid_request": 400,
    "badrequest": 400,
}


class TokenDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


def decode_events(payloads: list[bytes], decoder: msgspec.json.Decoder[T]) -> tuple[list[T], int]:
    """The events that can be read, and the number of those that cannot."""
    if DONE in payloads:
        payloads = payloads[: payloads.index(DONE)]
    try:
        return decoder.decode_lines(b"\n".join(payloads)), 0
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    events, unreadable = [], 0
    for payload in payloads:
        for document in _documents(payload.decode(errors="replace")):
            try:
                # The standard parser takes NaN and half a surrogate pair, which msgspec refuses.
                parsed = json.loads(document, parse_constant=lambda _: None, strict=False)
                events.append(decoder.decode(json.dumps(parsed, ensure_ascii=False).translate(_STAND_INS)))
            except (ValueError, msgspec.DecodeError, RecursionError):
                unreadable += 1
    return events, unreadable


def join_surrogates(reply: Reply, body: bytes) -> None:
    """Join each pair that two deltas split. A lone half is U+FFFD in text, and stays in arguments as its escape."""
    if not _LONE_HALF.search(body):
        return
    reply.reasoning, reply.text = _joined(reply.reasoning, "replace"), _joined(reply.text, "replace")
    reply.final_text = reply.final_text and _joined(reply.final_text, "replace")
    for call in chain(reply.calls, *reply.other_accounts.values()):
        call.arguments = _joined(call.arguments, "surrogatepass").encode(errors="backslashreplace").decode()


def _joined(text: str, lone_half: str) -> str:
    return text.translate(_HALVES).encode("utf-16", "surrogatepass").decode("utf-16", lone_half)


def as_text(arguments: Any) -> str:
    """Arguments as a string, however they came."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def error_message(error: Any) -> str:
    """The words in an error object, in any of the shapes that servers use."""
    while isinstance(error, dict) and (key := next((k for k in ("error", "message", "detail") if error.get(k)), None)):
        error = error[key]
    return one_line(error if isinstance(error, str) else json.dumps(error), 600)


def read_error(error: Any, status: int | None = None) -> ServerError:
    """`status` is that of the HTTP reply, which says nothing of an error that came after its start."""
    labels: list[Any] = []
    inner = error
    while isinstance(inner, dict):
        labels += filter(None, map(inner.get, ("code", "status", "status_code", "type", "param")))
        inner = inner.get("error")
    if status is None or status < 400:
        stated = (label for label in map(str, labels) if re.fullmatch("[45][0-9][0-9]", label))
        implied = (code for label in labels for word, code in _STATUS_OF_TYPE.items() if word in str(label).lower())
        status = next(chain(map(int, stated), implied), None)
    return ServerError(error_message(error), status, one_line(" ".join(map(str, labels))))


def note_error(reply: Reply, error: Any) -> None:
    """Mark a reply as failed, with the server's error object or message."""
    reply.server_error = read_error(error, reply.status)
    reply.error = reply.server_error.message


def text_in(part: Any, depth: int = 8) -> str:
    """The words in content parts, however a server nests them."""
    if isinstance(part, list) and depth:
        return "".join(text_in(inner, depth - 1) for inner in part)
    if isinstance(part, dict) and depth:
        return text_in(next(filter(None, map(part.get, _KEYS_OF_WORDS)), None), depth - 1)
    return part if isinstance(part, str) else ""


def _documents(payload: str) -> list[str]:
    # A capture that lost its blank lines has all its events in one payload, a line each.
    lines = payload.split("\n")
    documents = lines if lines[0].rstrip().endswith("}") else [payload]
    return [document for document in documents if document.strip() not in ("", DONE.decode())]
