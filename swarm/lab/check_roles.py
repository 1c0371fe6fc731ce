"""The lab's answers to the probes of `swarm check`. It reads their instructions as a real model would."""

import json
import re
from collections.abc import Sequence

from swarm.lab.solver import Call, Move, SeenTurn

# The wording is that of swarm.check.prompts, which cannot be imported in an engine's environment.
_SYSTEM = "a coding agent in a short self-test"
_SUM = re.compile(r"What is (\d+) plus (\d+)\?")
_COPY = re.compile(r"write_file to write (\S+)\. .*?\n-----\n(.*)\n-----", re.DOTALL)
_NOTE = re.compile(r"notes/[\w-]+\.txt")


def check_move(tool_names: Sequence[str], turns: Sequence[SeenTurn]) -> Move | None:
    """The turn that a probe asks for. None for any other conversation."""
    if not any(turn.role == "system" and _SYSTEM in turn.text for turn in turns):
        return None
    latest = next((turn for turn in reversed(turns) if turn.role in ("user", "tool")), SeenTurn("user"))
    if asked := _SUM.search(latest.text):
        total = int(asked[1]) + int(asked[2])
        answer = json.dumps({"sum": total}) if "JSON" in latest.text else f"The sum is {total}."
        return Move("That is a simple addition.", answer)
    if "read_file" not in tool_names:
        return Move("I have no tools, so I can only answer.", "I have no tool for that.")
    if copy := _COPY.search(latest.text):
        return Move("I will copy the text.", calls=[Call("write_file", {"path": copy[1], "content": copy[2]})])
    paths = _NOTE.findall(latest.text)
    if latest.role == "tool" and not paths:
        return Move("The trail ends here, so I can answer.", f"The note says: {latest.text.strip()}")
    # A remark names no note. It comes with `tool_choice: required`, whose grammar would force some call.
    calls = [Call("read_file", {"path": path}) for path in paths or ["notes/index.txt"]]
    announcement = "I will read the note." if "what you will do" in latest.text else ""
    return Move("I need to see what the notes say. I will call read_file.", announcement, calls=calls)
