"""vLLM returns a reply's own tokens when asked, and has routes between tokens and text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from swarm.wire.apis import CHAT, COMPLETIONS, RESPONSES, WireApi
from swarm.wire.documents import Json, json_object
from swarm.wire.exchange import Exchange
from swarm.wire.memory import REFUSAL_SECONDS, Memory
from swarm.wire.token_sources.base import AddedKeys, TokenSource

if TYPE_CHECKING:
    from swarm.wire.client import Client

# The first field is the one that asks. With it, `echo` no longer gives the prompt as text.
_ADDED_KEYS = {
    CHAT.name: AddedKeys(("prompt_token_ids",), ("token_ids",), ("return_token_ids", "echo")),
    RESPONSES.name: AddedKeys(("input_messages", "output_messages"), (), ("enable_response_messages",)),
    COMPLETIONS.name: AddedKeys((), ("prompt_token_ids", "token_ids"), ("return_token_ids", "echo")),
}
_NO_SUCH_ROUTE = (404, 405, 501)
_RENDERED_FIELDS = ("model", "messages", "tools", "chat_template_kwargs")


class VllmTokens(TokenSource):
    engine = "vLLM"
    carried_fields = frozenset(
        {"model", "temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "stop", "stop_token_ids"}
        | {"ignore_eos", "frequency_penalty", "presence_penalty", "repetition_penalty", "repetition_detection"}
        | {"logit_bias", "bad_words", "allowed_token_ids", "cache_salt", "priority", "session_id", "user"}
        | {"include_stop_str_in_output", "spaces_between_special_tokens"}
    )
    spent_fields = frozenset({"return_token_ids", "enable_response_messages", "skip_special_tokens", "stream_interval"})

    def __init__(self, client: "Client") -> None:
        super().__init__(client)
        self._lacks_detokenize = Memory[bool]()

    async def version(self) -> str | None:
        version = json_object(await self.client.fetch("/version")).get("version")
        return version if isinstance(version, str) else None

    @classmethod
    def asking(cls, api: WireApi) -> Json:
        return dict.fromkeys(cls.added_keys(api).filled_by[:1], True)

    @classmethod
    def added_keys(cls, api: WireApi) -> AddedKeys:
        return _ADDED_KEYS.get(api.name, AddedKeys())

    async def decode(self, token_ids: Sequence[int], model: str | None) -> str | None:
        if self._lacks_detokenize.recall(model):
            return None
        text = await self._detokenize(token_ids, model)
        if isinstance(text, Exchange) and text.status in _NO_SUCH_ROUTE:
            self._lacks_detokenize.keep(model, True, REFUSAL_SECONDS)
        return text if isinstance(text, str) else None

    async def encode(self, text: str, model: str | None) -> list[int] | None:
        return await self._tokenize({"model": model, "prompt": text, "add_special_tokens": False})

    async def render(self, api: WireApi, request: Json) -> list[int] | None:
        if api is not CHAT:
            return None
        return await self._tokenize({key: request[key] for key in _RENDERED_FIELDS if key in request})

    async def prompt_text(self, request: Json) -> str | Exchange:
        exchange = await self.client.fetch("/tokenize", request | {"add_special_tokens": False})
        tokens = json_object(exchange).get("tokens")
        return await self._detokenize(tokens, request.get("model")) if tokens else exchange

    @classmethod
    def shows_deltas(cls, api: WireApi) -> bool:
        return api is CHAT

    async def _tokenize(self, asked: Json) -> list[int] | None:
        tokens = json_object(await self.client.fetch("/tokenize", asked)).get("tokens")
        return tokens if isinstance(tokens, list) else None

    async def _detokenize(self, token_ids: Sequence[int], model: str | None) -> str | Exchange:
        exchange = await self.client.fetch("/detokenize", {"model": model, "tokens": token_ids})
        return text if isinstance(text := json_object(exchange).get("prompt"), str) else exchange
