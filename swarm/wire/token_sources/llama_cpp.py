"""llama.cpp lists every token of a unary reply among its logprobs. A stream lists only those that made a delta."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from swarm.wire.apis import APIS, CHAT, COMPLETIONS, WireApi
from swarm.wire.documents import Json, encode, json_object, member, objects, parse
from swarm.wire.exchange import Exchange
from swarm.wire.reply import Reply
from swarm.wire.token_sources.base import AddedKeys, RawText, Sent, ServedTemplate, TokenSource
from swarm.wire.token_sources.logprobs import listed_tokens

_FINGERPRINT = re.compile(rb'"system_fingerprint": ?"b\d+-|"timings": ?\{ ?"(cache|prompt)_n"')
_CONTROL_TOKEN = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
_NOT_ASKED = (
    "The reply has no raw tokens. llama.cpp's `n_probs` on a unary request to Chat Completions would settle it: "
    "`swarm run`, `swarm proxy --out` and `swarm isolate` ask for them."
)
_RESENDS = 3
_HANG_UP_SECONDS = 1.0


class LlamaCppTokens(TokenSource):
    engine = hangs_up_as = "llama.cpp"
    carried_fields = frozenset(
        {"model", "temperature", "top_p", "top_k", "min_p", "typical_p", "stop", "ignore_eos", "logit_bias", "samplers"}
        | {"frequency_penalty", "presence_penalty", "repeat_penalty", "repeat_last_n", "dry_multiplier"}
        | {"seed", "lora", "cache_prompt"}
    )
    keys_by_api = dict.fromkeys(APIS, AddedKeys((), ("logprobs",), ("n_probs", "logprobs", "top_logprobs")))
    spent_fields = frozenset({"n_probs"})
    _properties: Mapping[str, Any] = {}

    async def version(self) -> str | None:
        self._properties = json_object(await self.client.fetch("/props"))
        build = self._properties.get("build_info")
        return build if isinstance(build, str) else None

    @classmethod
    def asking(cls, api: WireApi) -> Json:
        # `verbose` would give the tokens too, but build 9222 heeds it only as a flag of the server.
        return {"n_probs": 1} if api in (CHAT, COMPLETIONS) else {}

    @classmethod
    def has_tokens_for(cls, request: bytes) -> bool:
        return parse(request).get("stream") is not True

    @classmethod
    def why_no_tokens(cls, exchange: Exchange) -> str | None:
        if not _FINGERPRINT.search(exchange.response):
            return None
        if not cls.has_tokens_for(exchange.request):
            return (
                "llama.cpp gives no raw tokens on a stream, and no unary replay with tokens failed in the same way. "
                "`swarm run --no-stream` or `swarm proxy --unary` would settle it, as may more --replays."
            )
        request = parse(exchange.request)
        if not listed_tokens(exchange, streamed=False):
            return None if request.get("n_probs") else _NOT_ASKED
        if request.get("stop"):
            return "llama.cpp drops the last raw tokens at a stop string. The request without `stop` would settle it."
        return "llama.cpp's /detokenize has not named the reply's control tokens. `swarm isolate` would settle it."

    async def deliver(self, send: Callable[[], Awaitable[Sent]]) -> Sent:
        """It promises to keep a stream's connection, and closes it. A request that takes it at once is never read."""
        for _ in range(_RESENDS):
            started, sent = time.monotonic(), await send()
            if sent.status is not None or time.monotonic() - started > _HANG_UP_SECONDS:
                return sent
        return await send()

    async def written(self, exchange: Exchange, reply: Reply) -> RawText | None:
        """The ids alone would not do: of a character that takes several tokens, only the last is listed."""
        if reply.streamed or not (listed := listed_tokens(exchange, streamed=False)):
            return None
        request = parse(exchange.request)
        if request.get("stop") and listed[-1].token and not reply.truncated:
            return None
        pieces = []
        for each in listed:
            if (piece := each.token or await self._control_text(each.id, reply.model)) is None:
                return None
            pieces.append(piece)
        needs_prompt = exchange.api == CHAT.name and not reply.has_answer
        return RawText("".join(pieces), await self._prompt(request) if needs_prompt else None)

    async def with_token_names(self, exchange: Exchange) -> Exchange:
        reply = json_object(exchange)
        for choice in objects(reply.get("choices")):
            for position in objects(member(choice, "logprobs").get("content")):
                for entry in (position, *objects(position.get("top_logprobs"))):
                    if entry.get("token") == "" and isinstance(entry.get("id"), int):
                        entry["token"] = await self._control_text(entry["id"], str(reply.get("model"))) or ""
        return replace(exchange, response=encode(reply)) if reply else exchange

    async def decode(self, token_ids: Sequence[int], model: str | None) -> str | None:
        text = (await self._ask("/detokenize", {"model": model, "tokens": token_ids})).get("content")
        return text if isinstance(text, str) else None

    async def encode(self, text: str, model: str | None) -> list[int] | None:
        return await self._tokenize({"model": model, "content": text})

    async def render(self, api: WireApi, request: Json) -> list[int] | None:
        if api is not CHAT or (prompt := await self._prompt(request)) is None:
            return None
        return await self._tokenize({"model": request.get("model"), "content": prompt, "add_special": True})

    def template(self) -> ServedTemplate | None:
        told = {name: text for name, text in self._properties.items() if text and isinstance(text, str)}
        tokens: dict[str, str] = {name: told[name] for name in ("bos_token", "eos_token") if name in told}
        text = told.get("chat_template_tool_use") or told.get("chat_template")
        return ServedTemplate(text, tokens) if text else None

    @classmethod
    def completing(cls, request: Json, prompt: list[int], limit: int, least: int = 0) -> Json | None:
        return None if least else super().completing(request, prompt, limit)

    async def _control_text(self, token_id: int | None, model: str | None) -> str | None:
        """A token is listed without text if it is a control token, or if a later one brings its text."""
        if token_id is None:
            return None
        if (text := self.memory.recall((model, token_id))) is None:
            if (text := await self.decode([token_id], model)) is None:
                return None
            text = text if _CONTROL_TOKEN.fullmatch(text) else ""
            self.memory.keep((model, token_id), text)
        return str(text)

    async def _prompt(self, request: Json) -> str | None:
        prompt = (await self._ask("/apply-template", request)).get("prompt")
        return prompt if isinstance(prompt, str) else None

    async def _tokenize(self, asked: Json) -> list[int] | None:
        tokens = (await self._ask("/tokenize", asked)).get("tokens")
        return tokens if isinstance(tokens, list) else None

    async def _ask(self, path: str, payload: Json) -> Json:
        return json_object(await self.deliver(lambda: self.client.fetch(path, payload)))
