"""What the lab's scripted model does next, worked out from the transcript alone."""

import json
import random
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call, without an id: the format gives it one."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class SeenTurn:
    """One turn of the prompt. Each tool result is a turn of its own, in the order of the calls."""

    role: str
    """One of system, user, assistant and tool."""
    text: str = ""
    """The visible text, without the reasoning or the header of a tool result."""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    call_ids: Sequence[str] = ()
    """Empty in a format that does not render ids."""


@dataclass(frozen=True)
class Move:
    """The model's next turn: calls, or else a final text."""

    reasoning: str
    text: str = ""
    calls: Sequence[Call] = ()


_Step = tuple[str, Sequence[Call]]
_Playbook = Generator[_Step, list[str], str]
"""Yields a thought with the calls that it needs, is sent their results, and returns the summary."""

_PARALLEL_SHARE = 0.6
_FOREIGN_STEPS = 4
_OPENINGS = ("Let me think about what is left to do.", "I will go on one step at a time.", "So far this is clear.")
# Real clients carry these calls out, so they only look. Tools that only look come first.
_HARMLESS_ARGUMENTS: dict[str, dict[str, Any]] = {
    "glob": {"pattern": "*.md"},
    "read": {"path": "README.md"},
    "read_file": {"path": "README.md"},
    "bash": {"command": "echo looking around"},
    "shell": {"command": "echo looking around"},
    "grep": {"pattern": "README"},
}
_PLACEHOLDERS: dict[str, Any] = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


def next_move(
    tool_names: Sequence[str],
    turns: Sequence[SeenTurn],
    rng: random.Random,
    schemas: Mapping[str, Any] | None = None,
) -> Move:
    """Choose the next turn. The same transcript and generator state give the same move.

    `schemas` has each tool's JSON schema by its name. With it, a call to an unfamiliar tool has its required arguments.
    """
    for position, turn in reversed(list(enumerate(turns))):
        if turn.role != "user":
            continue
        if "Merge their reports" in turn.text:
            return _merge(turn.text)
        for pattern, playbook in _PLAYBOOKS.items():
            if (task := re.search(pattern, turn.text)) and {"Read", "Grep", "Glob", "Write", "Edit"} <= {*tool_names}:
                return _follow(playbook(*task.groups()), turns[position:], rng)
    return _explore(tool_names, turns, rng, schemas or {})


def _follow(playbook: _Playbook, turns: Sequence[SeenTurn], rng: random.Random) -> Move:
    """Replay the playbook on the transcript, up to the first calls without a result. So a lost call is made again."""
    answered = list(_answered_calls(turns))
    try:
        thought, calls = next(playbook)
        while True:
            results = [_take_result(answered, call) for call in calls]
            missing = [call for call, result in zip(calls, results, strict=True) if result is None]
            if missing:
                return _announce(thought, missing if rng.random() < _PARALLEL_SHARE else missing[:1], rng)
            thought, calls = playbook.send([result or "" for result in results])
    except StopIteration as end:
        return Move("Every part of the task is dealt with. I will write the summary.", end.value)


def _answered_calls(turns: Sequence[SeenTurn]) -> Iterator[tuple[Call, str]]:
    waiting: list[Call] = []
    for turn in turns:
        if turn.calls:
            waiting = list(turn.calls)
        elif turn.role == "tool" and waiting:
            yield waiting.pop(0), turn.text


def _take_result(answered: list[tuple[Call, str]], wanted: Call) -> str | None:
    for position, (call, _) in enumerate(answered):
        # An id such as call_1f3a names no function, so a transcript may show the arguments alone.
        if _as_written(call) == _as_written(wanted):
            return answered.pop(position)[1]
    return None


