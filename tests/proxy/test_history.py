import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.repairs.kimi_history import copy_reasoning, drop_failed_thinking
from swarm.repairs.kimi_ids import restore_ids
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import CHAT, RESPONSES
from swarm.wire.apis import MESSAGES as MESSAGES_API

USER = {"role": "user", "content": "Go."}
FAILED = {"role": "assistant", "content": "", "reasoning": "I will read it."}
THOUGHT = {"type": "reasoning", "id": "rs", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
CALL_ITEM = {"type": "function_call", "call_id": "call_1", "name": "Read", "arguments": "{}"}


def form_of(request):
    return (RESPONSES if "input" in request else CHAT).form


def turn(*calls, **fields):
    tool_calls = [{"id": call_id, "function": {"name": name, "arguments": "{}"}} for call_id, name in calls]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls, **fields}


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "text"}


def test_ids_take_their_name_from_the_call_and_count_over_the_conversation():
    request = {"messages": [USER, turn(("a", "Read"), ("b", "my_tool")), result("b"), result("a"), turn(("a", "Grep"))]}
    assert restore_ids(request) == 5
    assert request["messages"] == [
        USER,
        turn(("functions.Read:0", "Read"), ("functions.my_tool:1", "my_tool")),
        result("functions.my_tool:1"),
        result("functions.Read:0"),
        turn(("functions.Grep:2", "Grep")),
    ]


def test_a_conversation_that_lives_on_the_server_is_left_alone():
    assert restore_ids({"previous_response_id": "resp_1", "input": [dict(CALL_ITEM)]}) == 0


@pytest.mark.parametrize(
    ("history", "kept"),
    [
        ([USER, FAILED, FAILED], [0]),
        ([USER, {"role": "assistant", "content": ""}, USER], [0, 1, 2]),
        ([USER, FAILED, turn(("a", "Read")), result("a")], [0, 1, 2, 3]),
        ([USER, FAILED, turn(("a", "Read"), reasoning="Now."), result("a")], [0, 2, 3]),
        ([USER, {"role": "assistant", "content": "<think>Hm.</think>\n"}], [0]),
        ([USER, {"role": "assistant", "content": [{"type": "text", "text": " "}], "tool_calls": []}], [0]),
        ([USER, {"role": "assistant", "content": "<think>Hm.</think>Yes.</think>"}], [0, 1]),
        ([USER, {"role": "assistant", "content": [{"type": "image_url"}]}], [0, 1]),
        ([USER, FAILED, FAILED | {"partial": True}], [0, 2]),
    ],
)
def test_failed_thinking_in_chat(history, kept):
    request = {"messages": history}
    assert drop_failed_thinking(request, form_of(request)) == len(history) - len(kept)
    assert request["messages"] == [history[index] for index in kept]


@pytest.mark.parametrize(
    ("history", "kept"),
    [
        ([USER, THOUGHT], [0]),
        ([USER, THOUGHT, THOUGHT, CALL_ITEM], [0, 1, 2, 3]),
        ([USER, THOUGHT, {"role": "assistant", "content": "\n"}, THOUGHT, CALL_ITEM], [0, 3, 4]),
        ([USER, THOUGHT, {"type": "item_reference", "id": "fc"}], [0, 1, 2]),
        ([USER, THOUGHT, {"role": "assistant", "content": "\n"}, CALL_ITEM], [0, 1, 2, 3]),
        ([USER, THOUGHT, {"role": "assistant", "content": "\n"}, USER], [0, 1, 2, 3]),
        ([USER, THOUGHT, {"role": "assistant", "content": "Done."}], [0, 1, 2]),
        ([USER, THOUGHT | {"status": "in_progress"}], [0, 1]),
    ],
)
def test_failed_thinking_in_responses(history, kept):
    request = {"input": history}
    drop_failed_thinking(request, form_of(request))
    assert request["input"] == [history[index] for index in kept]


@pytest.mark.parametrize(
    ("content", "dropped"),
    [
        ("<think>", 0),
        ([{"type": "thinking", "thinking": "First,"}], 0),
        ([{"type": "thinking", "thinking": "I will read.", "signature": "c2ln"}], 1),
    ],
)
def test_a_prefill_on_the_messages_api_stays(content, dropped):
    assert (
        drop_failed_thinking({"messages": [USER, {"role": "assistant", "content": content}]}, MESSAGES_API.form)
        == dropped
    )


