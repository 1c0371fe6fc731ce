"""Keep a check within its number of requests."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from swarm.session.examiner import Examiner
from swarm.wire import Api, Endpoint, Exchange
from swarm.wire.client import Client
from swarm.wire.transfer import TIMEOUTS_PER_REPLY, Transfer

MAX_REQUESTS = 60
_SEPARATOR_TOKENS = 8


class RequestsSpent(Exception):
    """No request may be sent now."""


class MeteredClient(Client):
    """Counts every request. Past the limit a generation raises, and a query gets no reply."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        super().__init__(endpoint, timeout)
        self.requests = 0
        self.longest_reply = timeout * TIMEOUTS_PER_REPLY
        self._limit = MAX_REQUESTS

    @property
    def left(self) -> int:
        return self._limit - self.requests

    @contextmanager
    def reserving(self, requests: int) -> Iterator[None]:
        """Keep some requests for what follows the block."""
        self._limit -= requests
        try:
            yield
        finally:
            self._limit += requests

    async def transfer(self, api: Api, body: bytes) -> Transfer:
        if self.left <= 0:
            raise RequestsSpent
        self.requests += 1
        return await super().transfer(api, body)

    async def fetch(self, path: str, payload: object = None) -> Exchange:
        if self.left <= 0:
            return Exchange(api="chat", request=b"", fault=f"a check makes at most {MAX_REQUESTS} requests")
        self.requests += 1
        return await super().fetch(path, payload)


class BatchingExaminer(Examiner):
    """Decodes in one request all the tokens that are asked for at the same moment."""

    def __init__(self, client: Client, **settings: Any) -> None:
        super().__init__(client, **settings)
        self._wanted: list[Sequence[int]] = []
        self._batch: asyncio.Task[list[str | None]] | None = None
        self._separator: tuple[list[int], str] | None = None

    async def decode(self, token_ids: Sequence[int], model: str | None = None) -> str | None:
        position = len(self._wanted)
        self._wanted.append(token_ids)
        self._batch = batch = self._batch or asyncio.create_task(self._decode_wanted(model))
        return (await batch)[position]

    async def _decode_wanted(self, model: str | None) -> list[str | None]:
        wanted, self._wanted, self._batch = self._wanted, [], None
        if len(wanted) > 1 and (separator := self._separator or await self._find_separator(wanted, model)):
            between, written = self._separator = separator
            joined = [*chain.from_iterable([*ids, *between] for ids in wanted[:-1]), *wanted[-1]]
            if (text := await self.source.decode(joined, model)) is None:
                return [None] * len(wanted)
            if len(texts := text.split(written)) == len(wanted):
                # Some tokenizers leave out a first token's space, so the separator may have left one behind.
                return [text.removesuffix(" ") for text in texts]
        return [await self.source.decode(ids, model) for ids in wanted]

    async def _find_separator(self, wanted: list[Sequence[int]], model: str | None) -> tuple[list[int], str] | None:
        """Tokens that the vocabulary is sure to have, in an order that no model writes."""
        ids = sorted(list(dict.fromkeys(chain.from_iterable(wanted)))[:_SEPARATOR_TOKENS])
        text = await self.source.decode(ids, model)
        return (ids, text) if text and len(ids) == _SEPARATOR_TOKENS else None
