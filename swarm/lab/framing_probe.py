"""Find a chat template's `Framing`, by rendering conversations of words that stand out."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from swarm.formats import Format
from swarm.formats.patterns import MARKER
from swarm.lab.framing import Framing, PromptReader
from swarm.lab.solver import Call

Messages = list[dict[str, Any]]
RenderPrompt = Callable[[Messages, list[dict[str, Any]]], str]
"""From a conversation and tools to their prompt, which is empty if the template refuses them."""

_ASKED, _ANSWERED, _RESULT = "Qzasked", "Qzanswered", "Qzresult\nQzend"
_NAMES = ("qztoola", "qztoolb")
_OUR_WORDS = re.compile(r"Qz[a-z]+")
_VARYING = re.compile(r"qzident\d\d|qztool[ab]|\d+")
_NOTHING = "(?!)"
_REACH = 160


def find_framing(format: Format, render: RenderPrompt) -> Framing | None:
    """None unless a fresh conversation is then read back as it was."""
    calls = [Call(name, {"path": "Qzvalue"}) for name in _NAMES]
    talk = [_said("user", _ASKED), _said("assistant", _ANSWERED), _said("user", _ASKED)]
    conversations = [
        talk,
        [_said("system", "Qzsystem"), *talk],
        [talk[0], *_step(calls[:1], 0), *_step(calls[1:], 1), *talk[1:]],
        [talk[0], *_step(calls, 0), *_step(calls, 2)],
        [talk[0], *_step(calls[:1], 0)],
        talk[:1],
    ]
    prompts = list(filter(None, (render(messages, _tools(_NAMES)) for messages in conversations)))
    if not prompts or _ANSWERED not in prompts[0]:
        return None
    quotes = not any(_RESULT in prompt for prompt in prompts)
    places = _Places(prompts, re.compile("|".join([*map(re.escape, format.end_tokens), MARKER.pattern])))
    result = json.dumps(_RESULT)[1:-1] if quotes else _RESULT
    result_open = places.openers(result)
    header = prompts[0].partition(_ANSWERED)[0].rpartition(_ASKED)[2]
    for frame in filter(None, map(str.strip, [*format.frames, *format.end_tokens])):
        header = header.replace(frame, "")
    framing = Framing(
        # Many templates give results in a turn of the user's.
        user_open=rf"(?:{places.openers(_ASKED, unless=result_open)})(?!\s*(?:{result_open}))",
        user_close=places.closers(_ASKED),
        result_open=result_open,
        result_close=places.closers(result),
        tool_name=_tool_name(prompts[-1]),
        quotes_results=quotes,
        assistant_header=header.strip(),
    )
    return framing if _reads_back(PromptReader(format, framing), render) else None


class _Places:
    """Where our words stand in the prompts, and what stands beside them."""

    def __init__(self, prompts: Sequence[str], marker: re.Pattern[str]) -> None:
        self._prompts, self._marker = prompts, marker

    def openers(self, word: str, unless: str = _NOTHING) -> str:
        """For each use of the word, the least markup before it that announces nothing else."""
        chosen = []
        for before, _ in self._around(word):
            starts = {found.start() for found in self._marker.finditer(before)} or {0}
            patterns = (_pattern(before[start:]) for start in sorted(starts, reverse=True) if before[start:].strip())
            chosen.append(next((each for each in patterns if self._announces_only(each, word, unless)), ""))
        return _any(chosen)

    def closers(self, word: str) -> str:
        """What follows each use of the word, up to the end of the first marker."""
        ends = ((after, self._marker.search(after)) for _, after in self._around(word))
        return _any(_pattern(after[: found.end()] if found else after) for after, found in ends if after.strip())

    def _around(self, word: str) -> Iterable[tuple[str, str]]:
        for prompt in self._prompts:
            for found in re.finditer(re.escape(word), prompt):
                before, after = prompt[: found.start()][-_REACH:], prompt[found.end() :][:_REACH]
                yield _OUR_WORDS.split(before)[-1], _OUR_WORDS.split(after)[0]

    def _announces_only(self, pattern: str, word: str, unless: str) -> bool:
        for prompt in self._prompts:
            others = [found.span() for found in re.finditer(rf"\s*(?:{unless})", prompt)]
            for found in re.compile(pattern).finditer(prompt, max(prompt.find(_ASKED), 0)):
                leads_to_other = any(start <= found.end() <= end for start, end in others)
                if not (prompt.startswith((word, "Qzsystem"), found.end()) or leads_to_other):
                    return False
        return True


def _pattern(text: str) -> str:
    """Ids, names and numbers may differ."""
    return r"[^\s<>\[\]\"]*?".join(map(re.escape, _VARYING.split(text)))


def _any(patterns: Iterable[str]) -> str:
    return "|".join(sorted(set(filter(None, patterns)), key=lambda each: (-len(each), each))) or _NOTHING


def _tool_name(prompt: str) -> str:
    """What both declarations have before the name, and the sign after it."""
    (first, _, after), (second, _, _) = (prompt.partition(name) for name in _NAMES)
    shared = next((count for count in range(min(len(first), 24), 0, -1) if first[-count:] == second[-count:]), 0)
    return rf"{re.escape(first[-shared:])}([\w.-]+){re.escape(after[:1])}" if shared and after else _NOTHING


def _reads_back(reader: PromptReader, render: RenderPrompt) -> bool:
    calls = [Call("Read", {"path": "a b.py"}), Call("Grep", {"path": "c"})]
    task, result = "Rename `a`.\nThen stop.", 'src/a.py:1: x = "y"\nsrc/b.py:2: z'
    messages = [_said("system", "Be brief."), _said("user", task)]
    messages += [*_step(calls[:1], 7, result), *_step(calls[1:], 8, result)]
    transcript = reader.read(render(messages, _tools(["Read", "Grep"])))
    steps = [(turn.role, list(turn.calls) or turn.text.strip()) for turn in transcript.turns[-4:]]
    return (
        {"Read", "Grep"} <= transcript.tools.keys()
        and any(turn.role == "user" and task in turn.text for turn in transcript.turns)
        and steps == [("assistant", calls[:1]), ("tool", result), ("assistant", calls[1:]), ("tool", result)]
    )


def _said(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "content": text}


def _step(calls: Sequence[Call], first: int, result: str = _RESULT) -> Messages:
    # Mistral's templates demand ids of nine letters and digits.
    made = {f"qzident{number:02}": call for number, call in enumerate(calls, first)}
    written = [{"id": key, "type": "function", "function": vars(call)} for key, call in made.items()]
    results = [_said("tool", result) | {"tool_call_id": key} for key in made]
    return [_said("assistant", "") | {"tool_calls": written}, *results]


def _tools(names: Iterable[str]) -> list[dict[str, Any]]:
    path = {"type": "string", "description": "A file."}
    parameters = {"type": "object", "properties": {"path": path}, "required": ["path"]}
    functions = ({"name": name, "description": f"Tool {n}", "parameters": parameters} for n, name in enumerate(names))
    return [{"type": "function", "function": function} for function in functions]


ONE_QUESTION = ([_said("user", _ASKED)], _tools(_NAMES))
"""The least conversation, with its tools."""
