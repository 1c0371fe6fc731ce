import copy

import pytest

from swarm.isolate.request import RawRequest
from swarm.isolate.variants import VARIANTS

APPLY = {variant.name: variant.apply for variant in VARIANTS}

CALL = {"id": "functions_Read_0", "type": "function", "function": {"name": "Read", "arguments": "{ }"}, "index": 0}
CHAT = {
    "messages": [
        {"content": [{"type": "text", "text": "Hi"}], "role": "user", "name": "ann"},
        {"role": "assistant", "content": None, "reasoning_content": "Look.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "functions_Read_0", "content": "x"},
        {"role": "assistant", "content": "", "reasoning_content": "Lost."},
        {"role": "assistant", "content": "Hm.", "tool_calls": [], "reasoning": None},
    ],
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "stop": ["END"],
    "max_completion_tokens": 100,
    "temperature": None,
    "vendor": {"x": 1},
}
RESPONSES = {
    "input": [
        {"type": "message", "role": "user", "content": "Hi"},
        {"type": "reasoning", "id": "rs_a", "summary": [], "content": [{"type": "reasoning_text", "text": "Look."}]},
        {"type": "function_call", "call_id": "call_1", "name": "Read", "arguments": "{}", "status": "completed"},
        {"type": "function_call_output", "call_id": "call_1", "output": "x"},
    ],
    "instructions": "Be brief.",
}


def changes(before, after, path=()):
    """The places at which two documents differ, each with its new value."""
    if isinstance(before, dict) and isinstance(after, dict):
        parts = [(key, before.get(key, "absent"), after.get(key, "absent")) for key in before | after]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        parts = [(at, *pair) for at, pair in enumerate(zip(before, after, strict=True))]
    else:
        return {} if before == after else {".".join(map(str, path)): after}
    return {place: new for key, old, value in parts for place, new in changes(old, value, (*path, key)).items()}


GONE = {"messages.1.reasoning_content": "absent", "messages.3.reasoning_content": "absent"}
ADDED = {"messages.1.reasoning": "Look.", "messages.3.reasoning": "Lost."}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ids-restored", dict.fromkeys(["messages.1.tool_calls.0.id", "messages.2.tool_call_id"], "functions.Read:0")),
        ("failed-thinking-removed", {"messages": CHAT["messages"][:3] + CHAT["messages"][4:]}),
        ("reasoning-field", GONE | ADDED),
        ("reasoning-content-field", {}),
        ("reasoning-both-fields", ADDED),
        (
            "reasoning-inline",
            GONE | {"messages.1.content": "<think>Look.</think>", "messages.3.content": "<think>Lost.</think>"},
        ),
        ("reasoning-removed", GONE),
        ("reasoning-added", {}),
        ("stops-removed", {"stop": "absent"}),
        ("higher-limit", {"max_completion_tokens": 400}),
        ("unary", {"stream": False, "stream_options": "absent"}),
    ],
)
def test_a_variant_changes_one_thing_in_a_chat_request(name, expected):
    body = copy.deepcopy(CHAT)
    assert changes(CHAT, APPLY[name](RawRequest("chat", body)).body) == expected
    assert body == CHAT


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ids-restored", dict.fromkeys(["input.2.call_id", "input.3.call_id"], "functions.Read:0")),
        ("reasoning-removed", {"input": [RESPONSES["input"][0], *RESPONSES["input"][2:]]}),
        ("reasoning-field", {}),
        ("reasoning-content-field", {}),
        ("failed-thinking-removed", {}),
        ("unary", {}),
    ],
)
def test_a_variant_changes_one_thing_in_a_responses_request(name, expected):
    assert changes(RESPONSES, APPLY[name](RawRequest("responses", RESPONSES)).body) == expected


@pytest.mark.parametrize("name", APPLY)
def test_a_bare_prompt_has_nothing_to_change(name):
    request = RawRequest("responses", {"input": "Hi", "stop": None})
    assert APPLY[name](request) == request


def test_reasoning_is_added_only_to_calls_that_lack_it():
    bare = APPLY["reasoning-removed"](RawRequest("chat", CHAT))
    assert changes(bare.body, APPLY["reasoning-added"](bare).body).keys() == {
        "messages.1.reasoning",
        "messages.1.reasoning_content",
    }


def test_a_failed_turn_is_removed_though_the_user_spoke_next():
    question, failed = CHAT["messages"][0], CHAT["messages"][3]
    request = RawRequest("chat", {"messages": [question, failed, failed, question]})
    assert APPLY["failed-thinking-removed"](request).history == [question, question]
