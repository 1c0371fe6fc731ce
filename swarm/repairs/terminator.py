"""End Kimi K3's streamed content at its end-of-message marker.

An event that may hold the start of the marker is held back whole. If no marker follows, it goes out as it came.
"""

import re
from collections import Counter, deque
from dataclasses import dataclass

from swarm.wire.apis import AGENT_APIS, AgentApi
from swarm.wire.documents import Json, encode_event, parse_event

TERMINATOR = "<|close|>message<|sep|>"
# A slow tokenizer puts blanks beside special tokens.
_TERMINATOR_PATTERN = re.compile(r"<\|close\|>\s*message\s*<\|sep\|>")


@dataclass(eq=False)
class _Event:
    raw: bytes
    document: Json
    changed: bool = False


@dataclass
class _Piece:
    """A piece of text in an event: `holder[key]`."""

    event: _Event
    holder: Json
    key: str

    @property
    def text(self) -> str:
        return str(self.holder[self.key])

    def cut(self, length: int) -> None:
        self.event.changed |= length < len(self.text)
        self.holder[self.key] = self.text[:length]


class TerminatorFilter:
    """Takes a reply's events one at a time, and gives the bytes that can go to the client."""

    def __init__(self, counters: Counter[str], api: AgentApi | None = None) -> None:
        """Without `api`, the events of every API are understood."""
        self._apis = [api] if api else list(AGENT_APIS.values())
        self._counters = counters
        self._queue: deque[_Event] = deque()
        # Both are by choice. Only Chat Completions has several.
        self._undecided: dict[str, list[_Piece]] = {}
        self._ended: set[str] = set()

    async def feed(self, raw: bytes) -> bytes:
        if not (self._queue or self._ended or b"<" in raw or b"\\u003" in raw):
            return raw
        event = _Event(raw, parse_event(raw))
        self._queue.append(event)
        for api in self._apis:
            for choice, holder, key in api.streamed_text(event.document):
                self._add(choice, _Piece(event, holder, key))
            for choice in api.ended_text(event.document):
                self._undecided.pop(choice, None)
            for _, holder, key in api.repeated_text(event.document):
                if isinstance(holder.get(key), str) and (marker := _TERMINATOR_PATTERN.search(holder[key])):
                    _Piece(event, holder, key).cut(marker.start())
        return self._release()

    def flush(self) -> bytes:
        self._undecided.clear()
        return self._release()

    def _add(self, choice: str, piece: _Piece) -> None:
        if not isinstance(piece.holder.get(piece.key), str):
            return
        if choice in self._ended:
            piece.cut(0)
            return
        pieces = [*self._undecided.pop(choice, ()), piece]
        text = "".join(piece.text for piece in pieces)
        if marker := _TERMINATOR_PATTERN.search(text):
            self._ended.add(choice)
            self._counters["terminators_removed"] += 1
            room = marker.start()
            for held in pieces:
                held.cut(room)
                room -= len(held.text)
        elif (start := _start_of_partial_marker(text)) is not None:
            while len(pieces[0].text) <= start:
                start -= len(pieces.pop(0).text)
            self._undecided[choice] = pieces

    def _release(self) -> bytes:
        first_held = [pieces[0].event for pieces in self._undecided.values()]
        released = []
        while self._queue and self._queue[0] not in first_held:
            event = self._queue.popleft()
            released.append(encode_event(event.document) if event.changed else event.raw)
        return b"".join(released)


def _start_of_partial_marker(text: str) -> int | None:
    for start in (text.rfind("<|close|>"), text.rfind("<")):
        if start >= 0 and TERMINATOR.startswith("".join(text[start:].split())):
            return start
    return None
