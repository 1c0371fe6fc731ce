"""Add swallowed calls to a reply, just before its end. A reply with nothing to add keeps its bytes."""

from collections import Counter
from typing import TYPE_CHECKING

from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.repairs.swallowed import swallowed_calls
from swarm.wire import Api, Exchange, ReceivedCall, assemble
from swarm.wire.apis import APIS, RescuingApi
from swarm.wire.documents import Json, encode, encode_event, parse, parse_event
from swarm.wire.transfer import MAX_REPLY_BYTES

if TYPE_CHECKING:
    from swarm.diagnose.examiner import Examiner


class Rescue:
    """The rescue of one reply, whether that comes whole or an event at a time."""

    def __init__(
        self, api: Api, request: Json, examiner: "Examiner", dialect: Format | None, counters: Counter[str]
    ) -> None:
        wire = APIS[api]
        assert isinstance(wire, RescuingApi)
        self._api, self._request, self._examiner, self._dialect = wire, request, examiner, dialect
        self._counters = counters
        self._seen = bytearray()
        self._done = False

    async def complete(self, body: bytes) -> bytes:
        """A unary reply, with its swallowed calls."""
        reply = parse(body)
        if not reply or not (calls := await self._find(body)):
            return body
        self._api.add_calls(reply, calls)
        return encode(reply)

    async def feed(self, raw: bytes) -> bytes:
        """One event of a stream. The one that ends the reply waits until the raw tokens are decoded."""
        if self._done:
            return raw
        self._seen += raw
        if not self._api.last_event.search(raw):
            self._done = len(self._seen) > MAX_REPLY_BYTES
            return raw
        self._done = True
        ending = parse_event(raw)
        if not ending or not (calls := await self._find(bytes(self._seen))):
            return raw
        events = self._api.end_with_calls(ending, calls, bytes(self._seen))
        return b"".join(map(encode_event, events))

    def flush(self) -> bytes:
        return b""

    async def _find(self, body: bytes) -> list[ReceivedCall]:
        reply = assemble(Exchange(api=self._api.name, request=b"", response=body, status=200))
        if not reply.token_ids or reply.error or not (reply.ended_normally or reply.promises_call):
            return []
        generated = await self._examiner.decode(reply.token_ids, reply.model)
        dialect = self._dialect or detect_format(reply.model, generated)
        calls = swallowed_calls(self._request, reply, generated, dialect) if generated and dialect else []
        self._counters["calls_rescued"] += len(calls)
        return calls
