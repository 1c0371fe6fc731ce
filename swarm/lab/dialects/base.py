"""What the lab must know of a model family."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from swarm.formats import Format, OutputReader, RawCall, write_answer
from swarm.lab.framing import Framing
from swarm.lab.solver import Call
from swarm.lab.transcript import Transcript


@dataclass(frozen=True, kw_only=True)
class LabDialect:
    """A family's tokens, its parsers in vLLM, and how its model reads and writes. `of` makes one from a `Format`."""

    name: str
    served_name: str
    tool_parser: str
    reasoning_parser: str
    """Empty for a model that does not think."""
    model_type: str | None = None
    """Set where vLLM chooses the form of call ids by the model's type."""
    special_tokens: tuple[str, ...]
    """Tokens that vLLM leaves out of the text, unless a parser asks for them."""
    plain_tokens: tuple[str, ...] = ()
    """Markers of one token each that stay in the text."""
    end_token: str
    think_close: str
    read_prompt: Callable[[str], Transcript]
    write_answer: Callable[[str, Sequence[Call], Sequence[str]], str]
    """From a text, calls and their ids to all that lies between `think_close` and `end_token`."""
    format: Format | None = None
    """Its `thinking.prompt` is what this lab's prompt does."""
    framing: Framing | None = None
    """Set where the prompt is read by `PromptReader`."""
    template: str = ""
    """The chat template. Empty for the file `NAME.jinja` here."""
    template_origin: str = "the lab's"
    thinking_switch: str = ""
    """The template's variable that the server must set for the model to think."""
    own_vocabulary: bool = False
    """The tokenizer is this model's own, so a marker that it cuts into pieces stays so."""
    notes: tuple[str, ...] = ()
    """What stands in for a part of the real model."""

    @classmethod
    def of(cls, format: Format, **fields: Any) -> "LabDialect":
        derived: dict[str, Any] = {
            "name": format.name,
            "served_name": f"swarm-lab/{format.name}",
            "end_token": format.end_token(),
            "think_close": format.thinking.close.rstrip() if format.thinking else "",
            "write_answer": partial(answer_in, format),
        }
        return cls(format=format, **derived | fields)

    @property
    def think_open(self) -> str:
        return self.format.thinking.open if self.format and self.format.thinking else ""

    @property
    def end_tokens(self) -> tuple[str, ...]:
        """Those that the lab's model writes."""
        after_calls = self.format.end_token(after_calls=True) if self.format else self.end_token
        return tuple(dict.fromkeys([self.end_token, after_calls]))

    def end_token_after(self, output: Callable[[], str]) -> str:
        """Most families have one, and then the output need not be decoded."""
        has_calls = len(self.end_tokens) > 1 and self.format and OutputReader(self.format).read(output()).calls
        return self.end_tokens[-1 if has_calls else 0]


def answer_in(format: Format, text: str, calls: Sequence[Call], call_ids: Sequence[str]) -> str:
    """An id counts only where it names the function. Any other is the format's to choose."""
    named_by_id = bool(format.calls and format.calls[0].id)
    raw = [
        RawCall(name=call.name, arguments=json.dumps(call.arguments, ensure_ascii=False), id=call_id)
        for call, call_id in zip(calls, call_ids if named_by_id else [None] * len(calls), strict=True)
    ]
    close = format.thinking.close if format.thinking else ""
    return close[len(close.rstrip()) :] + write_answer(format, text, raw)
