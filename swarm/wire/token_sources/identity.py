"""Learn what a server is while its traffic goes on."""

import asyncio
from collections.abc import Callable, Mapping

from swarm.wire.client import Client
from swarm.wire.memory import Memory
from swarm.wire.token_sources import DEFAULT_SOURCE, TokenSource, identify

_PATIENCE_SECONDS = 5
_HOLD_SECONDS = 0.25
_DENIAL_SECONDS = 30


class ServerIdentity:
    """Asks in the background, and asks again as long as the server was not up to answer, or refused the key."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.source: TokenSource = DEFAULT_SOURCE(client)
        """It keeps no client's key, so send its queries through `using`."""
        self.version: str | None = None
        self.listeners: list[Callable[[TokenSource], None]] = []
        """Each gets the server's source of tokens, once that is known."""
        self._asking: asyncio.Task[None] | None = None
        self._is_known = self._was_slow = False
        self._denied = Memory[bool]()
        self._hold_until = 0.0

    def ask(self, headers: Mapping[str, str] | None = None) -> None:
        """Start asking with the headers that hold a client's key, unless that is done or under way."""
        if self._is_known or (self._asking and not self._asking.done()):
            return
        if not self._denied.recall(key := tuple((headers or {}).items())):
            self._asking = asyncio.create_task(self._learn(key))
            self._hold_until = asyncio.get_running_loop().time() + (0 if self._was_slow else _HOLD_SECONDS)

    async def glance(self, headers: Mapping[str, str] | None = None) -> None:
        """Ask, and wait for the answer no longer than a client would overlook."""
        self.ask(headers)
        if self._asking and not self._asking.done():
            await asyncio.wait([self._asking], timeout=max(0, self._hold_until - asyncio.get_running_loop().time()))

    async def answered(self) -> None:
        """Wait until the question under way has an answer, or is given up."""
        if self._asking and not self._asking.done():
            await asyncio.wait([self._asking])

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await self.answered()

    async def _learn(self, headers: tuple[tuple[str, str], ...]) -> None:
        client = self._client.with_headers(dict(headers))
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                # A server that is down or still loading would pass for one that does not say what it is.
                if ((await client.fetch("/v1/models")).status or 500) >= 500:
                    return
                source, self.version = await identify(client)
        except TimeoutError:
            self._was_slow = True
            return
        if client.was_turned_away and not self.version:
            self._denied.keep(headers, True, _DENIAL_SECONDS)
            return
        self._is_known, self.source = True, source.using(self._client)
        for listener in self.listeners:
            listener(self.source)
