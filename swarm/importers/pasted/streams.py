"""Gather pasted events into streams, and tell a whole stream from an excerpt."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from swarm.importers.pasted.pieces import PastedPiece, PieceKind
from swarm.wire.documents import Json, member, objects

_GAPS = (PieceKind.PROSE, PieceKind.DOTS, PieceKind.DAMAGE, PieceKind.ELIDED)
_LOSSES, _UNREAD = _GAPS[1:], _GAPS[2:]
_REASONING = ("reasoning", "reasoning_content", "thinking", "reasoning_details")
_ANSWER = ("content", "tool_calls", "function_call", "refusal")
_FIRST_EVENTS = ("response.created", "message_start")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "message_delta")


@dataclass
class PastedStream:
    events: list[Json] = field(default_factory=list)
    finished: bool = False
    resumes_at: int | None = None
    """The place of the first event after the last gap."""
    has_damage: bool = False
    """A gap holds an event that cannot be read, and not only what the author chose to leave out."""
    has_done: bool = False
    """`[DONE]` follows its last event directly."""
    is_langchain: bool = False
    is_ollama: bool = False
    of_deltas: bool = False
    """Its events were made from bare deltas, which never hold a finish reason."""

    def add(self, event: Json, *, after_gap: bool) -> None:
        if not self.finished and (after_gap or self._skips_to(event)):
            self.resumes_at = len(self.events)
        self.events.append(event)
        self.finished |= _is_last(event)

    def _skips_to(self, event: Json) -> bool:
        if not self.events:
            return starts_late(event)
        numbers = [each.get("sequence_number") for each in (self.events[-1], event)]
        return isinstance(numbers[0], int) and isinstance(numbers[1], int) and numbers[1] > numbers[0] + 1

    @property
    def has_gap(self) -> bool:
        return self.resumes_at is not None

    @property
    def has_end(self) -> bool:
        """Among bare deltas a blank one stands for the end, since servers send the finish reason with such a one."""
        return self.finished or (self.of_deltas and len(self.events) > 1 and is_blank(delta_of(self.events[-1])))

    @property
    def lacks_only_reasoning(self) -> bool:
        """Reasoning comes before text and calls, so a gap that more of it follows can have held neither."""
        following = (delta_of(event) for event in self.events[self.resumes_at :])
        first = next((delta for delta in following if not is_blank(delta)), {})
        before = map(delta_of, self.events[: self.resumes_at])
        return _has(first, _REASONING) and not any(_has(delta, _ANSWER) for delta in (first, *before))

    @property
    def has_gap_in_calls(self) -> bool:
        resumed = self.events[self.resumes_at or 0 :]
        first_part = next((part for event in resumed for part in _parts_of_calls(event)), (0, True))
        has_begun = any(map(_parts_of_calls, self.events[: self.resumes_at or 0]))
        return self.has_gap and (has_begun or not first_part[1])

    def with_whole_calls(self) -> Iterator[Json]:
        """The events, less what was billed and generated, and less the deltas of calls whose start is not shown."""
        opened: set[object] = set()
        for event in self.events:
            parts = _parts_of_calls(event)
            opened.update(index for index, opens in parts if opens)
            if all(index in opened for index, _ in parts):
                yield _without_counts(event)
            elif _is_last(event):
                yield {
                    "choices": [{"finish_reason": each.get("finish_reason")} for each in objects(event.get("choices"))]
                }


def _parts_of_calls(event: Json) -> list[tuple[object, bool]]:
    """For each call that an event adds to: its index, and whether the event opens it."""
    opens_block = str(member(event, "content_block").get("type")).endswith("tool_use")
    if opens_block or "partial_json" in member(event, "delta"):
        return [(str(event.get("index")), opens_block)]
    calls = objects(delta_of(event).get("tool_calls"))
    return [(str(call.get("index")), bool(member(call, "function").get("name"))) for call in calls]


def _without_counts(event: Json) -> Json:
    kept = {key: value for key, value in event.items() if key not in ("usage", "token_ids")}
    return kept | ({"choices": list(map(_without_counts, objects(event["choices"])))} if "choices" in event else {})


def starts_late(first: Json) -> bool:
    """Whether a stream's first event shows that others came before it."""
    if first.get("object") == "chat.completion.chunk":
        return not delta_of(first).get("role") and (bool(first.get("choices")) or bool(first.get("usage")))
    if any("delta" in choice for choice in objects(first.get("choices"))[:1]):
        # Not every gateway sends the role, but no stream begins with nothing, or in the middle of a call.
        names = [member(call, "function").get("name") for call in objects(delta_of(first).get("tool_calls"))]
        return not (_has(delta_of(first), ("role", "content", *_REASONING)) or any(names))
    kind = str(first.get("type"))
    is_numbered = "sequence_number" in first and kind.startswith("response.")
    return kind not in _FIRST_EVENTS and (is_numbered or kind.startswith(("content_block_", "message_")))


