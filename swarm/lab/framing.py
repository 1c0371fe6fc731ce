"""Read a prompt of any chat template, given what that template puts around a user's turn and a tool's result."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from swarm.formats import Format, OutputReader
from swarm.formats.patterns import MARKER, any_of
from swarm.lab.solver import Call, SeenTurn
from swarm.wire.documents import parse

_DECLARATION = re.compile(r'\{\s*"(?:name|description|parameters)"')
_DECLARES = {"description", "parameters"}


class Framing(msgspec.Struct, frozen=True, kw_only=True):
    """Each field but the last two is a regular expression. A `close` is looked for, and not passed over."""

    user_open: str
    user_close: str
    result_open: str
    result_close: str
    tool_name: str = "(?!)"
    """Finds the name of a tool that is not declared as JSON."""
    quotes_results: bool = False
    """A result is written as the inside of a JSON string."""
    assistant_header: str = ""
    """What heads the model's turn, such as its role."""


@dataclass(frozen=True)
class Transcript:
    """The declared tools, the finished turns, and the start of the turn that the model continues."""

    tools: dict[str, dict[str, Any]]
    """The JSON schema of each tool's arguments, by the tool's name."""
    turns: Sequence[SeenTurn]
    begun: str = ""
    """What the prompt already holds of the model's turn, after the marker that opens its thinking."""
    unopened: bool = False
    """The prompt leaves it to the model to open its thinking."""


class PromptReader:
    def __init__(self, format: Format, framing: Framing) -> None:
        self._format, self._framing, self._reader = format, framing, OutputReader(format)
        self._first_user = re.compile(framing.user_open)
        self._opener = re.compile(f"(?P<tool>{framing.result_open})|(?P<user>{framing.user_open})")
        self._closers = {"user": re.compile(framing.user_close), "tool": re.compile(framing.result_close)}
        self._turn_end = any_of(format.end_tokens)

    def read(self, prompt: str) -> Transcript:
        # A system prompt may explain how results look, so they are sought only after the first user turn.
        first = self._first_user.search(prompt)
        at = first.start() if first else len(prompt) - len(self._turn_end.split(prompt)[-1])
        turns, declaring = [SeenTurn("system", prompt[:at])], [prompt[:at]]
        while opening := self._opener.search(prompt, at):
            role = "tool" if opening["tool"] is not None else "user"
            declaring.append(between := prompt[at : opening.start()])
            turns += self._assistant_turns(between, before_user=role == "user")
            closing = self._closers[role].search(prompt, opening.end())
            at = closing.start() if closing else len(prompt)
            text = prompt[opening.end() : at]
            declaring += [text] if role == "user" else []
            turns.append(SeenTurn(role, _unquoted(text) if role == "tool" and self._framing.quotes_results else text))
        *finished, tail = self._turn_end.split(prompt[at:])
        turns += [turn for part in finished for turn in self._assistant_turns(part, before_user=False)]
        return Transcript(self._tools("\n".join([*declaring, prompt[at:]])), turns, *self._beginning(tail))

    def _assistant_turns(self, text: str, *, before_user: bool) -> Iterator[SeenTurn]:
        """Markup stands between two results too, so there a turn needs its header, thinking or a call."""
        header, thinking = self._framing.assistant_header, self._format.thinking
        for part in map(str.lstrip, self._turn_end.split(text)):
            reasoning, answer = self._split_thinking(part.removeprefix(header))
            generation = self._reader.read(answer, thinking.close if thinking else None)
            calls = [Call(call.name or "", parse(call.arguments.encode())) for call in generation.calls]
            said = "" if calls else self._words(generation.reasoning + generation.text)
            if calls or reasoning or (header and part.startswith(header)) or (said and before_user):
                ids = [call.id or "" for call in generation.calls if self._format.calls[0].id]
                yield SeenTurn("assistant", said, calls, reasoning, ids)
                before_user = False

    def _split_thinking(self, part: str) -> tuple[str, str]:
        if not (thinking := self._format.thinking):
            return "", part
        head, closed, answer = part.partition(thinking.close.strip())
        _, opened, reasoning = head.rpartition(thinking.open.strip() or "\0")
        if not closed:
            return "", part
        # A client that replays reasoning in the text gives a turn two blocks of thinking.
        has_more = opened and answer.lstrip().startswith(opened)
        more, answer = self._split_thinking(answer) if has_more else ("", answer)
        return (reasoning.strip() if opened else "") + more, answer

    def _words(self, text: str) -> str:
        return MARKER.sub("", text).strip().removeprefix(MARKER.sub("", self._framing.assistant_header)).strip()

    def _beginning(self, tail: str) -> tuple[str, bool]:
        """What the prompt holds of the model's turn, and whether the model must open its thinking itself."""
        thinking, state = self._format.thinking, self._reader.prompt_state(tail)
        if not thinking:
            return "", False
        if tail.endswith(thinking.open + thinking.close) or (state == "neither" and thinking.close.strip() in tail):
            state = "closes"
        if state == "neither":
            return "", thinking.prompt == "neither"
        if state == "opens":
            return tail.rpartition(thinking.open.strip())[2].lstrip(), False
        _, closed, rest = tail.rpartition(close := thinking.close.strip())
        text_open = self._format.text.open
        return close + (rest if closed else text_open if tail.endswith(text_open) else ""), False

    def _tools(self, text: str) -> dict[str, dict[str, Any]]:
        declared = (each for each in _json_objects(text) if isinstance(each.get("name"), str) and _DECLARES & {*each})
        tools: dict[str, dict[str, Any]] = {}
        for each in declared:  # A call of Llama's looks like a declaration, and comes after it.
            tools.setdefault(each["name"], each.get("parameters") or {})
        return tools or {name: {} for name in re.findall(self._framing.tool_name, text)}


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    decoder, at = json.JSONDecoder(), 0
    while start := _DECLARATION.search(text, at):
        try:
            found, at = decoder.raw_decode(text, start.start())
        except ValueError:
            at = start.end()
        else:
            yield found


def _unquoted(text: str) -> str:
    return str(parse(f'{{"text": "{text}"}}'.encode()).get("text", text))
