"""What fuzzing found, each at its smallest and with the behaviour that is right."""

import json
import zipfile
from collections import Counter

import pytest

from replay_formats import AssistantTurn, BodyError, ToolCall, read_body
from replay_formats.ids import rewrite_ids
from swarm.errors import SwarmError
from swarm.formats.sources import load_format
from swarm.importers.detect import open_recordings
from swarm.wire import Exchange, assemble
from swarm.wire.apis import CHAT, MESSAGES
from swarm.wire.sse import payloads
from tests.fuzz.targets.importers import FIXTURES, WIRE
from tests.fuzz.targets.recordings import symptoms_at

HALF = "\ud83d"


def reply_to(api, body):
    return assemble(Exchange(api=api.name, request=b"", response=body, status=200))


def test_a_data_line_needs_no_colon():
    assert payloads(b"data: a\ndata\ndata: b\n\ndatabase: c\n\n") == [b"a\n\nb"]


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [HALF]},
        {"messages": [], "temperature": HALF},
        {"messages": [{"role": "assistant", "tool_calls": HALF}]},
        {"messages": [{"role": "assistant", "tool_calls": [{"function": HALF}]}]},
    ],
    ids=ascii,
)
def test_half_a_character_in_the_wrong_place_is_malformed_like_any_string(body):
    with pytest.raises(BodyError):
        read_body(body)
    assert CHAT.form.write_history(CHAT.form.read_history(body)) == CHAT.form.items(body)


@pytest.mark.parametrize(("given", "arguments"), [('{"path": "a', '{"path": "a'), ([1], "[1]")])
def test_a_broken_call_is_not_streamed_as_one_without_arguments(given, arguments):
    whole = {"content": [{"type": "tool_use", "name": "Read", "input": given}], "stop_reason": "tool_use"}
    assert reply_to(MESSAGES, MESSAGES.as_stream(whole, {})).calls[0].arguments == arguments


def test_calls_in_choices_without_an_index_are_streamed_apart():
    whole = {"choices": [{"message": {"tool_calls": [{"function": {"name": name}}]}} for name in ("Read", "Grep")]}
    assert [call.name for call in reply_to(CHAT, CHAT.as_stream(whole, {})).calls] == ["Read", "Grep"]


@pytest.mark.parametrize(("given", "last"), [("a", "a__40000"), ("." * 64, "_" * 59 + "40000")], ids=["short", "long"])
def test_very_many_calls_may_share_an_id(given, last):
    """Counting up from 2 for each call took minutes."""
    [turn] = rewrite_ids([AssistantTurn(calls=(ToolCall(given, "Read", "{}"),) * 40_000)], "sanitised")
    assert len({call.id for call in turn.calls}) == 40_000
    assert turn.calls[-1].id == last


def test_thinking_in_a_text_block_is_not_streamed_as_text():
    whole = {"content": [{"type": "text", "text": "Hi", "thinking": "Hm."}], "stop_reason": "end_turn"}
    assert reply_to(MESSAGES, MESSAGES.as_stream(whole, {})).text == "Hi"


@pytest.mark.parametrize("field", ["origin", "turn_close"])
def test_a_format_file_with_half_a_character_is_refused(tmp_path, field):
    (tmp_path / "odd.json").write_text(json.dumps({"name": "odd", "end_tokens": ["<e>"], field: HALF}))
    with pytest.raises(SwarmError, match=r"odd\.json holds half a surrogate pair"):
        load_format(str(tmp_path / "odd.json"))


def test_a_zip_that_lost_its_start_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(export := tmp_path / "export.zip", "w") as archive:
        archive.writestr(WIRE, "{}")
    export.write_bytes(export.read_bytes()[9:])
    with pytest.raises(SwarmError, match=r"Cannot read .*export\.zip"):
        list(open_recordings(export))


@pytest.mark.parametrize(
    "log",
    [
        *("claude-code-2.0.76/work.jsonl", "claude-code-2.1.358/empty.jsonl"),
        *("codex-0.177.3/work.jsonl", "codex-0.177.3/limit.jsonl"),
        *("codex-0.177.3/fork.jsonl", "codex-0.145.0/fork.jsonl"),
        "kimi-code-0.41.0/agents/agent-0/wire.jsonl",
    ],
)
def test_no_torn_line_of_a_log_makes_a_failure(tmp_path, log):
    """A reply whose call was in the torn line looked like a think-only stop."""
    lines, path = (FIXTURES / log).read_bytes().splitlines(), tmp_path / "log"
    path.write_bytes(b"\n".join(lines))
    whole = Counter(symptoms_at(path))
    for at, line in enumerate(lines):
        path.write_bytes(b"\n".join([*lines[:at], line[:-9], *lines[at + 1 :]]))
        torn = Counter(symptoms_at(path))
        assert torn <= whole, at
        assert torn.total() >= whole.total() - 2, at
