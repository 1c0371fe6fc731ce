"""The Responses API."""

import re
from collections.abc import Iterator
from itertools import islice
from types import MappingProxyType
from typing import Any

import msgspec

from replay_formats.responses import RESPONSES_FORM
from swarm.wire.apis.base import AgentApi
from swarm.wire.apis.responses_writer import ResponsesWriter, ending_of, item_events, spoken_item, written_call
from swarm.wire.apis.writing import ANY_WORDS, PLAIN_WORDS, EventParts, words
from swarm.wire.documents import Json, encode_event, member, objects
from swarm.wire.reply import Reply
from swarm.wire.responses import assemble_responses
from swarm.wire.terms import RequestFields, RequestTerms

_RAW_TOKENS = ("input_messages", "output_messages")
_REASONING_DELTAS = (
    "response.reasoning_text.delta",
    "response.reasoning.delta",
    "response.reasoning_summary_text.delta",
)
_CALL_EVENTS = ("response.function_call_arguments.", "response.custom_tool_call_input.")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_USUAL_EVENT = rb'event: response\.%s\.delta\ndata: \{[^{\n]*?"delta":%s[^{}\n]*+\}()\n\n'
_USUAL_DELTAS = {
    "reasoning": (b"reasoning_text", PLAIN_WORDS),
    "text": (b"output_text", PLAIN_WORDS),
    "call": (b"function_call_arguments", ANY_WORDS),
}
# A reply echoes the instructions and the tools in three of its events, and the prompt in the last.
# vLLM 0.19 wraps that prompt in a JSON string, so its quotes may have a backslash: that is group 3.
_ECHOES = re.compile(
    rb'"(?:instructions": ?"(?P<instructions>(?:[^"\\]++|\\.)*+)'
    rb'|tools":(?P<tools>[^\n]*?)(?="top_p":|"usage":|\n|\Z)'
    rb'|input_messages": ?\["?\{(\\?)"message\3": ?\3"(?P<prompt>[^\n]*?)'
    rb'(?:\3", ?\3"tokens\3": ?\[(?P<prompt_ids>[^\]]*+)|(?=\n|\Z)))'
)
_MOST_ECHOES = 8


class _Fields(RequestFields, gc=False):
    max_output_tokens: Any = None
    text: Any = None


_FIELDS = msgspec.json.Decoder(_Fields)


class ResponsesApi(AgentApi):
    name = "responses"
    title = "Responses"
    route = "/responses"
    form = RESPONSES_FORM
    limit_fields = ("max_output_tokens",)
    streams_own_ids = stores_replies = True
    signature = re.compile(rb'"type"\s*:\s*"response\.|"object"\s*:\s*"response"')
    writer = ResponsesWriter
    usual_events = MappingProxyType({kind: re.compile(_USUAL_EVENT % delta) for kind, delta in _USUAL_DELTAS.items()})

    def assemble(self, payloads: list[bytes], reply: Reply) -> tuple[bool, int]:
        return assemble_responses(payloads, reply)

    def decode_terms(self, request: bytes) -> RequestTerms:
        fields = _FIELDS.decode(request)
        return fields.terms(fields.max_output_tokens, member(fields.text, "format"))

    def echoes(self, reply: bytes) -> Iterator[re.Match[bytes]]:
        return islice(_ECHOES.finditer(reply), _MOST_ECHOES)

    def is_whole(self, reply: Json) -> bool:
        return isinstance(reply.get("output"), list) and reply.get("status") in ("completed", "incomplete", "failed")

    def as_stream(self, reply: Json, request: Json) -> bytes:
        return b"".join(encode_event(event | {"sequence_number": at}) for at, event in enumerate(_events(reply)))

    def error_event(self, error: Json) -> Json:
        return error | {"type": "error", "error": error, "sequence_number": 0}

    def parts_of(self, event: Json) -> EventParts:
        kind, item = str(event.get("type")), member(event, "item").get("type")
        if kind == "response.output_text.delta":
            return EventParts(text=words(event.get("delta")))
        if kind in _REASONING_DELTAS:
            return EventParts(reasoning=words(event.get("delta")))
        if kind.startswith(_CALL_EVENTS) or item in _CALL_ITEMS:
            return EventParts("call")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            return EventParts("last")
        if kind == "error":
            return EventParts("ending")
        return EventParts("opening" if kind.endswith(".added") and item in (None, "message", "reasoning") else "plain")

    def calls_as_written(self, documents: list[Json]) -> dict[str, Json]:
        items = (item for each in documents for item in objects(each.get("output") or [each.get("item")]))
        return {str(item.get("call_id")): item for item in items if str(item.get("type")).endswith("_call")}

    def with_answer(self, document: Json, before: Reply, answer: Reply) -> Json:
        items, originals = objects(document.get("output")), self.calls_as_written([document])
        thoughts, texts = ([item for item in items if item.get("type") == kind] for kind in ("reasoning", "message"))
        if answer.reasoning != before.reasoning:
            thoughts = [spoken_item("reasoning", answer.reasoning)] if answer.reasoning else []
        if answer.text != before.text:
            texts = [spoken_item("text", answer.text)] if answer.text else []
        calls = [written_call(call, originals.get(call.id, {})) for call in answer.calls]
        return document | {"output": [*thoughts, *texts, *calls]} | ending_of(answer)


RESPONSES = ResponsesApi()


def _events(response: Json) -> Iterator[Json]:
    opening = {key: value for key, value in response.items() if key not in _RAW_TOKENS}
    opening |= {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(objects(response["output"])):
        yield from item_events(item, index)
    yield {"type": f"response.{response['status']}", "response": response}
