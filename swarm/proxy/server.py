"""The proxy between a client and a server. It repairs and judges their traffic, and can record it."""

import asyncio
import os
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from swarm.diagnose.examiner import Examiner
from swarm.errors import SwarmError, UsageError
from swarm.proxy.hooks import Hooks
from swarm.proxy.planning import Planner
from swarm.proxy.recorder import Recorder, reserve
from swarm.proxy.relay import Services
from swarm.proxy.routes import Routes
from swarm.proxy.upstream import Upstream
from swarm.proxy.watcher import ReplyWatcher
from swarm.record import RunWriter
from swarm.repairs.settings import ProxySettings
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources.identity import ServerIdentity

__all__ = ["Hooks", "Proxy", "serve_proxy"]

_THIS_MACHINE = {"127.0.0.1", "localhost", "0.0.0.0"}
_BACKLOG = 2048
_SHUTDOWN_SECONDS = 0.5
_DRAIN_CHECK_SECONDS = 0.05


async def _nothing_to_drain(seconds: float) -> int:
    return 0


@dataclass(frozen=True)
class Proxy:
    """A running proxy."""

    url: str
    """The base URL for clients, ending in `/v1`."""
    counters: Counter[str]
    """Live counts, named as in `swarm.proxy.counters`."""
    drain: Callable[[float], Awaitable[int]] = _nothing_to_drain
    """Stops listening, and gives running requests so many seconds to end. Returns how many still run."""


@asynccontextmanager
async def serve_proxy(
    upstream: Endpoint,
    settings: ProxySettings,
    out_dir: Path | RunWriter | None = None,
    port: int = 0,
    *,
    host: str = "127.0.0.1",
    hooks: Hooks | None = None,
    page_token: str | None = None,
    judge: bool = True,
) -> AsyncIterator[Proxy]:
    """Serve while the block runs. The record in `out_dir` is complete when it ends. Port 0 takes a free one.

    `page_token` opens the live page to whoever has it. A caller that judges the replies itself can turn `judge` off.
    """
    target = urlsplit(upstream.route(""))
    if target.port == port and (target.hostname == host or {target.hostname, host} <= _THIS_MACHINE):
        raise UsageError(f"The proxy would be its own upstream. Give --port another number than {port}.")
    hooks, counters = hooks or Hooks(), Counter[str]()
    planner = Planner(settings, counters, hooks.warn, recording=out_dir is not None)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        if isinstance(out_dir, Path):
            stack.enter_context(reserve(out_dir))
        client = await stack.enter_async_context(Client(upstream))
        identity = ServerIdentity(client)
        stack.push_async_callback(identity.close)
        watcher: ReplyWatcher | None = None
        if out_dir is not None:
            watcher = Recorder(out_dir, client, settings, hooks, counters, identity)
        elif judge:
            watcher = ReplyWatcher(client, settings, hooks, counters, identity)
        services = Services(
            settings=settings,
            counters=counters,
            planner=planner,
            upstream=Upstream(upstream, replace_key=settings.replace_key),
            examiner=Examiner(client, decoder=hooks.decoder),
            recorder=watcher,
        )
        identity.listeners += [planner.asker.use, services.examiner.use]
        stack.push_async_callback(services.upstream.close)
        if watcher:
            stack.push_async_callback(watcher.close)
        routes = Routes(services, identity, upstream, page_token)
        runner = web.AppRunner(
            routes.app,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = web.SockSite(runner, listener, backlog=_BACKLOG)
        await site.start()
        address = f"[{host}]" if ":" in host else host
        yield Proxy(f"http://{address}:{listener.getsockname()[1]}/v1", counters, partial(_drain, routes, site, runner))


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
