"""Carry one request upstream and its reply back."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
from aiohttp import web

from swarm.diagnose.examiner import Examiner
from swarm.proxy.planning import Planner, RelayPlan
from swarm.proxy.restream import error_event
from swarm.proxy.upstream import Upstream, UpstreamError, chunks_of, end_to_end, secrets_in
from swarm.proxy.watcher import ReplyWatcher
from swarm.repairs import ReplyContext
from swarm.repairs.replies import AskUnary
from swarm.repairs.settings import ProxySettings
from swarm.repairs.streams import whole
from swarm.wire import Exchange, assemble
from swarm.wire.apis import AGENT_APIS, CHAT, WireApi
from swarm.wire.documents import Json, parse, with_fields
from swarm.wire.exchange import CLIENT_LEFT

T = TypeVar("T")

_STREAM_HEADERS = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache"}
_ABOUT_THE_BODY = ("Content-Length", "ETag")


@dataclass(frozen=True, kw_only=True)
class Services:
    """What all the requests through one proxy share."""

    settings: ProxySettings
    counters: Counter[str]
    planner: Planner
    upstream: Upstream
    examiner: Examiner
    recorder: ReplyWatcher | None
    """Judges the replies. A `Recorder` also writes them down."""


class Relay:
    """One request. Each chunk is written before the next is read, so a slow client slows the server."""

    def __init__(
        self, services: Services, request: web.Request, plan: RelayPlan, *, then_hang_up: bool = False
    ) -> None:
        self._services, self._request, self._plan = services, request, plan
        self._exchange = Exchange(api=plan.api or CHAT.name, request=plan.body, started=time.time())
        self._watcher = services.recorder if plan.api else None
        self._counters = Counter[str]()
        self._received = bytearray()
        self._upstream: aiohttp.ClientResponse | None = None
        self._client = web.StreamResponse()
        if then_hang_up:
            self._client.force_close()
        self._retries: list[Exchange] = []
        self._recovered = False

    async def run(self) -> web.StreamResponse:
        try:
            await (self._restream() if self._plan.restream else self._forward(await self._send()))
        except UpstreamError as error:
            self._note("upstream_failures" if self._exchange.status is None else "replies_cut", str(error))
            return await self._fail(str(error))
        except ConnectionError:
            self._note("clients_left", CLIENT_LEFT)
        except asyncio.CancelledError:
            self._note("clients_left", CLIENT_LEFT)
            raise
        finally:
            if self._upstream:
                # This closes the connection of an unfinished reply, which makes the server stop generating.
                self._upstream.release()
            self._services.counters.update(self._counters)
            if self._watcher:
                self._report(self._watcher)
        return self._client

    def _report(self, watcher: ReplyWatcher) -> None:
        if self._upstream and self._upstream.headers.get("Content-Encoding", "identity") != "identity":
            watcher.pass_over("The server compresses them, although it is asked not to.")
            return
        self._exchange.response = bytes(self._received)
        self._exchange.ended = self._exchange.ended or time.time()
        plan, exchanges = self._plan, [self._exchange, *self._retries]
        mended = [repair for repair in plan.reply_repairs if self._counters[repair.counter[0]]]
        flags = [repair.flag for repair in (*plan.repairs_made, *mended)] + [AskUnary.flag] * plan.restream
        for exchange in exchanges:
            watcher.add(
                exchange,
                secrets_in(self._request),
                recovered=self._recovered or bool(mended),
                tried_again=exchange is not exchanges[-1],
                repairs=tuple(flags),
                request=plan.request,
            )

    async def _send(self) -> aiohttp.ClientResponse:
        if self._plan.asks_for_tokens:
            response = await self._services.planner.asker.send(self._exchange.api, self._post)
        else:
            response = await self._post({})
        self._exchange.status = response.status
        return response

    async def _post(self, fields: Json) -> aiohttp.ClientResponse:
        if self._upstream:
            self._upstream.release()
        self._exchange.request = body = with_fields(self._plan.body, fields)
        will_read = bool(self._watcher) or self._plan.changes_reply
        self._upstream = await self._services.upstream.send(self._request, body, will_read=will_read)
        return self._upstream

    async def _forward(self, response: aiohttp.ClientResponse) -> None:
        plan, chunks = self._plan, self._chunks(response)
        repairable = plan.changes_reply and response.status == 200 and "Content-Encoding" not in response.headers
        if repairable and response.content_type == "text/event-stream":
            for repair in plan.reply_repairs:
                chunks = repair.repair_stream(self._context(), chunks)
        elif repairable:
            chunks = self._repaired_whole(chunks)
        if not self._client.prepared:
            self._client.set_status(response.status, response.reason)
            self._client.headers.extend(end_to_end(response.headers, without=_ABOUT_THE_BODY if repairable else ()))
            await self._client.prepare(self._request)
        async for chunk in chunks:
            await self._client.write(chunk)

    async def _restream(self) -> None:
        response = await self._keeping_alive(self._send())
        # An error goes on as it is while that is possible, and so does a stream that was not asked for.
        if response.content_type == "text/event-stream" or (response.status != 200 and not self._client.prepared):
            return await self._forward(response)
        api, body = AGENT_APIS[self._exchange.api], await whole(self._chunks(response))
        if response.status != 200 or not api.is_whole(parse(body)):
            refusal = assemble(Exchange(api=api.name, request=b"", response=body, status=response.status))
            raise UpstreamError(refusal.error or "the server's reply is not a whole one")
        body = await self._repaired(body)
        if not self._client.prepared:
            self._client.headers.extend(end_to_end(response.headers, without=_ABOUT_THE_BODY))
        await self._write_events(api.as_stream(parse(body), self._plan.request))
        self._services.counters["replies_restreamed"] += 1
        return None

    async def _keeping_alive(self, work: Coroutine[Any, Any, T]) -> T:
        """A long silence would outlast a streaming client's patience, so send it comments meanwhile."""
        if self._plan.request.get("stream") is not True:
            return await work
        waiting = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([waiting], timeout=self._services.settings.keep_alive_seconds))[0]:
                await self._write_events(b": waiting for the whole reply\n\n")
            return waiting.result()
        finally:
            waiting.cancel()

    async def _resend(self, api: WireApi, body: bytes) -> Exchange:
        exchange = await self._keeping_alive(self._services.upstream.exchange(self._request, api, body))
        if body is self._exchange.request:
            self._retries.append(exchange)
        return exchange

    def _note_recovery(self) -> None:
        self._recovered = True

    async def _write_events(self, events: bytes) -> None:
        if not self._client.prepared:
            self._client.headers.update(_STREAM_HEADERS)
            await self._client.prepare(self._request)
        await self._client.write(events)

    async def _fail(self, message: str) -> web.StreamResponse:
        if not self._client.prepared:
            return error_response(502, message)
        if transport := self._request.transport:
            if self._plan.restream:
                await self._client.write(error_event(self._exchange.api, message))
            # Closing before the last chunk shows the client that the reply was cut.
            transport.close()
        return self._client

    def _chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        return chunks_of(response, self._exchange if self._watcher else None, self._received)

    async def _repaired_whole(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield await self._repaired(await whole(chunks))

    async def _repaired(self, body: bytes) -> bytes:
        for repair in self._plan.reply_repairs:
            body = await repair.repair_reply(self._context(), body)
        return body

    def _context(self) -> ReplyContext:
        services = self._services
        return ReplyContext(
            api=AGENT_APIS[self._exchange.api],
            request=self._plan.request,
            examiner=services.examiner,
            dialect=services.planner.dialect,
            counters=self._counters,
            settings=services.settings,
            body=self._exchange.request,
            resend=self._resend,
            note_recovery=self._note_recovery,
        )

    def _note(self, counter: str, fault: str) -> None:
        self._services.counters[counter] += 1
        self._exchange.fault = self._exchange.fault or fault


def error_response(status: int, message: str) -> web.Response:
    """An error of the proxy's own, in a shape that the SDKs of OpenAI and Anthropic both read."""
    error = {"message": f"swarm proxy: {message}", "type": "proxy_error", "param": None, "code": status}
    return web.json_response({"type": "error", "error": error}, status=status)
