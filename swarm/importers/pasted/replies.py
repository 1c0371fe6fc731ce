"""Decide which replies in a text can be judged. An excerpt or a damaged paste is no evidence of anything."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from swarm.errors import SwarmError
from swarm.importers.pasted.curl import CurlTransfer, split_transfers
from swarm.importers.pasted.elisions import has_shortened_call
from swarm.importers.pasted.literals import unquote_bodies
from swarm.importers.pasted.pieces import PastedPiece, PieceKind, pieces_of_json, read_pieces
from swarm.importers.pasted.streams import PastedStream, gather, is_blank, starts_late
from swarm.wire import Exchange, Reply, assemble, sse
from swarm.wire.apis import APIS, api_of_reply
from swarm.wire.documents import Json, encode, encode_event, objects, parse
from swarm.wire.events import decode_events

MAX_PASTE_BYTES = 16 * 2**20

_FENCE = re.compile(r"^[ \t>]*+(?:`{3,}+|~{3,}+)(?:[\w+-]*+[ \t]*+\r?$)?", re.MULTILINE)
_QUOTE = re.compile(r"^(?:[ \t]*+>)++", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*+m")
_NOT_SSE = re.compile(
    rb'^(?!data:|event:|id:|retry:|error:|:|\{"error"|[ \t]*+$|(?:d|da|dat|data|e|ev|eve|even|event)\Z)', re.MULTILINE
)
_FIRST_DATA = re.compile(rb"^(?:data|error):(.*)", re.MULTILINE)
_OLLAMA_LINES = re.compile(r'(?:\{"model":(?>.*?"done": ?false).*+\n){2,}+(?:\{.*)?')
_SERVER_REPORT = re.compile(
    rb'"(?:error|error_message|detail)"\s*:\s*[\[{"]|"(?:type|object|status|finish_reason)"\s*:\s*'
    rb'"(?:error|failed|response\.failed|abort|cancelled)"|^error:',
    re.MULTILINE,
)
_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)
_PARTIAL_EVIDENCE = ("usage", "token_ids")

_DAMAGED = "a reply is damaged, or breaks off where nothing shows that a connection did"
_ELIDED = "`...` stands for a part of a reply that the verdict depends on"
_NO_END = "a stream lacks its end, and nothing shows that its connection broke"
_GAP = "a stream lacks its start, or a part of its middle"
_NO_REASONING = "LangChain drops reasoning, so a blank message may be think-only or empty"
_NO_FINISH_REASON = "A reply came without its finish reason, so the token limit cannot be ruled out."
_TAKEN_AS_SAVED = "A stream counts as cut because its file ends early. If you copied only a part of it, give the whole."
_REASONING_LEFT_OUT = "A stream lacks a part of its reasoning. Its end is whole, and was judged."


@dataclass
class FoundReplies:
    """The replies in a text. Their exchanges have no request."""

    replies: list[tuple[Exchange, Reply]] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Why each of the others cannot be judged."""
    notes: list[str] = field(default_factory=list)


def find_replies(text: str, *, is_original: bool = False) -> FoundReplies:
    """`is_original` vouches that a program saved the text, so that damage in it came over the wire."""
    found, blocks = FoundReplies(), _FENCE.split(text)
    for block in blocks:
        for transfer in split_transfers(block):
            read_transfer(transfer, found, is_original=is_original, is_fenced=len(blocks) > 1)
    return found


def read_transfer(transfer: CurlTransfer, found: FoundReplies, *, is_original: bool, is_fenced: bool = False) -> None:
    """Add the replies in one body to `found`."""
    body, before = transfer.body.encode(errors="replace"), len(found.replies)
    if transfer.status and not 200 <= transfer.status < 300:
        found.replies.append(_assembled(body.strip(), transfer.status))
    elif not is_fenced and (saved := _as_saved(body, transfer, is_original=is_original)):
        found.replies.append(saved)
    else:
        fault = transfer.fault
        if not is_fenced and _OLLAMA_LINES.fullmatch(transfer.body) and not _is_shortened(body):
            fault = fault or "it ended unfinished"
        try:
            _read_paste(transfer, body, fault, found, is_original=is_original)
        except RecursionError:
            found.refusals.append("a value is nested too deeply")
    is_cut = any(reply.cut and not (reply.error or reply.finish_reason) for _, reply in found.replies[before:])
    if is_cut and not (is_original or transfer.fault):
        found.notes.append(_TAKEN_AS_SAVED)


def _assembled(body: bytes, status: int | None = 200, fault: str | None = None) -> tuple[Exchange, Reply]:
    exchange = Exchange(api=api_of_reply(body).name, request=b"", response=body, status=status, fault=fault)
    return exchange, assemble(exchange)


def _is_shortened(body: bytes) -> bool:
    return body.rstrip().endswith((b"...", "…".encode()))


