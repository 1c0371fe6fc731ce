"""SGLang returns a reply's own tokens at its end, under `sglext`, and has routes between tokens and text."""

from typing import ClassVar

from swarm.wire.apis import CHAT, COMPLETIONS, WireApi
from swarm.wire.documents import Json, json_object, parse
from swarm.wire.exchange import Exchange
from swarm.wire.token_sources.base import AddedKeys
from swarm.wire.token_sources.tokenizer_routes import TokenizerRoutes

_OUTPUT_FIELD, _INPUT_FIELD = "return_output_ids_in_sglext", "return_input_ids_in_sglext"
_FILL_SGLEXT = ("return_routed_experts", "return_cached_tokens_details", "return_spec_tokens_details")
_ADDED_KEYS = {
    CHAT.name: AddedKeys(("sglext",), (), (_OUTPUT_FIELD, _INPUT_FIELD, *_FILL_SGLEXT)),
    COMPLETIONS.name: AddedKeys((), ("prompt_token_ids", "token_ids"), ("return_token_ids",)),
}
# Where a request leaves one out, Chat Completions takes the model's own value, and Completions a fixed one.
_MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class SglangTokens(TokenizerRoutes):
    engine = "SGLang"
    keys_by_api = _ADDED_KEYS
    route_prefix, decoded_key = "/v1", "text"
    keeping_markers: ClassVar[Json] = {"skip_special_tokens": False}
    carried_fields = frozenset(
        {"model", *_MODEL_DEFAULTS, "seed", "min_tokens", "stop", "stop_token_ids", "stop_regex", "no_stop_trim"}
        | {"ignore_eos", "frequency_penalty", "presence_penalty", "logit_bias", "user"}
        | {"lora_path", "cache_salt", "extra_key", "priority"}
    )
    spent_fields = frozenset(
        {_OUTPUT_FIELD, _INPUT_FIELD, "separate_reasoning", "stream_reasoning", "skip_special_tokens"}
    )

    async def version(self) -> str | None:
        info = json_object(await self.client.fetch("/server_info"))
        version = info.get("version")
        return version if isinstance(version, str) and "internal_states" in info else None

    @classmethod
    def asking(cls, api: WireApi) -> Json:
        # Chat Completions has `return_token_ids` too, but refuses it on a stream.
        if api is CHAT:
            return {_OUTPUT_FIELD: True, _INPUT_FIELD: True}
        return {"return_token_ids": True} if api is COMPLETIONS else {}

    @classmethod
    def why_no_tokens(cls, exchange: Exchange) -> str | None:
        if exchange.api != CHAT.name or b'"matched_stop"' not in exchange.response:
            return None
        if parse(exchange.request).get(_OUTPUT_FIELD):
            return (
                f"SGLang was asked for raw tokens, but none arrived: a gateway took out `{_OUTPUT_FIELD}` or `sglext`, "
                "or the release lacks them. A request straight to SGLang 1.0.1 would settle it."
            )
        return f"The reply has no raw tokens. SGLang's `{_OUTPUT_FIELD}` would settle it."

    async def render(self, api: WireApi, request: Json) -> list[int] | None:
        """The route reads a whole request, with the code that reads one for generation. It refuses `stream`."""
        asked = {key: value for key, value in request.items() if key not in ("stream", "stream_options")}
        return await self.tokenize(asked) if api is CHAT else None

    @classmethod
    def continuing(cls, request: Json, prompt: list[int], limit: int, least: int = 0) -> Json | None:
        is_explicit = all(request.get(name) is not None for name in _MODEL_DEFAULTS)
        return super().continuing(request, prompt, limit, least) if is_explicit else None
