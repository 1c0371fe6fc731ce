"""Replies as they cross the wire on each API, judged with their requests."""

import copy
import json
from types import SimpleNamespace

import pytest

from swarm.diagnose import JudgedAttempt, Summary, judge
from swarm.formats import FORMATS
from swarm.record import Attempt
from swarm.wire import Exchange, ReceivedCall, Reply, assemble, parse_arguments, read_terms
from swarm.wire.exchange import CLIENT_LEFT
from swarm.wire.reply import ShapeFault
from tests.check import replies, shapes
from tests.support.server import chunk

WRITERS = {"chat": replies.chat_reply, "responses": replies.responses_reply, "messages": replies.messages_reply}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
A, B = '{"path": "a.py"}', '{"path": "b.py"}'
TWO_CALLS = [("call_a", "Read", A), ("call_b", "Read", B)]
every_api = pytest.mark.parametrize("api", WRITERS)


def step(api, number, result):
    """A call to Read and its result."""
    call_id = f"call_{number}"
    if api == "chat":
        call = {"id": call_id, "type": "function", "function": {"name": "Read", "arguments": A}}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    if api == "responses":
        return [
            {"type": "function_call", "call_id": call_id, "name": "Read", "arguments": A},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "Read", "input": json.loads(A)}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
    ]


def request(api, results=(), task="Mend the test.", **fields):
    history = [{"role": "user", "content": task}]
    history += [item for number, result in enumerate(results) for item in step(api, number, result)]
    tool = {
        "chat": {"type": "function", "function": {"name": "Read", "parameters": SCHEMA}},
        "responses": {"type": "function", "name": "Read", "parameters": SCHEMA},
        "messages": {"name": "Read", "input_schema": SCHEMA},
    }[api]
    return {"input" if api == "responses" else "messages": history, "tools": [tool]} | fields


def written(api, text="", calls=(), reasoning="I will look."):
    """The unary body, and the events."""
    return WRITERS[api](SimpleNamespace(reasoning=reasoning, text=text, calls=list(calls), finish=None))


def judged(api, reply, asked=None, *, generated=None, format=None, **fields):
    body = replies.as_stream(reply) if isinstance(reply, list) else json.dumps(reply).encode()
    body = body if isinstance(body, bytes) else b"".join(body)
    exchange = Exchange(
        api=api, request=json.dumps(asked or request(api)).encode(), response=body, status=200, **fields
    )
    attempt = Attempt(reply=assemble(exchange))
    return JudgedAttempt(attempt, judge(attempt.reply, generated, format, terms=read_terms(exchange)))


def label(*arguments, **keywords):
    verdict = judged(*arguments, **keywords).verdict
    return f"{verdict.symptom} {verdict.cause}"


def reshaped(shape):
    reply = copy.deepcopy(written(shape.api, calls=TWO_CALLS)[1 if shape.streamed else 0])
    shape.change(reply)
    return judged(shape.api, reply)


QUIRKS = ("wrong_role", "late_name", "no_item_id", "no_start", "no_event_names", "no_usage")


@pytest.mark.parametrize("shape", shapes.FAULTS, ids=str)
def test_a_shape_that_real_clients_stumble_on_is_noted_and_still_read(shape):
    found = reshaped(shape)
    reply = found.attempt.reply
    if shape.name in QUIRKS:
        assert (found.verdict.symptom, len(reply.quirks)) == ("ok", 1)
    else:
        symptom = "malformed_reply" if any(call.name for call in reply.calls) else "think_only"
        assert (found.verdict.symptom, found.verdict.cause) == (symptom, "bad_reply_shape")
    if (shape.api, shape.name) not in (("messages", "no_block_start"), ("messages", "wrong_block")):
        assert [(call.name, parse_arguments(call.arguments)) for call in reply.calls] == [
            (name, json.loads(arguments)) for _, name, arguments in TWO_CALLS
        ]


@pytest.mark.parametrize("shape", shapes.HARMLESS, ids=str)
def test_a_harmless_shape_is_healthy(shape):
    found = reshaped(shape)
    assert (found.verdict.symptom, found.attempt.reply.quirks) == ("ok", [])


def streamed_call(*pieces):
    opening = {"index": 0, "id": "call_a", "type": "function", "function": {"name": "Read"}}
    deltas = [opening, *({"index": 0, "function": {"arguments": piece}} for piece in pieces)]
    events = [*(chunk({"tool_calls": [delta]}) for delta in deltas), chunk({}, finish_reason="tool_calls")]
    return assemble(Exchange(api="chat", request=b"", response=b"".join(events), status=200))


@pytest.mark.parametrize("pieces", [(A[:5], A[5:], A), (A[:5], A[:9], A), (A[:-1], A), ("{}", A)])
def test_arguments_that_are_sent_again_count_once(pieces):
    reply = streamed_call(*pieces)
    assert (reply.calls[0].arguments, reply.shape_faults) == (A, [ShapeFault.REPEATED_ARGUMENTS])