def _as_saved(body: bytes, transfer: CurlTransfer, *, is_original: bool) -> tuple[Exchange, Reply] | None:
    """One stream, exactly as a server sends it. Only this can be `cut` without the client's word for it."""
    first = _FIRST_DATA.search(body)
    if not first or _NOT_SSE.search(body) or _is_shortened(body) or _holds_several(body):
        return None
    exchange, reply = _assembled(body, transfer.status or 200, transfer.fault)
    if is_original and not (reply.error and b"..." in body):
        return exchange, reply
    if not (any(api.signature and api.signature.search(body) for api in APIS.values()) or _is_reported(body)):
        return None
    has_answer = reply.text.strip() or any(call.name for call in reply.calls[:1])
    if starts_late(parse(first[1])) and (reply.cut or not has_answer):
        return None
    if reply.cut or reply.error:
        # A connection breaks only the last line.
        whole_lines = body[: body.rfind(b"\n") + 1] if reply.cut else body
        if decode_events(sse.payloads(whole_lines.lstrip()), _ANY_JSON)[1] or not (reply.cut or _is_reported(body)):
            return None
    return exchange, reply


def _holds_several(stream: bytes) -> bool:
    openings = sum(stream.count(b'"%s"' % name) for name in (b"response.created", b"message_start"))
    return openings > 1 or b"data:" in stream.partition(b"data: " + sse.DONE)[2]


def _is_reported(body: bytes) -> bool:
    return _SERVER_REPORT.search(body) is not None


def _read_paste(
    transfer: CurlTransfer, body: bytes, fault: str | None, found: FoundReplies, *, is_original: bool
) -> None:
    pieces = _pieces(transfer.body, body)
    # What is left of a damaged reply can look like a lone message.
    is_damaged = any(piece.kind is PieceKind.DAMAGE for piece in pieces)
    before = len(found.replies)
    parts = list(gather(pieces))
    if is_original and [piece.kind for piece in pieces] == [PieceKind.DAMAGE] and _breaks_off(body):
        fault = fault or "it ended unfinished"
    for part in parts:
        if isinstance(part, PastedStream):
            refusal = _add_stream(part, fault, found)
        elif part.kind is PieceKind.DAMAGE or (is_damaged and part.kind is PieceKind.FRAGMENT):
            refusal = None if fault else _DAMAGED
        elif part.kind is PieceKind.ELIDED:
            refusal = _ELIDED
        else:
            is_verbatim = len(pieces) == 1 and parse(body) == part.body
            refusal = _add(body if is_verbatim else encode(part.body), found, may_be_edited=not is_original)
        if refusal:
            found.refusals.append(refusal)
    if fault and len(found.replies) == before:
        has_begun = transfer.status or parts
        found.replies.append(_assembled(b"", 200 if has_begun else None, fault))


def _pieces(text: str, body: bytes) -> list[PastedPiece]:
    with suppress(ValueError, RecursionError):
        if not isinstance(document := msgspec.json.decode(body), str):
            return pieces_of_json(document)
    if len(body) > MAX_PASTE_BYTES:
        raise SwarmError(
            f"it is over the limit of {MAX_PASTE_BYTES >> 20} MB for anything but one reply as the server sent it"
        )
    return list(read_pieces(unquote_bodies(_QUOTE.sub("", _COLOUR.sub("", text)))))


def _breaks_off(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error) and not _is_shortened(body)
    return False


def _add_stream(stream: PastedStream, fault: str | None, found: FoundReplies) -> str | None:
    """Returns why the stream cannot be judged, if it cannot."""
    events = stream.events
    if len(events) == 1 and stream.finished and isinstance(final := events[0].get("response"), dict):
        return _add(encode({"object": "response"} | final), found)
    if stream.of_deltas and not stream.finished:
        # Servers send the finish reason with a blank delta.
        if len(events) < 2 or not is_blank(events[-1]["choices"][0]["delta"]):
            return _NO_END
        events = [*events, {"choices": [{"finish_reason": "unknown"}]}]
    elif not stream.finished:
        if fault:
            found.replies.append(_assembled(b"".join(map(encode_event, events)), fault=fault))
        return None if fault else _NO_END
    if stream.resumes_at is not None:
        if not stream.lacks_only_reasoning:
            return _GAP
        events = list(map(_without_counts, events))
    exchange, reply = _assembled(b"".join(map(encode_event, events)))
    if stream.drops_reasoning and not (reply.text.strip() or reply.calls or reply.reasoning or reply.truncated):
        return _NO_REASONING
    if stream.of_deltas and not stream.finished:
        reply.finish_reason = None
    refusal = _keep(exchange, reply, found)
    if not refusal and stream.resumes_at is not None:
        found.notes.append(_REASONING_LEFT_OUT)
    return refusal


def _without_counts(event: Json) -> Json:
    """What was billed and generated cannot be held against a part of what arrived."""
    kept: dict[str, Any] = {key: value for key, value in event.items() if key not in _PARTIAL_EVIDENCE}
    return kept | ({"choices": list(map(_without_counts, objects(event["choices"])))} if "choices" in event else {})


def _add(body: bytes, found: FoundReplies, *, may_be_edited: bool = True) -> str | None:
    return _keep(*_assembled(body), found, may_be_edited=may_be_edited)


def _keep(exchange: Exchange, reply: Reply, found: FoundReplies, *, may_be_edited: bool = True) -> str | None:
    if (reply.cut or reply.error) and not _is_reported(exchange.response):
        return _DAMAGED
    if may_be_edited and has_shortened_call(reply):
        return _ELIDED
    if not (reply.finish_reason or reply.error or reply.cut):
        found.notes.append(_NO_FINISH_REASON)
    found.replies.append((exchange, reply))
    return None
