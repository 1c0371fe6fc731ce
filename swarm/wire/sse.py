"""Server-sent events, framed as the HTML standard says."""

import re

DONE = b"[DONE]"

_EVENT_END = re.compile(rb"\n\n|\r\r|\n\r\n?|\r\n\r")
_USUAL_EVENT_END = re.compile(rb"\n\n")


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
        if not self.pending and chunk.find(b"\n\n") == len(chunk) - 2 >= 0 and b"\r" not in chunk:
            return [chunk]
        search_from = max(0, len(self.pending) - 2)
        self.pending += chunk
        events, start = [], 0
        event_end = _EVENT_END if self.pending.find(b"\r", search_from) >= 0 else _USUAL_EVENT_END
        for match in event_end.finditer(self.pending, search_from):
            events.append(bytes(self.pending[start : match.end()]))
            start = match.end()
        if start:
            self.pending = self.pending[start:]
        return events