def test_namespaced_and_custom_calls_are_numbered_under_the_names_that_the_model_sees():
    custom = {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "x"}
    outputs = [
        {"type": "function_call_output", "call_id": "call_1"},
        {"type": "custom_tool_call_output", "call_id": "b"},
    ]
    items = [CALL_ITEM | {"namespace": "mcp__files"}, custom, *outputs]
    restore_ids({"input": items})
    assert [item["call_id"] for item in items] == ["functions.mcp__files__Read:0", "functions.patch:1"] * 2
    assert (items[0]["name"], items[0]["namespace"]) == ("Read", "mcp__files")


def test_reasoning_is_copied_only_where_it_is_missing():
    messages = [turn(reasoning_content="old"), turn(reasoning="own", reasoning_content="other"), turn()]
    assert copy_reasoning({"messages": messages}, "reasoning", CHAT.form) == 1
    assert [message.get("reasoning") for message in messages] == ["old", "own", None]


# Few ids, so that duplicates, orphans and collisions with restored ids are common. None is a missing id.
IDS = st.sampled_from(["a", "b", "functions_Read_0", "functions.Read:0", "functions.Grep:1", "", None])
CALLS = st.lists(st.tuples(IDS, st.sampled_from(["Read", "Grep"])), min_size=1, max_size=3)
MESSAGES = st.lists(
    CALLS.map(lambda calls: turn(*calls, reasoning_content="Hm.")) | IDS.map(result) | st.sampled_from([USER, FAILED]),
    max_size=14,
).map(lambda messages: [copy.deepcopy(message) for message in [USER, *messages]])


def as_items(messages):
    for message in messages:
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": "text"}
        elif message["role"] == "user":
            yield message
        else:
            yield THOUGHT
            if "tool_calls" not in message:
                yield {"role": "assistant", "content": "\n"}
            for call in message.get("tool_calls", ()):
                yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def pairing(messages):
    """For each result, the call that it answers: the next one of that id in the latest turn that has the id."""
    pairs = []
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            matches = [
                (turn_number, call_number)
                for turn_number, earlier in enumerate(messages[:position])
                for call_number, call in enumerate(earlier.get("tool_calls", ()))
                if (call["id"] or "") == (message["tool_call_id"] or "")
            ]
            latest = [match for match in matches if match[0] == matches[-1][0]]
            pairs.append(next((match for match in latest if match not in pairs), latest[-1] if latest else None))
    return pairs


def repair_history(request, settings):
    return (
        drop_failed_thinking(request, form_of(request))
        + copy_reasoning(request, settings.reasoning_field, form_of(request))
        + restore_ids(request)
    )


def repaired(request):
    request = copy.deepcopy(request)
    repair_history(request, ProxySettings())
    return request


@given(MESSAGES)
def test_calls_get_distinct_ids_and_keep_their_results(messages):
    restored = copy.deepcopy(messages)
    restore_ids({"messages": restored})
    calls = [call for message in restored for call in message.get("tool_calls", ())]
    assert [call["id"] for call in calls] == [f"functions.{c['function']['name']}:{n}" for n, c in enumerate(calls)]
    assert pairing(restored) == pairing(messages)


@given(MESSAGES)
def test_both_apis_get_the_same_repairs(messages):
    expected = list(as_items(repaired({"messages": messages})["messages"]))
    assert repaired({"input": list(as_items(messages))})["input"] == expected


@given(MESSAGES)
def test_repairs_are_idempotent(messages):
    for request in ({"messages": messages}, {"input": list(as_items(messages))}):
        once = repaired(request)
        twice = copy.deepcopy(once)
        assert not repair_history(twice, ProxySettings())
        assert twice == once


@given(MESSAGES, st.integers(1, 14))
def test_a_growing_conversation_keeps_its_beginning(messages, length):
    beginning = repaired({"messages": messages[:length]})["messages"]
    assert repaired({"messages": messages})["messages"][: len(beginning)] == beginning


KEYS = st.sampled_from(["role", "type", "content", "text", "tool_calls", "function", "id", "call_id", "tool_call_id"])
WORDS = st.sampled_from(["assistant", "tool", "function_call", "function_call_output", "reasoning", "", 0, None])
JUNK = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.sampled_from(["messages", "input"]), JUNK | st.lists(st.dictionaries(KEYS, JUNK)))
def test_a_malformed_history_is_repaired_once_or_left_to_the_server(key, history):
    once = repaired({key: history})
    assert repaired(once) == once
