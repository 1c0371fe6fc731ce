"""Anthropic's Messages API."""

import re
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import msgspec

from replay_formats.messages import MESSAGES_FORM
from swarm.wire.apis.base import AgentApi
from swarm.wire.apis.messages_writer import MessagesWriter, block_events, ending_of, written_call
from swarm.wire.apis.writing import ANY_WORDS, PLAIN_WORDS, EventParts, words
from swarm.wire.documents import Json, encode_event, member, objects
from swarm.wire.messages import assemble_messages
from swarm.wire.messages_as_chat import as_chat_request
from swarm.wire.reply import Reply
from swarm.wire.terms import RequestFields, RequestTerms

_API_VERSION = "2023-06-01"
_ENDING = ("stop_reason", "stop_sequence")
_USUAL_EVENT = rb'event: content_block_delta\ndata: \{[^{\n]*+\{"type":"%s\}[^{}\n]*+\}()\n\n'
_USUAL_DELTAS = {
    "reasoning": rb'thinking_delta","thinking":' + PLAIN_WORDS,
    "text": rb'text_delta","text":' + PLAIN_WORDS,
    "call": rb'input_json_delta","partial_json":' + ANY_WORDS,
}


class _Fields(RequestFields, gc=False):
    max_tokens: Any = None
    output_config: Any = None


_FIELDS = msgspec.json.Decoder(_Fields)


class MessagesApi(AgentApi):
    name = "messages"
    title = "Anthropic Messages"
    route = "/messages"
    form = MESSAGES_FORM
    limit_fields = ("max_tokens",)
    default_limit = 32768
    stop_fields = ("stop_sequences",)
    writer = MessagesWriter
    usual_events = MappingProxyType({kind: re.compile(_USUAL_EVENT % delta) for kind, delta in _USUAL_DELTAS.items()})
    signature = re.compile(rb'"type"\s*:\s*"(?:message_(?:start|delta)|content_block_\w+|tool_use)"|"stop_reason"\s*:')

    def assemble(self, payloads: list[bytes], reply: Reply) -> tuple[bool, int]:
        return assemble_messages(payloads, reply)

    def decode_terms(self, request: bytes) -> RequestTerms:
        fields = _FIELDS.decode(request)
        return fields.terms(fields.max_tokens, member(fields.output_config, "format"))

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})

    def is_whole(self, reply: Json) -> bool:
        return isinstance(reply.get("content"), list) and isinstance(reply.get("stop_reason"), str)

    def as_stream(self, reply: Json, request: Json) -> bytes:
        return b"".join(map(encode_event, _events(reply)))

    def error_event(self, error: Json) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": error["message"]}}

    def parts_of(self, event: Json) -> EventParts:
        kind, content = event.get("type"), member(event, "delta") or member(event, "content_block")
        if kind == "message_stop":
            return EventParts("last")
        if kind in ("message_delta", "error"):
            return EventParts("ending")
        if content.get("type") in ("tool_use", "input_json_delta") or ("name" in content and not content.get("type")):
            return EventParts("call")
        parts = EventParts("plain", words(content.get("thinking")), words(content.get("text")))
        is_empty_block = content.get("type") in ("text", "thinking") and not (parts.reasoning or parts.text)
        return EventParts("opening") if is_empty_block else parts

    def calls_as_written(self, documents: list[Json]) -> dict[str, Json]:
        blocks = (block for each in documents for block in objects(each.get("content") or [each.get("content_block")]))
        return {str(block.get("id")): block for block in blocks if str(block.get("type")).endswith("tool_use")}

    def with_answer(self, document: Json, before: Reply, answer: Reply) -> Json:
        blocks, originals = objects(document.get("content")), self.calls_as_written([document])
        thoughts = [block for block in blocks if block.get("type") in ("thinking", "redacted_thinking")]
        texts = [block for block in blocks if block.get("type") == "text"]
        if answer.reasoning != before.reasoning:
            signature = thoughts[0].get("signature", "") if thoughts else ""
            thought = {"type": "thinking", "thinking": answer.reasoning, "signature": signature}
            thoughts = [thought] if answer.reasoning else []
        # The API refuses a blank block when the client sends it back.
        if answer.text != before.text or not answer.text.strip():
            texts = [{"type": "text", "text": answer.text}] if answer.text.strip() else []
        calls = [written_call(call, originals.get(call.id, {})) for call in answer.calls]
        return document | {"content": [*thoughts, *texts, *calls]} | ending_of(answer)

    def as_chat(self, request: Json) -> Json | None:
        return as_chat_request(request)


MESSAGES = MessagesApi()


def _events(message: Json) -> Iterator[Json]:
    ending = {key: message.get(key) for key in _ENDING}
    usage = {"input_tokens": 0, "output_tokens": 0} | member(message, "usage")
    opening = message | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(objects(message["content"])):
        yield from block_events(block, index)
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}
