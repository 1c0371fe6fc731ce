"""The proxy's Prometheus page. No client can make its labels grow without bound."""

from collections import Counter
from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily

from swarm.proxy.counters import MEANINGS
from swarm.repairs.flow import Flow
from swarm.repairs.ladder import flag_of
from swarm.text import one_line
from swarm.wire.redaction import redact_text

MOST_MODELS = 20
OTHER_MODEL = "other"
_LONGEST_NAME = 100
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)


class Metrics:
    """Each proxy has a registry of its own, so that one process can run several."""

    def __init__(self, counters: Counter[str], in_flight: Callable[[], int], secrets: tuple[str, ...] = ()) -> None:
        self._counters, self._secrets = counters, secrets
        self._registry = registry = prometheus.CollectorRegistry()
        self._models: dict[str, str] = {}
        self._replies = prometheus.Counter(
            "swarm_proxy_replies",
            "Replies of the server by their verdict. `recovered` says that the client got an answer after a failure.",
            ("model", "api", "symptom", "cause", "repair", "recovered"),
            registry=registry,
        )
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
        model, repair = self._model_label(flow), "+".join(map(flag_of, flow.repairs)) or "none"
        is_cured = flow.delivery().symptom == "ok"
        for sent, judged in zip(flow.tries, flow.attempts, strict=True):
            exchange, verdict = sent.exchange, judged.verdict
            recovered = "true" if is_cured and verdict.symptom != "ok" else "false"
            self._replies.labels(model, exchange.api, verdict.symptom, verdict.cause, repair, recovered).inc()
            # A quick refusal would make a failing server look fast.
            if exchange.status == 200 and exchange.first_byte:
                self._first_byte.labels(model, exchange.api).observe(exchange.first_byte - exchange.started)
                if sent.attempt.reply.cut is None:
                    self._whole.labels(model, exchange.api).observe(exchange.ended - exchange.started)

    def collect(self) -> Iterator[CounterMetricFamily]:
        for name, meaning in MEANINGS.items():
            yield CounterMetricFamily(f"swarm_proxy_{name}", f"{meaning}.", self._counters[name])

    def page(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def _model_label(self, flow: Flow) -> str:
        """Only a name that the server has answered to takes one of the places."""
        name = flow.model
        if name not in self._models:
            is_served = any(sent.exchange.status == 200 for sent in flow.tries) and 0 < len(name) <= _LONGEST_NAME
            if not is_served or len(self._models) >= MOST_MODELS:
                return OTHER_MODEL
            self._models[name] = one_line(redact_text(name, (*self._secrets, *flow.secrets)))
        return self._models[name]
