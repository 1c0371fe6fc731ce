"""The logs are the real clients', from `record_sessions`, which says what the server did in each."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from swarm.diagnose import judge_recording
from swarm.errors import SwarmError
from swarm.importers.detect import open_recordings

FIXTURES = Path(__file__).with_name("fixtures")
CLAUDE, CODEX = "claude-code-2.1.358", "codex-0.177.3"
# The symptoms, and the number of requests that are left out.
EXPECTED = {
    f"{CLAUDE}/work": ("ok broken_call ok truncated think_only ok ok", 0),
    f"{CLAUDE}/empty": ("empty ok", 0),
    f"{CLAUDE}/errors": ("http_error http_error", 0),
    f"{CLAUDE}/cut": ("cut cut cut cut", 0),
    "claude-code-2.0.76/work": ("ok ok ok ok", 0),
    "claude-code-2.0.76/cut": ("", 1),
    f"{CODEX}/work": ("ok broken_call think_only", 0),
    f"{CODEX}/empty": ("empty", 0),
    f"{CODEX}/errors": ("http_error", 0),
    f"{CODEX}/limit": ("truncated", 0),
    f"{CODEX}/cut": ("cut", 1),
    f"{CODEX}/recovers": ("ok", 1),
    f"{CODEX}/forking": ("ok ok ok ok", 0),
    f"{CODEX}/fork": ("ok think_only", 0),
    "codex-0.145.0/fork": ("ok think_only", 0),
    "codex-0.80.0/empty": ("empty", 0),
    "codex-0.80.0/recovers": ("ok", 1),
    "codex-0.80.0/cut": ("", 2),
}


def read(path):
    """The verdicts, and all that the reader is told."""
    try:
        (recording,) = open_recordings(path)
    except SwarmError as refusal:
        return [], str(refusal)
    return list(judge_recording(recording)), " ".join(recording.notes)


def symptoms(path):
    return " ".join(judged.verdict.symptom for judged in read(path)[0])


def rows_of(name):
    return [json.loads(line) for line in (FIXTURES / f"{name}.jsonl").read_text().splitlines()]


def saved(tmp_path, rows):
    (tmp_path / "log").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "log"


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_log(name):
    expected, left_out = EXPECTED[name]
    assert symptoms(FIXTURES / f"{name}.jsonl") == expected
    told = read(FIXTURES / f"{name}.jsonl")[1]
    assert f": {left_out} request(s) whose end" in told if left_out else "Left out" not in told


def test_a_log_reads_inside_a_report(tmp_path):
    (tmp_path / "report").write_text(f"It stops:\n```\n{(FIXTURES / CODEX / 'work.jsonl').read_text()}```\n")
    assert symptoms(tmp_path / "report") == "ok broken_call think_only"


@pytest.mark.parametrize("name", ["claude-code-2.0.76/work", f"{CODEX}/work", "kimi-code-2.1.0/agents/agent-0/wire"])
def test_a_log_reads_the_same_after_jq(tmp_path, name):
    rows, path = rows_of(name), tmp_path / f"{Path(name).name}.jsonl"
    indented = "\n".join(json.dumps(row, indent=2) for row in rows)
    for text in (json.dumps(rows), json.dumps(rows, indent=2), indented, f"It stops:\n```json\n{indented}\n```\n"):
        path.write_text(text)
        assert symptoms(path) == symptoms(FIXTURES / f"{name}.jsonl") != ""


def test_claude_code_gives_agents_retries_and_terms():
    attempts = [judged.attempt for judged in read(FIXTURES / CLAUDE / "work.jsonl")[0]]
    assert [(each.step, each.retry) for each in attempts[:6]] == [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2)]
    assert (attempts[0].agent, attempts[-1].agent[:6], attempts[-1].reply.text) == ("main", "agent-", "One.")
    assert [call.id for call in attempts[0].reply.calls] == ["functions.Read:0", "functions.Read:1"]
    assert (attempts[0].terms.limit, attempts[0].terms.tools["Read"]) == (60, {"required": ["file_path"]})


def test_arguments_that_claude_code_logged_as_empty_are_broken_if_it_refused_them(tmp_path):
    result = {"type": "tool_result", "tool_use_id": "functions.Read:2", "is_error": True}
    refusal = {"type": "user", "message": {"content": [result | {"content": "InputValidationError"}]}}
    assert symptoms(saved(tmp_path, [*rows_of("claude-code-2.0.76/work"), refusal])) == "ok broken_call ok ok"


def test_a_compaction_is_no_empty_reply(tmp_path):
    rows = rows_of(f"{CODEX}/empty")
    usage = next(row for row in rows if row["type"] == "token_usage_record")
    assert symptoms(saved(tmp_path, [*rows_of(f"{CODEX}/recovers"), usage, {"type": "compacted"}])) == "ok"


def test_a_fork_without_turn_ids_begins_after_the_pause(tmp_path):
    rows = rows_of("codex-0.145.0/fork")
    first_reply = next(at for at, row in enumerate(rows) if row["payload"].get("type") == "reasoning")
    for at, row in enumerate(rows):
        row["timestamp"] = f"2026-01-01T00:00:0{0 if at < first_reply else 3}Z"
        row["payload"].pop("turn_id", None)
    assert symptoms(saved(tmp_path, rows)) == "ok think_only"


@pytest.mark.parametrize(
    "call",
    [
        {"type": "function_call", "namespace": "mcp__docs__", "name": "search", "arguments": "{}"},
        {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin Patch"},
        {"type": "custom_tool_call", "namespace": "code", "name": "exec", "input": "await run()"},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "docs"}},
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"]}},
        {"type": "web_search_call", "action": {"type": "search"}, "call_id": None},
    ],
    ids=lambda call: call["type"],
)
def test_every_kind_of_codex_call_is_an_answer(tmp_path, call):
    rows = rows_of(f"{CODEX}/empty")
    usage = next(at for at, row in enumerate(rows) if row["type"] == "token_usage_record")
    rows.insert(usage, {"type": "response_item", "payload": {"call_id": "c"} | call})
    assert symptoms(saved(tmp_path, rows)) == "ok"


def test_a_torn_record_of_usage_does_not_change_how_later_replies_are_read(tmp_path):
    lines = (FIXTURES / CODEX / "work.jsonl").read_text().splitlines()
    first, *later = (at for at, line in enumerate(lines) if "token_usage_record" in line)
    for record in (lines[first], lines[first][:-9]):
        kept = [record if at == first else line for at, line in enumerate(lines) if at not in later]
        (tmp_path / "log").write_text("\n".join(kept))
        assert symptoms(tmp_path / "log") == "ok broken_call think_only"


def test_homes_are_searched_and_a_sub_agent_counts_once(tmp_path):
    shutil.copytree(FIXTURES / CLAUDE, tmp_path / ".claude/projects/project")
    shutil.copytree(FIXTURES / "codex-0.80.0", tmp_path / ".codex/sessions/2026/01/02")
    assert sum(len(list(each.attempts())) for each in open_recordings(tmp_path / ".claude")) == 15
    *_, last = recordings = list(open_recordings(tmp_path / ".codex"))
    assert len(recordings) == 2
    assert "cut.jsonl is a log of codex, with no reply" in last.notes[-1]


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(("cut", "recovers"))])
def test_no_start_of_a_log_turns_a_broken_stream_into_a_think_only_stop(tmp_path, name):
    rows = rows_of(name)
    for end in range(len(rows)):
        assert "think_only" not in symptoms(saved(tmp_path, rows[:end]))


@pytest.mark.parametrize("name", [f"{CLAUDE}/work", f"{CLAUDE}/cut", f"{CODEX}/work"])
def test_odd_values_never_crash_the_reader(tmp_path, name):
    draw, opened = random.Random(0), 0

    def spoilt(value):
        if draw.random() < 0.03:
            return draw.choice([None, 7, "x", [], [[1]], {}, {"type": []}, True])
        if isinstance(value, dict):
            return {key: spoilt(item) for key, item in value.items()}
        return list(map(spoilt, value)) if isinstance(value, list) else value

    for _ in range(40):
        with suppress(SwarmError):
            for recording in open_recordings(saved(tmp_path, map(spoilt, rows_of(name)))):
                opened += bool(list(judge_recording(recording)))
    assert opened > 20
