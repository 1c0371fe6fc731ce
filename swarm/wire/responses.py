"""Assemble a Responses API reply.

A stream tells each call three times: in argument deltas, in its finished item and in the final response.
They can disagree, so all three are kept. The finished items count as what the client received.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec

from swarm.wire.events import TokenDetails, as_text, decode_events, note_error, text_in
from swarm.wire.reply import ABORTED, FreeformCall, Quirk, ReceivedCall, Reply, ShapeFault, Usage


class _Item(msgspec.Struct, gc=False):
    """Only the type is certain, since each kind of item gives these keys a shape of its own."""

    type: str = ""
    id: str | None = None
    call_id: Any = None
    name: Any = None
    namespace: Any = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    operation: Any = None
    content: Any = None
    summary: Any = None

    @property
    def kind(self) -> str:
        """An item without a type is a call if it has a name and arguments."""
        return "function_call" if not self.type and self.name and self.arguments is not None else self.type

    @property
    def is_call(self) -> bool:
        return self.kind.endswith("_call") or self.type == "mcp_approval_request"

    @property
    def words(self) -> str:
        if not self.is_call:
            return text_in(self.content or self.summary)
        return as_text(self.arguments or self.input or self.action or self.operation or self.arguments)

    def as_call(self, arguments: str) -> ReceivedCall:
        call_id, name, namespace = (str(part or "") for part in (self.call_id, self.name, self.namespace))
        if self.kind == "function_call":
            return ReceivedCall(call_id, name, arguments, namespace)
        return FreeformCall(call_id, name or self.type.removesuffix("_call"), arguments, namespace)


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: TokenDetails | None = None


class _RawMessage(msgspec.Struct, gc=False):
    tokens: msgspec.Raw = msgspec.Raw()


class _Response(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    background: Any = None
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
_ITEM_ADDED, _ITEM_DONE = "response.output_item.added", "response.output_item.done"
_ARGUMENTS_DELTA = "response.function_call_arguments.delta"
_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    _ARGUMENTS_DELTA: "function_call",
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
        _check_items(response.output or [], reply)
        reply.pending = response.status in ("queued", "in_progress") and response.background is not False
        if response.status == "cancelled":
            reply.cut = ABORTED
        has_ended = response.output is not None and response.status not in ("cancelled", "queued", "in_progress")
        return has_ended or reply.pending, unreadable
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
    _check_items([entry.item for entry in streamed], reply)
    _check_events(events, reply)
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
        if len(calls) == len(reply.calls) and any(map(_has_another_id, reply.calls, calls)):
            reply.note(ShapeFault.CHANGED_FINAL_ID)
    return True


def _has_another_id(streamed: ReceivedCall, final: ReceivedCall) -> bool:
    # An id that Kimi wrote itself is the one that its history needs, so a server does well to end with it.
    is_the_models_own = re.fullmatch(rf"(?:functions\.)?{re.escape(final.name)}:\d+", final.id)
    return streamed.name == final.name and final.id != streamed.id and not (final.freeform or is_the_models_own)


def _check_items(items: list[_Item], reply: Reply) -> None:
    for item in items:
        if item.kind != "function_call" or not item.name:
            continue
        if not item.call_id:
            reply.note(ShapeFault.NO_ID)
        if not item.type:
            reply.note(ShapeFault.NO_TYPE)
        if not isinstance(item.arguments, str | None):
            reply.note(ShapeFault.ARGUMENTS_NOT_A_STRING)
        if not item.id:
            reply.note(Quirk.NO_ITEM_ID)


def _check_events(events: list[_Event], reply: Reply) -> None:
    """Follow the calls as the SDKs do, by `output_index` alone."""
    if events and events[0].type != "response.created":
        # A stream that was resumed or trimmed lacks more than its start, through no fault of the server.
        reply.note(Quirk.NO_START)
        return
    opened: dict[int | None, _Item] = {}
    unfinished: set[int | None] = set()
    for event in events:
        index, item = event.output_index, event.item
        if event.type == _ARGUMENTS_DELTA or (item and item.kind == "function_call"):
            if fault := _fault_of_a_call_event(event, opened.get(index)):
                reply.note(fault)
            (unfinished.discard if event.type == _ITEM_DONE else unfinished.add)(index)
        elif event.delta and event.type in _ITEM_OF_DELTA and index in unfinished and index is not None:
            reply.note(ShapeFault.WRONG_BLOCK)
        if item and event.type == _ITEM_ADDED:
            opened[index] = item
    if unfinished:
        reply.note(ShapeFault.NOT_CLOSED)


def _fault_of_a_call_event(event: _Event, opened: _Item | None) -> ShapeFault | None:
    """`opened` is the item that was added at the event's index."""
    if event.output_index is None:
        return ShapeFault.NO_INDEX
    if event.type == _ITEM_ADDED:
        return ShapeFault.SHARED_INDEX if opened else None
    if opened is None:
        return ShapeFault.NOT_OPENED
    if opened.kind != "function_call":
        return ShapeFault.WRONG_BLOCK
    has_changed = event.item and opened.call_id and event.item.call_id != opened.call_id
    return ShapeFault.CHANGED_ID if has_changed else None


def _streamed_items(events: list[_Event]) -> list[_StreamedItem]:
    items: list[_StreamedItem] = []
    by_key: dict[tuple[str, str | int | None], _StreamedItem] = {}
    latest: dict[str, _StreamedItem] = {}
    for event in events:
        kind = event.item.kind if event.item else _ITEM_OF_DELTA.get(event.type)
        if kind is None:
            continue
        item_id = event.item.id if event.item else event.item_id
        entry = by_key.get((kind, item_id or event.output_index)) or by_key.get((kind, event.output_index))
        # vLLM 0.19.1 can finish its reasoning under the id of the next item.
        if entry is None and event.item and kind == "reasoning":
            entry = latest.get(kind)
        if entry is None or event.type == _ITEM_ADDED or (event.item and entry.finished):
            entry = _StreamedItem(event.item or _Item(kind))
            items.append(entry)
            by_key[kind, item_id or event.output_index] = by_key[kind, event.output_index] = latest[kind] = entry
        if event.item and event.type == _ITEM_DONE:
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
        details = usage.output_tokens_details or TokenDetails()
        reply.usage = Usage(usage.input_tokens, usage.output_tokens, details.reasoning_tokens)


def _tokens_of(raw: _RawMessage | str) -> bytes:
    # vLLM 0.19.1 streams each message as a string of JSON.
    return bytes((msgspec.json.decode(raw, type=_RawMessage) if isinstance(raw, str) else raw).tokens)
