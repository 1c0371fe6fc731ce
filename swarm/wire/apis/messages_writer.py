"""Carry on a Messages stream. One block is open at a time."""

from collections.abc import Iterator
from uuid import uuid4

from swarm.wire.apis.writing import Channel, StreamWriter
from swarm.wire.documents import Json, encode, member, parse
from swarm.wire.reply import ReceivedCall, Reply, parse_arguments

_STREAMED_KEYS = {"text": ("text",), "thinking": ("thinking", "signature")}
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens"}
_BLOCK_OF_DELTA = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "thinking"}


class MessagesWriter(StreamWriter):
    def __init__(self) -> None:
        self._has_started = False
        self._blocks = 0
        self._open: str | None = None
        """The type of the last block, until that is closed."""
        self._servers_index: object = None
        """The index by which the server knows the open block."""

    def note(self, event: Json) -> None:
        kind = event.get("type")
        self._has_started |= kind == "message_start"
        if kind == "content_block_start":
            self._open, self._servers_index = str(member(event, "content_block").get("type")), event.get("index")
            self._blocks += 1
        elif kind == "content_block_stop":
            self._open = None

    def forward(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "content_block_start":
            block = member(event, "content_block")
            if block.get("type") == "tool_use" and not block.get("id"):
                block = block | {"id": uuid4().hex[:9]}
            events = self._start(block)
            self._servers_index = event.get("index")
            return events
        if kind == "content_block_delta":
            block_type = _BLOCK_OF_DELTA.get(str(member(event, "delta").get("type")))
            opening = self._open_for(block_type) if block_type else []
            return [*opening, event | {"index": self._blocks - 1}] if self._open else []
        if kind == "content_block_stop":
            return self._close() if event.get("index") == self._servers_index else []
        is_first_start = kind == "message_start" and not self._has_started
        self._has_started |= is_first_start
        return [event] if is_first_start or kind == "ping" else []

    def begin_reply(self) -> None:
        self._servers_index = None

    def say(self, channel: Channel, words: str) -> list[Json]:
        key = "thinking" if channel == "reasoning" else "text"
        return self.forward({"type": "content_block_delta", "delta": {"type": f"{key}_delta", key: words}})

    def call(self, call: ReceivedCall, original: Json) -> list[Json]:
        events = [*self._close(), *block_events(written_call(call, original), self._blocks)]
        self._blocks += 1
        return events

    def end(self, answer: Reply, unsent: list[Json]) -> list[Json]:
        own = next((event for event in reversed(unsent) if event.get("type") == "message_delta"), {})
        usage = {"output_tokens": 0} | member(own, "usage")
        ending = own | {"type": "message_delta", "delta": member(own, "delta") | ending_of(answer), "usage": usage}
        return [*self._close(), ending, {"type": "message_stop"}]

    def sign_of_life(self) -> list[Json]:
        return [{"type": "ping"}]

    def _open_for(self, block_type: str) -> list[Json]:
        empty = {"type": block_type} | dict.fromkeys(_STREAMED_KEYS[block_type], "")
        return [] if self._open == block_type else self._start(empty)

    def _start(self, block: Json) -> list[Json]:
        events = [*self._close(), {"type": "content_block_start", "index": self._blocks, "content_block": block}]
        self._open, self._servers_index = str(block.get("type")), None
        self._blocks += 1
        return events

    def _close(self) -> list[Json]:
        was_open, self._open = self._open, None
        return [{"type": "content_block_stop", "index": self._blocks - 1}] if was_open else []


def ending_of(answer: Reply) -> Json:
    reason = answer.finish_reason or _STOP_REASONS.get(str(answer.chat_finish_reason), "end_turn")
    return {"stop_reason": reason, "stop_sequence": answer.stop_reason if reason == "stop_sequence" else None}


def written_call(call: ReceivedCall, original: Json) -> Json:
    """Arguments that are no object must reach the client as they are, so that it does not run the call without any."""
    is_object = parse_arguments(call.arguments.strip() or "{}") is not None
    given = parse(call.arguments.encode(errors="backslashreplace")) if is_object else call.arguments
    return {"type": "tool_use"} | original | {"id": call.id, "name": call.name, "input": given}


def block_events(block: Json, index: int) -> Iterator[Json]:
    """The events of one finished block."""
    emptied: Json
    if block.get("type") == "tool_use":
        given = block.get("input") or {}
        arguments = given if isinstance(given, str) else encode(given).decode()
        emptied, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    else:
        keys = [key for key in _STREAMED_KEYS.get(str(block.get("type")), ()) if isinstance(block.get(key), str)]
        emptied, deltas = dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]
    yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}
