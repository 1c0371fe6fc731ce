"""Kimi K2: a call is an id and JSON arguments, and the id alone names the function."""

import re
from collections.abc import Iterable, Sequence

from swarm.formats import FORMATS, OutputReader
from swarm.lab.dialects.base import LabDialect, answer_in
from swarm.lab.solver import Call
from swarm.lab.transcript import Transcript, Turn, declared_tools, json_object, split_thinking

_FORMAT = FORMATS["kimi-k2"]
_TURN_START = re.compile(r"<\|im_(system|user|assistant)\|>([^<]*)<\|im_middle\|>")
_READER = OutputReader(_FORMAT)
_RESULT_HEADER = re.compile(r"\A## Return of .*\n?")


def read_prompt(prompt: str) -> Transcript:
    _, *parts = _TURN_START.split(prompt)
    tools, turns, begun = {}, [], ""
    for speaker, name, closed_body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        body = closed_body.removesuffix("<|im_end|>")
        if name == "tool_declare":
            tools = declared_tools(body.split("\n"))
        elif speaker == "assistant" and body == closed_body:
            begun = body.removeprefix("<think>")
        elif speaker == "assistant":
            turns.append(_assistant_turn(body, tools))
        elif _RESULT_HEADER.match(body):
            turns.append(Turn("tool", _RESULT_HEADER.sub("", body)))
        else:
            turns.append(Turn(speaker, body))
    return Transcript(tools, turns, begun)


def _assistant_turn(body: str, tools: Iterable[str]) -> Turn:
    reasoning, answer = split_thinking(body)
    said = _READER.read(answer, prompt_tail=DIALECT.think_close)
    ids = [call.id or "" for call in said.calls]
    calls = [Call(_named_tool(call.id or "", tools), json_object(call.arguments)) for call in said.calls]
    return Turn("assistant", said.text, calls, reasoning, ids)


def _named_tool(call_id: str, tools: Iterable[str]) -> str:
    """The tool that an id names, however it is punctuated. An id such as `call_8f2c` names none."""
    named = (name for name in tools if re.search(rf"(?<![^\W_]){re.escape(name)}[:_]\d", call_id))
    return max(named, key=len, default="")


def write_answer(text: str, calls: Sequence[Call], call_ids: Sequence[str]) -> str:
    return answer_in(_FORMAT, text, calls, call_ids)


DIALECT = LabDialect.of(
    _FORMAT,
    tool_parser="kimi_k2",
    reasoning_parser="kimi_k2",
    model_type="kimi_k2",
    special_tokens=("<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"),
    plain_tokens=_FORMAT.markers,
    read_prompt=read_prompt,
    write_answer=write_answer,
)
