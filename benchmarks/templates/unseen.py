"""Judge a learned format on random conversations. They share no word, tool or message with the learner's probes."""

import json
import random
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from swarm.formats import Format, RawCall, reader_of
from swarm.formats.learning import Render, RenderFailed
from swarm.formats.learning.atoms import common_start
from swarm.formats.learning.check import typed_like
from swarm.wire import parse_arguments

_ASKED = "What now, then?"
_TOOLS = ["Read", "get_weather", "mcp__files__list-all", "fs.write2"]
_KEYS = ["path", "old_string", "n", "maxResults", "dry-run", "x1"]
_WORDS = ["tide", "naïve 潮", 'say "hi"', "it's", "a\\b", "{x}", "[1, 2]", "<b>bold</b>", "a&b", "k: v,", "true", "7"]
_WORDS += ["one\ntwo", "\tindent", "f(x)=1", "```sh\nls\n```", "{name}", "%s"]
_KWARGS = {"enable_thinking": True, "thinking": True}


@dataclass(frozen=True)
class UnseenTurn:
    reasoning: str
    text: str
    calls: list[tuple[str, dict[str, Any]]]


def random_turns(seed: int, count: int) -> list[UnseenTurn]:
    rng = random.Random(seed)

    def words() -> str:
        return " ".join(rng.choices(_WORDS, k=rng.randint(1, 3)))

    def value(depth: int) -> Any:
        plain = [words(), words(), f" {words()}\n", "", rng.randint(-9, 999), 0.25, rng.random() < 0.5]
        return rng.choice(plain + ([[value(0), value(0)], members(depth - 1), []] if depth else []))

    def members(depth: int) -> dict[str, Any]:
        return {key: value(depth) for key in rng.sample(_KEYS, rng.randint(0, 3))}

    def turn() -> UnseenTurn:
        calls = [(name, members(2)) for name in rng.sample(_TOOLS, rng.choice([0, 1, 1, 2, 3]))]
        text = f"Behold {words()}."
        text = text if not calls or rng.random() < 0.4 else ""
        reasoning = f"Pondering {words()}."
        return UnseenTurn(reasoning if rng.random() < 0.7 else "", text, calls)

    return [turn() for _ in range(count)]


def renders_calls(render: Render) -> bool:
    return bool(_rendered(render, UnseenTurn("", "", [("Read", {"path": "a"})])))


def read_back(format: Format, render: Render, turn: UnseenTurn) -> tuple[str, bool] | None:
    """The turn as a model would write it, and whether it reads back exactly. None if the template has no such turn."""
    whole = _rendered(render, turn)
    tail = common_start(_after_question(render, [], asks=True), whole)
    output = whole[len(tail) :]
    calls = [call for call in turn.calls if call[0] in output]
    last_part = output.rfind(calls[-1][0] if calls else "Behold")
    ends = [at + len(token) for token in format.end_tokens if (at := output.find(token, max(0, last_part))) >= 0]
    output = output[: min(ends, default=len(output))]
    reasoning, text = (part if part[:6] in output else "" for part in (turn.reasoning, turn.text))
    if text and not reasoning and whole == _rendered(render, replace(turn, reasoning=text, text="")):
        reasoning, text = text, ""
    # One template puts the text of a last turn into thinking that it never closes.
    if not output or (text and output.startswith(text) and reader_of(format).prompt_state(tail) == "opens"):
        return None
    read = reader_of(format).read(output, tail)
    is_exact = (read.reasoning.strip(), read.text.strip(), len(read.calls)) == (reasoning, text, len(calls))
    return output, is_exact and all(map(_is_the_call, read.calls, calls))


def _is_the_call(read: RawCall, call: tuple[str, dict[str, Any]]) -> bool:
    name, wanted = call
    if read.name != name or not read.closed or read.malformed or read.bad_id:
        return False
    arguments = parse_arguments(read.arguments)
    arguments = typed_like(wanted, arguments) if read.untyped else arguments
    return json.dumps(arguments, sort_keys=True) == json.dumps(wanted, sort_keys=True)


def _rendered(render: Render, turn: UnseenTurn) -> str:
    """The turn, in the first spelling that the template takes. Empty if it takes none."""
    for spelling in product((False, True), (None, ""), ("A1b2C3d4{n}", "functions.{name}:{n}")):
        whole = _after_question(render, [_message(turn, *spelling)], asks=False)
        if whole and _is_proper(whole, turn):
            return whole
    return ""


def _is_proper(whole: str, turn: UnseenTurn) -> bool:
    """Whether the template got the message in the spelling that it expects."""
    if not turn.calls:
        return True
    name, arguments = turn.calls[0]
    return name in whole and "None" not in whole and not (arguments and str(arguments) in whole)


def _message(turn: UnseenTurn, as_string: bool, no_text: str | None, ids: str) -> dict[str, Any]:
    calls = [
        {
            "id": ids.format(name=name, n=number),
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments) if as_string else arguments},
        }
        for number, (name, arguments) in enumerate(turn.calls)
    ]
    thinking = dict.fromkeys(
        ["reasoning_content", *(["reasoning", "thinking"] if turn.reasoning else [])], turn.reasoning
    )
    return {
        "role": "assistant",
        "content": turn.text or no_text,
        **thinking,
        **({"tool_calls": calls} if calls else {}),
    }


def _after_question(render: Render, answer: list[dict[str, Any]], *, asks: bool) -> str:
    earlier = {"role": "assistant", "content": "Hello.", "reasoning_content": ""}
    messages = [{"role": "user", "content": "Hi."}, earlier, {"role": "user", "content": _ASKED}, *answer]
    schema = {"type": "object", "properties": {"path": {"type": "string", "description": "Where."}}, "required": []}
    tools = [
        {"type": "function", "function": {"name": n, "description": "Acts.", "parameters": schema}} for n in _TOOLS
    ]
    request = {"messages": messages, "tools": tools, "add_generation_prompt": asks, "chat_template_kwargs": _KWARGS}
    try:
        return render(request).partition(_ASKED)[2]
    except RenderFailed:
        return ""
