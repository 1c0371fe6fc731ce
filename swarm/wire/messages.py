"""Assemble an Anthropic Messages reply, streamed or not."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from swarm.wire.events import as_text, decode_events, note_error
from swarm.wire.reply import ABORTED, FreeformCall, Quirk, ReceivedCall, Reply, ShapeFault, Usage


class _Block(msgspec.Struct, gc=False):
    """Only the type is certain, since each kind of block gives these keys a shape of its own."""

    type: str = ""
    id: Any = None
    name: Any = None
    input: Any = None
    text: Any = None
    thinking: Any = None

    @property
    def kind(self) -> str:
        """A block without a type is a call if it has a name and an input."""
        return "tool_use" if not self.type and self.name and self.input is not None else self.type

    def takes(self, kind: str) -> bool:
        return self.kind.endswith(kind)


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _Delta(msgspec.Struct, gc=False):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    partial_json: Any = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _Message(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[_Block] | str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass
class _OpenBlock:
    block: _Block
    deltas: list[str] = field(default_factory=list)
    is_closed: bool = True


_EVENTS = msgspec.json.Decoder(_Event, strict=False)
_MESSAGE = msgspec.json.Decoder(_Message, strict=False)
_BLOCK_OF_DELTA = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "tool_use"}
CHAT_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def assemble_messages(payloads: list[bytes], reply: Reply) -> tuple[bool, int]:
    """Fill in `reply`. Returns whether it reached its end, and the number of unreadable events."""
    if reply.streamed:
        events, unreadable = decode_events(payloads, _EVENTS)
        return _assemble_stream(events, reply), unreadable
    messages, unreadable = decode_events(payloads, _MESSAGE)
    for message in messages[:1]:
        _read_blocks(_read_message(message, reply), reply)
        # A message that lacks its usage too was only trimmed.
        if message.usage and message.content is not None and not reply.finish_reason:
            reply.cut = ABORTED
        return message.content is not None and reply.cut is None, unreadable
    return False, unreadable


def _assemble_stream(events: list[_Event], reply: Reply) -> bool:
    blocks = _StreamedBlocks(reply)
    for event in events:
        if event.delta and event.delta.type in _BLOCK_OF_DELTA:
            blocks.extend(event.index, event.delta)
        elif event.content_block:
            blocks.open(event.index, event.content_block)
        elif event.type == "content_block_stop":
            blocks.close(event.index)
        elif event.type == "error" or event.error:
            note_error(reply, event.error or (isinstance(event.message, str) and event.message) or "an error event")
        elif isinstance(event.message, _Message):
            blocks.all += _read_message(event.message, reply)
        elif event.delta and event.type == "message_delta":
            _read_ending(event.delta, event.usage, reply)
    _read_blocks(blocks.all, reply)
    if next((event.type for event in events if event.type != "ping"), None) != "message_start":
        reply.note(Quirk.NO_START)
    if reply.finish_reason is None and events and events[-1].type == "message_stop":
        reply.cut = ABORTED
    return reply.finish_reason is not None


class _StreamedBlocks:
    """Takes each delta to its block."""

    def __init__(self, reply: Reply) -> None:
        self.all: list[_OpenBlock] = []
        self._reply = reply
        self._by_index: dict[int | None, _OpenBlock] = {}

    def open(self, index: int | None, block: _Block) -> _OpenBlock:
        if block.kind == "tool_use" and index != len(self.all):
            is_shared = index in self._by_index
            self._reply.note(
                ShapeFault.NO_INDEX if index is None else ShapeFault.SHARED_INDEX if is_shared else ShapeFault.INDEX_GAP
            )
        entry = self._by_index[index] = _OpenBlock(block, is_closed=False)
        self.all.append(entry)
        return entry

    def extend(self, index: int | None, delta: _Delta) -> None:
        kind, entry = _BLOCK_OF_DELTA[delta.type], self._by_index.get(index)
        words = delta.thinking or delta.text or as_text(delta.partial_json)
        if entry is None:
            if kind == "tool_use":
                self._reply.note(ShapeFault.NOT_OPENED)
            entry = self.open(index, _Block(kind))
        elif words and not entry.block.takes(kind) and entry.block.kind.endswith(tuple(_BLOCK_OF_DELTA.values())):
            self._reply.note(ShapeFault.WRONG_BLOCK)
            entry = self._latest(kind)
        if not isinstance(delta.partial_json, str | None):
            self._reply.note(ShapeFault.ARGUMENTS_NOT_A_STRING)
        entry.deltas.append(words)

    def close(self, index: int | None) -> None:
        if entry := self._by_index.get(index):
            entry.is_closed = True

    def _latest(self, kind: str) -> _OpenBlock:
        if (entry := next((entry for entry in reversed(self.all) if entry.block.takes(kind)), None)) is None:
            self.all.append(entry := _OpenBlock(_Block(kind)))
        return entry


def _read_message(message: _Message, reply: Reply) -> list[_OpenBlock]:
    reply.id, reply.model = message.id, message.model
    if message.error:
        note_error(reply, message.error)
    _read_ending(message, message.usage, reply)
    content = [_Block("text", text=message.content)] if isinstance(message.content, str) else message.content
    return list(map(_OpenBlock, content or ()))


def _read_ending(ending: _Message | _Delta, usage: _Usage | None, reply: Reply) -> None:
    if ending.stop_reason:
        reply.finish_reason, reply.stop_reason = ending.stop_reason, ending.stop_sequence
        reply.chat_finish_reason = CHAT_FINISH_REASONS.get(ending.stop_reason)
        reply.truncated = reply.chat_finish_reason == "length"
    if usage is None and reply.streamed:
        reply.note(Quirk.NO_USAGE)
    if usage:
        # This API counts cached tokens apart from the rest of the prompt.
        parts = (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens)
        reply.usage = Usage(sum(filter(None, parts)) or reply.usage.prompt_tokens, usage.output_tokens)


def _read_blocks(blocks: list[_OpenBlock], reply: Reply) -> None:
    reasoning, text = list[str](), list[str]()
    for entry in blocks:
        block, streamed = entry.block, "".join(entry.deltas)
        if block.type == "thinking":
            reasoning.append(str(block.thinking or "") + streamed)
        elif block.type == "text":
            text.append(str(block.text or "") + streamed)
        elif block.kind.endswith("tool_use"):
            reply.calls.append(_as_call(entry, reply))
        elif block.type != "redacted_thinking" and block.type not in reply.unknown_items:
            reply.unknown_items.append(block.type)
    reply.reasoning, reply.text = "".join(reasoning), "".join(text)
    if any(call.name and not call.freeform for call in reply.calls):
        if reply.finish_reason == "end_turn":
            reply.note(ShapeFault.STOP_AFTER_CALL)
        elif reply.finish_reason not in (None, "pause_turn", "compaction", *CHAT_FINISH_REASONS):
            reply.note(ShapeFault.UNKNOWN_FINISH_REASON)


def _as_call(entry: _OpenBlock, reply: Reply) -> ReceivedCall:
    block = entry.block
    parts = str(block.id or ""), str(block.name or ""), "".join(entry.deltas) or as_text(block.input or {})
    if block.kind != "tool_use":
        return FreeformCall(*parts)
    breaches = {
        ShapeFault.NO_ID: not block.id,
        ShapeFault.NO_TYPE: not block.type,
        ShapeFault.INPUT_NOT_AN_OBJECT: not isinstance(block.input, dict | None),
        ShapeFault.NOT_CLOSED: not entry.is_closed,
    }
    for fault, is_present in breaches.items():
        if is_present and block.name:
            reply.note(fault)
    return ReceivedCall(*parts)
