"""Carry one flow over HTTP: its tries to the server, and the reply to the client."""

import asyncio
import math
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiohttp import web
from multidict import CIMultiDict

from swarm.proxy.gate import ClientStream, Gate
from swarm.proxy.raw_tokens import TokenRemover, remover_of
from swarm.proxy.transfer import LARGE_BYTES, ReplyReader, end_to_end, error_response
from swarm.proxy.upstream import Upstream
from swarm.record import Attempt
from swarm.repairs import ladder
from swarm.repairs.flow import Flow, Try
from swarm.repairs.terminator import ChoiceTerminators, CutTerminator
from swarm.wire import Exchange, assemble, read_terms
from swarm.wire.apis import WireApi
from swarm.wire.documents import Json, encode, encode_event, parse, with_fields
from swarm.wire.exchange import CLIENT_LEFT
from swarm.wire.sse import EventSplitter

T = TypeVar("T")

REPAIRS_HEADER = "X-Swarm-Repairs"
_STREAM_HEADERS = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache"}
_ABOUT_THE_BODY = ("Content-Length", "ETag")
_LONGEST_EVENT = 16 * 2**20
# uvloop's timers may fire a millisecond early.
_TIMER_SLACK = 0.002
_LOOP_STOPPED = "the proxy stopped it, since its thinking looped"


