"""Relay what no repair acts on: other routes, and WebSockets."""

import asyncio

import aiohttp
from aiohttp import WSMsgType, web

from swarm.proxy.transfer import UpstreamError, end_to_end, error_response
from swarm.proxy.upstream import Upstream

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
# A peer may not send these codes. They stand for a close without one, and for a broken connection.
_UNSENDABLE_CODES = {1005: 1000, 1006: 1011, 0: 1000}


async def pass_request(
    upstreams: list[Upstream], request: web.Request, body: bytes, client: web.StreamResponse
) -> web.StreamResponse:
    """Raises `UpstreamError` if the server does not answer."""
    async with await _first_found(upstreams, request, body) as response:
        client.set_status(response.status, response.reason)
        client.headers.extend(end_to_end(response.headers))
        try:
            await client.prepare(request)
            async for chunk in response.content.iter_any():
                await client.write(chunk)
        except (aiohttp.ClientError, OSError):
            if transport := request.transport:
                transport.close()
    return client


async def _first_found(upstreams: list[Upstream], request: web.Request, body: bytes) -> aiohttp.ClientResponse:
    """A request that names no model may be for something that one server holds, such as a stored response."""
    for upstream in upstreams[:-1]:
        try:
            if (response := await upstream.send(request, body)).status != 404:
                return response
            response.release()
        except UpstreamError as error:
            if error.was_reached:
                raise
    return await upstreams[-1].send(request, body)


def is_socket(request: web.Request) -> bool:
    return request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket"


async def pass_socket(upstream: Upstream, request: web.Request, longest_message: int) -> web.StreamResponse:
    """Raises `UpstreamError` if the server does not answer."""
    offered = [name.strip() for name in request.headers.get("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
    try:
        server = await upstream.open_socket(request, offered)
    except aiohttp.WSServerHandshakeError as refusal:
        # A client falls back to HTTP by this status.
        return error_response(refusal.status if refusal.status >= 400 else 426, "the server refuses a WebSocket here")
    async with server:
        client = web.WebSocketResponse(protocols=list(filter(None, [server.protocol])), max_msg_size=longest_message)
        await client.prepare(request)
        await asyncio.gather(_copy(client, server), _copy(server, client), return_exceptions=True)
    return client


async def _copy(source: _Socket, target: _Socket) -> None:
    try:
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await (target.send_str if message.type is WSMsgType.TEXT else target.send_bytes)(message.data)
    finally:
        code = source.close_code or 0
        await target.close(code=_UNSENDABLE_CODES.get(code, code))
