"""Settle what the model writes, from what the user gave or else from the server."""

import asyncio
import logging

from swarm.formats import Format, FormatRefused
from swarm.formats.detection import detect_format
from swarm.formats.server import TurnedAway, learn_from_server, server_contradicts
from swarm.wire.memory import REFUSAL_SECONDS, Memory
from swarm.wire.token_sources import TokenSource

_log = logging.getLogger(__name__)

_MOST_AT_ONCE = 4
_PATIENCE_SECONDS = 60


class ModelFormats:
    """The format of each model of one server. The server is asked once about a model, and nothing here raises."""

    def __init__(self, given: Format | None = None) -> None:
        self._given = given
        self._learned = Memory[Format]()
        self._asked = Memory[bool]()
        self._learning: dict[str, asyncio.Task[None]] = {}

    def settled(self, model: str) -> Format | None:
        """The format that was given or learned. None where the model's name and its output must tell."""
        return self._given or self._learned.recall(model)

    def known(self, model: str, generated: str | None = None) -> Format | None:
        """The best answer at hand, without a request."""
        return self.settled(model) or detect_format(model, generated)

    def ask(self, model: str, source: TokenSource) -> None:
        """Start learning in the background, unless that is needless, done or under way."""
        is_due = not (self.settled(model) or self._asked.recall(model) or model in self._learning)
        if is_due and len(self._learning) < _MOST_AT_ONCE:
            self._learning[model] = task = asyncio.create_task(self._learn(model, source))
            task.add_done_callback(lambda _: self._learning.pop(model))

    async def get(
        self, model: str, source: TokenSource, generated: str | None = None, *, wait: float = _PATIENCE_SECONDS
    ) -> Format | None:
        """Like `known`, once the server has answered or `wait` seconds have passed. Learning then goes on."""
        self.ask(model, source)
        if task := self._learning.get(model):
            await asyncio.wait([task], timeout=wait)
        return self.known(model, generated)

    async def close(self) -> None:
        for task in self._learning.values():
            task.cancel()
        await asyncio.gather(*self._learning.values(), return_exceptions=True)

    async def _learn(self, model: str, source: TokenSource) -> None:
        try:
            named = detect_format(model)
            if named is None or await server_contradicts(source, model, named):
                self._learned.keep(model, await learn_from_server(source, model))
        except TurnedAway:
            return
        except FormatRefused as refusal:
            _log.debug("%s", refusal)
        except Exception as error:  # a strange template must not take a proxy's traffic down
            _log.warning("Learning a model's format failed with %s.", type(error).__name__)
        self._asked.keep(model, True, REFUSAL_SECONDS)
