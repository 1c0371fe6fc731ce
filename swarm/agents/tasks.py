"""The tasks that agents are given: generated from a seed, or read from the user's file."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from swarm.agents.codebase import Rule, generate_rules, render_files
from swarm.agents.workspace import Workspace
from swarm.errors import UsageError

MAX_TASK_FILE_BYTES = 4_000_000
_SEPARATOR = re.compile(r"^---+[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Goal:
    """What holds once a task is solved. No other file of the project may have changed."""

    answer: str = ""
    """A word that the agent's last message must hold."""
    replaced: Mapping[str, str] = field(default_factory=dict)
    """Old and new text, for every file that held the old."""
    mentions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The words that each of these files must hold."""

    def is_met(self, workspace: Workspace, answer: str) -> bool:
        now = {path: workspace.read(path) for path in workspace.paths()}
        expected = {path: text for path, text in workspace.original.items() if path not in self.mentions}
        for old, new in self.replaced.items():
            expected = {path: text.replace(old, new) for path, text in expected.items()}
        return (
            expected.items() <= now.items()
            and (not self.answer or _has_word(answer, self.answer))
            and all(_has_word(now.get(path, ""), word) for path, words in self.mentions.items() for word in words)
        )


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"\b{re.escape(word)}\b", text) is not None


@dataclass(frozen=True)
class Task:
    """What one agent is asked to do."""

    name: str
    prompt: str
    goal: Goal | None = None


@dataclass(frozen=True)
class TaskSet:
    """Tasks and the read-only files that all their workspaces share."""

    files: Mapping[str, str]
    tasks: tuple[Task, ...]


def generate(seed: int, count: int, *, easy: bool = False) -> TaskSet:
    """A code base and `count` tasks on it. A larger count only adds tasks: the first ones stay the same.

    An easy task takes one call or two, where the others take five or more.
    """
    rng = random.Random(seed)
    rules = generate_rules(rng)
    files = render_files(rules)
    rng.shuffle(rules)
    if easy:
        kinds = [(make, rules[start::4]) for start, make in enumerate((_look_up, _locate, _set_limit, _note_limit))]
    else:
        kinds = [
            (_rename, rules),
            (_change_limit, rules[::-1]),
            (_trace, [rule for rule in rules if rule.calls]),
            (partial(_document, rules), list({rule.area: rule for rule in rules}.values())),
        ]
    tasks = []
    for index in range(count):
        make, targets = kinds[index % len(kinds)]
        task = make(targets[index // len(kinds) % len(targets)])
        # The ticket number keeps prompts distinct once a large swarm has used every target.
        tasks.append(replace(task, prompt=f"Ticket {index + 1}. {task.prompt}"))
    return TaskSet(MappingProxyType(files), tuple(tasks))


def load_tasks(path: Path) -> tuple[Task, ...]:
    """Read a UTF-8 text file: one task a line or, if it has lines of `---`, one task between each of those."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TASK_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the tasks in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text.encode()) > MAX_TASK_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_TASK_FILE_BYTES // 10**6} MB for a task file.")
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    parts = _SEPARATOR.split(text) if _SEPARATOR.search(text) else text.split("\n")
    prompts = [part.strip() for part in parts if part.strip()]
    if not prompts:
        raise UsageError(f"{path} holds no task. Write one task a line, or separate longer ones with a line of ---.")
    return tuple(Task(f"task {number}", prompt) for number, prompt in enumerate(prompts, 1))


def _rename(rule: Rule) -> Task:
    new_name = f"capped_{rule.area}_{rule.quantity}"
    return Task(
        f"rename {rule.function}",
        f"Rename the function `{rule.function}` to `{new_name}`. Update every file that uses it, "
        "and check that the old name is gone.",
        Goal(replaced={rule.function: new_name}),
    )


def _change_limit(rule: Rule) -> Task:
    places = (f"{rule.constant} = ", f"`{rule.constant}` | ")
    return Task(
        f"raise {rule.constant}",
        f"Raise the limit `{rule.constant}` to {rule.limit + 100}. Change it in the code and in the page that lists "
        "it, and add a line under Unreleased in CHANGELOG.md.",
        Goal(
            replaced={f"{place}{rule.limit}": f"{place}{rule.limit + 100}" for place in places},
            mentions={"CHANGELOG.md": (rule.constant,)},
        ),
    )


def _trace(rule: Rule) -> Task:
    return Task(
        f"trace {rule.function}",
        f"Trace the calls that `{rule.function}` makes, down to the function that calls no other. Write each "
        f"function with its limit and that limit's value to `notes/{rule.function}.md`.",
        Goal(mentions={f"notes/{rule.function}.md": _chain_of(rule)}),
    )


def _chain_of(rule: Rule | None) -> tuple[str, ...]:
    return (rule.function, rule.constant, str(rule.limit), *_chain_of(rule.calls)) if rule else ()


def _document(rules: list[Rule], rule: Rule) -> Task:
    functions = tuple(other.function for other in rules if other.area == rule.area)
    return Task(
        f"document {rule.area}",
        f"Document the module `{rule.area}`. Write `docs/api/{rule.area}.md` with each of its functions and the "
        "files that use it, then read the page back to check it.",
        Goal(mentions={f"docs/api/{rule.area}.md": (*functions, f"tests/test_{rule.area}.py")}),
    )


def _look_up(rule: Rule) -> Task:
    prompt = f"Read `docs/limits/{rule.area}.md`, and tell me the value of `{rule.constant}`."
    return Task(f"look up {rule.constant}", prompt, Goal(answer=str(rule.limit)))


def _locate(rule: Rule) -> Task:
    prompt = f"Search for `def {rule.function}`, and tell me the path of the file that has it."
    return Task(f"locate {rule.function}", prompt, Goal(answer=rule.path))


def _set_limit(rule: Rule) -> Task:
    old, new = (f"{rule.constant} = {limit}" for limit in (rule.limit, rule.limit + 100))
    return Task(f"set {rule.constant}", f"In `{rule.path}`, change `{old}` to `{new}`.", Goal(replaced={old: new}))


def _note_limit(rule: Rule) -> Task:
    prompt = f"Read `docs/limits/{rule.area}.md`. Then write the value of `{rule.constant}` to `notes/limit.txt`."
    return Task(f"note {rule.constant}", prompt, Goal(mentions={"notes/limit.txt": (str(rule.limit),)}))
