"""One server behind the proxy, and what is known of it. It is the only place that the proxy connects to."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from ssl import SSLContext
from typing import Self

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from swarm.formats.tokenizer import Decoder
from swarm.proxy.transfer import LARGE_BYTES, UpstreamError, end_to_end
from swarm.repairs import REPAIRS, ladder
from swarm.repairs.flow import Flow, ServerFacts
from swarm.repairs.rescue import Rescue
from swarm.repairs.settings import ProxySettings
from swarm.session.examiner import Examiner
from swarm.session.model_format import ModelFormats
from swarm.text import one_line
from swarm.wire import Endpoint, Exchange
from swarm.wire.apis import ROUTES, WireApi, api_at
from swarm.wire.client import Client
from swarm.wire.documents import Json, json_object, objects
from swarm.wire.redaction import redact_text
from swarm.wire.secrets import secrets_in
from swarm.wire.token_sources import TOKEN_SOURCES
from swarm.wire.token_sources.asking import TokenAsker
from swarm.wire.token_sources.identity import ServerIdentity

_log = logging.getLogger(__name__)

LONGEST_HEADER = 64 * 2**10
_CONNECT_SECONDS = 15
_LISTING_SECONDS = 5
_SECONDS_BETWEEN_CHECKS = 1
# vLLM closes idle connections after 5 s. Reusing one as it closes would look like a server fault.
_KEEP_ALIVE_SECONDS = 3
_HANGING_UP = {source.hangs_up_as for source in TOKEN_SOURCES if source.hangs_up_as}
_KEY_HEADERS = ("Authorization", "Api-Key", "X-Api-Key")
# The proxy's own HTTP server has decoded these.
_DECODED = ("gzip", "deflate", "br", "zstd")


class Upstream:
    """Use it with `async with`. The endpoint's key goes with requests that bring none."""

    def __init__(
        self,
        endpoint: Endpoint,
        settings: ProxySettings,
        decoder: Decoder | None = None,
        *,
        is_recorded: bool = False,
        tls: SSLContext | None = None,
    ) -> None:
        self.endpoint, self._settings, self._tls = endpoint, settings, tls
        self.models: dict[str, Json] = {}
        """The entries of its latest `/v1/models`, by name."""
        self.trouble: str | None = None
        """Why it counts as down, when it was last asked for that list."""
        self._checking: asyncio.Task[int | None] | None = None
        self._next_check = 0.0
        self._root = URL(endpoint.route(""))
        self._repairs = [repair for repair in REPAIRS if repair.is_on(settings)]
        self._always_asks = settings.asks_for_tokens(recording=is_recorded)
        self._has_decoder = decoder is not None
        self._client = Client(Endpoint(endpoint.url, None), tls=tls)
        self.identity = ServerIdentity(self._client)
        self.facts = ServerFacts(formats=ModelFormats(settings.chosen_format))
        self._examiner = Examiner(self._client, decoder=decoder)
        self._examiner.asker = TokenAsker(on_refusal=_warn_of_refusal)
        self.identity.listeners.append(self._examiner.use)
        self._without_reuse: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        self._stack = stack = AsyncExitStack()
        await stack.enter_async_context(self._client)
        self._session = await self._open_session(keepalive_timeout=_KEEP_ALIVE_SECONDS)
        stack.push_async_callback(self.identity.close)
        stack.push_async_callback(self.facts.formats.close)
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._checking:
            self._checking.cancel()
            await asyncio.wait([self._checking])
        await self._stack.aclose()

    def check(self) -> asyncio.Task[int | None]:
        """Ask for its models, unless that is under way or has just been done. Anyone can call for a check."""
        if self._checking is None or (self._checking.done() and time.monotonic() >= self._next_check):
            self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
            key = {"X-Api-Key": self.endpoint.key} if self.endpoint.key else {}
            self._checking = asyncio.create_task(self.list_models(self.endpoint.headers | key))
        return self._checking

    async def list_models(self, keys: Mapping[str, str]) -> int | None:
        """Bring `models` and `trouble` up to date, and give the status. A server that refuses a key is up."""
        listing = Exchange(api="chat", request=b"", fault=f"no answer within {_LISTING_SECONDS} s")
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTING_SECONDS):
                listing = await self._client_for(keys, secrets_in(keys.items())).fetch("/v1/models")
        if listing.status == 200:
            self.models = {str(each["id"]): each for each in objects(json_object(listing).get("data")) if "id" in each}
        is_down = listing.status is None or listing.status >= 500
        trouble = one_line(listing.fault or f"HTTP {listing.status}") if is_down else None
        if trouble and not self.trouble:
            _log.warning("The server at %r is down: %s.", self.endpoint, trouble)
        elif self.trouble and not trouble:
            _log.info("The server at %r is up again.", self.endpoint)
        self.trouble = trouble
        return listing.status

    async def open_flow(self, request: web.Request, api: WireApi, body: bytes) -> Flow:
        """The flow of a client's request, with the request mended."""
        secrets = secrets_in(request.headers.items(), request.query.items())
        keys = self.keys_for(request)
        if self._repairs or self._always_asks:
            await self.identity.glance(keys)
        examiner = self._examiner.using(self._client_for(keys, secrets), None)

        def mended() -> Flow:
            flow = Flow(
                route=api, body=body, settings=self._settings, server=self.facts, examiner=examiner, secrets=secrets
            )
            ladder.mend_request(flow, self._repairs)
            return flow

        flow = await asyncio.to_thread(mended) if len(body) > LARGE_BYTES else mended()
        if self.identity.version and flow.steps and flow.format is None:
            self.facts.formats.ask(flow.model, examiner.source)
        return flow

    def keys_for(self, request: web.Request) -> dict[str, str]:
        """The headers that let the proxy's own queries pass as this client's."""
        return {name: value for name, value in self.headers_for(request).items() if secrets_in([(name, value)])}

    def _client_for(self, keys: Mapping[str, str], secrets: tuple[str, ...]) -> Client:
        return self._client.with_headers(keys, (*secrets, *self.endpoint.secrets))

    def asks_for_tokens(self, flow: Flow, body: bytes) -> bool:
        """Unless told to, it asks only an engine that is known to give whole tokens, and only for `rescue`."""
        source = flow.examiner.source
        keys = source.added_keys(flow.route)
        can_use = bool(self.identity.version or self._has_decoder) and "logprobs" not in keys.choice
        is_wanted = self._settings.token_ids and can_use and flow.may_call and Rescue.name in flow.steps
        is_wanted = self._always_asks or (is_wanted and ladder.acts_on_replies(flow))
        return is_wanted and bool(flow.request) and not keys.are_used_by(flow.request) and source.has_tokens_for(body)

    def headers_for(self, request: web.Request) -> CIMultiDict[str]:
        headers = end_to_end(request.headers, without=("Host", "Content-Length", "Expect"))
        if headers.get("Content-Encoding", "").lower() in _DECODED:
            del headers["Content-Encoding"]
        if request.method == "POST" and api_at(request.path):
            headers["Accept-Encoding"] = "identity"
        if self._root.user is not None:
            headers.popall("Authorization", None)
        # A request with an Origin comes from a web page, which must not borrow the operator's key.
        elif "Origin" not in headers and (self._settings.replace_key or not any(map(headers.get, _KEY_HEADERS))):
            headers.update(self.endpoint.headers)
            if self.endpoint.key and ("X-Api-Key" in headers or "anthropic-version" in headers):
                headers["X-Api-Key"] = self.endpoint.key
        return headers

    async def send(self, request: web.Request, body: bytes, path: str | None = None) -> aiohttp.ClientResponse:
        """Send `request` with `body`, to its own path or another."""
        try:
            response = await (self._without_reuse or self._session).request(
                request.method,
                self._url(request.rel_url, path),
                headers=self.headers_for(request),
                data=body or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise self._error(error, request) from None
        if not self._without_reuse and response.headers.get("Server") in _HANGING_UP:
            # A short reply's connection is back in the pool by now, and the next request on it would be lost.
            self._without_reuse = await self._open_session(force_close=True)
        return response

    async def open_socket(self, request: web.Request, protocols: list[str]) -> aiohttp.ClientWebSocketResponse:
        """Raises `aiohttp.WSServerHandshakeError` if the server answers without an upgrade."""
        headers = [
            pair for pair in self.headers_for(request).items() if not pair[0].lower().startswith("sec-websocket")
        ]
        try:
            url, limit = self._url(request.rel_url, None), self._settings.max_body_bytes
            return await self._session.ws_connect(url, headers=headers, protocols=protocols, max_msg_size=limit)
        except aiohttp.WSServerHandshakeError:
            raise
        except (aiohttp.ClientError, OSError) as error:
            raise self._error(error, request) from None

    def _error(self, error: Exception, request: web.Request) -> UpstreamError:
        secrets = (*self.endpoint.secrets, *secrets_in(request.headers.items(), request.query.items()))
        reason = redact_text(str(error) or type(error).__name__, secrets, is_error=True)
        was_reached = not isinstance(error, aiohttp.ClientConnectorError | asyncio.TimeoutError)
        return UpstreamError(f"no reply from {self.endpoint!r}: {reason}", was_reached=was_reached)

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

    async def _open_session(
        self, *, force_close: bool = False, keepalive_timeout: float | None = None
    ) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, force_close=force_close, keepalive_timeout=keepalive_timeout, ssl=self._tls or True
            ),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_field_size=LONGEST_HEADER,
            middlewares=(_without_redirected_upgrades,),
        )
        return await self._stack.enter_async_context(session)


async def _without_redirected_upgrades(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp has no switch for the redirects of a WebSocket handshake."""
    response = await send(request)
    if "Upgrade" in request.headers and 300 <= response.status < 400:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=502, message="it redirects")
    return response


def _warn_of_refusal() -> None:
    _log.warning("The server refuses requests for raw tokens for a model, so its lost calls cannot be restored.")
