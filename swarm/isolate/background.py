"""Other streams that keep the server busy while a replay runs."""

import asyncio

from swarm.isolate.request import RawRequest
from swarm.wire.client import Client

_PAUSE_AFTER_AN_ERROR = 1.0
# Time for new streams to reach the server before the replay does, and for it to drop those that were ended.
_SETTLING_SECONDS = 0.1


class BackgroundLoad:
    """Each stream sends one request again and again. The replies are not judged."""

    def __init__(self, client: Client, streams: int) -> None:
        self._client, self.streams = client, streams
        self._running: list[asyncio.Task[None]] = []
        self._request: RawRequest | None = None
        self.sent = 0

    async def play(self, request: RawRequest | None) -> None:
        """Run the streams with this request from now on, or stop them."""
        if request == self._request:
            return
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        self._request = request
        self._running = [asyncio.create_task(self._stream(request)) for _ in range(self.streams)] if request else []
        await asyncio.sleep(_SETTLING_SECONDS)

    async def _stream(self, request: RawRequest) -> None:
        while True:
            self.sent += 1
            exchange = await self._client.send(request.api, request.data)
            if exchange.status != 200 or exchange.fault:
                await asyncio.sleep(exchange.retry_after or _PAUSE_AFTER_AN_ERROR)
