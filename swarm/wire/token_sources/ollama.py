"""Ollama gives no ids, and lists the text of tokens among its logprobs.

The list never has the end token. With a Go template it also lacks the think markers and the blanks beside them. A raw
`/api/generate` lists those, so it serves as a replay where they decide the cause.
"""

import asyncio
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from swarm.wire.apis import APIS, CHAT, WireApi
from swarm.wire.documents import Json, json_object, member, parse
from swarm.wire.events import decode_events
from swarm.wire.exchange import Exchange
from swarm.wire.reply import Reply, Usage
from swarm.wire.token_sources.base import AddedKeys, RawText, TokenSource
from swarm.wire.token_sources.logprobs import ListedToken, listed_tokens

if TYPE_CHECKING:
    from swarm.wire.client import Client

_FINGERPRINT = re.compile(rb'"system_fingerprint": ?"fp_ollama"')
_THINK_CLOSE = re.compile(r"\{\{-?\s*\.Thinking\s*-?\}\}\s*([^{\s]+)")
_STOP_PARAMETER = re.compile(r'^stop\s+"(.*)"$', re.MULTILINE)
_NOT_ASKED = (
    "The reply has no raw tokens. Ollama's `logprobs` would settle it: "
    "`swarm run` and `swarm proxy --out` ask for them."
)
_CONTROL_TYPE = 3
# Two think markers, with a blank on each side of the second and after the first.
_MOST_UNLISTED = 5
_SAMPLING_FIELDS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")
# Chat Completions puts these in place of the model's own.
_CHAT_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}


class _Vocabulary(msgspec.Struct, rename=lambda name: f"tokenizer.ggml.{name}"):
    tokens: list[str]
    token_type: list[int]
    eos_token_id: int


class _ModelCard(msgspec.Struct):
    model_info: _Vocabulary
    template: str = ""
    parameters: str = ""


class _Generated(msgspec.Struct):
    """One line of `/api/generate`."""

    response: str = ""
    thinking: str = ""
    logprobs: list[ListedToken] = []
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None


_GENERATED = msgspec.json.Decoder(_Generated)


@dataclass(frozen=True)
class _Markers:
    end: str = ""
    """Empty where a stop string of the model's could have ended a reply in its place."""
    think_close: str | None = None


