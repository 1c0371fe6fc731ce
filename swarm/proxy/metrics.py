"""The proxy's Prometheus page. No client can make its labels grow without bound."""

from collections import Counter
from collections.abc import Callable

import prometheus_client as prometheus

from swarm.proxy.counters import prometheus_text
from swarm.proxy.sighting import Sighting
from swarm.text import one_line
from swarm.wire.endpoint import redact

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

    def add(self, sighting: Sighting) -> None:
        exchange, verdict, model = sighting.exchange, sighting.judged.verdict, self._model_label(sighting)
        repair, recovered = "+".join(sighting.repairs) or "none", "true" if sighting.recovered else "false"
        self._replies.labels(model, exchange.api, verdict.symptom, verdict.cause, repair, recovered).inc()
        # A quick refusal would make a failing server look fast.
        if exchange.status == 200 and exchange.first_byte:
            self._first_byte.labels(model, exchange.api).observe(exchange.first_byte - exchange.started)
            if verdict.symptom != "cut":
                self._whole.labels(model, exchange.api).observe(exchange.ended - exchange.started)

    def page(self) -> bytes:
        return prometheus_text(self._counters).encode() + prometheus.generate_latest(self._registry)

    def _model_label(self, sighting: Sighting) -> str:
        """Only a name that the server has answered to takes one of the places."""
        name = sighting.model
        if name not in self._models:
            is_served = sighting.exchange.status == 200 and 0 < len(name) <= _LONGEST_NAME
            if not is_served or len(self._models) >= MOST_MODELS:
                return OTHER_MODEL
            clean = redact(name.encode(errors="replace"), (*self._secrets, *sighting.secrets))
            self._models[name] = one_line(clean.decode())
        return self._models[name]
