"""What the CLI's main agent is asked to do, and how its agents are told apart afterwards."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from swarm.agents.launcher import load_work
from swarm.agents.settings import RunSettings
from swarm.errors import UsageError

MAIN = "main"

_FILES_A_REVIEW = 5
# Linux limits one command-line argument to 128 KiB.
_MAX_PROMPT_BYTES = 120_000
_REVIEW = (
    "Files to review, {{item}}\n\nRead them one at a time, and change nothing. "
    "Then say, in five sentences or more, what they do and whether anything in them looks wrong."
)
_PART = re.compile(r"(?:Files to review|Your work), part (\d{1,3}):")


@dataclass(frozen=True)
class Assignment:
    prompt: str
    files: Mapping[str, str]
    tasks: Mapping[str, str]
    """A short name for each sub-agent's item, by the name that the CLI gives the agent."""


def assignment(settings: RunSettings) -> Assignment:
    """The user's tasks, or else reviews of the generated code base, since the CLI is not allowed to edit it."""
    work = load_work(settings)
    if settings.tasks:
        template, parts = "Your work, {{item}}", [(task.name, task.prompt) for task in work.tasks]
    else:
        rng = random.Random(settings.seed)
        reviews = [rng.sample(sorted(work.files), _FILES_A_REVIEW) for _ in range(settings.agents)]
        template = _REVIEW
        parts = [(f"review {paths[0]}", "\n".join(f"- {path}" for path in paths)) for paths in reviews]
    items = [f"part {number}:\n{text}" for number, (_, text) in enumerate(parts, 1)]
    arguments = msgspec.json.encode({"description": "Share out the work", "prompt_template": template, "items": items})
    if len(arguments) > _MAX_PROMPT_BYTES:
        raise UsageError(f"With --client, the tasks together must be under {_MAX_PROMPT_BYTES // 1000} KB.")
    prompt = (
        "Call AgentSwarm once, with exactly the arguments below. Do none of the work yourself, and do not resume "
        f"an agent that fails. Then merge the reports into a short summary.\n\n{arguments.decode()}"
    )
    return Assignment(prompt, work.files, {f"agent-{index}": name for index, (name, _) in enumerate(parts)})


def name_agent(request: Mapping[str, Any]) -> str | None:
    """Name the sender of a request as the CLI's own records do."""
    history = request.get("messages") or request.get("input") or []
    asked = str(next((message.get("content") for message in history if message.get("role") == "user"), ""))
    if "Call AgentSwarm once" in asked:
        return MAIN
    return f"agent-{int(part[1]) - 1}" if (part := _PART.search(asked)) else None


def declared_tools(request: Mapping[str, Any]) -> set[str]:
    return {tool.get("function", tool).get("name") for tool in request.get("tools", ())}
