"""The parts that the lab's model plays for real clients. They carry its calls out, so every call only looks."""

import json
import re
from collections.abc import Sequence
from typing import Any

from swarm.lab.solver import Call, Move, SeenTurn

_SWARM_ARGUMENTS = re.compile(r'^\{"description":.*"items":.*\}$', re.MULTILINE)
_SWARM_SIZE = re.compile(r"\b(\d{1,3}) (?:sub-?agents|agents|items)\b")
_REVIEW = re.compile(r"^Files to review, part \d+:\n((?:- .+\n?)+)", re.MULTILINE)
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SHELL_STEPS = (("echo looking around",), ("pwd", "echo two calls in one turn"), ("echo nothing to change",))


def client_move(tool_names: Sequence[str], turns: Sequence[SeenTurn]) -> Move | None:
    """The next turn of kimi-code's main agent, its sub-agents or mini-swe-agent. None for any other conversation."""
    asked = "\n".join(turn.text for turn in turns if turn.role == "user")
    if "AgentSwarm" in tool_names and (arguments := _swarm_arguments(asked)):
        return _main_agent(arguments, turns)
    if "Read" in tool_names and (review := _REVIEW.search(asked)):
        return _reviewer([line.removeprefix("- ") for line in review[1].splitlines()], turns)
    if list(tool_names) == ["bash"] and _SUBMIT in asked:
        return _shell_agent(turns)
    return None


def _swarm_arguments(prompt: str) -> dict[str, Any] | None:
    """The arguments that `swarm run --client` spells out, or else a swarm of the size that a person asked for."""
    if given := _SWARM_ARGUMENTS.search(prompt):
        try:
            return dict(json.loads(given[0]))
        except ValueError:
            return None
    if size := _SWARM_SIZE.search(prompt):
        items = [f"part {number + 1}" for number in range(int(size[1]))]
        return {"description": "Look around", "prompt_template": "Look at {{item}} and report.", "items": items}
    return None


def _main_agent(arguments: dict[str, Any], turns: Sequence[SeenTurn]) -> Move:
    # A call that the server damaged comes back as an error, and is made again.
    results = [turn.text for turn in turns if turn.role == "tool" and "<agent_swarm_result>" in turn.text]
    if not results:
        return Move("The items are independent, so I will start a swarm.", calls=[Call("AgentSwarm", arguments)])
    completed = results[-1].count('outcome="completed"')
    return Move("The swarm has reported, so I can answer.", f"{completed} of the sub-agents finished their items.")


def _reviewer(paths: Sequence[str], turns: Sequence[SeenTurn]) -> Move:
    read = [call.arguments.get("path") for turn in turns for call in turn.calls]
    if unread := [path for path in paths if path not in read]:
        return Move(f"I have not seen {unread[0]} yet. Let me read it.", calls=[Call("Read", {"path": unread[0]})])
    # kimi-code 0.39 asks again when a summary is shorter than 200 characters.
    summary = (
        f"I read {len(paths)} files, one at a time, and changed none of them: {', '.join(paths)}. "
        "The lab's model is scripted, so this summary holds no judgement of their content. "
        "It only shows that this sub-agent reached the end of its item."
    )
    return Move("That was the last file. I will write the summary.", summary)


def _shell_agent(turns: Sequence[SeenTurn]) -> Move:
    ran = [call.arguments.get("command") for turn in turns for call in turn.calls]
    for step in _SHELL_STEPS:
        if missing := [command for command in step if command not in ran]:
            return Move("I need to see more. Let me run that.", calls=[Call("bash", {"command": c}) for c in missing])
    return Move("Nothing is left to do. I will submit.", calls=[Call("bash", {"command": _SUBMIT})])