def test_an_object_inside_the_arguments_is_no_repeat():
    reply = streamed_call('{"path": ', A, "}")
    assert (parse_arguments(reply.calls[0].arguments), reply.shape_faults) == ({"path": {"path": "a.py"}}, [])


@pytest.mark.parametrize(("final_id", "symptom"), [("other", "malformed_reply"), ("functions.Read:0", "ok")])
def test_a_final_response_may_change_an_id_only_to_the_models_own(final_id, symptom):
    events = json.loads(json.dumps(written("responses", calls=TWO_CALLS[:1])[1]))
    events[-1]["response"]["output"][-1]["call_id"] = final_id
    assert judged("responses", events).verdict.symptom == symptom


@every_api
def test_a_surrogate_pair_split_over_deltas_is_one_character(api):
    pair = "\ud83d\ude00"
    events = written(api, calls=[("call_a", "Read", f'{{"path":"{pair}1234567"}}')])[1]
    found = judged(api, events)
    assert parse_arguments(found.attempt.reply.calls[0].arguments) == {"path": "\U0001f6001234567"}
    assert found.verdict.symptom == "ok"


def test_half_a_pair_stays_in_arguments_and_a_split_one_is_joined_in_text():
    reply = streamed_call('{"path": "\ud83d', '"}')
    assert json.loads(reply.calls[0].arguments) == {"path": "\ud83d"}
    assert judge(reply).symptom == "ok"
    events = [chunk({"content": "\ud83d"}), chunk({"content": "\ude00"}, finish_reason="stop")]
    assert assemble(Exchange(api="chat", request=b"", response=b"".join(events), status=200)).text == "\U0001f600"


@every_api
def test_a_client_that_hangs_up_is_no_failure_in_any_count(api):
    summary = Summary()
    summary.add(judged(api, written(api, "Hi")[1][:3], fault=CLIENT_LEFT))
    assert (summary.failures, summary.first_attempts, summary.outcomes.failed, summary.outcomes.hang_ups) == (
        0,
        0,
        0,
        1,
    )
    assert label(api, written(api, "Hi")[1][:3]) == "cut transport"


@pytest.mark.parametrize("status", ["queued", "in_progress"])
def test_a_background_response_has_no_outcome_yet(status):
    found = judged("responses", {"object": "response", "background": True, "status": status, "output": []})
    assert (found.verdict.symptom, found.counts_as_first) == ("ok", False)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_message_without_a_stop_reason_was_aborted(streamed):
    reply = written("messages", "It is")[1 if streamed else 0]
    shapes.swap("stop_reason", "end_turn", None)(reply)
    assert label("messages", reply) == "cut transport"


def test_a_server_that_stops_a_repetition_names_no_stop_string():
    whole = written("chat")[0]
    whole["choices"][0] |= {"finish_reason": "repetition", "stop_reason": "repetition_detected"}
    assert label("chat", whole) == "degenerate degenerate_output"


@every_api
def test_one_call_over_and_over_is_degenerate_unless_the_task_wants_several(api):
    whole, events = written(api, calls=[(f"call_{number}", "Read", A) for number in range(9)])
    assert label(api, whole) == "degenerate degenerate_output"
    assert label(api, events[:-3]) == "cut degenerate_output"
    assert label(api, whole, request(api, task="Read it nine times.")) == "ok none"


@pytest.mark.parametrize(
    ("prompt", "generated", "cause"), [(4051, 45, "context_full"), (4000, 45, "length"), (2048, 2048, "length")]
)
def test_a_reply_that_ends_with_the_context_is_not_blamed_on_its_limit(prompt, generated, cause):
    whole = written("chat")[0] | {"usage": {"prompt_tokens": prompt, "completion_tokens": generated}}
    whole["choices"][0]["finish_reason"] = "length"
    assert label("chat", whole, request("chat", max_tokens=9000)) == f"truncated {cause}"


def test_a_namespaced_call_is_the_one_that_the_model_wrote():
    asked = request("responses")
    other = {"type": "function", "name": "Read", "parameters": {"required": ["url"]}}
    asked["tools"] = [
        {"type": "namespace", "name": "files", "tools": asked["tools"]},
        {"type": "namespace", "name": "web", "tools": [other]},
    ]
    whole = written("responses", calls=TWO_CALLS[:1])[0]
    whole["output"][-1]["namespace"] = "files"
    raw = f'I will look.</think><tool_call>{{"name": "files__Read", "arguments": {A}}}</tool_call><|im_end|>'
    assert label("responses", whole, asked, generated=raw, format=FORMATS["qwen3"]) == "ok none"


