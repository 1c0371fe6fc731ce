"""From the bytes of an exchange to the reply that a client would see."""

import codecs
import re

import msgspec

from swarm.text import one_line
from swarm.wire import sse
from swarm.wire.apis import APIS
from swarm.wire.events import error_message, join_surrogates, note_error, read_error
from swarm.wire.exchange import CLIENT_LEFT, Exchange
from swarm.wire.reply import Quirk, Reply, ShapeFault
from swarm.wire.terms import RequestTerms

_STREAM_START = re.compile(rb"\s*(?:data|event|id|retry|error|):")
# llama.cpp has sent errors in a field of their own, and gateways pass them on bare. SSE readers skip both.
_UNFRAMED_ERROR = re.compile(rb'^(?:error:|(?=\{"error"))(.*)', re.MULTILINE)
_JSON_START = re.compile(rb"\s*\{")


def assemble(exchange: Exchange) -> Reply:
    """Read any reply, however damaged. The body, not the request, tells whether it was streamed."""
    body = exchange.response.removeprefix(codecs.BOM_UTF8)
    if exchange.status is None and exchange.fault == CLIENT_LEFT:
        return Reply(status=None, cut=CLIENT_LEFT)
    if exchange.status is None:
        return Reply(status=None, error=exchange.fault or "no reply")
    if not 200 <= exchange.status < 300:
        refusal = read_error(_error_in(body), exchange.status)
        words = f"HTTP {exchange.status}: {refusal.message}".rstrip(": ")
        return Reply(status=exchange.status, error=words, server_error=refusal)
    reply = Reply(status=exchange.status, streamed=bool(_STREAM_START.match(body)))
    barely_begun = len(body.strip()) < len("event:")
    if not (reply.streamed or _JSON_START.match(body) or barely_begun or exchange.fault):
        reply.error = f"the reply is neither JSON nor an event stream: {error_message(_error_in(body))}"
        reply.in_unknown_form = True
        return reply
    payloads = sse.payloads(body.lstrip()) if reply.streamed else [body]
    reached_end, unreadable = APIS[exchange.api].assemble(payloads, reply)
    join_surrogates(reply, body)
    _check_ids(reply)
    if exchange.api == "messages" and reply.streamed and b"event:" not in body:
        reply.note(Quirk.NO_EVENT_NAMES)
    if not reached_end:
        _note_cut(reply, body, exchange.fault, unreadable)
    elif unreadable and not reply.error:
        # What is missing from such a reply must not be blamed on the parser or the model.
        reply.error = f"{unreadable} of the reply's events could not be read"
    return reply


def read_terms(exchange: Exchange) -> RequestTerms | None:
    """What the request asked for. None where it was not kept, or cannot be read."""
    return APIS[exchange.api].read_terms(exchange.request)


def _note_cut(reply: Reply, body: bytes, fault: str | None, unreadable: int) -> None:
    if reply.streamed and not reply.error and (unframed := _UNFRAMED_ERROR.search(body)):
        note_error(reply, _error_in(unframed[1]))
    reply.cut = fault or reply.cut or "it ended unfinished" + (", or its JSON is damaged" if unreadable else "")


def _check_ids(reply: Reply) -> None:
    ids = [call.id for call in reply.calls if call.id and call.name and not call.freeform]
    if len(set(ids)) < len(ids):
        reply.note(ShapeFault.SHARED_ID)


def _error_in(body: bytes) -> object:
    try:
        return msgspec.json.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return one_line(re.sub(r"<[^<>]*>", " ", body[:4000].decode(errors="replace")))
