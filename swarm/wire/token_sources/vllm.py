"""vLLM returns a reply's own tokens when asked, and has routes between tokens and text."""

from swarm.wire.apis import CHAT, COMPLETIONS, RESPONSES, WireApi
from swarm.wire.documents import Json, json_object
from swarm.wire.token_sources.base import AddedKeys
from swarm.wire.token_sources.tokenizer_routes import TokenizerRoutes

# The first field is the one that asks. With it, `echo` no longer gives the prompt as text.
_ADDED_KEYS = {
    CHAT.name: AddedKeys(("prompt_token_ids",), ("token_ids",), ("return_token_ids", "echo")),
    RESPONSES.name: AddedKeys(("input_messages", "output_messages"), (), ("enable_response_messages",)),
    COMPLETIONS.name: AddedKeys((), ("prompt_token_ids", "token_ids"), ("return_token_ids", "echo")),
}
_RENDERED_FIELDS = ("model", "messages", "tools", "chat_template_kwargs")


class VllmTokens(TokenizerRoutes):
    engine = "vLLM"
    keys_by_api = _ADDED_KEYS
    carried_fields = frozenset(
        {"model", "temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "stop", "stop_token_ids"}
        | {"ignore_eos", "frequency_penalty", "presence_penalty", "repetition_penalty", "repetition_detection"}
        | {"logit_bias", "bad_words", "allowed_token_ids", "cache_salt", "priority", "session_id", "user"}
        | {"include_stop_str_in_output", "spaces_between_special_tokens"}
    )
    spent_fields = frozenset({"return_token_ids", "enable_response_messages", "skip_special_tokens", "stream_interval"})

    async def version(self) -> str | None:
        version = json_object(await self.client.fetch("/version")).get("version")
        return version if isinstance(version, str) else None

    @classmethod
    def asking(cls, api: WireApi) -> Json:
        return dict.fromkeys(cls.added_keys(api).filled_by[:1], True)

    async def render(self, api: WireApi, request: Json) -> list[int] | None:
        if api is not CHAT:
            return None
        return await self.tokenize({key: request[key] for key in _RENDERED_FIELDS if key in request})

    @classmethod
    def shows_deltas(cls, api: WireApi) -> bool:
        return api is CHAT
