"""vLLM and SGLang have the same two routes between tokens and text, under other names."""

from collections.abc import Sequence
from typing import ClassVar

from swarm.wire.documents import Json, json_object
from swarm.wire.exchange import Exchange
from swarm.wire.memory import REFUSAL_SECONDS
from swarm.wire.token_sources.base import TokenSource

_NO_SUCH_ROUTE = (404, 405, 501)


class TokenizerRoutes(TokenSource):
    route_prefix: ClassVar[str] = ""
    decoded_key: ClassVar[str] = "prompt"
    keeping_markers: ClassVar[Json] = {}
    """What `/detokenize` needs so as not to leave them out."""

    async def decode(self, token_ids: Sequence[int], model: str | None) -> str | None:
        if self.memory.recall(lacks_route := ("/detokenize", model)):
            return None
        text = await self._detokenize(token_ids, model)
        if isinstance(text, Exchange) and text.status in _NO_SUCH_ROUTE:
            self.memory.keep(lacks_route, True, REFUSAL_SECONDS)
        return text if isinstance(text, str) else None

    async def encode(self, text: str, model: str | None) -> list[int] | None:
        return await self.tokenize({"model": model, "prompt": text, "add_special_tokens": False})

    async def prompt_text(self, request: Json) -> str | Exchange:
        exchange = await self._ask("/tokenize", request | {"add_special_tokens": False})
        tokens = json_object(exchange).get("tokens")
        return await self._detokenize(tokens, request.get("model")) if tokens else exchange

    async def tokenize(self, asked: Json) -> list[int] | None:
        tokens = json_object(await self._ask("/tokenize", asked)).get("tokens")
        return tokens if isinstance(tokens, list) else None

    async def _detokenize(self, token_ids: Sequence[int], model: str | None) -> str | Exchange:
        exchange = await self._ask("/detokenize", {"model": model, "tokens": token_ids} | self.keeping_markers)
        return text if isinstance(text := json_object(exchange).get(self.decoded_key), str) else exchange

    async def _ask(self, route: str, asked: Json) -> Exchange:
        # SGLang refuses a null for the model.
        given = {name: value for name, value in asked.items() if value is not None}
        return await self.client.fetch(self.route_prefix + route, given)