def is_blank(delta: Json) -> bool:
    return not _has(delta, _REASONING + _ANSWER)


def gather(pieces: list[PastedPiece]) -> list[PastedStream | PastedPiece]:
    """The streams, and the pieces that belong to none, in the order in which they begin."""
    found: list[PastedStream | PastedPiece] = []
    ids = [piece.body.get("id") for piece in pieces if piece.kind is PieceKind.EVENT]
    # A log interleaves the streams of several requests. But some gateways give each chunk an id of its own.
    by_id = not 2 < len(ids) == len(set(map(str, ids)))
    streams: dict[str, tuple[PastedStream, int]] = {}
    last, gaps, after_loss = None, 0, False
    for piece in _with_bare_told_apart(pieces):
        if piece.kind in (PieceKind.EVENT, PieceKind.DELTA):
            key, event = _keyed_event(piece, by_id=by_id)
            stream, gaps_before = streams.get(key, (None, 0))
            if stream is None or _begins_another(event, stream):
                found.append(stream := _begun(piece, event, after_loss=after_loss))
            else:
                stream.add(event, after_gap=gaps > gaps_before)
            last, streams[key], after_loss = stream, (stream, gaps), False
        elif piece.kind is PieceKind.ERROR and last and not last.finished:
            last.add(piece.body, after_gap=False)
            last.finished = True
        elif piece.kind in _GAPS:
            gaps += 1
            after_loss |= piece.kind in _LOSSES
            if piece.kind in _UNREAD and last and not last.finished:
                last.has_damage = True
            elif piece.kind in _UNREAD:
                found.append(piece)
        else:
            if piece.kind is not PieceKind.DONE:
                found.append(piece)
            elif last and (last_id := str(last.events[0].get("id") or "")) in streams:
                last.has_done = streams.pop(last_id)[1] == gaps
            last, after_loss = None, False
    return found


def _keyed_event(piece: PastedPiece, *, by_id: bool) -> tuple[str, Json]:
    """What tells its stream from the others, and its event."""
    if piece.kind is PieceKind.DELTA:
        return "deltas", {"object": "chat.completion.chunk", "choices": [{"delta": piece.body}]}
    return str(piece.body.get("id") or "") if by_id else "", piece.body


def _begun(piece: PastedPiece, event: Json, *, after_loss: bool) -> PastedStream:
    is_delta = piece.kind is PieceKind.DELTA
    stream = PastedStream(is_langchain=piece.is_langchain, is_ollama=piece.is_ollama, of_deltas=is_delta)
    surely_opens = _is_opening(event) and not (piece.is_ollama or is_delta)
    stream.add(event, after_gap=after_loss and not surely_opens)
    return stream


def _with_bare_told_apart(pieces: list[PastedPiece]) -> Iterator[PastedPiece]:
    """One bare object with a role is a message. Several with no prose between them are a stream's deltas."""
    kinds = [PieceKind.PROSE, *(piece.kind for piece in pieces), PieceKind.PROSE]
    several = kinds.count(PieceKind.BARE) > 1
    for before, piece, after in zip(kinds, pieces, kinds[2:], strict=False):
        if piece.kind is not PieceKind.BARE:
            yield piece
        elif {before, after} & {PieceKind.BARE, PieceKind.DELTA} or (
            PieceKind.DOTS in (before, after) and (is_blank(piece.body) or several)
        ):
            yield piece._replace(kind=PieceKind.DELTA)
        elif piece.body.get("role") or ("role" not in piece.body and {"content", "tool_calls"} <= piece.body.keys()):
            yield piece._replace(kind=PieceKind.FRAGMENT, body={"choices": [{"message": piece.body}]})
        else:
            yield piece._replace(kind=PieceKind.DELTA) if piece.body else PastedPiece(PieceKind.PROSE)


def _begins_another(event: Json, stream: PastedStream) -> bool:
    if event.get("type") in _FIRST_EVENTS:
        return True
    if stream.of_deltas:
        last = delta_of(stream.events[-1])
        return _is_opening(event) and not last.get("role") and is_blank(last)
    # A chunk that only reports usage may repeat the role.
    return stream.finished and bool(delta_of(event).get("role")) and not (event.get("id") and event.get("usage"))


def _is_opening(event: Json) -> bool:
    delta = delta_of(event)
    return event.get("type") in _FIRST_EVENTS or (bool(delta.get("role")) and is_blank(delta) and not _is_last(event))


def _is_last(event: Json) -> bool:
    return event.get("type") in _LAST_EVENTS or any(each.get("finish_reason") for each in objects(event.get("choices")))


def delta_of(event: Json) -> Json:
    return member(next(iter(objects(event.get("choices"))), None), "delta")


def _has(delta: Json, keys: tuple[str, ...]) -> bool:
    return any(delta.get(key) for key in keys)
