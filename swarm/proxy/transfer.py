"""The bytes and headers of one request to the server."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from swarm.wire import Exchange
from swarm.wire.transfer import MAX_REPLY_BYTES

LARGE_BYTES = 2**20
"""Work on a larger body goes to a thread, since it would stall every other stream."""
_USUAL_RUN = 64
_HOP_BY_HOP = (
    "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "TE", "Trailer",
    "Transfer-Encoding", "Upgrade",
)  # fmt: skip


class UpstreamError(Exception):
    """The server did not answer. The message holds no secret."""

    def __init__(self, message: str, *, was_reached: bool) -> None:
        super().__init__(message)
        self.was_reached = was_reached


class ReplyReader:
    """Reads a reply, and keeps its bytes and times in `exchange`. A failure is noted there, and never raised."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.response: aiohttp.ClientResponse | None = None
        self.is_broken = self.was_dropped = self.is_too_long = False
        self._chunks: list[bytes] = []
        self._size = 0

    @property
    def status(self) -> int | None:
        return self.exchange.status

    @property
    def body(self) -> bytes:
        """As far as it has come."""
        return b"".join(self._chunks)

    @property
    def is_compressed(self) -> bool:
        return self.response is not None and self.response.headers.get("Content-Encoding", "identity") != "identity"

    def is_stream(self, *, was_asked_for: bool) -> bool:
        """Not every server labels its streams."""
        content_type = self.response.content_type if self.response and self.status == 200 else "application/json"
        return content_type == "text/event-stream" or (was_asked_for and not content_type.endswith(("json", "html")))

    async def open(self, sending: Awaitable[aiohttp.ClientResponse]) -> None:
        try:
            self.response = await sending
            self.exchange.status = self.response.status
        except UpstreamError as error:
            self.exchange.fault, self.is_broken, self.was_dropped = str(error), True, error.was_reached

    async def read(self) -> bytes:
        """The next chunk. It is empty at the end."""
        if self.response is None or self.is_broken:
            return b""
        try:
            chunk = await self.response.content.readany()
        except (aiohttp.ClientError, OSError):
            return self._note_break()
        return self._keep(chunk)

    async def read_usual(
        self, usual: re.Pattern[bytes], taken: list[bytes], write: Callable[[bytes], None] | None, *, cuts_ids: bool
    ) -> bytes | None:
        """Add events to `taken` and write them, for as long as each chunk is one `usual` event.

        Gives the first other chunk, or None after a while. Most tokens pass here, so it calls as little as it can.
        """
        assert self.response
        read, match, first = self.response.content.readany, usual.fullmatch, len(self._chunks)
        try:
            for _ in range(_USUAL_RUN):
                try:
                    chunk = await read()
                except (aiohttp.ClientError, OSError):
                    return self._note_break()
                if not (found := match(chunk)):
                    break
                self._chunks.append(chunk)
                taken.append(event := chunk.replace(found[1], b"") if cuts_ids and found[1] else chunk)
                if write:
                    write(event)
            else:
                return None
        finally:
            self._size += sum(map(len, self._chunks[first:]))
        return self._keep(chunk)

    def _note_break(self) -> bytes:
        self.exchange.fault, self.is_broken = "the connection broke in the middle of the reply", True
        return b""

    def _keep(self, chunk: bytes) -> bytes:
        if not self._size:
            self.exchange.first_byte = time.time() if chunk else None
        self._size += len(chunk)
        if self._size <= MAX_REPLY_BYTES:
            self._chunks.append(chunk)
        else:
            self.exchange.fault, self.is_too_long = f"the reply passed {MAX_REPLY_BYTES >> 20} MB", True
        return chunk

    async def read_all(self) -> bytes:
        while await self.read() and not self.is_too_long:
            pass
        self.is_broken |= self.is_too_long
        return self.body

    async def pass_rest(self, client: web.StreamResponse) -> None:
        while chunk := await self.read():
            await client.write(chunk)

    def close(self) -> Exchange:
        """This closes the connection of an unfinished reply, which makes the server stop generating."""
        if self.response:
            self.response.release()
        self.exchange.response, self.exchange.ended = self.body, time.time()
        self._chunks = [self.exchange.response]
        return self.exchange


def end_to_end(headers: CIMultiDictProxy[str], without: Iterable[str] = ()) -> CIMultiDict[str]:
    """The headers that a proxy passes on."""
    kept = CIMultiDict(headers)
    named = [name.strip() for value in headers.getall("Connection", ()) for name in value.split(",")]
    for name in (*_HOP_BY_HOP, *named, *without):
        kept.popall(name, None)
    return kept


def error_response(status: int, message: str) -> web.Response:
    """An error of the proxy's own, in a shape that the SDKs of OpenAI and Anthropic both read."""
    error = {"message": f"swarm proxy: {message}", "type": "proxy_error", "param": None, "code": status}
    return web.json_response({"type": "error", "error": error}, status=status)
