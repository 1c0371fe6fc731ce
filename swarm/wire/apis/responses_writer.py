"""Carry on a Responses stream. It tells each item three times: in deltas, when it is done, and in the last event."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from uuid import uuid4

from swarm.wire.apis.writing import Channel, StreamWriter, words
from swarm.wire.documents import Json, member, objects
from swarm.wire.reply import ReceivedCall, Reply

_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_ITEM_TYPES = {"reasoning": "reasoning", "text": "message"}
_CALL_FIELDS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


@dataclass
class _SentItem:
    """An item as far as the client has it."""

    item: Json
    index: int
    deltas: list[str] = field(default_factory=list)
    last_delta: Json | None = None
    event_types: set[str] = field(default_factory=set)

    @property
    def is_open(self) -> bool:
        return _DONE not in self.event_types

    def finished(self) -> Json:
        kind, said = str(self.item.get("type")), "".join(self.deltas)
        if kind in _CALL_FIELDS:
            content: Json = {_CALL_FIELDS[kind][1]: said}
        elif self.last_delta and "summary_index" in self.last_delta:
            content = {"summary": [{"type": "summary_text", "text": said}]}
        elif kind in _ITEM_TYPES.values():
            content = {"content": spoken_item("text" if kind == "message" else "reasoning", said)["content"]}
        else:
            content = {}
        return self.item | content | {"status": "completed"}


class ResponsesWriter(StreamWriter):
    def __init__(self) -> None:
        self._response: Json | None = None
        self._sequence_number = 0
        self._items: list[_SentItem] = []
        self._by_servers_index: dict[int, _SentItem] = {}

    def note(self, event: Json) -> None:
        index, number = event.get("output_index"), event.get("sequence_number")
        self._sequence_number = number + 1 if isinstance(number, int) else self._sequence_number + 1
        self._response = self._response or member(event, "response") or None
        if isinstance(index, int) and event.get("type") == _ADDED:
            self._items.append(_SentItem(member(event, "item"), index))
            self._by_servers_index[index] = self._items[-1]
        if isinstance(index, int) and (sent := self._by_servers_index.get(index)):
            _take(sent, event)

    def forward(self, event: Json) -> list[Json]:
        kind, index = event.get("type"), event.get("output_index")
        if kind == "response.created" and self._response is None:
            self._response = member(event, "response")
            return self._numbered([event])
        if not isinstance(index, int):
            return []
        if kind == _ADDED:
            events = self._add(member(event, "item"))
            self._by_servers_index[index] = self._items[-1]
            return events
        if (sent := self._by_servers_index.get(index)) and sent.is_open:
            # What the server repeats when it ends a text may hold markup that the client was spared.
            return self._close(sent, member(event, "item")) if kind == _DONE else self._of_item(sent, [event])
        if kind in ("response.output_text.delta", "response.reasoning_text.delta"):
            return self.say("text" if "output_text" in kind else "reasoning", words(event.get("delta")))
        return []

    def begin_reply(self) -> None:
        self._by_servers_index.clear()

    def say(self, channel: Channel, words: str) -> list[Json]:
        last = self._items[-1] if self._items else None
        if last and last.is_open and last.last_delta and last.item.get("type") == _ITEM_TYPES[channel]:
            return self._of_item(last, [last.last_delta | {"delta": words}])
        added, part_added, delta, *_ = item_events(spoken_item(channel, words), 0)
        events = self._add(added["item"])
        return events + self._of_item(self._items[-1], [part_added, delta])

    def call(self, call: ReceivedCall, original: Json) -> list[Json]:
        added, *rest = item_events(written_call(call, original), 0)
        events = self._add(added["item"])
        return events + self._of_item(self._items[-1], rest[:-1]) + self._close(self._items[-1], rest[-1]["item"])

    def end(self, answer: Reply, unsent: list[Json]) -> list[Json]:
        own = next((member(event, "response") for event in reversed(unsent) if "response" in event), {})
        events, opening = self._close_all(), self._response or {}
        response = opening | own | {key: opening[key] for key in ("id", "created_at") if key in opening}
        response |= {"output": [sent.item for sent in self._items]} | ending_of(answer)
        return events + self._numbered([{"type": f"response.{response['status']}", "response": response}])

    def sign_of_life(self) -> list[Json]:
        return self._numbered([{"type": "response.in_progress", "response": self._response}]) if self._response else []

    def _add(self, item: Json) -> list[Json]:
        events = self._close_all()
        if not item.get("id") or any(sent.item.get("id") == item["id"] for sent in self._items):
            item = item | {"id": f"item_{uuid4().hex}"}
        if item.get("type") in _CALL_FIELDS and not item.get("call_id"):
            item = item | {"call_id": uuid4().hex[:9]}
        self._items.append(_SentItem(item, self._items[-1].index + 1 if self._items else 0))
        return events + self._numbered([{"type": _ADDED, "output_index": self._items[-1].index, "item": item}])

    def _close_all(self) -> list[Json]:
        return [event for sent in self._items if sent.is_open for event in self._close(sent, {})]

    def _close(self, sent: _SentItem, servers_item: Json) -> list[Json]:
        item = servers_item | (sent.finished() if sent.deltas or not servers_item else {})
        item |= {key: sent.item[key] for key in ("id", "call_id") if key in sent.item}
        item |= {key: servers_item[key] for key in ("encrypted_content",) if servers_item.get(key)}
        has_parts = any(kind.endswith((".delta", "part.added")) for kind in sent.event_types)
        closing = [
            event
            for event in item_events(item, sent.index)
            if event["type"] == _DONE
            or (has_parts and event["type"].endswith(".done") and event["type"] not in sent.event_types)
        ]
        return self._of_item(sent, closing)

    def _of_item(self, sent: _SentItem, events: list[Json]) -> list[Json]:
        placed = []
        for event in events:
            named = {"item_id": sent.item.get("id")} if "item_id" in event else {}
            placed.append(event | named | {"output_index": sent.index})
            _take(sent, placed[-1])
        return self._numbered(placed)

    def _numbered(self, events: list[Json]) -> list[Json]:
        first = self._sequence_number
        self._sequence_number += len(events)
        return [event | {"sequence_number": number} for number, event in enumerate(events, first)]


def _take(sent: _SentItem, event: Json) -> None:
    sent.event_types.add(kind := str(event.get("type")))
    if kind == _DONE:
        sent.item = member(event, "item")
    elif isinstance(event.get("delta"), str):
        sent.deltas.append(event["delta"])
        sent.last_delta = event


def ending_of(answer: Reply) -> Json:
    if answer.finish_reason:
        return {"status": answer.finish_reason}
    if answer.truncated:
        return {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {"status": "completed"}


def spoken_item(channel: Channel, said: str) -> Json:
    if channel == "reasoning":
        content = [{"type": "reasoning_text", "text": said}]
        return {"type": "reasoning", "id": f"rs_{uuid4().hex}", "summary": [], "content": content}
    message = {"type": "message", "id": f"msg_{uuid4().hex}", "role": "assistant", "status": "completed"}
    return message | {"content": [{"type": "output_text", "text": said, "annotations": []}]}


def written_call(call: ReceivedCall, original: Json) -> Json:
    kind, key = ("custom_tool_call", "input") if call.freeform else ("function_call", "arguments")
    item = original | {"type": kind, "id": original.get("id") or f"fc_{uuid4().hex}", "status": "completed"}
    namespace = {"namespace": call.namespace} if call.namespace else {}
    return item | {"call_id": call.id, "name": call.name, key: call.arguments} | namespace


def item_events(item: Json, index: int) -> Iterator[Json]:
    """The events of one finished item, without their sequence numbers."""
    call_field = _CALL_FIELDS.get(str(item.get("type")))
    emptied: Json = {call_field[1]: ""} if call_field else {"content": []}
    started = item | {key: value for key, value in emptied.items() if key in item} | {"status": "in_progress"}
    yield {"type": _ADDED, "output_index": index, "item": started}
    for event in _body_events(item):
        yield event | {"item_id": item.get("id"), "output_index": index}
    yield {"type": _DONE, "output_index": index, "item": item | {"status": item.get("status") or "completed"}}


def _body_events(item: Json) -> Iterator[Json]:
    if call_field := _CALL_FIELDS.get(str(item.get("type"))):
        kind, key = call_field
        yield {"type": f"response.{kind}.delta", "delta": item.get(key) or ""}
        yield {"type": f"response.{kind}.done", key: item.get(key) or "", "name": item.get("name")}
    for index, part in enumerate(objects(item.get("content"))):
        yield from (event | {"content_index": index} for event in _part_events(part, item))


def _part_events(part: Json, item: Json) -> Iterator[Json]:
    # The item says whether words are thinking or an answer, whatever their part calls itself.
    answer_kind = "refusal" if part.get("type") == "refusal" else "output_text"
    kind = {"reasoning": "reasoning_text", "message": answer_kind}.get(str(item.get("type")), part.get("type"))
    key = "refusal" if kind == "refusal" else "text"
    # These are the names that vLLM uses.
    frame = "reasoning_part" if kind == "reasoning_text" else "content_part"
    logprobs = {"logprobs": part.get("logprobs") or []} if kind == "output_text" else {}
    yield {"type": f"response.{frame}.added", "part": part | {key: ""}}
    yield {"type": f"response.{kind}.delta", "delta": part.get(key, ""), **logprobs}
    yield {"type": f"response.{kind}.done", key: part.get(key, ""), **logprobs}
    yield {"type": f"response.{frame}.done", "part": part}
