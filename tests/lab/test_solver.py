import json
import random
import re

import pytest

from swarm.agents.prompts import earlier_turns, lead_prompt
from swarm.agents.tasks import generate
from swarm.agents.tools import TOOLS, call_tool
from swarm.agents.workspace import Workspace
from swarm.lab.solver import Call, SeenTurn, next_move


def solve(prompt, workspace, seed=0, history=(), deliver=lambda calls: calls):
    """Run the agent loop without a server, and give the moves."""
    turns, moves = [SeenTurn("user", prompt), *history], []
    rng = random.Random(seed)
    while not moves or moves[-1].calls:
        assert len(moves) < 30
        moves.append(next_move(list(TOOLS), turns, rng))
        calls = deliver(moves[-1].calls)
        results = [call_tool(workspace, call.name, json.dumps(call.arguments)) for call in calls]
        assert not any(result.startswith("Error:") for result in results)
        turns += [SeenTurn("assistant", calls=calls), *(SeenTurn("tool", result) for result in results)]
    return moves


@pytest.mark.parametrize("seed", range(3))
def test_every_task_takes_4_to_12_steps_and_announces_its_calls(seed):
    work = generate(seed, 48)
    solved = [solve(task.prompt, Workspace(work.files), number) for number, task in enumerate(work.tasks)]
    assert all(4 <= len(moves) <= 12 and moves[-1].text for moves in solved)
    assert all(call.name in move.reasoning for moves in solved for move in moves for call in move.calls)
    assert any(len(move.calls) > 1 for moves in solved for move in moves)


@pytest.mark.parametrize("deliver", [lambda calls: calls, lambda calls: calls[-1:]], ids=["whole", "calls lost"])
def test_the_tasks_are_really_done(deliver):
    work = generate(1, 4)
    spaces = [Workspace(work.files) for _ in work.tasks]
    for task, space in zip(work.tasks, spaces, strict=True):
        solve(task.prompt, space, deliver=deliver)
    (old, new), (constant,), (function, notes), (module, page) = (re.findall("`(.+?)`", t.prompt) for t in work.tasks)

    assert [spaces[0].read(path) for path in work.files] == [text.replace(old, new) for text in work.files.values()]
    value = re.search(r"to (\d+)", work.tasks[1].prompt)[1]
    changed = [path for path in work.files if re.search(rf"{constant}\D+{value}", spaces[1].read(path))]
    assert sorted(path.split("/")[0] for path in changed) == ["CHANGELOG.md", "docs", "src"]
    assert function in spaces[2].read(notes)
    assert spaces[2].read(notes).count("capped by") >= 2
    assert spaces[3].read(page).count(f"tests/test_{module}.py") == 4
    assert all(task.goal.is_met(space, "") for task, space in zip(work.tasks, spaces, strict=True))


def test_earlier_work_does_not_change_the_course_of_a_task():
    work = generate(0, 1)
    history = []
    turns = earlier_turns(work.files, 30_000)
    for turn, result in zip(turns[::2], turns[1::2], strict=True):
        history += [SeenTurn("assistant", calls=[Call(call.name, json.loads(call.arguments)) for call in turn.calls])]
        history += [SeenTurn("tool", result.content)]
    prompt = work.tasks[0].prompt
    assert solve(prompt, Workspace(work.files), history=history) == solve(prompt, Workspace(work.files))


def test_a_foreign_conversation_of_any_length_gets_a_call_and_then_ends():
    history = [SeenTurn("assistant", calls=[Call("Read", {"path": "a"})]), SeenTurn("tool", "text")] * 20
    moves = solve("Explain this project.", Workspace({"README.md": "hello"}), history=history)
    assert [len(move.calls) for move in moves] == [1, 1, 1, 1, 0]


def test_an_unfamiliar_tool_gets_its_required_arguments():
    fields = {"days": {"type": "integer"}, "unit": {"enum": ["C", "F"]}, "note": {"type": "string"}}
    schemas = {"weather": {"properties": fields, "required": ["days", "unit"]}}
    move = next_move(["weather"], [SeenTurn("user", "Will it rain?")], random.Random(0), schemas)
    assert move.calls == (Call("weather", {"days": 1, "unit": "C"}),)


def test_without_tools_it_answers():
    move = next_move([], [SeenTurn("user", generate(0, 1).tasks[0].prompt)], random.Random(0))
    assert move.text and not move.calls


def test_the_lead_names_the_agents_that_failed():
    (move,) = solve(lead_prompt({"agent-1": "Rename the function `a` to `b`: done.", "agent-2": None}), Workspace({}))
    assert move.text == "1 of 2 agents finished their tasks. No report came from agent-2."


@pytest.mark.parametrize("tools", [["Read", "Grep", "Write", "Edit"], ["Glob", "Read"]])
def test_an_unknown_task_never_gets_the_same_call_twice_in_a_row(tools):
    turns, rng, made = [SeenTurn("user", "Explain this project.")], random.Random(0), []
    while calls := next_move(tools, turns, rng).calls:
        turns += [SeenTurn("assistant", calls=calls), SeenTurn("tool", "Nothing.")]
        made.append(calls[0].name)
    assert made in (tools[:2] * 2, tools[1::-1] * 2)
