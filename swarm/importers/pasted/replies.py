"""Decide which replies in a text can be judged, and say what an excerpt cannot show."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from swarm.diagnose import judge
from swarm.errors import SwarmError
from swarm.importers.pasted.curl import CurlTransfer, split_transfers
from swarm.importers.pasted.elisions import fill_in_calls
from swarm.importers.pasted.literals import unquote_bodies
from swarm.importers.pasted.pieces import PastedPiece, PieceKind, pieces_in, read_pieces
from swarm.importers.pasted.streams import PastedStream, delta_of, gather, is_blank, starts_late
from swarm.wire import Exchange, Reply, assemble, sse
from swarm.wire.apis import APIS, api_of_reply
from swarm.wire.documents import encode, encode_event, member, parse
from swarm.wire.events import decode_events
from swarm.wire.reply import ABORTED, ShapeFault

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
_WEB_PAGE = re.compile(rb"\s*+<(?:!doctype|html|head|body)", re.IGNORECASE)
_FAULTS_OF_A_GAP = (ShapeFault.INDEX_GAP, ShapeFault.NOT_OPENED, ShapeFault.NOT_CLOSED)

_DAMAGED = "a reply is damaged, or breaks off where nothing shows that a connection did"
_ELIDED = "`...` stands for a part of a reply that the verdict depends on"
_NO_END = "a stream lacks its end, with no fault in the part that is shown and no sign that its connection broke"
_GAP = "a stream lacks its start, or a part of its middle"
_NO_REASONING = "LangChain drops reasoning, so a blank message may be think-only or empty"
_NO_FINISH_REASON = "A reply came without its finish reason, so the token limit cannot be ruled out."
_TAKEN_AS_SAVED = "A stream counts as cut because its file ends early. If you copied only a part of it, give the whole."
_REASONING_LEFT_OUT = "A stream lacks a part of its reasoning. Its end is whole, and was judged."
_TAKEN_FOR_REASONING = (
    "A stream lacks the part between its reasoning and its end. The verdict takes that part for more reasoning, "
    "and is wrong if it held text or a call."
)
_PART_LEFT_OUT = "A stream lacks its start or a part of its middle, so it cannot show a fault there."
_END_LEFT_OUT = "A stream lacks its end. It shows a fault, but cannot show how the reply ended."
_ONLY_THE_FINAL = "A stream was judged by its final response alone, which cannot show a fault in its deltas."
_MEMBERS_LEFT_OUT = "A message lacks some of its fields. The verdict is that of the fields that are shown."
_CALL_LEFT_OUT = "A call is not shown whole, so it cannot show whether its arguments were valid."


@dataclass
class FoundReplies:
    """The replies in a text. Their exchanges have no request."""

    is_original: bool = False
    """A program saved the text, so damage in it came over the wire."""
    replies: list[tuple[Exchange, Reply]] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Why each of the others cannot be judged."""
    gaps: list[str] = field(default_factory=list)
    """What the replies that are not shown whole cannot show."""
    notes: list[str] = field(default_factory=list)


def find_replies(text: str, *, is_original: bool = False) -> FoundReplies:
    found, blocks = FoundReplies(is_original), _FENCE.split(text)
    for block in blocks:
        for transfer in split_transfers(block):
            read_transfer(transfer, found, is_fenced=len(blocks) > 1)
    return found


def read_transfer(transfer: CurlTransfer, found: FoundReplies, *, is_fenced: bool = False) -> None:
    """Add the replies in one body to `found`."""
    body, before = transfer.body.encode(errors="replace"), len(found.replies)
    is_page = (transfer.status or found.is_original) and _WEB_PAGE.match(body)
    if is_page or (transfer.status and not 200 <= transfer.status < 300):
        found.replies.append(_assembled(body.strip(), transfer.status or 200))
    elif not is_fenced and (saved := _as_saved(body, transfer, is_original=found.is_original)):
        found.replies.append(saved)
    else:
        fault = transfer.fault
        if not is_fenced and _OLLAMA_LINES.fullmatch(transfer.body) and not _is_shortened(body):
            fault = fault or "it ended unfinished"
        try:
            _read_paste(transfer, body, fault, found)
        except RecursionError:
            found.refusals.append("a value is nested too deeply")
    is_cut = any(reply.cut and not (reply.error or reply.finish_reason) for _, reply in found.replies[before:])
    if is_cut and not (found.is_original or transfer.fault):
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
    return (exchange, reply) if _looks_unedited(body, first[1], reply) else None


def _looks_unedited(body: bytes, first_event: bytes, reply: Reply) -> bool:
    if not (any(api.signature and api.signature.search(body) for api in APIS.values()) or _is_reported(body)):
        return False
    has_answer = reply.text.strip() or any(call.name for call in reply.calls[:1])
    if starts_late(parse(first_event)) and (reply.cut or not has_answer):
        return False
    if not (reply.cut or reply.error):
        return True
    # A connection breaks only the last line.
    whole_lines = body[: body.rfind(b"\n") + 1] if reply.cut else body
    _, unreadable = decode_events(sse.payloads(whole_lines.lstrip()), _ANY_JSON)
    return not unreadable and bool(reply.cut or _is_reported(body))


def _holds_several(stream: bytes) -> bool:
    openings = sum(stream.count(b'"%s"' % name) for name in (b"response.created", b"message_start"))
    return openings > 1 or b"data:" in stream.partition(b"data: " + sse.DONE)[2]


def _is_reported(body: bytes) -> bool:
    return _SERVER_REPORT.search(body) is not None


