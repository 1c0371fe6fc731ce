"""Assemble an Anthropic Messages reply, streamed or not."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from swarm.wire.events import decode_events, note_error
from swarm.wire.reply import FreeformCall, ReceivedCall, Reply, Usage


class _Block(msgspec.Struct, gc=False):
    """Only the type is certain, since each kind of block gives these keys a shape of its own."""

    type: str = ""
    id: Any = None
    name: Any = None
    input: Any = None
    text: Any = None
    thinking: Any = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _Delta(msgspec.Struct, gc=False):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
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


_EVENTS = msgspec.json.Decoder(_Event, strict=False)
_MESSAGE = msgspec.json.Decoder(_Message, strict=False)
_BLOCK_OF_DELTA = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "tool_use"}
_CHAT_FINISH_REASONS = {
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
        return message.content is not None, unreadable
    return False, unreadable


def _assemble_stream(events: list[_Event], reply: Reply) -> bool:
    blocks: list[_OpenBlock] = []
    by_index: dict[int | None, _OpenBlock] = {}
    for event in events:
        if (delta := event.delta) and delta.type in _BLOCK_OF_DELTA:
            if (entry := by_index.get(event.index)) is None:
                entry = by_index[event.index] = _OpenBlock(_Block(_BLOCK_OF_DELTA[delta.type]))
                blocks.append(entry)
            entry.deltas.append(delta.thinking or delta.text or delta.partial_json or "")
        elif event.content_block:
            by_index[event.index] = _OpenBlock(event.content_block)
            blocks.append(by_index[event.index])
        elif event.type == "error" or event.error:
            note_error(reply, event.error or (isinstance(event.message, str) and event.message) or "an error event")
        elif isinstance(event.message, _Message):
            blocks += _read_message(event.message, reply)
        elif delta and event.type == "message_delta":
            _read_ending(delta, event.usage, reply)
    _read_blocks(blocks, reply)
    return reply.finish_reason is not None or any(event.type == "message_stop" for event in events[-1:])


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
        reply.chat_finish_reason = _CHAT_FINISH_REASONS.get(ending.stop_reason)
        reply.truncated = reply.chat_finish_reason == "length"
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
        elif block.type.endswith("tool_use"):
            kind = ReceivedCall if block.type == "tool_use" else FreeformCall
            given = block.input or {}
            given = given if isinstance(given, str) else msgspec.json.encode(given).decode()
            reply.calls.append(kind(str(block.id or ""), str(block.name or ""), streamed or given))
        elif block.type != "redacted_thinking" and block.type not in reply.unknown_items:
            reply.unknown_items.append(block.type)
    reply.reasoning, reply.text = "".join(reasoning), "".join(text)
