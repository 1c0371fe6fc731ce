"""A prompt as the scripted model reads it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from swarm.lab.solver import SeenTurn


@dataclass(frozen=True)
class Turn(SeenTurn):
    """A turn, with the parts that only the script's triggers look at."""

    reasoning: str = ""
    call_ids: Sequence[str] = ()
    """Empty in a dialect that does not render ids."""


@dataclass(frozen=True)
class Transcript:
    """The declared tools, the finished turns, and the start of the turn that the model continues."""

    tools: dict[str, dict[str, Any]]
    """The JSON schema of each tool's arguments, by the tool's name."""
    turns: Sequence[Turn]
    begun: str = ""
    """What the prompt already holds of the model's turn, after the marker that opens its thinking."""
    unopened: bool = False
    """The prompt leaves it to the model to open its thinking."""


def json_object(text: str) -> dict[str, Any]:
    """The object in `text`, or an empty one: a prompt may hold anything."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def declared_tools(lines: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Read tool declarations, one JSON object a line."""
    functions = (tool.get("function", tool) for tool in map(json_object, lines))
    return {function["name"]: function.get("parameters") or {} for function in functions if "name" in function}


def split_thinking(body: str) -> tuple[str, str]:
    """Split an assistant turn into the `<think>` blocks that open it, and the rest."""
    reasoning = ""
    while body.lstrip().startswith("<think>"):
        thought, _, body = body.lstrip().removeprefix("<think>").partition("</think>")
        reasoning += thought
    return reasoning.strip(), body
