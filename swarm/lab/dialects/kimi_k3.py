"""Kimi K3: nested elements built from three special tokens, with one element an argument and no call ids."""

import re
from collections.abc import Sequence

from swarm.formats import FORMATS, OutputReader
from swarm.lab.dialects.base import LabDialect, answer_in
from swarm.lab.solver import Call
from swarm.lab.transcript import Transcript, Turn, declared_tools, json_object

_FORMAT = FORMATS["kimi-k3"]
_READER = OutputReader(_FORMAT)
_MESSAGE_START = re.compile(r'<\|open\|>message role="([^"]*)"<\|sep\|>')


def read_prompt(prompt: str) -> Transcript:
    _, *parts = _MESSAGE_START.split(prompt)
    tools, turns, begun = {}, [], ""
    for role, closed_body in zip(parts[::2], parts[1::2], strict=True):
        body = closed_body.removesuffix(_FORMAT.turn_close + _FORMAT.end_token())
        if role == "tool_declare":
            tools = declared_tools(body.split("\n"))
        elif role == "assistant" and body == closed_body:
            begun = body.removeprefix(DIALECT.think_open)
        elif role == "assistant":
            said = _READER.read(body)
            calls = [Call(call.name or "", json_object(call.arguments)) for call in said.calls]
            turns.append(Turn(role, said.text, calls, said.reasoning.strip()))
        else:
            turns.append(Turn(role, body))
    return Transcript(tools, turns, begun)


def write_answer(text: str, calls: Sequence[Call], _call_ids: Sequence[str]) -> str:
    return answer_in(_FORMAT, text, calls, ())


DIALECT = LabDialect.of(
    _FORMAT,
    tool_parser="kimi_k3",
    reasoning_parser="kimi_k3",
    model_type="kimi_k2",  # gives the same ids as K3's own type, which needs a whole multimodal config
    special_tokens=(_FORMAT.end_token(), *_FORMAT.markers),
    read_prompt=read_prompt,
    write_answer=write_answer,
)
