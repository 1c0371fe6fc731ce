"""The Chat Completions API. Its replies are read as those of the Completions API are."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from types import MappingProxyType

import msgspec

from replay_formats.chat import CHAT_FORM
from swarm.wire import sse
from swarm.wire.apis.base import AgentApi
from swarm.wire.apis.chat_writer import ENVELOPE, ChatWriter, reasoning_keys, written_call
from swarm.wire.apis.completions import CompletionsApi
from swarm.wire.apis.writing import ANY_WORDS, PLAIN_WORDS, EventKind, EventParts, words
from swarm.wire.documents import Json, encode_event, member, objects
from swarm.wire.events import text_in
from swarm.wire.reply import Reply


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[msgspec.Raw] | None = None
    function_call: None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta
    finish_reason: None = None


class _Unfinished(msgspec.Struct, gc=False):
    """The usual event, which decodes at a third of the cost of a dict."""

    choices: tuple[_Choice]
    error: None = None


_UNFINISHED = msgspec.json.Decoder(_Unfinished)
_USUAL_EVENT = (
    rb'data: \{[^{\n]*+\{"index":0,"delta":\{%s\}(?:,"logprobs":null)?,"finish_reason":null'
    rb'(,"token_ids":\[[\d,]*+\]|)(?:,"\w++":null)*+\}\](?:,"\w++":null)*+\}\n\n'
)
_USUAL_DELTAS = {
    "reasoning": rb'"reasoning(?:_content)?":' + PLAIN_WORDS,
    "text": rb'"content":' + PLAIN_WORDS,
    "call": rb'"tool_calls":\[\{"index":\d++,"function":\{"arguments":%s\}\}\]' % ANY_WORDS,
}


class ChatApi(CompletionsApi, AgentApi):
    name = "chat"
    title = "Chat Completions"
    route = "/chat/completions"
    form = CHAT_FORM
    output_count = "completion_tokens"
    takes_bad_words = True
    signature = re.compile(rb'"choices"\s*:')
    writer = ChatWriter
    usual_events = MappingProxyType({kind: re.compile(_USUAL_EVENT % delta) for kind, delta in _USUAL_DELTAS.items()})
    last_line = b"data: %s\n\n" % sse.DONE

    def is_whole(self, reply: Json) -> bool:
        choices = objects(reply.get("choices"))
        return bool(choices) and all(isinstance(choice.get("message"), dict) for choice in choices)

    def as_stream(self, reply: Json, request: Json) -> bytes:
        return b"".join(map(encode_event, _chunks(reply, request))) + self.last_line

    def error_event(self, error: Json) -> Json:
        return {"error": error}

    def read_event(self, event: bytes) -> EventParts:
        payload = event[6:] if event.startswith(b"data: {") else sse.payload(event)
        try:
            delta = _UNFINISHED.decode(payload).choices[0].delta
        except (ValueError, msgspec.DecodeError, RecursionError):
            return EventParts("last") if payload.strip() == sse.DONE else super().read_event(event)
        kind: EventKind = "call" if delta.tool_calls else "plain"
        return EventParts(kind, delta.reasoning_content or delta.reasoning or "", delta.content or "")

    def parts_of(self, event: Json) -> EventParts:
        choice = next(iter(objects(event.get("choices"))), {})
        delta = member(choice, "delta") or member(choice, "message")
        reasoning = words(delta.get("reasoning_content") or delta.get("reasoning"))
        parts = EventParts("plain", reasoning, words(delta.get("content")))
        for part in objects(delta.get("content")):
            is_thought = part.get("type") in ("thinking", "reasoning")
            parts.reasoning += text_in(part) if is_thought else ""
            parts.text += "" if is_thought else text_in(part)
        if choice.get("finish_reason") or event.get("error") or choice.get("error"):
            parts.kind, parts.ends_with_a_call = "ending", bool(delta.get("tool_calls"))
        elif delta.get("tool_calls") or delta.get("function_call"):
            parts.kind = "call"
        return parts

    def calls_as_written(self, documents: list[Json]) -> dict[str, Json]:
        choices = (choice for document in reversed(documents) for choice in objects(document.get("choices")))
        messages = (member(choice, "message") or member(choice, "delta") for choice in choices)
        return {str(call.get("id")): call for message in messages for call in objects(message.get("tool_calls"))}

    def with_answer(self, document: Json, before: Reply, answer: Reply) -> Json:
        choice = next(iter(objects(document.get("choices"))), {"index": 0})
        message, originals = {"role": "assistant"} | member(choice, "message"), self.calls_as_written([document])
        if answer.reasoning != before.reasoning:
            message |= dict.fromkeys(reasoning_keys(message), answer.reasoning or None)
        if answer.text != before.text or "content" not in message:
            message["content"] = answer.text or None
        if answer.calls or before.calls:
            message.pop("function_call", None)
            message["tool_calls"] = [written_call(call, originals.get(call.id, {})) for call in answer.calls]
        ending = answer.finish_reason or answer.chat_finish_reason
        return document | {"choices": [choice | {"message": message, "finish_reason": ending}]}


CHAT = ChatApi()


def _chunks(reply: Json, request: Json) -> Iterator[Json]:
    envelope = {key: reply[key] for key in ENVELOPE if key in reply} | {"object": "chat.completion.chunk"}
    extras = {key: value for key, value in reply.items() if key not in (*envelope, "choices", "usage") and value}
    # Choices with the same index, or none, are parts of one message. A client joins calls that share a number.
    call_numbers = defaultdict[str, Iterator[int]](count)
    for choice in objects(reply["choices"]):
        for delta in _deltas(choice["message"], call_numbers[str(choice.get("index") or 0)]):
            unfinished = {"index": choice.get("index", 0), "delta": delta, "logprobs": None, "finish_reason": None}
            yield envelope | extras | {"choices": [unfinished]}
            extras = {}
        ending = {key: value for key, value in choice.items() if key != "message"}
        yield envelope | {"choices": [ending | {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}]}
    if member(request, "stream_options").get("include_usage") and reply.get("usage"):
        yield envelope | {"choices": [], "usage": reply["usage"]}


def _deltas(message: Json, call_numbers: Iterator[int]) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    if rest := {key: value for key, value in message.items() if value and key not in ("role", "content", "tool_calls")}:
        yield rest
    if message.get("content"):
        yield {"content": message["content"]}
    for call in objects(message.get("tool_calls")):
        yield {"tool_calls": [call | {"index": next(call_numbers)}]}
