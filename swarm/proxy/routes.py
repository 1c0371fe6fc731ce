"""The proxy's routes: its own under `/swarm/`, and all others, which it relays."""

from collections import Counter
from importlib.resources import files

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from swarm.proxy.live.page import LivePage, redirect_to_page
from swarm.proxy.metrics import Metrics
from swarm.proxy.passage import is_socket, pass_request, pass_socket
from swarm.proxy.relay import Relay
from swarm.proxy.router import Router
from swarm.proxy.transfer import UpstreamError, error_response
from swarm.proxy.upstream import Upstream
from swarm.proxy.watcher import ReplyWatcher
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import WireApi, api_at

_MODEL_LISTS = ("/v1/models", "/models")


class Routes:
    """`app` serves them. With `is_draining` set, it sends load balancers and clients elsewhere."""

    def __init__(
        self,
        router: Router,
        settings: ProxySettings,
        counters: Counter[str],
        watcher: ReplyWatcher | None,
        page: LivePage,
    ) -> None:
        self._router, self._settings, self._counters, self._watcher = router, settings, counters, watcher
        self.in_flight = 0
        self.is_draining = False
        self._metrics = Metrics(counters, lambda: self.in_flight, router)
        self.app = web.Application(client_max_size=settings.max_body_bytes)
        # /health and /metrics stay the server's.
        self.app.router.add_get("/swarm/health", self._health)
        self.app.router.add_get("/swarm/ready", self._ready)
        self.app.router.add_get("/swarm/metrics", self._metrics.page)
        self.app.router.add_get("/swarm/alerts.yml", _alert_rules)
        if watcher:
            page.mount(self.app)
            watcher.listeners += [self._metrics.add, page.traffic.add]
        # A browser sends the page's token with every path below /swarm/, so none of them may be relayed.
        self.app.router.add_route("*", "/swarm{rest:(/.*)?}", _not_found)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _health(self, request: web.Request) -> web.Response:
        if self.is_draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        """One server is enough, or its trouble would take the other servers' models out of service too."""
        await self._router.check()
        up = [each for each in self._router.upstreams if not each.trouble]
        status = "draining" if self.is_draining else "ready" if up else "upstream down"
        counts = {"upstreams": len(self._router.upstreams), "up": len(up)}
        return web.json_response({"status": status, **counts}, status=200 if status == "ready" else 503)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/" and "token" in request.query:
            return await redirect_to_page(request)  # Someone left out /swarm/, and the token must not go upstream.
        self._counters["requests"] += 1
        self.in_flight += 1
        limit, client = self._settings.max_body_bytes, web.StreamResponse()
        if self.is_draining:
            client.force_close()
        try:
            if (request.content_length or 0) > limit:
                raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
            return await self._forward(request, await request.read(), client)
        except web.HTTPRequestEntityTooLarge:
            self._counters["requests_too_large"] += 1
            return error_response(413, f"the request is over the limit of {limit:,} bytes. --max-body-mb raises it.")
        except (web.RequestPayloadError, HttpProcessingError):
            return error_response(400, "the request's body is damaged, or is not in its Content-Encoding.")
        except UpstreamError as error:
            self._counters["upstream_failures"] += 1
            return error_response(502, str(error))
        finally:
            self.in_flight -= 1

    async def _forward(self, request: web.Request, body: bytes, client: web.StreamResponse) -> web.StreamResponse:
        is_listing = self._router.has_several and request.method == "GET" and request.path.rstrip("/") in _MODEL_LISTS
        if is_listing and (merged := await self._router.model_list(request)) is not None:
            return merged
        if isinstance(upstreams := await self._router.choose(request, body), web.Response):
            self._counters["requests_not_routed"] += 1
            return upstreams
        if is_socket(request):
            return await pass_socket(upstreams[0], request, self._settings.max_body_bytes)
        if request.method == "POST" and (api := api_at(request.path)):
            return await self._relay(upstreams[0], request, api, body, client)
        return await pass_request(upstreams, request, body, client)

    async def _relay(
        self, upstream: Upstream, request: web.Request, api: WireApi, body: bytes, client: web.StreamResponse
    ) -> web.StreamResponse:
        flow = await upstream.open_flow(request, api, body)
        try:
            return await Relay(upstream, request, flow, client).run()
        finally:
            if client.status == 404:
                upstream.models.pop(flow.model, None)  # It may have moved to another server.
            self._counters.update(+flow.counters)
            if self._watcher:
                self._watcher.add(flow)


async def _not_found(request: web.Request) -> web.Response:
    return web.Response(status=404, text="swarm proxy: there is nothing here. The live page is at /swarm/.\n")


async def _alert_rules(request: web.Request) -> web.Response:
    return web.Response(text=(files(__package__) / "alerts.yml").read_text(encoding="utf-8"))
