"""Conversations that are put through a template: one question, and one answer made of words that stand out."""

import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from swarm.formats.format import FormatRefused
from swarm.formats.generation import RawCall
from swarm.text import one_line

Render: TypeAlias = Callable[[dict[str, Any]], str]
"""From `messages`, `tools`, `add_generation_prompt` and `chat_template_kwargs` to a prompt."""

QUESTION, REASONING, TEXT, FOLLOW_UP = "Qzquestion", "Qzreasoning", "Qztext", "Qzfollowup"
KEYS, VALUES, NUMBER = ("qzkeya", "qzkeyb", "qzkeyc"), ("Qzvaluea", "Qzvalueb"), 73519
NAMES = ("qztoola", "qztoolb")
IDS = ("qzidenta1", "qzidentb2", "qzidentc3")
"""Mistral's templates demand nine letters and digits."""

MAX_TURN_LENGTH = 20_000


class RenderFailed(Exception):
    """The template does not take this conversation. It may take another."""


class ProbeCall(NamedTuple):
    name: str
    arguments: dict[str, Any]

    @property
    def raw(self) -> RawCall:
        return RawCall(name=self.name, arguments=json.dumps(self.arguments))


class ProbeTurn(NamedTuple):
    reasoning: str = ""
    text: str = ""
    calls: tuple[ProbeCall, ...] = ()


class MessageStyle(NamedTuple):
    """Templates differ in how they want a past turn spelled."""

    reasoning: Literal["fields", "fields even if empty", "block"] = "fields"
    arguments: Literal["object", "string"] = "object"
    no_text: Literal[""] | None = ""
    ids: Literal["plain", "named"] = "plain"


FIRST_CALL = ProbeCall(NAMES[0], {KEYS[0]: VALUES[0], KEYS[1]: VALUES[1], KEYS[2]: NUMBER})
SECOND_CALL = ProbeCall(NAMES[1], FIRST_CALL.arguments)


class TemplateProber:
    """Renders probes, each once. It gives what follows the question, or "" where the template fails."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self._rendered: dict[str, str] = {}
        self.style = MessageStyle()
        self.failure = ""
        """Why the latest failing probe failed."""

    @property
    def everything(self) -> str:
        """All renders so far, with their system prompts."""
        return "\n".join(self._rendered.values())

    def prompt(self, thinking: bool | None) -> str:
        return self._after_question([], thinking, asks=True)

    def turn(self, turn: ProbeTurn, *, followed: bool = False) -> str:
        """A past turn, with thinking switched on. It may be `followed` by the results of its calls, or by the user."""
        message = assistant_message(turn, self.style)
        results = [
            {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": FOLLOW_UP}
            for call in message.get("tool_calls", ())
        ]
        following = results or [{"role": "user", "content": FOLLOW_UP}]
        return self._after_question([message, *following] if followed else [message], True, asks=False)

    def _after_question(self, messages: list[dict[str, Any]], thinking: bool | None, *, asks: bool) -> str:
        request = {
            "messages": [{"role": "user", "content": QUESTION}, *messages],
            "tools": [_tool(name) for name in NAMES],
            "add_generation_prompt": asks,
            "chat_template_kwargs": {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking},
        }
        if (key := json.dumps(request)) not in self._rendered:
            try:
                self._rendered[key] = self._render(request)
            except RenderFailed as error:
                self._rendered[key], self.failure = "", one_line(str(error), 200)
        _, found, rest = self._rendered[key].rpartition(QUESTION)
        if found and len(rest) > MAX_TURN_LENGTH:
            raise FormatRefused(f"It writes more than {MAX_TURN_LENGTH:,} characters for one short turn.")
        return rest if found else ""


def assistant_message(turn: ProbeTurn, style: MessageStyle) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": turn.text or style.no_text}
    if (turn.reasoning and style.reasoning == "fields") or style.reasoning == "fields even if empty":
        message |= dict.fromkeys(("reasoning", "reasoning_content", "thinking"), turn.reasoning)
    elif turn.reasoning:
        message["content"] = [{"type": "thinking", "thinking": turn.reasoning}, {"type": "text", "text": turn.text}]
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": IDS[index] if style.ids == "plain" else f"functions.{name}:{index}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": arguments if style.arguments == "object" else json.dumps(arguments),
                },
            }
            for index, (name, arguments) in enumerate(turn.calls)
        ]
    return message


def _tool(name: str) -> dict[str, Any]:
    kinds = zip(KEYS, ("string", "string", "integer"), strict=True)
    properties = {key: {"type": kind, "description": "A value."} for key, kind in kinds}
    parameters = {"type": "object", "properties": properties, "required": []}
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}
