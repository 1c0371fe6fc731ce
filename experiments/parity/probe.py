"""Dictate one output to a lab, in one grouping, and see what arrives."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from experiments.parity.cases import TOKEN_BREAK, Sizes
from experiments.parity.compare import Mismatch, find_fault, read_typed
from replay_formats import ReplayFormat, RequestOptions, UserMessage
from swarm.engines.sglang.vocabulary import token_names
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.lab.script import MODEL_FAILED, Dictation
from swarm.lab.setup import CONTEXT_TOKENS
from swarm.lab.vocabulary import byte_spelling
from swarm.text import one_line
from swarm.wire import Reply, assemble, parse_arguments
from swarm.wire.apis import AgentApiName, agent_api
from swarm.wire.client import Client
from swarm.wire.documents import json_object
from swarm.wire.token_sources import TokenSource
from swarm.wire.token_sources.sglang import SglangTokens

_STREAMS = 96
_PROMPT_TOKENS = 4_000
"""Room for a template's own text and the tools."""
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Token(NamedTuple):
    id: int
    spelling: bytes


@dataclass(frozen=True)
class Output:
    """A raw output as tokens."""

    tokens: tuple[Token, ...]
    truncated: bool = False

    @cached_property
    def text(self) -> str:
        return b"".join(token.spelling for token in self.tokens).decode(errors="replace")

    @property
    def length(self) -> int:
        """The tokens that the engine generates, the end token among them."""
        return len(self.tokens) if self.truncated else len(self.tokens) + 1


@dataclass(frozen=True)
class PlayedOutput:
    """One request and its result."""

    output: Output
    sizes: Sizes | None
    """The tokens in each delta, or None for a unary request."""
    reply: Reply
    fault: Mismatch | None

    @property
    def confirmed(self) -> bool:
        """Whether the reply shows that its deltas had exactly these sizes."""
        return self.sizes == tuple(self.reply.delta_sizes)


