"""Qwen3: a call is a JSON object with a name and arguments inside `<tool_call>`, and has no id."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from swarm.formats import FORMATS, OutputReader, Thinking
from swarm.lab.dialects.base import LabDialect, answer_in
from swarm.lab.solver import Call
from swarm.lab.transcript import Transcript, Turn, declared_tools, json_object, split_thinking

# The lab's template always opens the thinking, and its model closes it on the same line.
_FORMAT = replace(FORMATS["qwen3"], thinking=Thinking(open="<think>\n", close="</think>\n\n", prompt="opens"))
_READER = OutputReader(_FORMAT)
_TURN_START = re.compile(r"<\|im_start\|>(\w+)\n")
_TOOLS = re.compile(r"\A<tools>\n(.*)\n</tools>\Z", re.DOTALL)
_RESULT = re.compile(r"\A<tool_response>\n(.*)\n</tool_response>\Z", re.DOTALL)


def read_prompt(prompt: str) -> Transcript:
    _, *parts = _TURN_START.split(prompt)
    tools, turns, begun = {}, [], ""
    for role, closed_body in zip(parts[::2], parts[1::2], strict=True):
        body = closed_body.removesuffix("<|im_end|>\n")
        if declaration := _TOOLS.match(body):
            tools = declared_tools(declaration[1].split("\n"))
        elif role == "assistant" and body == closed_body:
            begun = body.removeprefix("<think>").removeprefix("\n")
        elif role == "assistant":
            turns.append(_assistant_turn(body))
        elif result := _RESULT.match(body):
            turns.append(Turn("tool", result[1]))
        else:
            turns.append(Turn(role, body))
    return Transcript(tools, turns, begun)


def _assistant_turn(body: str) -> Turn:
    reasoning, answer = split_thinking(body)
    said = _READER.read(answer, prompt_tail=DIALECT.think_close)
    calls = [Call(call.name or "", json_object(call.arguments)) for call in said.calls]
    return Turn("assistant", said.text.strip(), calls, reasoning)


def write_answer(text: str, calls: Sequence[Call], _call_ids: Sequence[str]) -> str:
    return answer_in(_FORMAT, text, calls, ())


DIALECT = LabDialect.of(
    _FORMAT,
    tool_parser="hermes",
    reasoning_parser="qwen3",
    special_tokens=("<|im_end|>", "<|im_start|>"),
    plain_tokens=(*_FORMAT.markers, "<tool_response>", "</tool_response>"),
    read_prompt=read_prompt,
    write_answer=write_answer,
)
