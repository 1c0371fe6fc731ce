"""The proxy's routes: its own under `/swarm/`, and all others, which it relays."""

from importlib.resources import files

from aiohttp import web

from swarm.proxy.live import LivePage
from swarm.proxy.metrics import Metrics
from swarm.proxy.relay import Relay, Services, error_response
from swarm.wire import Endpoint
from swarm.wire.token_sources.identity import ServerIdentity

_PROMETHEUS_TYPE = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


class Routes:
    """`app` serves them. With `is_draining` set, it sends load balancers and clients elsewhere."""

    def __init__(
        self, services: Services, identity: ServerIdentity, upstream: Endpoint, page_token: str | None
    ) -> None:
        self._services, self._identity = services, identity
        self.in_flight = 0
        self.is_draining = False
        self._metrics = Metrics(services.counters, lambda: self.in_flight, upstream.secrets)
        self.app = web.Application(client_max_size=services.settings.max_body_bytes)
        # /health and /metrics stay the server's.
        self.app.router.add_get("/swarm/health", self._health)
        self.app.router.add_get("/swarm/metrics", self._metrics_page)
        self.app.router.add_get("/swarm/alerts.yml", _alert_rules)
        if services.recorder:
            page = LivePage(upstream, page_token)
            page.mount(self.app)
            services.recorder.listeners += [self._metrics.add, page.add]
        self.app.router.add_route("*", "/{path:.*}", self._relay)

    async def _health(self, request: web.Request) -> web.Response:
        if self.is_draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ok"})

    async def _metrics_page(self, request: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers=_PROMETHEUS_TYPE)

    async def _relay(self, request: web.Request) -> web.StreamResponse:
        services = self._services
        services.counters["requests"] += 1
        self.in_flight += 1
        try:
            if (body := await self._read(request)) is None:
                services.counters["requests_too_large"] += 1
                limit = services.settings.max_body_bytes
                return error_response(
                    413, f"the request is over the limit of {limit:,} bytes. --max-body-mb raises it."
                )
            if services.planner.needs_engine(request.method, request.path):
                await self._identity.glance()
            plan = services.planner.plan(request.method, request.path, body)
            return await Relay(services, request, plan, then_hang_up=self.is_draining).run()
        finally:
            self.in_flight -= 1

    async def _read(self, request: web.Request) -> bytes | None:
        try:
            is_too_large = (request.content_length or 0) > self._services.settings.max_body_bytes
            return None if is_too_large else await request.read()
        except web.HTTPRequestEntityTooLarge:
            return None


async def _alert_rules(request: web.Request) -> web.Response:
    return web.Response(text=(files(__package__) / "alerts.yml").read_text(encoding="utf-8"))
