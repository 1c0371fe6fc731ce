"""Turn a think-only stop into one reply with an answer. A reply that has any text or call keeps its bytes."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from swarm.diagnose.symptom import symptom_of
from swarm.proxy.upstream import UpstreamError
from swarm.repairs.base import Repair, ReplyContext
from swarm.repairs.continuation import Continuation
from swarm.repairs.streams import filtered
from swarm.wire import Exchange, Reply, assemble
from swarm.wire.apis import AgentApi
from swarm.wire.documents import Json, encode, encode_event, parse, parse_event
from swarm.wire.sse import EventSplitter
from swarm.wire.transfer import MAX_REPLY_BYTES


class Recover(Repair):
    name = flag = "recover"
    description = "when a reply ends with thinking alone, go on from that thinking, or else send the request again"
    cures = ("eos_after_think", "eos_in_think", "bad_call_id", "unknown")
    cost = "Each try costs tokens, and the answer then arrives in one piece."
    counter = "replies_recovered", "Think-only replies that got an answer"
    other_counters = (
        ("replies_not_recovered", "Think-only replies whose tries were spent"),
        ("recovery_continuations", "Tries that went on from the thinking"),
        ("recovery_retries", "Tries that sent the request again"),
        ("recovery_tokens", "Tokens that the tries generated"),
    )
    changes_reply = True

    def applies(self, api: AgentApi, request: Json) -> bool:
        # A stored response would lack the answer, and the client's next request builds on it.
        is_stored = request.get("store") is True or request.get("previous_response_id") or request.get("background")
        return request.get("n") in (None, 1) and not (api.stores_replies and is_stored)

    async def repair_stream(self, context: ReplyContext, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        api, gate = context.api, _EndingGate(context.api)
        try:
            async for chunk in filtered(chunks, gate):
                yield chunk
        except UpstreamError:
            yield gate.held
            raise
        if not gate.held:
            return
        tries = await _try_again(context, _read(api, gate.sent + gate.held))
        ending = _events(gate.held)
        documents = [document for _, document in ending if document]
        if tries.answer:
            second = tries.answer if tries.streamed else api.as_stream(parse(tries.answer), context.request)
            documents = api.join_streams(_documents(gate.sent), documents, _documents(second))
        billed = [api.add_usage(document, tries.tokens) for document in documents]
        if tries.answer or (tries.tokens and any(billed)):
            yield b"".join([*map(encode_event, documents), *(raw for raw, document in ending if not document)])
        else:
            yield gate.held

    async def repair_reply(self, context: ReplyContext, body: bytes) -> bytes:
        api, reply = context.api, _read(context.api, body)
        if not _is_recoverable(reply) or not api.is_whole(document := parse(body)):
            return body
        tries = await _try_again(context, reply)
        if answered := api.is_whole(second := parse(tries.answer)):
            document = api.join(document, second)
        billed = api.add_usage(document, tries.tokens) and tries.tokens
        return encode(document) if answered or billed else body


class _EndingGate:
    """Passes a stream's events on, but holds all from the ending of a think-only reply on."""

    def __init__(self, api: AgentApi) -> None:
        self._api = api
        self._seen = bytearray()
        self._ending_at: int | None = None
        self._passes_all = False

    @property
    def sent(self) -> bytes:
        return bytes(self._seen[: self._ending_at])

    @property
    def held(self) -> bytes:
        return b"" if self._ending_at is None else bytes(self._seen[self._ending_at :])

    async def feed(self, raw: bytes) -> bytes:
        if self._passes_all:
            return raw
        self._seen += raw
        if self._ending_at is None and self._api.last_event.search(raw):
            self._ending_at = len(self._seen) - len(raw)
        elif self._ending_at is None and len(self._seen) <= MAX_REPLY_BYTES:
            return raw
        # What follows the ending may still bring text or an error, so each event is looked at.
        if (
            self._ending_at is not None
            and len(self._seen) <= MAX_REPLY_BYTES
            and _is_recoverable(_read(self._api, self._seen))
        ):
            return b""
        released, self._ending_at, self._passes_all = self.held or raw, None, True
        self._seen.clear()
        return released

    def flush(self) -> bytes:
        return b""


@dataclass
class _Tries:
    answer: bytes = b""
    """A reply with text or a call, if one came."""
    streamed: bool = False
    tokens: int = 0


async def _try_again(context: ReplyContext, first: Reply) -> _Tries:
    tries, counters = _Tries(), context.counters
    continuation = await Continuation.prepare(context, first) if context.settings.continues else None
    for _ in range(context.settings.recover_tries):
        if continuation and continuation.is_promising:
            counters["recovery_continuations"] += 1
            if answer := await continuation.answer():
                tries.answer = encode(answer)
        else:
            counters["recovery_retries"] += 1
            exchange = await context.resend(context.api, context.body)
            reply = assemble(exchange)
            tries.tokens += reply.usage.completion_tokens or 0
            can_join = first.streamed if reply.streamed else context.api.is_whole(parse(exchange.response))
            says_something = reply.text.strip() or any(call.name for call in reply.calls)
            if can_join and says_something and reply.error is None and reply.cut is None:
                tries.answer, tries.streamed = exchange.response, reply.streamed
        if tries.answer:
            context.note_recovery()
            break
    tries.tokens += continuation.tokens if continuation else 0
    counters["replies_recovered" if tries.answer else "replies_not_recovered"] += 1
    counters["recovery_tokens"] += tries.tokens
    return tries


def _is_recoverable(reply: Reply) -> bool:
    """A stop string or a token limit would end the next try too."""
    ended_itself = (reply.ended_normally or reply.promises_call) and not isinstance(reply.stop_reason, str)
    return ended_itself and not reply.calls and not reply.text.strip() and symptom_of(reply) == "think_only"


def _read(api: AgentApi, body: bytes | bytearray) -> Reply:
    return assemble(Exchange(api=api.name, request=b"", response=bytes(body), status=200))


def _events(stream: bytes) -> list[tuple[bytes, Json]]:
    return [(raw, parse_event(raw)) for raw in EventSplitter().feed(stream + b"\n\n") if raw.strip()]


def _documents(stream: bytes) -> list[Json]:
    return [document for _, document in _events(stream) if document]