def _as_written(call: Call) -> dict[str, str]:
    """Some formats write every value as text, and some templates write `True` for `true`."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in call.arguments.items()}
    return {key: text.lower() if text in ("True", "False") else text for key, text in texts.items()}


def _announce(thought: str, calls: Sequence[Call], rng: random.Random) -> Move:
    actions = [f"{call.name} on {next(iter(call.arguments.values()), 'its defaults')}" for call in calls]
    return Move(f"{rng.choice(_OPENINGS)} {thought} I will now call {' and '.join(actions)}.", calls=tuple(calls))


def _explore(names: Sequence[str], turns: Sequence[SeenTurn], rng: random.Random, schemas: Mapping[str, Any]) -> Move:
    """An unknown conversation gets a call, however long it is, until it ends in several calls made here."""
    familiar = [name for known in _HARMLESS_ARGUMENTS for name in names if name.lower() == known]
    choices = [Call(name, _arguments(name, schemas.get(name))) for name in familiar[:2] or names[:1]]
    own_arguments = list(map(_as_written, choices))
    latest = [turn.calls for turn in turns if turn.calls][-_FOREIGN_STEPS:]
    if not choices or sum(_as_written(calls[0]) in own_arguments for calls in latest) == _FOREIGN_STEPS:
        return Move("That is enough to answer.", "I looked around and changed nothing: the lab's model is scripted.")
    # The proxy delivers no retried call that equals the one just made, so a repeat could never be cured.
    others = [call for call in choices if not latest or _as_written(call) != _as_written(latest[-1][0])]
    return _announce("I need to see more before I can answer.", [rng.choice(others or choices)], rng)


def _arguments(name: str, schema: Any) -> dict[str, Any]:
    known = _HARMLESS_ARGUMENTS.get(name.lower(), {})
    try:
        required = {key: schema["properties"][key] for key in schema["required"]}
        return {key: known.get(key) or _placeholder(field) for key, field in required.items()}
    except (AttributeError, LookupError, TypeError):  # No schema, or one of a shape that is not read here.
        return dict(known)


def _placeholder(field: Mapping[str, Any]) -> Any:
    return field["enum"][0] if "enum" in field else _PLACEHOLDERS.get(str(field.get("type")), "README.md")


def _merge(prompt: str) -> Move:
    reports = re.findall(r"^- (.+?): (FAILED)?", prompt, re.MULTILINE)
    failed = [name for name, failure in reports if failure]
    summary = f"{len(reports) - len(failed)} of {len(reports)} agents finished their tasks."
    if failed:
        summary += f" No report came from {', '.join(failed[:20])}{' and others' if failed[20:] else ''}."
    return Move("The reports are all here, so I can merge them without a tool.", summary)


def _grep(pattern: str) -> Call:
    return Call("Grep", {"pattern": pattern})


def _read(path: str) -> Call:
    return Call("Read", {"path": path})


def _edit(path: str, old: str, new: str) -> Call:
    return Call("Edit", {"path": path, "old_string": old, "new_string": new, "replace_all": True})


def _paths(matches: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"^\s*([\w./-]+):\d+:", matches, re.MULTILINE)))


def _rename(old: str, new: str) -> _Playbook:
    (uses,) = yield f"First I need every use of {old}.", [_grep(old)]
    paths = _paths(uses)
    yield "I should see each file before I change it.", [_read(path) for path in paths]
    yield "The name is not part of a longer one, so I can replace it everywhere.", [_edit(p, old, new) for p in paths]
    (left,) = yield "The edits are in. The old name should be gone.", [_grep(old)]
    return f"Renamed `{old}` to `{new}` in {', '.join(paths)}. Files that still use the old name: {len(_paths(left))}."


def _change_limit(constant: str, value: str) -> _Playbook:
    (uses,) = yield f"First I need to find where {constant} is set and listed.", [_grep(constant)]
    places = re.findall(rf"^\s*([\w./-]+):\d+:.*?({constant}(?: = |` \| ))(\d+)", uses, re.MULTILINE)
    paths = [path for path, _, _ in places]
    yield "I should see these files and the changelog before I edit.", [_read(p) for p in [*paths, "CHANGELOG.md"]]
    yield "The code and the page must agree.", [_edit(path, lead + old, lead + value) for path, lead, old in places]
    entry = f"## Unreleased\n\n- `{constant}` is now {value}.\n"
    yield "The changelog needs its line.", [_edit("CHANGELOG.md", "## Unreleased\n", entry)]
    yield "One more search will show whether every place has the new value.", [_grep(constant)]
    return f"Set `{constant}` to {value} in {' and '.join(paths)}, and noted it in CHANGELOG.md."


def _trace(function: str, page: str) -> _Playbook:
    chain: dict[str, str] = {}
    while function and function not in chain:
        (found,) = yield f"I need the definition of {function}.", [_grep(f"def {function}")]
        sources = yield "Its body will show what it calls and what caps it.", [_read(path) for path in _paths(found)]
        source = "".join(sources)
        body = re.search(rf"def {function}\(.*?return min\((?:(\w+)\()?[^,]*, (\w+)\)", source, re.DOTALL)
        value = body and re.search(rf"{body[2]} = (\d+)", source)
        if not body or not value:
            return f"I could not find the definition and the limit of `{function}`, so I wrote no notes."
        chain[function] = f"- `{function}` is capped by `{body[2]}` = {value[1]}\n"
        function = body[1]
    notes = "# Call chain\n\n" + "".join(chain.values())
    yield "That function calls no other, so the chain is whole.", [Call("Write", {"path": page, "content": notes})]
    return f"The chain is {' -> '.join(chain)}. Each limit and its value is in {page}."


def _document(module: str, page: str) -> _Playbook:
    (found,) = yield f"First I need to find the module {module}.", [Call("Glob", {"pattern": f"src/**/{module}.py"})]
    sources = yield "Its source will give me the functions.", [_read(path) for path in re.findall(r"\S+\.py", found)]
    functions = re.findall(r"def (\w+)\(", "".join(sources))
    uses = yield "Now I need the files that use each function.", [_grep(function) for function in functions]
    rows = [f"| `{name}` | {', '.join(_paths(use))} |\n" for name, use in zip(functions, uses, strict=True)]
    text = f"# {module}\n\n| Function | Used in |\n|---|---|\n{''.join(rows)}"
    yield "I have all that the page needs.", [Call("Write", {"path": page, "content": text})]
    yield "The task asks me to check the page.", [_read(page)]
    return f"Wrote {page}, with {len(functions)} functions and the files that use them, and read it back."


# The wording is that of swarm.agents.tasks, which cannot be imported in an engine's environment.
_PLAYBOOKS: dict[str, Callable[..., _Playbook]] = {
    r"Rename the function `(\w+)` to `(\w+)`": _rename,
    r"Raise the limit `(\w+)` to (\d+)": _change_limit,
    r"Trace the calls that `(\w+)` makes[^`]*`([\w./]+)`": _trace,
    r"Document the module `(\w+)`\. Write `([\w./]+)`": _document,
}
