"""Receive one reply at the least cost in CPU and memory.

No task wakes for a chunk. Chunks pile up in aiohttp's buffer, and a timer collects them about once a second.
The same timer notices a reply that stalls or never ends. Parsing waits for the end, where it is done in bulk.
"""

import asyncio
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import aiohttp
import msgspec

from swarm.wire.exchange import Exchange
from swarm.wire.redaction import redact, redact_text

MAX_REPLY_BYTES = 64 * 2**20
READ_BUFFER_BYTES = 4 * 2**20
"""aiohttp stops reading at twice this, so it bounds what a server can send between two collections."""

# A reply that keeps trickling is given up after this many timeouts.
TIMEOUTS_PER_REPLY = 6
# A stream is mostly repeated JSON keys. Packed, a thousand long ones fit in memory at once.
_PACK_AT_BYTES = 2**15


class Transfer:
    """One request in flight. `result` gives it as an Exchange once it has ended."""

    def __init__(self, exchange: Exchange, timeout: float, secrets: tuple[str, ...]) -> None:
        self._exchange, self._timeout, self._secrets = exchange, timeout, secrets
        self._content: aiohttp.StreamReader | None = None
        self._packed: list[bytes] = []
        self._loose = bytearray()
        self._size = 0
        self._loop = asyncio.get_running_loop()
        self._started = self._last_growth = self._loop.time()

    @property
    def status(self) -> int | None:
        return self._exchange.status

    async def run(self, session: aiohttp.ClientSession, url: str, headers: dict[str, str] | None = None) -> None:
        """Send the request and wait for the reply's end. Failures are kept as its fault."""
        exchange = self._exchange
        method, body = ("POST", exchange.request) if exchange.request else ("GET", None)
        exchange.started = time.time()
        try:
            async with asyncio.timeout(None) as self._deadline:
                self._schedule()
                # A redirect would carry the conversation to a host that the user did not name.
                async with session.request(method, url, data=body, headers=headers, allow_redirects=False) as response:
                    await self._receive(response)
        except (aiohttp.ClientError, OSError) as error:
            exchange.fault = exchange.fault or self._describe(error)
        finally:
            self._timer.cancel()
        exchange.ended = time.time()

    def result(self) -> Exchange:
        """The exchange, with its reply unpacked. An error loses its secrets here, as it will be shown."""
        body = b"".join([*map(zlib.decompress, self._packed), self._loose])
        response = body if self.status == 200 else redact(body, self._secrets, is_error=True)
        return msgspec.structs.replace(self._exchange, response=response)

    async def _receive(self, response: aiohttp.ClientResponse) -> None:
        self._exchange.status = response.status
        wait = response.headers.get("Retry-After", "")
        self._exchange.retry_after = float(wait) if wait.isdecimal() and len(wait) < 10 else None
        content = response.content
        try:
            with _before_connection_loss(response, self._take_buffered):
                self._keep(await content.readany())
                self._exchange.first_byte = time.time() if self._size else None
                self._content = content
                if error := content.exception():
                    raise error
                await content.wait_eof()
        finally:
            self._take_buffered()
            self._content = None

    def _take_buffered(self) -> None:
        if self._content and not self._content.exception():
            self._keep(self._content.read_nowait())

    def _keep(self, data: bytes) -> None:
        if data:
            self._size += len(data)
            self._last_growth = self._loop.time()
            self._loose += data
        if len(self._loose) >= _PACK_AT_BYTES:
            self._packed.append(zlib.compress(self._loose, 1))
            self._loose = bytearray()

    def _schedule(self) -> None:
        self._timer = self._loop.call_later(min(1.0, self._timeout / 8), self._collect)

    def _collect(self) -> None:
        self._take_buffered()
        now = self._loop.time()
        if self._size > MAX_REPLY_BYTES:
            self._exchange.fault = f"the reply passed {MAX_REPLY_BYTES >> 20} MB"
        elif now - self._last_growth >= self._timeout:
            self._exchange.fault = f"nothing arrived for {self._timeout:g} s"
        elif now - self._started >= self._timeout * TIMEOUTS_PER_REPLY:
            self._exchange.fault = f"the reply did not end within {self._timeout * TIMEOUTS_PER_REPLY:g} s"
        else:
            self._schedule()
            return
        self._exchange.timed_out = self._size <= MAX_REPLY_BYTES
        self._deadline.reschedule(now)

    def _describe(self, error: Exception) -> str:
        if self.status is not None:
            return "the connection broke in the middle of the reply"
        if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
            return "connection refused"
        return redact_text(str(error) or type(error).__name__, self._secrets, is_error=True)


class _Tap(asyncio.Protocol):
    """Stands between a transport and aiohttp's protocol. Data goes straight through, at no cost."""

    def __init__(self, protocol: asyncio.Protocol, before_loss: Callable[[], None]) -> None:
        self._protocol, self._before_loss = protocol, before_loss
        for name in ("data_received", "eof_received", "pause_writing", "resume_writing"):
            setattr(self, name, getattr(protocol, name))

    def connection_lost(self, exc: Exception | None) -> None:
        try:
            self._before_loss()
        finally:
            self._protocol.connection_lost(exc)


@contextmanager
def _before_connection_loss(response: aiohttp.ClientResponse, callback: Callable[[], None]) -> Iterator[None]:
    """Run `callback` when the connection ends. After that, aiohttp withholds the last bytes, which are evidence."""
    connection = response.connection
    if not (connection and (transport := connection.transport) and (protocol := connection.protocol) is not None):
        yield  # The reply has ended already.
        return
    transport.set_protocol(tap := _Tap(protocol, callback))
    try:
        yield
    finally:
        # The next request may have taken the connection from the pool, and tapped it in turn.
        if not transport.is_closing() and transport.get_protocol() is tap:
            transport.set_protocol(protocol)
