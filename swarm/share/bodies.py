"""Replace what is private in the bytes of a request or a reply. A stream keeps its events and their cuts."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from swarm.share.allowed import CHOICES
from swarm.share.documents import Replaced, replace_fields
from swarm.share.words import Veil
from swarm.wire.documents import Json, member, objects

_FIELD = re.compile(r"(?:(?:data|event|id|retry|error|): ?)?")
_UNREAD_WORD = re.compile(r'[^\s{}\[\]":,]+')
# The stand-in is this long because `assemble` takes a shorter body for a stream that was cut at its start.
_UNREAD = "x" * len("event:")
_PIECES = ("content", "reasoning", "reasoning_content", "thinking", "refusal", "text", "partial_json")


@dataclass
class _Line:
    field: str
    """Such as `data: `."""
    text: str
    document: Any = None


def replace_request(body: bytes, veil: Veil) -> bytes:
    """It is indented, for whoever looks through a bundle."""
    return _encoded(_written(_line("", body.decode("utf-8-sig", errors="replace")), veil, indent=1))


def replace_reply(body: bytes, veil: Veil) -> bytes:
    lines = list(_lines(body.decode("utf-8-sig", errors="replace")))
    _replace_deltas(objects([line.document for line in lines]), veil)
    return _encoded("\n".join(_written(line, veil) for line in lines))


def _lines(body: str) -> Iterator[_Line]:
    if (whole := _line("", body)).document is not None:
        yield whole
        return
    for number, event in enumerate(re.sub(r"\r\n?", "\n", body).split("\n\n")):
        if number:
            yield _Line("", "")
        lines = [_line(line[: _field_end(line)], line[_field_end(line) :]) for line in event.split("\n")]
        data = [line for line in lines if line.field.startswith("data")]
        # One document may be spread over an event's lines.
        if len(data) > 1 and (joined := _line("data: ", "\n".join(line.text for line in data))).document is not None:
            lines = [*(line for line in lines if not line.field.startswith("data")), joined]
        yield from lines


def _field_end(line: str) -> int:
    return found.end() if (found := _FIELD.match(line)) else 0


def _line(field: str, text: str) -> _Line:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text, strict=False, parse_constant=lambda _: None), dict):
            return _Line(field, text, document)
    return _Line(field, text)


def _written(line: _Line, veil: Veil, indent: int | None = None) -> str:
    if line.document is not None:
        document, separators = replace_fields(line.document, veil), None if indent else (",", ":")
        return line.field + json.dumps(document, ensure_ascii=False, indent=indent, separators=separators)
    is_known = line.text.strip() == "[DONE]" or (line.field.startswith("event") and line.text in CHOICES)
    # What cannot be read may hold anything, token ids too. Not even the lengths of its words stay.
    return line.field + (line.text if is_known else _UNREAD_WORD.sub(_UNREAD[: len(line.text)], line.text))


def _encoded(text: str) -> bytes:
    # Half a surrogate pair becomes the JSON escape that it came as.
    return text.encode(errors="backslashreplace")


def _replace_deltas(events: list[Json], veil: Veil) -> None:
    """Replace each streamed text as a whole, and cut it where it was cut."""
    texts: defaultdict[Hashable, list[tuple[Json, str]]] = defaultdict(list)
    call_ids: dict[str, str] = {}
    for event in events:
        for text, holder, key in _places(event, call_ids):
            if isinstance(holder.get(key), str) and holder[key]:
                texts[str(text), key].append((holder, key))
    for places in texts.values():
        pieces = [holder[key] for holder, key in places]
        if places[0][1] == "name" and len(set(pieces)) == 1:
            continue  # Some servers repeat the whole name in each delta.
        whole, start = veil.text("".join(pieces)), 0
        for (holder, key), piece in zip(places, pieces, strict=True):
            holder[key] = Replaced(whole[start : start + len(piece)])
            start += len(piece)


def _places(event: Json, call_ids: dict[str, str]) -> Iterator[tuple[object, Json, str]]:
    """Where an event may hold a piece: what tells its text from the others, its holder, and its key there."""
    yield (event.get("type"), event.get("output_index", event.get("item_id"))), event, "delta"
    for holder in (member(event, "content_block"), member(event, "delta")):
        yield from ((event.get("index"), holder, key) for key in _PIECES)
    # Ollama's own stream has no choices.
    for choice in objects(event.get("choices")) or [{"delta": member(event, "message")}]:
        index, delta = choice.get("index") or 0, member(choice, "delta")
        yield index, choice, "text"
        for holder in (delta, *objects(delta.get("reasoning_details")), *objects(delta.get("content"))):
            yield from (((index, holder.get("type")), holder, key) for key in _PIECES)
        for call in objects(delta.get("tool_calls")) or [{"function": member(delta, "function_call")}]:
            function, place = member(call, "function") or member(call, "custom"), str((index, call.get("index")))
            if call.get("id") and function.get("name"):
                call_ids[place] = str(call["id"])
            yield from (((place, call_ids.get(place)), function, key) for key in ("name", "arguments", "input"))
