"""Sample the load that a server really has, from the gauges that it publishes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from analysis.experiment_folder import Load
from swarm.engines.backends import BACKENDS
from swarm.wire import Endpoint
from swarm.wire.client import Client

_INTERVAL_SECONDS = 0.5


def read_gauges(text: bytes) -> tuple[float, float] | None:
    """The running and the waiting requests, as any backend gives them. None if the server does not say."""
    return next(filter(None, (backend.read_load(text) for backend in BACKENDS)), None)


class LoadSamples:
    def __init__(self) -> None:
        self._samples: list[tuple[float, float]] = []

    @property
    def load(self) -> Load | None:
        if not self._samples:
            return None
        running, waiting = zip(*self._samples, strict=True)
        count = len(self._samples)
        return Load(
            samples=count,
            mean_running=sum(running) / count,
            peak_running=max(running),
            mean_waiting=sum(waiting) / count,
            peak_waiting=max(waiting),
        )

    async def collect(self, endpoint: Endpoint) -> None:
        # A server at a URL may be of any backend, so each route is asked until it proves to have no gauges.
        routes = list(dict.fromkeys(backend.load_route for backend in BACKENDS))
        async with Client(endpoint) as client:
            while routes:
                await asyncio.sleep(_INTERVAL_SECONDS)
                for route in routes.copy():
                    exchange = await client.fetch(route)
                    if gauges := read_gauges(exchange.response):
                        self._samples.append(gauges)
                    elif exchange.status is not None and exchange.status < 500:
                        routes.remove(route)


@contextlib.asynccontextmanager
async def sampling(endpoint: Endpoint) -> AsyncIterator[LoadSamples]:
    """Sample for as long as the block runs."""
    samples = LoadSamples()
    task = asyncio.create_task(samples.collect(endpoint))
    try:
        yield samples
    finally:
        task.cancel()
        await asyncio.wait([task])
