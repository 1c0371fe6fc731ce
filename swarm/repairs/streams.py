"""A reply's bytes on their way through the proxy, as whole events or as one body."""

from collections.abc import AsyncIterator
from typing import Protocol

from swarm.proxy.upstream import UpstreamError
from swarm.wire.sse import EventSplitter
from swarm.wire.transfer import MAX_REPLY_BYTES


class EventFilter(Protocol):
    async def feed(self, raw: bytes) -> bytes:
        """Take one event, and give whatever may go to the client now."""

    def flush(self) -> bytes:
        """Give what is still held at the stream's end."""


async def filtered(chunks: AsyncIterator[bytes], events: EventFilter) -> AsyncIterator[bytes]:
    splitter = EventSplitter()
    async for chunk in chunks:
        for event in splitter.feed(chunk):
            if ready := await events.feed(event):
                yield ready
        if len(splitter.pending) > MAX_REPLY_BYTES:
            raise UpstreamError(f"an event passed {MAX_REPLY_BYTES >> 20} MB")
    if rest := events.flush() + splitter.pending:
        yield rest


async def whole(chunks: AsyncIterator[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise UpstreamError(f"the reply passed {MAX_REPLY_BYTES >> 20} MB")
    return bytes(body)