class Probe:
    """Talks to one lab. `replies` is the lab itself, or a proxy in front of it."""

    def __init__(self, lab: Client, replies: Client, model: str, format: Format, source: type[TokenSource]) -> None:
        self.format, self.source = format, source
        self.requests = 0
        self._lab, self._replies, self._model = lab, replies, model
        self._streams = asyncio.Semaphore(_STREAMS)
        self._bytes = {ord(character): byte for byte, character in byte_spelling().items()}

    async def tokenize(self, text: str) -> tuple[Token, ...]:
        return tuple([token for piece in text.split(TOKEN_BREAK) if piece for token in await self._tokenize(piece)])

    async def _tokenize(self, text: str) -> list[Token]:
        asked = {"model": self._model, "prompt": text, "add_special_tokens": False, "return_token_strs": True}
        async with self._streams:
            exchange = await self._lab.fetch("/tokenize", asked)
        if "tokens" not in (answer := json_object(exchange)):
            raise SwarmError(f"The lab did not tokenize an output: {exchange.fault or assemble(exchange).error}")
        tokens, whole, at = [], text.encode(), 0
        names = answer.get("token_strs") or await token_names(self._lab, answer["tokens"])
        for token_id, name in zip(answer["tokens"], names, strict=True):
            spelling = next((each for each in self._spellings(name) if each and whole.startswith(each, at)), b"")
            tokens.append(Token(token_id, spelling))
            at += len(spelling)
        if at != len(whole) or not all(token.spelling for token in tokens):
            raise SwarmError(f"The tokenizer changes {one_line(text, 60)!r}. Parity needs one that keeps every byte.")
        return tokens

    def _spellings(self, name: str) -> Iterator[bytes]:
        """The bytes that a token may stand for: in a byte-level vocabulary, as a marker, or in SentencePiece."""
        if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", name):
            yield bytes.fromhex(byte[1])
        if all(ord(character) in self._bytes for character in name):
            yield name.translate(self._bytes).encode("latin-1")
        yield from (name.encode(), name.replace("\u2581", " ").encode())

    async def spell(self, output: Output) -> str:
        """Text that `tokenize` turns into these tokens again, with token breaks only where they are needed."""
        pieces, rest = [], output.tokens
        while (agreed := _common_length(await self.tokenize(Output(rest).text), rest)) < len(rest):
            whole = next((end for end in range(agreed + 1, len(rest)) if _starts_character(rest[end])), len(rest))
            pieces.append(Output(rest[:whole]).text)
            rest = rest[whole:]
        return TOKEN_BREAK.join(filter(None, [*pieces, Output(rest).text]))

    async def play(
        self, api: AgentApiName, output: Output, sizes: Sizes | None, unary: Reply | None = None
    ) -> PlayedOutput:
        """`unary` is the unary reply to the same output, where there is one to compare with."""
        async with self._streams:
            exchange = await self._replies.send(api, msgspec.json.encode(self._body(api, output, sizes)))
        self.requests += 1
        if exchange.status is None:
            raise SwarmError(f"The lab stopped answering: {exchange.fault}.")
        reply = assemble(exchange)
        if MODEL_FAILED in reply.text and MODEL_FAILED not in output.text:
            raise SwarmError(f"The lab could not play an output on {api}. {one_line(reply.text)}")
        return PlayedOutput(output, sizes, reply, find_fault(output.text, output.truncated, self.format, reply, unary))

    def _body(self, api: AgentApiName, output: Output, sizes: Sizes | None) -> dict[str, Any]:
        dictation = Dictation([token.id for token in output.tokens], sizes or (output.length,))
        # Not every route passes the carrier on, and not every dictation fits in the context beside its output.
        if len(word := dictation.as_word()) + output.length > CONTEXT_TOKENS - _PROMPT_TOKENS:
            word = Dictation.TOO_LONG
        wire, carrier = agent_api(api), "custom_params" if self.source is SglangTokens else "vllm_xargs"
        options = RequestOptions(
            model=self._model,
            tools=_tools_for(self.format, output.text),
            stream=sizes is not None,
            include_usage=False,
            # vLLM reports `length` for a reply whose end token is the last that the limit allows.
            max_tokens=output.length if output.truncated else output.length + 1,
            extra={carrier: dictation, **(self.source.asking(wire) if self.source.shows_deltas(wire) else {})},
        )
        return wire.build_body([UserMessage(word)], ReplayFormat(), options)


def _common_length(first: Sequence[Token], second: Sequence[Token]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), len(second))


def _starts_character(token: Token) -> bool:
    return token.spelling[0] & 0xC0 != 0x80


def _tools_for(format: Format, output: str) -> Sequence[dict[str, Any]]:
    """Declare the tools that the output calls, and always one: vLLM runs its tool parser only when there is one."""
    arguments: dict[str, list[object]] = {}
    for call in read_typed(format, output).calls:
        in_id = re.match(r"functions[._]([\w-]+?)(?:[_:]\d|$)", call.id or "")
        name = call.name or (in_id[1] if in_id else "Read")
        arguments.setdefault(name, []).append(parse_arguments(call.arguments) or {})
    functions = (
        {"name": name, "description": "A tool.", "parameters": _schema_of(given)}
        for name, given in (arguments or {"Read": [{}]}).items()
    )
    return [{"type": "function", "function": function} for function in functions]


def _schema_of(values: Sequence[object], depth: int = 8) -> dict[str, Any]:
    """A schema that fits all the values, nested ones too: some parsers leave a value without a type as a string."""
    kinds = list(dict.fromkeys(_JSON_TYPES.get(type(value), "null") for value in values))
    schema: dict[str, Any] = {"type": kinds[0] if len(kinds) == 1 else kinds, "description": "A value."}
    if depth and (items := [item for value in values if isinstance(value, list) for item in value]):
        schema["items"] = _schema_of(items, depth - 1)
    if depth and (objects := [value for value in values if isinstance(value, dict)]):
        members: dict[str, list[object]] = {}
        for key, value in (member for each in objects for member in each.items()):
            members.setdefault(key, []).append(value)
        schema["properties"] = {key: _schema_of(found, depth - 1) for key, found in members.items()}
    return schema
