"""A history that is read and written again differs only where it was edited, in every API's form."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_formats import (
    AssistantTurn,
    BodyError,
    ReplayFormat,
    RequestOptions,
    SystemMessage,
    ToolCall,
    ToolResult,
    UserMessage,
    build_body,
    read_body,
    without_failed_turns,
)
from replay_formats.bodies import FORMS

THOUGHT = {"type": "thinking", "thinking": "Look.", "signature": "c2ln"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"path": "é"}, "caller": {"type": "direct"}}
RESULT = {
    "type": "tool_result",
    "tool_use_id": "toolu_1",
    "content": [{"type": "text", "text": "x"}],
    "is_error": False,
}
REMINDER = {"type": "text", "text": "Go on.", "cache_control": {"type": "ephemeral"}}
MESSAGES = {
    "model": "m",
    "stream": True,
    "max_tokens": 9,
    "system": [{"type": "text", "text": "Be brief."}],
    "tools": [{"name": "Read", "input_schema": {"type": "object"}}, {"type": "web_search_20250305", "name": "web"}],
    "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "user", "content": "Again"},
        {"role": "assistant", "content": [THOUGHT, {"type": "text", "text": "So."}, USE]},
        {"role": "user", "content": [RESULT, REMINDER], "vendor": 1},
        {"role": "assistant", "content": [THOUGHT]},
    ],
}


def rebuilt(body, **settings):
    request = read_body(body)
    return build_body(request.conversation, ReplayFormat(**settings), request.options, request.api)


def test_a_messages_body_is_recognised_and_comes_back_whole():
    assert read_body(MESSAGES).api == "messages"
    assert rebuilt(MESSAGES) == MESSAGES


def test_a_setting_changes_one_thing_in_a_messages_body():
    first, second, turn, results, failed = MESSAGES["messages"]
    assert rebuilt(MESSAGES, failed_thinking="drop")["messages"] == [first, second, turn, results]
    assert rebuilt(MESSAGES, ids="kimi")["messages"][2:] == [
        turn | {"content": [*turn["content"][:2], USE | {"id": "functions.Read:0"}]},
        results | {"content": [RESULT | {"tool_use_id": "functions.Read:0"}, REMINDER]},
        failed,
    ]


def test_a_conversation_becomes_a_messages_body():
    calls = ToolCall("a", "Read", '{"path": "x"}'), ToolCall("b", "Read", "{not json")
    turn = AssistantTurn(reasoning="Hm.", calls=calls)
    conversation = [SystemMessage("S"), UserMessage("U"), turn, ToolResult("a", "1"), ToolResult("b", "2")]
    tool = {"type": "function", "function": {"name": "Read", "parameters": {"type": "object"}}}
    options = RequestOptions(
        model="m", tools=[tool], max_tokens=5, effort="high", cache_key="k", tool_choice="required"
    )
    uses = [
        {"type": "tool_use", "id": id, "name": "Read", "input": given}
        for id, given in (("a", {"path": "x"}), ("b", {}))
    ]
    results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in ("a1", "b2")]
    assert build_body(conversation, ReplayFormat(), options, "messages") == {
        "model": "m",
        "system": "S",
        "messages": [
            {"role": "user", "content": "U"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": ""}, *uses]},
            {"role": "user", "content": results},
        ],
        "tools": [{"name": "Read", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any"},
        "max_tokens": 5,
        "output_config": {"effort": "high"},
        "stream": True,
    }


def test_an_unknown_api_is_refused():
    with pytest.raises(BodyError, match="no API `gemini`"):
        build_body([], ReplayFormat(), RequestOptions(model="m"), "gemini")


def test_an_edit_leaves_the_odd_parts_of_its_message():
    call = {"id": "x", "function": {"name": "f", "arguments": {"a": 1}, "vendor": True}}
    body = {"stream": False, "messages": [{"role": "assistant", "tool_calls": [call], "reasoning": None}]}
    assert rebuilt(body, ids="kimi")["messages"] == [
        {"role": "assistant", "tool_calls": [call | {"id": "functions.f:0"}], "reasoning": None}
    ]


def test_thinking_before_a_custom_call_has_not_failed():
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "e"}
    items = [thought, {"type": "custom_tool_call", "call_id": "c", "input": "x"}, {"type": "custom_tool_call_output"}]
    form = FORMS["responses"]
    assert form.write_history(without_failed_turns(form.read_history({"input": [*items, thought]}))) == items


KEYS = st.sampled_from(["role", "type", "content", "text", "reasoning", "tool_calls", "function", "id", "input", "x"])
WORDS = st.sampled_from(
    ["assistant", "tool", "user", "reasoning", "function_call", "thinking", "tool_use", "tool_result", "", 1, None]
)
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=5)
ITEMS = st.lists(st.dictionaries(KEYS, VALUES) | st.sampled_from(MESSAGES["messages"]), max_size=5)


@pytest.mark.parametrize("name", FORMS)
@given(items=ITEMS)
def test_any_history_survives_a_round_trip(name, items):
    form = FORMS[name]
    assert form.write_history(form.read_history({form.history_key: items})) == items
