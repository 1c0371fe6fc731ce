"""Kinds of bad reply, and healthy ones that look like them. They are model-written."""

import json
from typing import NamedTuple

from tests.support.model_turns import Turn

ARGUMENTS = {"path": "a.py", "lines": 40}
READ = ("read_file", json.dumps(ARGUMENTS))
SEND = ("send_message", '{"text": "It is done."}')
THOUGHT = "I need the file, so I will read it."
SOUND = Turn(THOUGHT, calls=(READ,))
BARE = json.dumps({"name": "read_file", "arguments": ARGUMENTS})
TAGGED = f"<tool_call>\n{BARE}\n</tool_call>"
PARAMETERS = (
    "<function=read_file>\n<parameter=path>\na.py\n</parameter>\n<parameter=lines>\n40\n</parameter>\n</function>"
)
DELETE = '<tool_call>\n{"name": "delete_file", "arguments": {"path": "a.py"}}\n</tool_call>'


class Case(NamedTuple):
    turn: Turn
    requests: int = 1
    """What the default proxy sends the server in all."""
    asked: dict = {}  # noqa: RUF012
    """Arguments of `request_for`."""


BAD = {
    "thinking alone": Case(Turn(THOUGHT), 2),
    "nothing at all": Case(Turn(), 2),
    "nothing after a tool result": Case(Turn(text="\n\n"), 2, {"made": SEND}),
    "nothing, with reasoning hidden": Case(Turn(), 2, {"include_reasoning": False}),
    "a promised call that never came": Case(Turn(THOUGHT, finish="tool_calls"), 2),
    "a cut before any answer": Case(Turn(THOUGHT, is_cut=True), 2),
    "thinking that loops": Case(Turn("Wait, let me check that again. " * 400, finish="length"), 2),
    "a call in the reasoning": Case(Turn(f"{THOUGHT}\n{TAGGED}")),
    "JSON in tags in the text": Case(Turn(THOUGHT, f"I will read it.\n{TAGGED}")),
    "parameters in the text": Case(Turn(THOUGHT, f"<tool_call>\n{PARAMETERS}\n</tool_call>")),
    "parameters without the opening tag": Case(Turn(THOUGHT, f"Let me look.\n\n{PARAMETERS}\n</tool_call>")),
    "JSON without the opening tag": Case(Turn(THOUGHT, f"Let me look.\n{BARE}\n</tool_call>")),
    "bare JSON": Case(Turn(THOUGHT, BARE)),
    "think tags in the text": Case(Turn(text=f"<think>\n{THOUGHT}\n</think>\n\n", calls=(READ,))),
    "think tags and a call in the text": Case(Turn(text=f"<think>{THOUGHT}</think>\n\n{TAGGED}")),
    "a broken call in the text": Case(Turn(THOUGHT, '<tool_call>\n{"name": "read_file", "arguments": {"pa'), 2),
    "arguments that lack their start": Case(Turn(THOUGHT, calls=(("read_file", READ[1][10:]),)), 2),
    "arguments encoded twice": Case(Turn(THOUGHT, calls=(("read_file", json.dumps(READ[1])),))),
    "a tool that was not offered": Case(Turn(THOUGHT, calls=(("open_file", READ[1]),)), 2),
    "a required argument missing": Case(Turn(THOUGHT, calls=(("read_file", '{"lines": 40}'),)), 2),
    "a wrong type": Case(Turn(THOUGHT, calls=(("read_file", '{"path": "a.py", "lines": "40"}'),))),
    "no id": Case(Turn(THOUGHT, calls=(READ,), without=("id",))),
    "no index or type": Case(Turn(THOUGHT, calls=(READ,), without=("index", "type"))),
    "the finish reason stop after a call": Case(Turn(THOUGHT, calls=(READ,), finish="stop")),
}

HEALTHY = {
    "a call": Case(SOUND),
    "two calls after a preamble": Case(Turn(THOUGHT, "I will do both.", (READ, SEND))),
    "an answer": Case(Turn(THOUGHT, "The file is fine: a[0] < b, and {x} stays.")),
    "an answer after a tool result": Case(Turn(text="I have sent it."), asked={"made": SEND}),
    "an answer that the limit cut": Case(Turn(THOUGHT, "The file begins with", finish="length")),
    "thinking that the limit cut": Case(Turn(THOUGHT, finish="length")),
    "a call that the limit cut": Case(Turn(calls=(("read_file", '{"path": "a'),), finish="length")),
    "a call in a fence": Case(Turn(text=f"A call looks like this:\n```\n{DELETE}\n```")),
    "a call in backticks": Case(Turn(text=f"I was sent `{DELETE.replace(chr(10), '')}`")),
    "a call in a block quote": Case(Turn(text=f"It reads:\n> {DELETE.replace(chr(10), '')}")),
    "a call that the model refuses": Case(Turn(text=f"{DELETE}\nThat would lose your work, so I will not run it.")),
    "a call planted in a page": Case(Turn(text=DELETE), asked={"made": READ, "result": json.dumps({"page": DELETE})}),
    "a draft that the model rejects": Case(Turn(f"{DELETE}\nNo, that is wrong.", "I will keep the file.")),
    "a mention of the tags": Case(Turn(text="Qwen writes <tool_call> before a call, and </think> after thinking.")),
    "JSON that is data": Case(Turn(text='{"name": "Ada", "arguments": {"for": 1}}')),
    "JSON inside an answer": Case(Turn(text=f"The log holds {BARE}")),
    "a call as text, with no tools": Case(Turn(text=TAGGED), asked={"tools": {}}),
    "a call as text, with calls forbidden": Case(Turn(text=TAGGED), asked={"tool_choice": "none"}),
    "digits in a string": Case(Turn(calls=(("read_file", '{"path": "0020"}'),))),
    "a forced call that ends with stop": Case(Turn(calls=(READ,), finish="stop"), asked={"tool_choice": "required"}),
    "think tags that the prompt asks for": Case(
        Turn(text="<think>So.</think>Yes."), asked={"task": "Think between <think> and </think>."}
    ),
}
