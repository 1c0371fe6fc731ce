"""The proxy's routes: its own under `/swarm/`, and all others, which it relays."""

from collections import Counter
from importlib.resources import files

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from swarm.proxy.live import LivePage
from swarm.proxy.metrics import Metrics
from swarm.proxy.passage import is_socket, pass_request, pass_socket
from swarm.proxy.relay import Relay
from swarm.proxy.transfer import UpstreamError, error_response
from swarm.proxy.upstream import Upstream
from swarm.proxy.watcher import ReplyWatcher
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import WireApi, api_at

_PROMETHEUS_TYPE = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


class Routes:
    """`app` serves them. With `is_draining` set, it sends load balancers and clients elsewhere."""

    def __init__(
        self,
        upstream: Upstream,
        settings: ProxySettings,
        counters: Counter[str],
        watcher: ReplyWatcher | None,
        page_token: str,
    ) -> None:
        self._upstream, self._settings, self._counters, self._watcher = upstream, settings, counters, watcher
        self.in_flight = 0
        self.is_draining = False
        self._metrics = Metrics(counters, lambda: self.in_flight, upstream.endpoint.secrets)
        self.app = web.Application(client_max_size=settings.max_body_bytes)
        # /health and /metrics stay the server's.
        self.app.router.add_get("/swarm/health", self._health)
        self.app.router.add_get("/swarm/metrics", self._metrics_page)
        self.app.router.add_get("/swarm/alerts.yml", _alert_rules)
        if watcher:
            page = LivePage(upstream.endpoint, page_token)
            page.mount(self.app)
            watcher.listeners += [self._metrics.add, page.add]
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _health(self, request: web.Request) -> web.Response:
        if self.is_draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ok"})

    async def _metrics_page(self, request: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers=_PROMETHEUS_TYPE)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        self._counters["requests"] += 1
        self.in_flight += 1
        limit, client = self._settings.max_body_bytes, web.StreamResponse()
        if self.is_draining:
            client.force_close()
        try:
            if is_socket(request):
                return await pass_socket(self._upstream, request, limit)
            if (request.content_length or 0) > limit:
                raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
            body = await request.read()
            if request.method == "POST" and (api := api_at(request.path)):
                return await self._relay(request, api, body, client)
            return await pass_request(self._upstream, request, body, client)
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

    async def _relay(
        self, request: web.Request, api: WireApi, body: bytes, client: web.StreamResponse
    ) -> web.StreamResponse:
        flow = await self._upstream.open_flow(request, api, body)
        try:
            return await Relay(self._upstream, request, flow, client).run()
        finally:
            self._counters.update(+flow.counters)
            if self._watcher:
                self._watcher.add(flow)


async def _alert_rules(request: web.Request) -> web.Response:
    return web.Response(text=(files(__package__) / "alerts.yml").read_text(encoding="utf-8"))
