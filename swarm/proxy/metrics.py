"""The proxy's Prometheus page. No client can make its labels grow without bound."""

from collections import Counter
from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from swarm.diagnose import INFRASTRUCTURE, SUSPICION_MEANINGS, SYMPTOM_MEANINGS, Outcomes
from swarm.proxy.counters import MEANINGS
from swarm.proxy.router import Router
from swarm.proxy.tally import outcome_of
from swarm.render.outcomes import first_line
from swarm.repairs import REPAIRS
from swarm.repairs.flow import Flow
from swarm.repairs.ladder import flag_of
from swarm.text import one_line
from swarm.wire.redaction import redact_text

MOST_MODELS = 20
OTHER_MODEL = "other"
_LONGEST_NAME = 100
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_CHECK_SECONDS = 1
_CONTENT_TYPE = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
_DELIVERIES = [
    *((outcome, "ok") for outcome in ("healthy", "cured", "hang_up")),
    *(("error" if name in INFRASTRUCTURE else "bad_reply", name) for name in SYMPTOM_MEANINGS if name != "ok"),
]


class Metrics:
    """Each proxy has a registry of its own, so that one process can run several."""

    def __init__(self, counters: Counter[str], in_flight: Callable[[], int], router: Router) -> None:
        self._counters, self._router, self._outcomes = counters, router, Outcomes()
        self._registry = registry = prometheus.CollectorRegistry()
        self._models: dict[str, str] = {}

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"swarm_proxy_{name}", meaning, ("model", *labels), registry=registry)

        self._delivered = counter("delivered", "Clients' requests, by what was delivered.", "outcome", "symptom")
        self._replies = counter(
            "replies",
            "Replies that the server sent, for a client or for the repair in `asked_by`. `recovered` means cured.",
            *("api", "symptom", "cause", "repair", "recovered", "asked_by"),
        )
        self._repairs = counter("repairs", "Clients' requests whose request or reply a repair changed.", "repair")
        self._suspicions = counter("suspicions", "Likely faults in the replies that the server sent.", "suspicion")
        self._tokens = counter("tokens", "Tokens that the server generated, for clients or for the proxy.", "asked_by")
        self._start_at_zero(OTHER_MODEL)
        self._whole, self._first_byte = (
            prometheus.Histogram(name, meaning, ("model", "api"), buckets=_SECONDS, registry=registry)
            for name, meaning in (
                ("swarm_proxy_reply_seconds", "From a request to the end of the server's reply."),
                ("swarm_proxy_first_byte_seconds", "From a request to the first byte of the reply's body."),
            )
        )
        gauge = prometheus.Gauge("swarm_proxy_requests_in_flight", "Requests being relayed.", registry=registry)
        gauge.set_function(in_flight)
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

    def add(self, flow: Flow) -> None:
        is_served = any(sent.exchange.status == 200 for sent in flow.tries)
        model, flags = self._label(flow.model, flow.secrets, is_served=is_served), list(map(flag_of, flow.repairs))
        first = (attempts := flow.attempts)[0]
        self._outcomes.add(first)
        self._delivered.labels(model, outcome_of(first), first.delivered).inc()
        for flag in flags:
            self._repairs.labels(model, flag).inc()
        for sent, judged in zip(flow.tries, attempts, strict=True):
            exchange, verdict, asker = sent.exchange, judged.verdict, sent.attempt.asked_by
            recovered = "true" if first.delivered == "ok" and verdict.symptom != "ok" else "false"
            cure = "+".join(flags) or "none", recovered, flag_of(asker) if asker else "client"
            self._replies.labels(model, exchange.api, verdict.symptom, verdict.cause, *cure).inc()
            tokens = sent.generated_tokens if asker else sent.attempt.reply.usage.completion_tokens or 0
            self._tokens.labels(model, "proxy" if asker else "client").inc(max(tokens, 0))
            for suspicion in verdict.suspicions:
                self._suspicions.labels(model, suspicion).inc()
            # A quick refusal would make a failing server look fast.
            if exchange.status == 200 and exchange.first_byte:
                self._first_byte.labels(model, exchange.api).observe(exchange.first_byte - exchange.started)
                if sent.attempt.reply.cut is None:
                    self._whole.labels(model, exchange.api).observe(exchange.ended - exchange.started)

    def collect(self) -> Iterator[Metric]:
        for name, meaning in MEANINGS.items():
            yield CounterMetricFamily(f"swarm_proxy_{name}", f"{meaning}.", self._counters[name])
        up = GaugeMetricFamily("swarm_proxy_upstream_up", "Whether a server answers the proxy.", labels=["upstream"])
        # Two upstreams may differ only in their keys, and a series must not repeat.
        for address, trouble in {repr(each.endpoint): each.trouble for each in self._router.upstreams}.items():
            up.add_metric([redact_text(address, self._router.secrets)], 0 if trouble else 1)
        yield up

    async def page(self, request: web.Request) -> web.Response:
        await self._router.check(_CHECK_SECONDS)
        # A gateway's long list would take the places of the models that are in use.
        for name in models if len(models := self._router.models) <= MOST_MODELS // 2 else ():
            self._label(name, (), is_served=True)
        opening = f"# {first_line(self._outcomes)}\n".encode()
        return web.Response(body=opening + prometheus.generate_latest(self._registry), headers=_CONTENT_TYPE)

    def _label(self, model: str, secrets: tuple[str, ...], *, is_served: bool) -> str:
        """Only a name that the server has listed or answered to takes one of the places."""
        if model not in self._models:
            if not (is_served and 0 < len(model) <= _LONGEST_NAME) or len(self._models) >= MOST_MODELS:
                return OTHER_MODEL
            self._models[model] = one_line(redact_text(model, (*self._router.secrets, *secrets)))
            self._start_at_zero(self._models[model])
        return self._models[model]

    def _start_at_zero(self, model: str) -> None:
        """Prometheus sees no increase in a series that begins with its first burst."""
        for outcome, symptom in _DELIVERIES:
            self._delivered.labels(model, outcome, symptom)
        for metric, values in (
            (self._repairs, [repair.flag for repair in REPAIRS]),
            (self._suspicions, SUSPICION_MEANINGS),
            (self._tokens, ("client", "proxy")),
        ):
            for value in values:
                metric.labels(model, value)
