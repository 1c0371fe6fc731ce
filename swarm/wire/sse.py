"""Server-sent events, framed as the HTML standard says."""

import re
from itertools import pairwise

DONE = b"[DONE]"

_EVENT_END = re.compile(rb"\n\n|\r\r|\n\r\n?|\r\n\r")


def payloads(stream: bytes) -> list[bytes]:
    """The data of each event in a whole stream.

    A last event without its blank line counts too: editors trim it from saved replies.
    """
    if b"\r" in stream:
        stream = stream.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # The usual stream is nothing but one-line events, and needs no loop in Python.
    if stream.startswith(b"data: ") and stream.endswith(b"\n\n"):
        found = stream[6:-2].split(b"\n\ndata: ")
        if stream.count(b"\n") == 2 * len(found):
            return found
    found = []
    for event in stream.split(b"\n\n"):
        if lines := [line[5:].removeprefix(b" ") for line in event.split(b"\n") if line[:5] in (b"data:", b"data")]:
            found.append(b"\n".join(lines))
    return found


def payload(event: bytes) -> bytes:
    """The data of one event."""
    head, _, data = event.partition(b"data: ")
    is_usual = not head or (head.startswith(b"event: ") and head.find(b"\n") == len(head) - 1)
    return data[:-2] if is_usual and data.find(b"\n") == len(data) - 2 else b"".join(payloads(event))


class EventSplitter:
    """Cuts a stream into whole events as it arrives. The events and `pending` always add up to what was fed."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes, each with its blank line."""
        if not self.pending and chunk.find(b"\n") == len(chunk) - 2 and chunk[-2:] == b"\n\n" and b"\r" not in chunk:
            return [chunk]
        search_from = max(0, len(self.pending) - 2)
        self.pending += chunk
        if self.pending.find(b"\r", search_from) >= 0:
            ends = [match.end() for match in _EVENT_END.finditer(self.pending, search_from)]
            events = [bytes(self.pending[start:end]) for start, end in pairwise([0, *ends])]
            del self.pending[: ends[-1] if ends else 0]
            return events
        if self.pending.find(b"\n\n", search_from) < 0:
            return []
        events, self.pending[:] = _usual_events(bytes(self.pending))
        return events


def _usual_events(data: bytes) -> tuple[list[bytes], bytes]:
    *events, rest = data.split(b"\n\n")
    return [event + b"\n\n" for event in events], rest