def _read_paste(transfer: CurlTransfer, body: bytes, fault: str | None, found: FoundReplies) -> None:
    pieces = _pieces(transfer.body, body)
    if found.is_original and pieces:
        if parse(body).get("type") == "message":
            pieces = [PastedPiece(PieceKind.REPLY, parse(body))]  # Even a blank one is not the start of a stream.
        elif _breaks_off(body):
            pieces, fault = [PastedPiece(PieceKind.DAMAGE)], fault or "it ended unfinished"
    # What is left of a damaged reply can look like a lone message.
    is_damaged = any(piece.kind is PieceKind.DAMAGE for piece in pieces)
    unreadable = (PieceKind.DAMAGE, PieceKind.FRAGMENT) if is_damaged else ()
    before = len(found.replies)
    parts = gather(pieces)
    for part in parts:
        if isinstance(part, PastedStream):
            refusal = _add_stream(part, fault, found)
        elif part.kind in unreadable:
            refusal = None if fault else _DAMAGED
        elif part.kind is PieceKind.ELIDED:
            refusal = _ELIDED
        elif len(pieces) == 1 and parse(body) == part.body:
            refusal = _keep(*_assembled(body), found)
        else:
            refusal = _add_unary(part, found)
        if refusal:
            found.refusals.append(refusal)
    if fault and len(found.replies) == before:
        has_begun = transfer.status or parts
        found.replies.append(_assembled(b"", 200 if has_begun else None, fault))


def _pieces(text: str, body: bytes) -> list[PastedPiece]:
    with suppress(ValueError, RecursionError):
        if not isinstance(document := msgspec.json.decode(body), str):
            return list(pieces_in(document, is_json=True))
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
    events, has_gap = stream.events, stream.has_gap
    if stream.finished and (has_gap or len(events) == 1) and (final := member(events[-1], "response")):
        return _keep(*_assembled(encode({"object": "response"} | final)), found, _ONLY_THE_FINAL)
    is_whole = stream.has_done and not has_gap and delta_of(events[0]).get("role") == "assistant"
    if not (stream.finished or stream.of_deltas) and (fault or is_whole):
        found.replies.append(_assembled(b"".join(map(encode_event, events)), fault=fault))
        return None
    if has_gap and stream.finished and len(events) == 1 and is_blank(delta_of(events[0])):
        return _GAP
    return _add_excerpt(stream, *_as_shown(stream), found)


def _as_shown(stream: PastedStream) -> tuple[Exchange, Reply]:
    """The reply, less the faults that come only from what the paste leaves out."""
    shown = stream.with_whole_calls() if stream.has_gap else stream.events
    exchange, reply = _assembled(b"".join(map(encode_event, shown)))
    if not stream.finished:
        reply.cut = None
    if stream.has_gap or not stream.has_end:
        fill_in_calls(reply, has_gap=stream.has_gap, has_gap_in_calls=stream.has_gap_in_calls or not stream.has_end)
        reply.shape_faults = [fault for fault in reply.shape_faults if fault not in _FAULTS_OF_A_GAP]
    _excuse_trimmed_calls(reply, is_certain=stream.is_langchain or stream.is_ollama)
    return exchange, reply


def _add_excerpt(stream: PastedStream, exchange: Exchange, reply: Reply, found: FoundReplies) -> str | None:
    if not stream.has_end:
        is_shown = not reply.error and judge(reply).symptom in ("leaked_marker", "malformed_reply")
        return _keep(exchange, reply, found, _END_LEFT_OUT) if is_shown else _NO_END
    if reply.has_answer or reply.truncated or reply.error:
        return _keep(exchange, reply, found, _PART_LEFT_OUT if stream.has_gap else None)
    if not stream.has_gap:
        return _NO_REASONING if stream.is_langchain and not reply.reasoning else _keep(exchange, reply, found)
    if stream.lacks_only_reasoning:
        return _keep(exchange, reply, found, _REASONING_LEFT_OUT)
    return _keep(exchange, reply, found, _TAKEN_FOR_REASONING) if reply.reasoning and not stream.has_damage else _GAP


def _add_unary(piece: PastedPiece, found: FoundReplies) -> str | None:
    exchange, reply = _assembled(encode(piece.body))
    _excuse_trimmed_calls(reply, is_certain=False)
    if not piece.is_abridged:
        return _keep(exchange, reply, found)
    fill_in_calls(reply, has_gap=True, has_gap_in_calls=False)
    is_shown = reply.finish_reason or reply.has_answer or b'"tool_calls"' in exchange.response
    return _keep(exchange, reply, found, _MEMBERS_LEFT_OUT) if is_shown else _ELIDED


def _excuse_trimmed_calls(reply: Reply, *, is_certain: bool) -> None:
    """In a bare message, a call without a type was trimmed if it lacks its id too, and may else be Ollama's."""
    faults = set() if reply.finish_reason else set(reply.shape_faults)
    if is_certain or (ShapeFault.NO_TYPE in faults and faults & {ShapeFault.NO_ID, ShapeFault.ARGUMENTS_NOT_A_STRING}):
        reply.shape_faults = []


def _keep(exchange: Exchange, reply: Reply, found: FoundReplies, gap: str | None = None) -> str | None:
    """`gap` says what a reply that is not shown whole cannot show."""
    was_aborted = reply.cut == ABORTED and (found.is_original or reply.model)
    is_reported = (reply.error or reply.finish_reason) and _is_reported(exchange.response)
    if (reply.cut or reply.error) and not (was_aborted or is_reported):
        return _DAMAGED
    if not found.is_original and fill_in_calls(reply, has_gap=False, has_gap_in_calls=False):
        found.gaps.append(_CALL_LEFT_OUT)
    if gap:
        found.gaps.append(gap)
    elif not (reply.finish_reason or reply.error or reply.cut):
        found.notes.append(_NO_FINISH_REASON)
    found.replies.append((exchange, reply))
    return None