def test_a_tool_may_be_declared_in_the_history_but_a_custom_one_is_no_function():
    whole, asked = written("responses", calls=[("call_a", "Patch", "{}")])[0], request("responses")
    assert label("responses", whole, asked) == "broken_call unknown"
    asked["input"].append({"type": "additional_tools", "tools": [{"type": "function", "name": "Patch"}]})
    assert label("responses", whole, asked) == "ok none"
    asked["tools"].append({"type": "custom", "name": "Patch"})
    assert label("responses", whole, asked) == "broken_call unknown"


@pytest.mark.parametrize(
    ("delivered", "symptom"), [("    x = 1\n", "ok"), ("x = 1\n", "lost_call"), ("    x = 1", "lost_call")]
)
def test_white_space_in_a_value_must_arrive(delivered, symptom):
    raw = (
        "<tool_call>\n<function=Edit>\n<parameter=new>\n    x = 1\n\n</parameter>\n</function>\n</tool_call><|im_end|>"
    )
    reply = Reply(calls=[ReceivedCall("call_a", "Edit", json.dumps({"new": delivered}))])
    assert judge(reply, raw, FORMATS["qwen3-coder"]).symptom == symptom


@every_api
@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        ("<function=Read></function>", {"tools": [], "task": "Act with <function=NAME></function>."}, "ok none"),
        ("<function=Read></function>", {"tools": []}, "leaked_marker call_in_text"),
        ("<reasoning>Easy.</reasoning>Done.", {}, "leaked_marker parser_leak"),
        ("<reasoning>Easy.</reasoning>Done.", {"task": "Think in <reasoning> tags."}, "ok none"),
        ("<think>Easy.</think>", {}, "leaked_marker unknown"),
        ("""{"name": "Read", "parameters': {'path': 'a.py'}}""", {}, "lost_call model_bad_arguments"),
        ("""{"name": "Ada", "parameters': 3}""", {}, "ok none"),
    ],
)
def test_markup_in_the_text_is_a_fault_unless_the_request_asked_for_it(api, text, fields, expected):
    assert label(api, written(api, text, reasoning="")[0], request(api, **fields)) == expected


@every_api
@pytest.mark.parametrize(
    ("text", "is_suspect"),
    [
        ("One test fails. Let me open the module.", True),
        ("That explains it, so I'll fix the import.", True),
        ("Running the tests again:", True),
        ("Now checking the other file...", True),
        ("I fixed it. Let me know if more is needed.", False),
        ("I'll change it if you agree.", False),
        ("Which file do you mean? I'll open it.", False),
        ("I will summarise. The import was wrong.", False),
    ],
)
def test_an_announcement_without_a_call_is_suspected_in_mid_task(api, text, is_suspect):
    whole = written(api, text)[0]
    assert judged(api, whole, request(api, ["1 failed"])).verdict.suspicions == (
        ("announced_only",) if is_suspect else ()
    )
    assert judged(api, whole).verdict.suspicions == ()


@every_api
@pytest.mark.parametrize(
    ("results", "arguments", "expected"), [("aaa", A, ("looping",)), ("aa", A, ()), ("aba", A, ()), ("aaa", B, ())]
)
def test_the_same_call_after_three_equal_results_is_suspected(api, results, arguments, expected):
    whole = written(api, calls=[("call_a", "Read", arguments)])[0]
    assert judged(api, whole, request(api, results)).verdict.suspicions == expected


@every_api
def test_a_prompt_far_longer_than_its_count_is_suspected_unless_it_is_an_image(api):
    whole = written(api, "Done.")[0] | {"usage": {"prompt_tokens": 2048, "input_tokens": 2048}}
    long, image = "the ferry leaves at noon\n" * 1200, [{"type": "image_url", "image_url": {"url": "abcd" * 9000}}]
    assert judged(api, whole, request(api, [long])).verdict.suspicions == ("prompt_cut",)
    assert judged(api, whole, request(api, [long[:9000]])).verdict.suspicions == ()
    assert judged(api, whole, request(api, task=image)).verdict.suspicions == ()


@pytest.mark.parametrize(
    ("name", "arguments", "delivered", "symptom"),
    [
        ("Read", json.dumps(A), A, "ok"),
        ("Read", '{"path": 7}', '{"path": "7"}', "ok"),
        ("functions.Read", A, A, "ok"),
        ("Read", json.dumps(A), B, "lost_call"),
        ("Read", '{"path": "007"}', '{"path": "7"}', "lost_call"),
    ],
)
def test_a_call_that_was_only_mended_on_its_way_is_not_lost(name, arguments, delivered, symptom):
    generated = f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call><|im_end|>'
    reply, _ = written("chat", calls=[("call_a", "Read", delivered)], reasoning="")
    assert judged("chat", reply, generated=generated, format=FORMATS["qwen3-instruct"]).verdict.symptom == symptom
