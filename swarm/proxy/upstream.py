"""The proxy's side of the connection to the server. It is the only place that the proxy connects to."""

import time
from collections.abc import AsyncIterator, Iterable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from swarm.wire import Endpoint, Exchange
from swarm.wire.apis import ROUTES, WireApi
from swarm.wire.endpoint import redact
from swarm.wire.token_sources import TOKEN_SOURCES
from swarm.wire.transfer import MAX_REPLY_BYTES

_CONNECT_SECONDS = 15
# vLLM closes idle connections after 5 s. Reusing one as it closes would look like a server fault.
_KEEP_ALIVE_SECONDS = 3
_HOP_BY_HOP = (
    "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "TE", "Trailer",
    "Transfer-Encoding", "Upgrade",
)  # fmt: skip
_HANGING_UP = {source.hangs_up_as for source in TOKEN_SOURCES if source.hangs_up_as}
_KEY_HEADERS = ("Authorization", "Api-Key", "X-Api-Key")


class UpstreamError(Exception):
    """The server did not answer, or broke off. The message holds no secret."""


class Upstream:
    """Sends a client's requests on. Close it when done."""

    def __init__(self, endpoint: Endpoint, *, replace_key: bool) -> None:
        self._endpoint, self._replace_key = endpoint, replace_key
        self._root = URL(endpoint.route(""))
        self.session = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS))
        self._without_reuse: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        await self.session.close()
        if self._without_reuse:
            await self._without_reuse.close()

    async def send(
        self, request: web.Request, body: bytes, *, will_read: bool, path: str | None = None
    ) -> aiohttp.ClientResponse:
        """Send `request` with `body`, to its own path or another. `will_read` asks for an uncompressed reply."""
        headers = end_to_end(request.headers, without=("Host", "Content-Length", "Expect"))
        if will_read:
            headers["Accept-Encoding"] = "identity"
        if self._root.user is not None:
            headers.popall("Authorization", None)
        # A request with an Origin comes from a web page, which must not borrow our key.
        elif "Origin" not in headers and (self._replace_key or not any(name in headers for name in _KEY_HEADERS)):
            headers.update(self._endpoint.headers)
            if self._endpoint.key and ("X-Api-Key" in headers or "anthropic-version" in headers):
                headers["X-Api-Key"] = self._endpoint.key
        try:
            response = await (self._without_reuse or self.session).request(
                request.method,
                self._url(request.rel_url, path),
                headers=headers,
                data=body or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            reason = redact((str(error) or type(error).__name__).encode(), self._endpoint.secrets, is_error=True)
            raise UpstreamError(f"no reply from {self._endpoint!r}: {reason.decode()}") from None
        if not self._without_reuse and response.headers.get("Server") in _HANGING_UP:
            # A short reply's connection is back in the pool by now, and the next request on it would be lost.
            self._without_reuse = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        return response

    async def exchange(self, request: web.Request, api: WireApi, body: bytes) -> Exchange:
        """A request of the proxy's own, with a client's headers. A failure is in the result, never raised."""
        exchange, received = Exchange(api=api.name, request=body, started=time.time()), bytearray()
        try:
            async with await self.send(request, body, will_read=True, path=api.route) as response:
                exchange.status = response.status
                async for _ in chunks_of(response, exchange, received):
                    if exchange.fault:
                        break
        except UpstreamError as error:
            exchange.fault = str(error)
        exchange.response, exchange.ended = bytes(received), time.time()
        return exchange

    def _url(self, target: URL, path: str | None) -> URL:
        root = self._root
        path = path or target.raw_path
        # A client whose base URL lacks /v1 still reaches the API.
        if path in (*ROUTES.values(), "/models"):
            path = f"/v1{path}"
        query = "&".join(filter(None, [root.raw_query_string, target.raw_query_string]))
        return URL.build(
            scheme=root.scheme,
            authority=root.raw_authority,
            path=root.raw_path.rstrip("/") + path,
            query_string=query,
            encoded=True,
        )


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
    )


async def chunks_of(
    response: aiohttp.ClientResponse, exchange: Exchange | None, copy: bytearray
) -> AsyncIterator[bytes]:
    """The reply's bytes as they come. With an `exchange`, they are timed, and kept in `copy`."""
    try:
        while chunk := await response.content.readany():
            if exchange and not exchange.fault:
                exchange.ended = time.time()
                exchange.first_byte = exchange.first_byte or exchange.ended
                copy += chunk
                if len(copy) > MAX_REPLY_BYTES:
                    exchange.fault = f"the reply passed {MAX_REPLY_BYTES >> 20} MB"
            yield chunk
    except (aiohttp.ClientError, OSError):
        raise UpstreamError("the connection broke in the middle of the reply") from None


def end_to_end(headers: CIMultiDictProxy[str], without: Iterable[str] = ()) -> CIMultiDict[str]:
    """The headers that a proxy passes on."""
    kept = CIMultiDict(headers)
    named = [name.strip() for value in headers.getall("Connection", ()) for name in value.split(",")]
    for name in (*_HOP_BY_HOP, *named, *without):
        kept.popall(name, None)
    return kept


def secrets_in(request: web.Request) -> tuple[str, ...]:
    """The keys that a client sent, which must not reach the record."""
    values = [words[-1] for name in _KEY_HEADERS if (words := request.headers.get(name, "").split())]
    values += [value for name, value in request.query.items() if "key" in name.lower() or "token" in name.lower()]
    return tuple(value for value in values if value.isascii() and len(value) >= 8)
