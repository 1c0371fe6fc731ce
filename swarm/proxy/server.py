"""The proxy between a client and a server. It repairs and judges their traffic, and can record it."""

import asyncio
import logging
import os
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_urlsafe
from ssl import SSLContext
from urllib.parse import quote, urlsplit

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from swarm.errors import SwarmError, UsageError
from swarm.proxy.hooks import Hooks
from swarm.proxy.live.page import LivePage
from swarm.proxy.recorder import Recorder
from swarm.proxy.router import Router
from swarm.proxy.routes import Routes
from swarm.proxy.upstream import LONGEST_HEADER, Upstream
from swarm.proxy.watcher import ReplyWatcher
from swarm.record import RunWriter
from swarm.record.archive import reserve
from swarm.repairs.settings import ProxySettings
from swarm.wire import Endpoint

__all__ = ["Hooks", "Proxy", "serve_proxy"]

_THIS_MACHINE = {"127.0.0.1", "localhost", "0.0.0.0"}
_BACKLOG = 2048
_SHUTDOWN_SECONDS = 0.5
_DRAIN_CHECK_SECONDS = 0.05


def _without_the_request(record: logging.LogRecord) -> bool:
    """aiohttp quotes the header that it cannot read, which may hold a key."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args, record.exc_info = "A malformed request was refused: %s.", (type(error).__name__,), None
    return True


_http_log = logging.getLogger(f"{__name__}.http")
_http_log.addFilter(_without_the_request)


@dataclass(frozen=True)
class Proxy:
    """A running proxy."""

    url: str
    """The base URL for clients, ending in `/v1`."""
    counters: Counter[str]
    """Live counts, named as in `swarm.proxy.counters`."""
    page_url: str
    """The live page's address, with its token."""
    drain: Callable[[float], Awaitable[int]]
    """Stops listening, and gives running requests so many seconds to end. Returns how many still run."""


@asynccontextmanager
async def serve_proxy(
    upstream: Endpoint | Sequence[Endpoint],
    settings: ProxySettings,
    out_dir: Path | RunWriter | None = None,
    port: int = 0,
    *,
    host: str = "127.0.0.1",
    hooks: Hooks | None = None,
    page_token: str | None = None,
    judge: bool = True,
    models: Mapping[str, Endpoint] | None = None,
    tls: SSLContext | None = None,
) -> AsyncIterator[Proxy]:
    """Serve while the block runs. The record in `out_dir` is complete when it ends. Port 0 takes a free one.

    Of several upstreams, a request goes to the one that `models` gives for its model, or else to the first that lists
    it. `tls` verifies them. A key that one only took from the environment is not sent, unless `settings.replace_key`
    asks for that. Without a `page_token`, one is made up. A caller that judges the replies can turn `judge` off.
    """
    hooks, counters, page_token = hooks or Hooks(), Counter[str](), (page_token or "").strip() or token_urlsafe(24)
    models, is_recorded = models or {}, out_dir is not None
    endpoints = [*([upstream] if isinstance(upstream, Endpoint) else upstream), *models.values()]
    servers = {
        each: Upstream(_usable(each, settings, host, port), settings, hooks.decoder, is_recorded=is_recorded, tls=tls)
        for each in endpoints
    }
    router = Router(list(servers.values()), {model: servers[each] for model, each in models.items()})
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        if isinstance(out_dir, Path):
            stack.enter_context(reserve(out_dir))
        for server in router.upstreams:
            await stack.enter_async_context(server)
        page = LivePage(router, settings, page_token)
        if isinstance(out_dir, Path):
            await stack.enter_async_context(page.reading(out_dir))
        watcher: ReplyWatcher | None = None
        if out_dir is not None:
            watcher = Recorder(out_dir, router, settings, hooks, counters)
        elif judge:
            watcher = ReplyWatcher(router, settings, hooks, counters)
        if watcher:
            stack.push_async_callback(watcher.close)
        routes = Routes(router, settings, counters, watcher, page)
        runner = web.AppRunner(
            routes.app,
            handler_cancellation=True,
            logger=_http_log,
            access_log=None,
            max_field_size=LONGEST_HEADER,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = web.SockSite(runner, listener, backlog=_BACKLOG)
        await site.start()
        address = f"[{host}]" if ":" in host else host
        root = f"http://{address}:{listener.getsockname()[1]}"
        page_url = f"{root.replace('//0.0.0.0:', '//127.0.0.1:')}/swarm/?token={quote(page_token, errors='replace')}"
        yield Proxy(f"{root}/v1", counters, page_url, partial(_drain, routes, site, runner))


def _usable(upstream: Endpoint, settings: ProxySettings, host: str, port: int) -> Endpoint:
    """Without a key that nobody named for it."""
    target = urlsplit(upstream.route(""))
    if target.port == port and (target.hostname == host or {target.hostname, host} <= _THIS_MACHINE):
        raise UsageError(f"The proxy would be its own upstream. Give --port another number than {port}.")
    return upstream if upstream.names_its_key or settings.replace_key else Endpoint(upstream.url, None)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise SwarmError(f"Cannot listen on {host}, port {port}: {reason}.") from None


async def _drain(routes: Routes, site: web.SockSite, runner: web.AppRunner, seconds: float) -> int:
    def is_sending() -> bool:
        connections = runner.server.connections if runner.server else []
        return any(each.transport and each.transport.get_write_buffer_size() for each in connections)

    routes.is_draining = True
    await site.stop()
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            # A request may be on its way over a connection that is open already.
            await asyncio.sleep(_DRAIN_CHECK_SECONDS)
            while routes.in_flight or is_sending():
                await asyncio.sleep(_DRAIN_CHECK_SECONDS)
    return routes.in_flight
