"""Assemble a Responses API reply.

A stream tells each call three times: in argument deltas, in its finished item and in the final response.
They can disagree, so all three are kept. The finished items count as what the client received.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec

from swarm.wire.events import decode_events, note_error, text_in
from swarm.wire.reply import FreeformCall, ReceivedCall, Reply, Usage


class _Item(msgspec.Struct, gc=False):
    """Only the type is certain, since each kind of item gives these keys a shape of its own."""

    type: str = ""
    id: str | None = None
    call_id: Any = None
    name: Any = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    operation: Any = None
    content: Any = None
    summary: Any = None

    @property
    def is_call(self) -> bool:
        return self.type.endswith("_call") or self.type == "mcp_approval_request"

    @property
    def words(self) -> str:
        if not self.is_call:
            return text_in(self.content or self.summary)
        given = self.arguments or self.input or self.action or self.operation or self.arguments
        return given if isinstance(given, str) else "" if given is None else msgspec.json.encode(given).decode()

    def as_call(self, arguments: str) -> ReceivedCall:
        call_id, name = str(self.call_id or ""), str(self.name or "")
        if self.type == "function_call":
            return ReceivedCall(call_id, name, arguments)
        return FreeformCall(call_id, name or self.type.removesuffix("_call"), arguments)


class _TokenDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _TokenDetails | None = None


class _RawMessage(msgspec.Struct, gc=False):
    tokens: msgspec.Raw = msgspec.Raw()


class _Response(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: _Usage | None = None
    input_messages: list[_RawMessage | str] | None = None
    output_messages: list[_RawMessage | str] | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


@dataclass
class _StreamedItem:
    item: _Item
    deltas: list[str] = field(default_factory=list)
    finished: bool = False

    @property
    def words(self) -> str:
        if self.finished and (self.item.words or self.item.is_call):
            return self.item.words
        return "".join(self.deltas)


_EVENTS = msgspec.json.Decoder(_Event, strict=False)
_RESPONSE = msgspec.json.Decoder(_Response, strict=False)
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
    "response.custom_tool_call_input.delta": "custom_tool_call",
}


def assemble_responses(payloads: list[bytes], reply: Reply) -> tuple[bool, int]:
    """Fill in `reply`. Returns whether it reached its end, and the number of unreadable events."""
    if reply.streamed:
        events, unreadable = decode_events(payloads, _EVENTS)
        return _assemble_stream(events, reply), unreadable
    responses, unreadable = decode_events(payloads, _RESPONSE)
    for response in responses[:1]:
        _read_ending(response, reply)
        reply.reasoning, reply.text, reply.calls = _contents([(item, item.words) for item in response.output or ()])
        return response.output is not None and response.status not in ("cancelled", "in_progress"), unreadable
    return False, unreadable


def _assemble_stream(events: list[_Event], reply: Reply) -> bool:
    final = None
    for event in events:
        if event.type == "error" or event.error:
            note_error(reply, event.error or {"code": event.code, "message": event.message or "an error event"})
        elif event.response:
            reply.id, reply.model = event.response.id, event.response.model
            if event.type in _TERMINAL_EVENTS:
                final = event.response
                final.status = final.status or event.type.removeprefix("response.")
    streamed = _streamed_items(events)
    _note_unknown([entry.item for entry in streamed], reply)
    reply.reasoning, reply.text, reply.calls = _contents([(entry.item, entry.words) for entry in streamed])
    reply.other_accounts["argument deltas"] = _contents(
        [(entry.item, "".join(entry.deltas) or entry.words) for entry in streamed]
    )[2]
    if final is None:
        return False
    _read_ending(final, reply)
    # Some servers leave the final output empty, since they have streamed it.
    if final.output:
        reasoning, reply.final_text, calls = _contents([(item, item.words) for item in final.output])
        reply.other_accounts["final response"] = calls
        reply.reasoning = reply.reasoning or reasoning
    return True


def _streamed_items(events: list[_Event]) -> list[_StreamedItem]:
    items: list[_StreamedItem] = []
    by_key: dict[tuple[str, str | int | None], _StreamedItem] = {}
    latest: dict[str, _StreamedItem] = {}
    for event in events:
        kind = event.item.type if event.item else _ITEM_OF_DELTA.get(event.type)
        if kind is None:
            continue
        item_id = event.item.id if event.item else event.item_id
        entry = by_key.get((kind, item_id or event.output_index)) or by_key.get((kind, event.output_index))
        # vLLM 0.19.1 can finish its reasoning under the id of the next item.
        if entry is None and event.item and kind == "reasoning":
            entry = latest.get(kind)
        if entry is None or event.type == "response.output_item.added" or (event.item and entry.finished):
            entry = _StreamedItem(event.item or _Item(kind))
            items.append(entry)
            by_key[kind, item_id or event.output_index] = by_key[kind, event.output_index] = latest[kind] = entry
        if event.item and event.type == "response.output_item.done":
            entry.item, entry.finished = event.item, True
        elif isinstance(event.delta, str):
            entry.deltas.append(event.delta)
    return items


def _contents(items: list[tuple[_Item, str]]) -> tuple[str, str, list[ReceivedCall]]:
    return (
        "".join(words for item, words in items if item.type == "reasoning"),
        "".join(words for item, words in items if item.type == "message"),
        [item.as_call(words) for item, words in items if item.is_call],
    )


def _note_unknown(items: list[_Item], reply: Reply) -> None:
    unknown = (item.type for item in items if not item.is_call and item.type not in ("reasoning", "message"))
    reply.unknown_items = list(dict.fromkeys([*reply.unknown_items, *unknown]))


def _read_ending(response: _Response, reply: Reply) -> None:
    _note_unknown(response.output or [], reply)
    reply.id, reply.model, reply.finish_reason = response.id, response.model, response.status
    filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
    reply.truncated = response.status == "incomplete" and not filtered
    if response.error or response.status == "failed":
        note_error(reply, response.error or "the response has the status `failed`")
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        outputs = (msgspec.json.decode(_tokens_of(raw), type=list[int]) for raw in response.output_messages or ())
        reply.token_ids = list(chain.from_iterable(outputs)) or None
        if response.input_messages:
            reply.prompt_token_json = _tokens_of(response.input_messages[0])
    if usage := response.usage:
        details = usage.output_tokens_details or _TokenDetails()
        reply.usage = Usage(usage.input_tokens, usage.output_tokens, details.reasoning_tokens)


def _tokens_of(raw: _RawMessage | str) -> bytes:
    # vLLM 0.19.1 streams each message as a string of JSON.
    return bytes((msgspec.json.decode(raw, type=_RawMessage) if isinstance(raw, str) else raw).tokens)
