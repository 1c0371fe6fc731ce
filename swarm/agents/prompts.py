"""What the agents are told. The texts are in `prompt_text/`; this module cuts them to a size in tokens."""

import json
import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files as package_files
from itertools import count, cycle, product
from typing import Any

import msgspec

from replay_formats import AssistantTurn, Message, ToolCall, ToolResult
from swarm.agents.codebase import AREAS
from swarm.agents.tools import TOOLS, call_tool
from swarm.agents.workspace import Workspace

DEFAULT_PREFIX_TOKENS = 16_000
NUDGE = (
    "Never end a turn with thinking alone. When you have decided on an action, make the tool call in the same turn. "
    "When the work is done, write your summary."
)
# Characters a token in Kimi K2's vocabulary. Other vocabularies differ by a few tenths.
_PROSE_CHARS = 4.5
_CODE_CHARS = 3.5
# A step's markers, call id and result header, in characters of code.
_STEP_OVERHEAD = 120
# Below this the tools get one sentence each, to leave room for the system prompt.
_FULL_TOOL_MANUAL_TOKENS = 4_000
_MAX_REPORT_CHARS = 2_000
_ALL_REPORTS_CHARS = 100_000


def declarations(prefix_tokens: int = DEFAULT_PREFIX_TOKENS) -> list[dict[str, Any]]:
    """The tools, as the `tools` field of a Chat Completions request."""
    manual = tomllib.loads(_text("tools.toml"))
    _, schemas = msgspec.json.schema_components(TOOLS.values())
    tools = []
    for name in TOOLS:
        description = manual[name].strip()
        if prefix_tokens < _FULL_TOOL_MANUAL_TOKENS:
            description = description.partition("\n")[0]
        parameters = {key: value for key, value in schemas[name].items() if key != "title"}
        function = {"name": name, "description": description, "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools


def system_prompt(prefix_tokens: int = DEFAULT_PREFIX_TOKENS, nudge: bool = False) -> str:
    """A prompt that, with the declarations, comes to about `prefix_tokens`. The nudge is added on top."""
    role, *sections = _text("handbook.md").split("\n## ")
    room = prefix_tokens * _PROSE_CHARS - len(json.dumps(declarations(prefix_tokens))) - len(role)
    prompt = role + "".join(_take(_optional_parts(sections), room))
    return f"{prompt}\n{NUDGE}\n" if nudge else prompt


def lead_prompt(results: Mapping[str, str | None]) -> str:
    """The lead agent's task. `results` has each agent's summary by its name, or None where the agent was lost."""
    # Long reports share a fixed room, so that the lead of a large swarm does not overflow its context.
    limit = min(_MAX_REPORT_CHARS, _ALL_REPORTS_CHARS // max(len(results), 1))
    reports = [
        f"- {name}: {'FAILED, no report.' if summary is None else ' '.join(summary.split())[:limit]}"
        for name, summary in results.items()
    ]
    return (
        f"You lead {len(results)} agents, who each worked on a private copy of the workspace. Merge their reports "
        "into one short summary, and name the agents that failed. You need no tool for this.\n\n" + "\n".join(reports)
    )


def earlier_turns(files: Mapping[str, str], tokens: int) -> list[Message]:
    """Steps of about `tokens` in all, in which an agent reads its way through the files, with Kimi K2's ids."""
    turns: list[Message] = []
    room, workspace = tokens * _CODE_CHARS, Workspace(files)
    for number, path in enumerate(cycle(workspace.paths())):
        if room <= 0:
            break
        arguments = json.dumps({"path": path, "n_lines": min(200, math.ceil(room / 40))}, separators=(",", ":"))
        reasoning = f"Before I change anything I want to know how the project is laid out. I will read {path} next."
        call, result = ToolCall(f"functions.Read:{number}", "Read", arguments), call_tool(workspace, "Read", arguments)
        turns += [AssistantTurn(reasoning=reasoning, calls=(call,)), ToolResult(call.id, result)]
        room -= _STEP_OVERHEAD + len(reasoning) + len(arguments) + len(result)
    return turns


def _optional_parts(sections: Iterable[str]) -> Iterator[str]:
    """The handbook, then a reference list that is as long as it needs to be."""
    yield from (f"\n## {section}" for section in sections)
    events = tomllib.loads(_text("events.toml"))
    yield f"\n{events['introduction']}\n"
    for site in count(1):
        yield f"\n### Site {site}\n\n"
        for number, (area, event) in enumerate(product(AREAS, events["events"]), 1):
            yield f"- S{site}-{number:03}: {event.format(area=area)}\n"


def _take(parts: Iterable[str], room: float) -> Iterator[str]:
    for part in parts:
        room -= len(part)
        if room < 0:
            return
        yield part


@cache
def _text(name: str) -> str:
    return (package_files("swarm.agents") / "prompt_text" / name).read_text(encoding="utf-8")