class Relay:
    """The `Carrier` of one flow. Each chunk is written before the next is read, so a slow client slows the server."""

    def __init__(self, upstream: Upstream, request: web.Request, flow: Flow, client: web.StreamResponse) -> None:
        self._upstream, self._request, self._flow, self._client = upstream, request, flow, client
        self._stream = ClientStream(flow)
        self._restreams = flow.stream_options is not None
        self._reader: ReplyReader | None = None
        """The reply that is under way, and that no try holds yet."""
        self._asked_by = ""
        self._readers: dict[Try, ReplyReader] = {}
        self._gates: dict[Try, Gate] = {}
        self._remover: TokenRemover | None = None
        self._last_write = time.monotonic()

    async def run(self) -> web.StreamResponse:
        flow = self._flow
        try:
            reader = await self._keeping_alive(self._post(flow.body), if_unary=True)
            if reader.is_compressed or not (self._restreams or ladder.acts_on_replies(flow)):
                return await self._pass_on(reader)
            await self._keeping_alive(self._receive(reader), if_unary=True)
            return await self._deliver(await ladder.climb(flow, self))
        except (ConnectionError, asyncio.CancelledError) as error:
            flow.counters["clients_left"] += 1
            if self._reader:
                self._reader.exchange.fault = self._reader.exchange.fault or CLIENT_LEFT
                self._end_try(self._reader)
            if isinstance(error, asyncio.CancelledError):
                raise
            return self._client
        finally:
            if self._reader:
                self._reader.close()

    async def send(self, request: Json, asked_by: str) -> Try:
        self._begin_try(asked_by)
        body = await asyncio.to_thread(encode, request) if len(self._flow.body) > LARGE_BYTES else encode(request)
        reader = await self._keeping_alive(self._post(body))
        return await self._keeping_alive(self._receive(reader), if_unary=True)

    async def send_aside(self, api: WireApi, request: Json, asked_by: str) -> Try:
        self._begin_try(asked_by)
        self._reader = reader = ReplyReader(Exchange(api=api.name, request=encode(request), started=time.time()))
        await self._keeping_alive(reader.open(self._upstream.send(self._request, reader.exchange.request, api.route)))
        await self._keeping_alive(reader.read_all())
        return self._end_try(reader)

    def _begin_try(self, asked_by: str) -> None:
        self._asked_by = asked_by
        self._flow.note(asked_by)

    async def _post(self, body: bytes) -> ReplyReader:
        flow, started = self._flow, time.time()

        async def post(fields: Json) -> ReplyReader:
            self._remover = remover_of(flow.examiner.source.added_keys(flow.route)) if fields else None
            exchange = Exchange(api=flow.route.name, request=with_fields(body, fields), started=started)
            self._reader = reader = ReplyReader(exchange)
            await reader.open(self._upstream.send(self._request, exchange.request))
            if reader.status != 200 and not reader.is_compressed:
                await reader.read_all()
            return reader

        if not self._upstream.asks_for_tokens(flow, body):
            return await post({})
        return await flow.examiner.asker.send(flow.route.name, post, lambda reader: reader.body, flow.model)

    async def _receive(self, reader: ReplyReader) -> Try:
        """Read a reply to its end. A stream goes through a gate meanwhile."""
        is_stream = reader.is_stream(was_asked_for=self._flow.request.get("stream") is True)
        # A client that has been sent nothing but comments can still be given a whole reply as a stream.
        is_streaming = bool(self._gates) or (
            is_stream and not any(each.status == 200 for each in self._readers.values())
        )
        if reader.status != 200 or not is_streaming:
            await reader.read_all()
            return self._end_try(reader)
        gate = Gate(self._stream)
        await self._prepare(reader, as_stream=False)
        if is_stream:
            await self._let_through(reader, gate)
        elif self._flow.api.is_whole(document := parse(self._clean(await reader.read_all()))):
            await self._write(gate.feed(EventSplitter().feed(self._flow.api.as_stream(document, self._flow.request))))
        sent = self._end_try(reader)
        sent.was_stopped, sent.passed_calls = gate.screen.loops, gate.passed_calls
        sent.passed_text = gate.screen.text.is_begun
        self._gates[sent] = gate
        return sent

    async def _let_through(self, reader: ReplyReader, gate: Gate) -> None:
        splitter = EventSplitter()
        if self._gates:
            self._stream.text += next(reversed(self._gates.values())).screen.text.all_passed().strip()
        while not gate.is_over:
            try:
                async with asyncio.timeout(None) as alarm:
                    await self._feed(reader, splitter, gate, alarm)
                break
            except TimeoutError:
                is_waiting = bool(self._gates) and self._is_idle()
                await self._write(gate.on_time() or (self._stream.sign_of_life() if is_waiting else b""))
        if gate.screen.loops:
            reader.exchange.fault = _LOOP_STOPPED
        elif len(splitter.pending) > _LONGEST_EVENT or reader.is_too_long:
            await self._client.write(gate.flush() + splitter.pending)
            await reader.pass_rest(self._client)
            gate.passed_calls = True
        elif rest := bytes(splitter.pending):
            await self._write(gate.feed([self._remover.from_event(rest) if self._remover else rest], is_torn=True))

    async def _feed(self, reader: ReplyReader, splitter: EventSplitter, gate: Gate, alarm: asyncio.Timeout) -> None:
        """The alarm is only ever brought forward, since setting it is costly."""
        write, screen = self._client.write, gate.screen
        without_tokens = self._remover.from_event if self._remover else None
        alarm_at = self._last_write + self._flow.settings.keep_alive_seconds if self._gates else math.inf
        is_set = alarm_at == math.inf
        while not (screen.loops or reader.is_too_long or len(splitter.pending) > _LONGEST_EVENT):
            if gate.due is not None and gate.due < alarm_at:
                alarm_at, is_set = gate.due, False
            if not is_set:
                alarm.reschedule(asyncio.get_running_loop().time() + alarm_at - time.monotonic() + _TIMER_SLACK)
                is_set = True
            chunk = await (self._read_usual(reader, gate) if gate.usual and not splitter.pending else reader.read())
            if chunk is None:
                gate.usual = None  # The next chunk takes the way that waits for a slow client.
                continue
            if not chunk:
                return
            events = splitter.feed(chunk)
            if ready := gate.feed(list(filter(None, map(without_tokens, events))) if without_tokens else events):
                self._last_write = time.monotonic()
                await write(ready)

    async def _read_usual(self, reader: ReplyReader, gate: Gate) -> bytes | None:
        transport, taken = self._request.transport, list[bytes]()
        if not (transport and gate.usual) or self._client.headers.get("Transfer-Encoding") != "chunked":
            return await reader.read()

        def write(event: bytes) -> None:
            """aiohttp's own way there would cost a fifth of the proxy's time."""
            if transport.is_closing():
                raise ConnectionResetError
            transport.write(b"%x\r\n%b\r\n" % (len(event), event))

        usual, is_held = self._flow.api.usual_events[gate.usual], gate.usual == "call"
        try:
            return await reader.read_usual(usual, taken, None if is_held else write, cuts_ids=bool(self._remover))
        finally:
            gate.note_usual(taken)

    def _end_try(self, reader: ReplyReader) -> Try:
        exchange, flow = reader.close(), self._flow
        attempt = Attempt(
            reply=assemble(exchange),
            started=exchange.started,
            ended=exchange.ended,
            terms=flow.terms if exchange.api == flow.route.name else read_terms(exchange),
            exchange=lambda: exchange,
            asked_by=self._asked_by,
        )
        sent = Try(attempt=attempt, exchange=exchange, answer=attempt.reply, was_dropped=reader.was_dropped)
        if reader.is_broken:
            flow.counters["upstream_failures" if exchange.status is None else "replies_cut"] += 1
        flow.tries.append(sent)
        self._readers[sent], self._reader = reader, None
        return sent

    async def _pass_on(self, reader: ReplyReader) -> web.StreamResponse:
        """No repair acts on this reply, so its bytes go on as they come."""
        if reader.status is None:
            self._end_try(reader)
            return error_response(502, reader.exchange.fault or "")
        remover, splitter = None if reader.is_compressed else self._remover, EventSplitter()
        filters = [remover.from_event] if remover else []
        if CutTerminator.name in self._flow.steps and not reader.is_compressed:
            filters.append(ChoiceTerminators().from_event)
        await self._prepare(reader, as_stream=False, keeps_length=not filters)
        if remover and not reader.is_stream(was_asked_for=self._flow.request.get("stream") is True):
            await self._client.write(self._clean(await reader.read_all()))
        else:
            await self._write(reader.body)
            while chunk := await reader.read():
                events = splitter.feed(chunk) if filters else [chunk]
                for each in filters:
                    events = list(map(each, events))
                await self._write(b"".join(events))
            await self._write(bytes(splitter.pending))
        if not reader.is_compressed:
            self._end_try(reader)
        return self._cut_off() if reader.is_broken else self._client

    async def _deliver(self, delivered: Try) -> web.StreamResponse:
        flow, reader = self._flow, self._readers[delivered]
        others = [each for each in flow.tries if each is not delivered and each.exchange.status == 200]
        extra_tokens = sum(each.generated_tokens for each in others)
        if delivered.exchange.api != flow.api.name:
            # The answer of a request that was sent aside takes the place of the failed reply's ending.
            host = next(each for each in reversed(flow.tries) if each.exchange.api == flow.api.name)
            extra_tokens += delivered.generated_tokens - host.generated_tokens
            delivered = Try(attempt=host.attempt, exchange=host.exchange, answer=delivered.answer)
            reader, gate = self._readers[host], self._gates.get(host)
        else:
            gate = self._gates.get(delivered)
        if gate:
            is_changed = len(flow.tries) > 1 or delivered.is_mended or self._stream.writer
            comment = f": {REPAIRS_HEADER}: {self._repairs()}\n\n".encode() if is_changed else b""
            await self._write(gate.finish(delivered, extra_tokens, comment))
            return self._cut_off() if delivered.answer.cut and reader.is_broken else self._client
        return await self._deliver_whole(delivered, reader, extra_tokens)

    async def _deliver_whole(self, delivered: Try, reader: ReplyReader, extra_tokens: int) -> web.StreamResponse:
        api, body, answer = self._flow.api, self._clean(delivered.exchange.response), delivered.answer
        needs_document = reader.status == 200 and (delivered.is_mended or extra_tokens or self._restreams)
        if needs_document and api.is_whole(document := parse(body)):
            if delivered.is_mended:
                document = api.with_answer(document, delivered.attempt.reply, answer)
                # Even those that the client asked for, since they would contradict the answer.
                remover_of(self._flow.examiner.source.added_keys(api)).remove(document)
            api.add_usage(document, extra_tokens)
            if self._restreams:
                await self._prepare(reader, as_stream=True)
                await self._client.write(api.as_stream(document, {"stream_options": self._flow.stream_options}))
                return self._client
            body = encode(document)
        elif self._client.prepared or reader.status is None or (self._restreams and reader.status == 200):
            return await self._fail(answer.error or "the server's reply is not a whole one")
        if not reader.is_broken:
            self._client.content_length = len(body)
        await self._prepare(reader, as_stream=False)
        await self._client.write(body)
        return self._cut_off() if reader.is_broken else self._client

    async def _fail(self, message: str) -> web.StreamResponse:
        if not self._client.prepared:
            return error_response(502, message)
        error = {"message": message, "type": "upstream_error", "code": "upstream_error", "param": None}
        await self._client.write(encode_event(self._flow.api.error_event(error)))
        return self._cut_off()

    def _cut_off(self) -> web.StreamResponse:
        """Closing before the last chunk shows the client that the reply was cut."""
        if transport := self._request.transport:
            transport.close()
        return self._client

    async def _prepare(self, reader: ReplyReader | None, *, as_stream: bool, keeps_length: bool = False) -> None:
        client = self._client
        if client.prepared:
            return
        if reader and reader.response:
            client.set_status(reader.response.status, reader.response.reason)
            client.headers.extend(end_to_end(reader.response.headers, without=() if keeps_length else _ABOUT_THE_BODY))
        if as_stream:
            client.headers.update(CIMultiDict(_STREAM_HEADERS))
        if self._flow.repairs:
            client.headers[REPAIRS_HEADER] = self._repairs()
        await client.prepare(self._request)

    def _repairs(self) -> str:
        return ", ".join(map(ladder.flag_of, self._flow.repairs))

    def _clean(self, body: bytes) -> bytes:
        return self._remover.from_body(body) if self._remover else body

    async def _write(self, data: bytes) -> None:
        if data:
            self._last_write = time.monotonic()
            await self._client.write(data)

    def _is_idle(self) -> bool:
        return time.monotonic() >= self._last_write + self._flow.settings.keep_alive_seconds

    async def _keeping_alive(self, work: Coroutine[Any, Any, T], *, if_unary: bool = False) -> T:
        """A long silence would outlast a streaming client's patience."""
        if not (self._restreams or (self._gates and not if_unary)):
            return await work
        waiting = asyncio.create_task(work)
        try:
            seconds = self._flow.settings.keep_alive_seconds
            while not (await asyncio.wait([waiting], timeout=self._last_write + seconds - time.monotonic()))[0]:
                if self._is_idle():
                    await self._prepare(None, as_stream=True)
                    await self._write(self._stream.sign_of_life())
            return waiting.result()
        finally:
            waiting.cancel()