class OllamaTokens(TokenSource):
    engine = "Ollama"
    replays_unparsed = True
    keys_by_api = dict.fromkeys(APIS, AddedKeys((), ("logprobs",), ("logprobs", "top_logprobs")))

    def __init__(self, client: "Client") -> None:
        super().__init__(client)
        self._looking_up = asyncio.Lock()

    async def version(self) -> str | None:
        version = json_object(await self.client.fetch("/api/version")).get("version")
        return version if isinstance(version, str) else None

    @classmethod
    def asking(cls, api: WireApi) -> Json:
        return {"logprobs": True} if api is CHAT else {}

    @classmethod
    def why_no_tokens(cls, exchange: Exchange) -> str | None:
        if not _FINGERPRINT.search(exchange.response):
            return None
        if b'"logprob"' in exchange.response:
            return (
                "Ollama's logprobs do not spell out this reply's tokens, and no raw replay failed in the same way. "
                "`swarm run` or `swarm proxy --out` with more --replays may settle it."
            )
        return None if parse(exchange.request).get("logprobs") else _NOT_ASKED

    async def count_arrived(self, exchange: Exchange, reply: Reply) -> int | None:
        listed, text = listed_tokens(exchange, streamed=reply.streamed), (reply.reasoning + reply.text).strip()
        if "".join(each.token for each in listed).strip() == text:
            return len(listed)
        if not text:
            return 0
        # Ollama has no route to its tokenizer, so the text is sent as a prompt and billed. That empties its cache.
        lines = await self._generate(reply.model, text, {"num_predict": 1})
        return lines[-1].prompt_eval_count if lines else None

    async def written(self, exchange: Exchange, reply: Reply) -> RawText | None:
        listed = listed_tokens(exchange, streamed=reply.streamed)
        if not (spelled := _spelled(listed, reply)):
            return None
        (text, unlisted), request = spelled, parse(exchange.request)
        markers = await self._markers(reply.model)
        end = "" if reply.truncated or request.get("stop") else markers.end
        if not unlisted:
            return RawText(text + end, None if reply.has_answer else await self._prompt(request))
        # Only its closing marker makes Ollama leave the thinking, so one stood before whatever else is listed.
        thought, text = reply.reasoning.strip(), text.lstrip()
        rest = text.removeprefix(thought)
        if unlisted <= _MOST_UNLISTED and markers.think_close and text.startswith(thought) and rest.strip():
            return RawText(thought + markers.think_close + rest + end)
        return None

    async def replay_unparsed(self, request: Json) -> tuple[Reply, RawText] | None:
        markers = await self._markers(model := request.get("model"))
        if not markers.think_close or (prompt := await self._prompt(request)) is None:
            return None
        if not (lines := await self._generate(model, prompt, _options(request))):
            return None
        reply = Reply(
            reasoning="".join(line.thinking for line in lines),
            text="".join(line.response for line in lines),
            finish_reason=lines[-1].done_reason,
            truncated=lines[-1].done_reason == "length",
            usage=Usage(lines[-1].prompt_eval_count, lines[-1].eval_count),
            model=model,
        )
        spelled = _spelled([token for line in lines for token in line.logprobs], reply)
        if not spelled or spelled[1]:
            return None
        end = "" if reply.truncated or request.get("stop") else markers.end
        return reply, RawText(spelled[0] + end, prompt)

    async def prompt_text(self, request: Json) -> str | Exchange:
        # A release that lacks the switch would generate a whole reply.
        return await self._rendered(request | {"max_tokens": 1})

    async def _rendered(self, request: Json) -> str | Exchange:
        asked = request | {"stream": False, "_debug_render_only": True}
        exchange = await self.client.fetch(f"/v1{CHAT.route}", asked)
        prompt = member(json_object(exchange), "_debug_info").get("rendered_template")
        return prompt if isinstance(prompt, str) else exchange

    async def _prompt(self, request: Json) -> str | None:
        return prompt if isinstance(prompt := await self._rendered(request), str) else None

    async def _generate(self, model: str | None, prompt: str, options: Json) -> list[_Generated]:
        """The lines of a generation, or none if it did not reach its end."""
        asked = {"model": model, "prompt": prompt, "raw": True, "logprobs": True, "options": options}
        exchange = await self.client.fetch("/api/generate", asked)
        lines, unreadable = decode_events(exchange.response.splitlines(), _GENERATED)
        return lines if lines and lines[-1].done_reason and not unreadable else []

    async def _markers(self, model: str | None) -> _Markers:
        # The answer holds the whole vocabulary, so it is asked for once.
        async with self._looking_up:
            if not (markers := self.memory.recall(model)):
                card = await self.client.fetch("/api/show", {"model": model, "verbose": True})
                markers = _markers_in(card.response)
                if card.status == 200:
                    self.memory.keep(model, markers)
        assert isinstance(markers, _Markers)
        return markers


def _spelled(listed: list[ListedToken], reply: Reply) -> tuple[str, int] | None:
    """The listed text, and how many tokens it lacks beside the end token."""
    text, billed = "".join(each.token for each in listed), reply.usage.completion_tokens
    # A token that holds only part of a character is listed as U+FFFD.
    if not listed or billed is None or "\ufffd" in text:
        return None
    unlisted = billed - len(listed) - (0 if reply.truncated else 1)
    return (text, unlisted) if unlisted >= 0 else None


def _markers_in(answer: bytes) -> _Markers:
    try:
        card = msgspec.json.decode(answer, type=_ModelCard)
        vocabulary = card.model_info
        end = vocabulary.tokens[vocabulary.eos_token_id]
    except (msgspec.DecodeError, UnicodeError, IndexError):
        return _Markers()
    kinds = zip(vocabulary.tokens, vocabulary.token_type, strict=False)
    control = {token for token, kind in kinds if kind == _CONTROL_TYPE}
    closing = _THINK_CLOSE.search(card.template)
    return _Markers(
        end if control.issuperset(_STOP_PARAMETER.findall(card.parameters)) else "",
        closing[1] if closing and closing[1] in vocabulary.tokens else None,
    )


def _options(request: Json) -> Json:
    """The sampling of a Chat Completions request, in the words of `/api/generate`."""
    stop = request.get("stop")
    given = {name: request.get(name) for name in _SAMPLING_FIELDS}
    given |= {"num_predict": request.get("max_tokens"), "stop": [stop] if isinstance(stop, str) else stop}
    return _CHAT_DEFAULTS | {name: value for name, value in given.items() if value is not None}
