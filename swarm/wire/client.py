"""Send requests, and keep each reply's bytes as they come."""

import copy
from collections.abc import Mapping
from ssl import SSLContext
from typing import Self
from urllib.parse import urlsplit

import aiohttp
import msgspec

from swarm.wire.apis import APIS
from swarm.wire.endpoint import Endpoint
from swarm.wire.exchange import Api, Exchange
from swarm.wire.transfer import READ_BUFFER_BYTES, Transfer

_CONNECT_SECONDS = 15
_QUERY_SECONDS = 30
# vLLM closes idle connections after 5 s. Reusing one as it closes would look like a server fault.
_KEEP_ALIVE_SECONDS = 3
_PASSING_STATUSES = frozenset({None, 401, 403, 407, 408, 429, 502, 503, 504})


def is_turned_away(exchange: Exchange) -> bool:
    """Whether the server was down or busy, or refused the key. That says nothing of what it can do."""
    return exchange.status in _PASSING_STATUSES


class Client:
    """An HTTP client for one endpoint. Use it with `async with`."""

    def __init__(self, endpoint: Endpoint, timeout: float = 600.0, *, tls: SSLContext | None = None) -> None:
        """`timeout` is the longest silence, in seconds, before a reply counts as stalled."""
        self.endpoint = endpoint
        self._timeout, self._tls = timeout, tls
        self._secrets = endpoint.secrets
        self._headers: dict[str, str] = {}
        self.was_turned_away = False
        """Whether that has happened to any `fetch`."""
        self._urls = {name: endpoint.route("/v1" + api.route) for name, api in APIS.items()}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=self._tls or True),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            # In the proxy, one client's cookie would go out with the queries for another.
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=READ_BUFFER_BYTES,
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity", **self.endpoint.headers},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def with_headers(self, headers: Mapping[str, str], secrets: tuple[str, ...] = ()) -> Self:
        """A view over the same connections that also sends these headers, and keeps `secrets` out of its replies."""
        view = copy.copy(self)
        url_has_login = urlsplit(self.endpoint.url).username is not None
        view._headers = {
            name.title(): value
            for name, value in headers.items()
            if not (url_has_login and name.lower() == "authorization")
        }
        view._secrets, view.was_turned_away = (*self._secrets, *secrets), False
        return view

    def like(self, endpoint: Endpoint) -> Self:
        """A client with the same timeout for another endpoint."""
        return type(self)(endpoint, self._timeout, tls=self._tls)

    async def send(self, api: Api, body: bytes) -> Exchange:
        """Make one attempt. A failure of the network or the server is in the result, never raised."""
        return (await self.transfer(api, body)).result()

    async def transfer(self, api: Api, body: bytes) -> Transfer:
        """Like `send`, but the reply stays packed until it is asked for."""
        headers = APIS[api].headers(self.endpoint.key)
        return await self._transfer(Exchange(api=api, request=body), self._urls[api], self._timeout, headers)

    async def fetch(self, path: str, payload: object = None) -> Exchange:
        """GET a path at the server's root, or POST `payload` to it as JSON."""
        exchange = Exchange(api="chat", request=b"" if payload is None else msgspec.json.encode(payload))
        # Which API the server speaks may not be known yet, so the key goes in the way of each.
        headers = {name: value for api in APIS.values() for name, value in api.headers(self.endpoint.key).items()}
        transfer = await self._transfer(
            exchange, self.endpoint.route(path), min(self._timeout, _QUERY_SECONDS), headers
        )
        self.was_turned_away |= is_turned_away(exchange)
        return transfer.result()

    async def _transfer(self, exchange: Exchange, url: str, timeout: float, headers: dict[str, str]) -> Transfer:
        transfer = Transfer(exchange, timeout, self._secrets)
        await transfer.run(self._session, url, {name.title(): value for name, value in headers.items()} | self._headers)
        return transfer
