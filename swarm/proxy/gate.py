"""Let a streamed reply through as it comes, but for what a repair may still change.

A healthy reply keeps its bytes: events are only held and released. Once a repair steps in, a writer goes on.
"""

import time
from collections import deque
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from swarm.repairs.ask_again import is_bound_to_fail
from swarm.repairs.flow import Flow, Try
from swarm.repairs.ladder import steps_of
from swarm.repairs.screen import Screen, Words
from swarm.wire import Exchange, Reply, assemble
from swarm.wire.apis.writing import Channel, EventParts, StreamWriter
from swarm.wire.documents import Json, encode_event, parse_event
from swarm.wire.reply import ShapeFault

# A server that has sent its last event closes the reply at once, and the connection can then be used again.
_SECONDS_AFTER_THE_LAST_EVENT = 0.25


class ClientStream:
    """What one client has been sent, over all the tries."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.events: list[bytes] = []
        """Those that went out as they came, until there is a writer."""
        self.writer: StreamWriter | None = None
        self.text = ""
        """That of earlier tries."""

    def take_over(self) -> StreamWriter:
        if self.writer is None:
            self.writer = self.flow.api.writer()
            for event in filter(None, map(parse_event, self.events)):
                self.writer.note(event)
        return self.writer

    def sign_of_life(self) -> bytes:
        events = self.take_over().sign_of_life() if self.events or self.writer else []
        return b": waiting for the whole reply\n\n" + _encoded(events)


class _Held(msgspec.Struct, gc=False):
    event: bytes
    parts: EventParts
    since: float


class Gate:
    """Takes the events of one try, and gives the bytes that may go to the client."""

    def __init__(self, stream: ClientStream) -> None:
        self._stream, self._flow = stream, stream.flow
        self._read = stream.flow.api.read_event
        self.screen = Screen(stream.flow)
        self._held = deque[_Held]()
        self._holds_calls = any(repair.holds_calls for repair in steps_of(stream.flow))
        self.passed_calls = False
        self._is_further_try = bool(stream.events or stream.writer)
        self._is_passing = not self._is_further_try
        """Nothing is held or rewritten just now."""
        self._ends_at: float | None = None
        self._next_release = 0.0
        self.usual: str | None = None
        """The kind of event that needs no look just now: words pass, and a call waits. Give these to `note_usual`."""
        self.due: float | None = None
        """When `on_time` must be called, by the monotonic clock."""
        if self._is_further_try:
            stream.take_over().begin_reply()

    @property
    def is_over(self) -> bool:
        """The reply has ended, though its connection stays open."""
        return self._ends_at is not None and time.monotonic() >= self._ends_at

    def feed(self, events: list[bytes], *, is_torn: bool = False) -> bytes:
        """An event that `is_torn` lacks its end, so nothing can follow it in the client's stream."""
        if is_torn:
            return self._hold([(event, replace(self._read(event), kind="ending")) for event in events])
        read = list(map(self._read, events))
        if self._is_passing and read:
            parts = read[0] if len(read) == 1 else _together(read)
            if parts.kind == "plain" and self.screen.pass_if_plain(parts.reasoning, parts.text):
                self._stream.events += events
                self._set_usual(parts)
                return b"".join(events)
        return self._hold(zip(events, read, strict=True))

    def note_usual(self, events: list[bytes]) -> None:
        if self.usual == "call":
            parts, now = EventParts("call"), time.monotonic()
            self._held.extend([_Held(event, parts, now) for event in events])
        else:
            parts = _together(list(map(self._read, events)))
            self.screen.note_passed(parts.reasoning, parts.text)
            self._stream.events += events

    def _set_usual(self, last: EventParts) -> None:
        if self._is_passing and last.text:
            self.usual = "text" if self.screen.text.is_begun else None
        elif self._is_passing:
            self.usual = "reasoning" if last.reasoning and self.screen.reasoning.is_begun else None
        else:
            self.usual = "call" if last.kind == "call" and self._holds_calls and not self._ends_at else None

    def on_time(self) -> bytes:
        """Release what has waited long enough."""
        released, self.usual = self._release_old(), None
        self._set_due()
        return released

    def _set_due(self) -> None:
        self.due = self._ends_at
        if self._held and self._held[0].parts.kind not in ("ending", "last"):
            release = max(self._next_release, self._held[0].since + self._flow.settings.hold_seconds)
            self.due = min(release, self._ends_at or release)

    def _release_old(self) -> bytes:
        now, settings = time.monotonic(), self._flow.settings
        old = [held for held in self._held if held.since + settings.hold_seconds <= now]
        while old and old[-1].parts.kind in ("ending", "last"):
            old.pop()
        if self._holds_calls and any(held.parts.has_call for held in old):
            calls = self._calls_so_far()
            if is_bound_to_fail(self._flow, calls, is_further_try=self._is_further_try):
                self._next_release = now + settings.hold_seconds
                return self._stream.sign_of_life()
            if set(calls.shape_faults) - {ShapeFault.NOT_CLOSED} and "shape" in self._flow.steps:
                self._stream.take_over()
            self._holds_calls = False
        if self.screen.moved_words:
            return self._release_words(len(self.screen.reasoning.held), self.screen.length_of_answer(), all_events=True)
        return b"".join(self._release_first() for _ in old) + self._release()

    def flush(self) -> bytes:
        """All that is held, as the server sent it."""
        events = [held.event for held in self._held]
        self._held.clear()
        return b"".join(events)

    def finish(self, delivered: Try, extra_tokens: int, comment: bytes) -> bytes:
        """The rest of the stream, with the try's answer. `extra_tokens` are those of the other tries."""
        api, answer = self._flow.api, delivered.answer
        is_failure = answer.error is not None or answer.cut is not None
        if not (self._stream.writer or delivered.is_mended or (extra_tokens and not is_failure)):
            return comment + self.flush()
        writer, unsent = self._stream.take_over(), [parse_event(held.event) for held in self._held]
        if is_failure:
            return comment + b"".join(held.event for held in self._held if held.parts.kind in ("ending", "last"))
        events = writer.forward(_opening(unsent[0])) if unsent and not self._stream.events else []
        events += self._last_words(writer, answer) + self._last_calls(writer, delivered, unsent)
        ending = writer.end(answer, unsent)
        for event in ending:
            api.add_usage(event, extra_tokens)
        return _encoded(events) + comment + _encoded(ending) + api.last_line

    def _last_words(self, writer: StreamWriter, answer: Reply) -> list[Json]:
        reasoning, text = self.screen.reasoning.rest_of(answer.reasoning), self.screen.text.rest_of(answer.text)
        if not self.screen.text.is_begun:
            # The client may have a preamble from an earlier try.
            is_needless = self._stream.text and (answer.calls or text.strip() in self._stream.text)
            text = "" if is_needless or not text.strip() else f"\n\n{text.lstrip()}" if self._stream.text else text
        thought = writer.say("reasoning", reasoning) if reasoning.strip() else []
        return thought + (writer.say("text", text) if text else [])

    def _last_calls(self, writer: StreamWriter, delivered: Try, unsent: list[Json]) -> list[Json]:
        api, calls, events = self._flow.api, delivered.answer.calls, []
        if self.passed_calls:
            calls = calls[len(delivered.attempt.reply.calls) :]
            events = [event for each in unsent if api.parts_of(each).has_call for event in writer.forward(each)]
        originals = api.calls_as_written(unsent)
        return events + [event for call in calls for event in writer.call(call, originals.get(call.id, {}))]

    def _hold(self, events: Iterable[tuple[bytes, EventParts]]) -> bytes:
        now, parts = time.monotonic(), EventParts()
        for event, parts in events:
            self._held.append(_Held(event, parts, now))
            if parts.reasoning or parts.text:
                self.screen.add(parts.reasoning, parts.text)
            if parts.kind == "last":
                self._ends_at = now + _SECONDS_AFTER_THE_LAST_EVENT
            elif parts.kind == "ending" or self._ends_at:
                self._ends_at = now + self._flow.settings.hold_seconds
        if self.screen.moved_words:
            self._stream.take_over()
        self._is_passing = False
        released = b"" if self._is_blocked() else self._release()
        self._set_usual(parts)
        self._set_due()
        return released

    def _is_blocked(self) -> bool:
        """Whether the first event that is held must wait, whatever its words."""
        kind = self._held[0].parts.kind if self._held else "last"
        return kind in ("ending", "last") or (kind == "call" and self._holds_calls)

    def _release(self) -> bytes:
        """Events go whole and in order. One that opens a block waits for the block's first words."""
        reasoning, text = self.screen.safe_lengths()
        if self._stream.text and not self.screen.text.is_begun:
            text = 0
        if self.screen.moved_words:
            return self._release_words(reasoning, text)
        count = 0
        for position, parts in enumerate((held.parts for held in self._held), 1):
            reasoning, text = reasoning - len(parts.reasoning), text - len(parts.text)
            is_kept = parts.kind in ("ending", "last") or (parts.kind == "call" and self._holds_calls)
            if is_kept or reasoning < 0 or text < 0:
                break
            count = count if parts.kind == "opening" else position
        released = b"".join([self._release_first() for _ in range(count)])
        self._is_passing = not (self._held or self._stream.writer or self._ends_at)
        return released

    def _release_first(self) -> bytes:
        first = self._held.popleft()
        event, parts = first.event, first.parts
        self.passed_calls |= parts.has_call
        is_second_text = parts.text.strip() and self._stream.text and not self.screen.text.is_begun
        self.screen.reasoning.take(len(parts.reasoning))
        self.screen.text.take(len(parts.text))
        if not (writer := self._stream.writer):
            self._stream.events.append(event)
            return event
        return _encoded([*(writer.say("text", "\n\n") if is_second_text else []), *writer.forward(parse_event(event))])

    def _release_words(self, reasoning: int, text: int, *, all_events: bool = False) -> bytes:
        """The server's events no longer match the channels, so the words are written anew."""
        writer, screen = self._stream.take_over(), self.screen
        events = []
        while self._held and self._held[0].parts.kind in ("plain", "opening"):
            is_whole = reasoning == len(screen.reasoning.held) and text == len(screen.text.held)
            if len(self._held) == 1 and not (is_whole or all_events):
                break  # It keeps the time since which words have waited.
            if (first := self._held.popleft()).parts == EventParts() and not self._stream.events:
                events += writer.forward(_opening(parse_event(first.event)))
        events += _said(writer, "reasoning", screen.reasoning, reasoning) + _said(writer, "text", screen.text, text)
        released = _encoded(events)
        while self._held and self._held[0].parts.kind == "call" and not self._holds_calls:
            released += self._release_first()
        return released

    def _calls_so_far(self) -> Reply:
        events = b"".join(held.event for held in self._held)
        return assemble(Exchange(api=self._flow.api.name, request=b"", response=events, status=200))


def _together(read: list[EventParts]) -> EventParts:
    kind = next((parts for parts in read if parts.kind != "plain"), EventParts()).kind
    return EventParts(kind, "".join([parts.reasoning for parts in read]), "".join([parts.text for parts in read]))


def _said(writer: StreamWriter, channel: Channel, words: Words, length: int) -> list[Json]:
    was_begun, taken = words.is_begun, words.take(length)
    taken = taken if was_begun else taken.lstrip("\n")
    return writer.say(channel, taken) if taken else []


def _opening(event: Json) -> Json:
    """The event, if it opens a stream. Chat Completions has none of its own."""
    return (
        event if event.get("type") in ("message_start", "response.created") else event | {"type": None, "choices": [{}]}
    )


def _encoded(events: list[Json]) -> bytes:
    return b"".join(map(encode_event, events))
