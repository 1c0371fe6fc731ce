"""A model family as the lab plays it: a `Format`, with a chat template, tokens and vLLM's parsers."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from swarm.formats import Format, OutputReader, RawCall, write_answer
from swarm.formats.patterns import MARKER
from swarm.lab.framing import Framing, PromptReader, Transcript
from swarm.lab.solver import Call

_CONTROL_TOKEN = re.compile(r"\[.*|.*[|\uff5c].*")


@dataclass(frozen=True, kw_only=True)
class Family:
    format: Format
    """Its `thinking.prompt` is what this template does."""
    template: str
    framing: Framing
    special_tokens: tuple[str, ...]
    """Tokens that vLLM leaves out of the text, unless a parser asks for them."""
    plain_tokens: tuple[str, ...] = ()
    """Markers of one token each that stay in the text."""
    tool_parser: str = ""
    reasoning_parser: str = ""
    """Empty for a model that does not think."""
    model_type: str | None = None
    """Set where vLLM chooses the form of call ids by the model's type."""
    template_origin: str = "the lab's"
    thinking_switch: str = ""
    """The template's variable that the server must set for the model to think."""
    own_vocabulary: bool = False
    """The tokenizer is this model's own, so a marker that it cuts into pieces stays so."""
    notes: tuple[str, ...] = ()
    """What stands in for a part of the real model."""

    @classmethod
    def with_tokens_of(cls, format: Format, prompt: str, **fields: Any) -> "Family":
        """Its tokens are the format's markers, and the control tokens that `prompt` shows."""
        tags = [tag for tag in format.tags if not format.markers or _CONTROL_TOKEN.fullmatch(tag)]
        found = dict.fromkeys([*format.markers, *tags])
        # DeepSeek builds its tags around one token, and they are not tokens themselves.
        plain = [marker for marker in found if not any(other in marker for other in found if other != marker)]
        special = dict.fromkeys([*format.end_tokens, *filter(_CONTROL_TOKEN.fullmatch, MARKER.findall(prompt))])
        return cls(
            format=format,
            special_tokens=tuple(token for token in special if token not in plain or token in format.end_tokens),
            plain_tokens=tuple(token for token in plain if token not in format.end_tokens),
            **fields,
        )

    @property
    def name(self) -> str:
        return self.format.name

    @property
    def served_name(self) -> str:
        return f"swarm-lab/{self.name}"

    @property
    def server_flags(self) -> tuple[str, ...]:
        """Those that vLLM and SGLang spell alike."""
        switch = ("--default-chat-template-kwargs", json.dumps({self.thinking_switch: True}))
        flags = model_flags(self.served_name, self.tool_parser, self.reasoning_parser)
        return flags + switch if self.thinking_switch else flags

    @property
    def think_open(self) -> str:
        return self.format.thinking.open if self.format.thinking else ""

    @property
    def think_close(self) -> str:
        return self.format.thinking.close.rstrip() if self.format.thinking else ""

    @property
    def end_tokens(self) -> tuple[str, ...]:
        """Those that the lab's model writes."""
        return tuple(dict.fromkeys([self.format.end_token(), self.format.end_token(after_calls=True)]))

    def end_token_after(self, output: Callable[[], str]) -> str:
        """Most families have one, and then the output need not be decoded."""
        has_calls = len(self.end_tokens) > 1 and OutputReader(self.format).read(output()).calls
        return self.end_tokens[-1 if has_calls else 0]

    def read_prompt(self, prompt: str) -> Transcript:
        return _reader_of(self.format, self.framing).read(prompt)

    def write_answer(self, text: str, calls: Sequence[Call], call_ids: Sequence[str]) -> str:
        """All that lies between `think_close` and the end token. An id counts only where it names the function."""
        named_by_id = bool(self.format.calls and self.format.calls[0].id)
        raw = [
            RawCall(name=call.name, arguments=json.dumps(call.arguments, ensure_ascii=False), id=call_id)
            for call, call_id in zip(calls, call_ids if named_by_id else [None] * len(calls), strict=True)
        ]
        close = self.format.thinking.close if self.format.thinking else ""
        return close.removeprefix(self.think_close) + write_answer(self.format, text, raw)


_reader_of = lru_cache(maxsize=64)(PromptReader)


def model_flags(name: str, tool_parser: str, reasoning_parser: str) -> tuple[str, ...]:
    reasoning = ("--reasoning-parser", reasoning_parser) if reasoning_parser else ()
    return "--served-model-name", name, "--tool-call-parser", tool_parser, *reasoning
