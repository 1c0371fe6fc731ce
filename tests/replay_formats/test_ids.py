import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_formats import AssistantTurn, ToolCall, ToolResult
from replay_formats.ids import rewrite_ids

turn_ids = st.lists(st.lists(st.text("a_.:2", max_size=4), min_size=1, max_size=3), max_size=6)


def conversation(turns):
    messages = []
    for ids in turns:
        messages.append(AssistantTurn(calls=tuple(ToolCall(name, "Read", "{}") for name in ids)))
        messages += [ToolResult(name, "") for name in ids]
    return messages


def call_ids(messages):
    return [call.id for message in messages if isinstance(message, AssistantTurn) for call in message.calls]


@pytest.mark.parametrize(
    ("received", "sent"),
    [
        (["functions.Read:0"] * 3, ["functions_Read_0", "functions_Read_0__2", "functions_Read_0__3"]),
        (["a.b", "a:b", "a_b"], ["a_b_2", "a_b_3", "a_b"]),
        (["x" * 70, "x" * 71], ["x" * 64, "x" * 62 + "_2"]),
        (["", "é😀"], ["tool_call", "___"]),
    ],
)
def test_sanitised(received, sent):
    assert call_ids(rewrite_ids(conversation([[name] for name in received]), "sanitised")) == sent


def test_kimi_ids_count_over_the_conversation():
    expected = ["functions.Read:0", "functions.Read:1", "functions.Read:2"]
    assert call_ids(rewrite_ids(conversation([["a", "a"], ["b"]]), "kimi")) == expected


def test_sanitising_renames_what_was_seen():
    assert call_ids(rewrite_ids(conversation([["a"], ["a", "a", "b"]]), "sanitised")) == ["a", "a__2", "a__3", "b"]


@given(turn_ids, st.sampled_from(["sanitised", "kimi", "random"]))
def test_ids_become_distinct_and_stay_paired(turns, setting):
    rewritten = rewrite_ids(conversation(turns), setting)
    ids = call_ids(rewritten)
    assert len(set(ids)) == len(ids)
    assert [message.call_id for message in rewritten if isinstance(message, ToolResult)] == ids


@given(turn_ids, turn_ids, st.sampled_from(["kimi", "random"]))
def test_earlier_ids_stay_as_the_conversation_grows(earlier, later, setting):
    before = call_ids(rewrite_ids(conversation(earlier), setting, seed=3))
    assert call_ids(rewrite_ids(conversation(earlier + later), setting, seed=3))[: len(before)] == before


def test_random_ids_follow_the_seed():
    first, second = (call_ids(rewrite_ids(conversation([["a"]]), "random", seed))[0] for seed in (1, 2))
    assert first.startswith("call_")
    assert first != second
