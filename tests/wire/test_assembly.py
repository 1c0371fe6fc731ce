import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.diagnose import judge
from swarm.wire import Exchange, ReceivedCall, assemble
from tests.support.responses import call_item, responses_events, text_item, thinking_item
from tests.support.server import chat_events, chunk, event


def reply_of(body, api="chat", **fields):
    body = body if isinstance(body, bytes) else b"".join(body)
    return assemble(Exchange(api=api, request=b"", response=body, **{"status": 200} | fields))


def pieces_of(text, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=4)))
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@given(st.text(), st.text(), st.lists(st.text(), max_size=3), st.data())
def test_any_split_into_deltas_equals_the_unary_reply(reasoning, text, arguments, data):
    calls = [{"id": f"c{i}", "function": {"name": "Read", "arguments": a}} for i, a in enumerate(arguments)]
    events = [chunk({"reasoning": piece}) for piece in pieces_of(reasoning, data)]
    events += [chunk({"content": piece}) for piece in pieces_of(text, data)]
    for index, written in enumerate(arguments):
        events.append(chunk({"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": "Read"}}]}))
        events += [
            chunk({"tool_calls": [{"index": index, "function": {"arguments": p}}]}) for p in pieces_of(written, data)
        ]
    streamed = reply_of([*events, chunk({}, finish_reason="stop")])
    message = {"reasoning": reasoning, "content": text, "tool_calls": calls}
    unary = reply_of(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())
    expected = reasoning, text, [ReceivedCall(f"c{i}", "Read", a) for i, a in enumerate(arguments)], None
    assert (streamed.reasoning, streamed.text, streamed.calls, streamed.cut) == expected
    assert (unary.reasoning, unary.text, unary.calls, unary.cut) == expected


CHAT = b"".join(chat_events("Hm.", "Hi", [("functions.Read:0", "Read", "{}")], raw="Hm."))
RESPONSES = b"".join(responses_events([thinking_item("Hm."), text_item("Hi"), call_item("Read", "{}")]))


@pytest.mark.parametrize(
    ("api", "stream", "last"), [("chat", CHAT, b"}\n\ndata: [DONE]"), ("responses", RESPONSES, b"}\n\n")]
)
def test_a_stream_cut_at_any_byte_is_cut(api, stream, last):
    for length in range(stream.rindex(last) + 1):
        assert judge(reply_of(stream[:length], api)).symptom == "cut", stream[:length]
    assert judge(reply_of(stream, api)).symptom == "ok"


@given(st.sampled_from([("chat", CHAT), ("responses", RESPONSES)]), st.data())
def test_damaged_bytes_still_get_a_verdict(sample, data):
    api, stream = sample
    start = data.draw(st.integers(0, len(stream)))
    junk = data.draw(st.binary(max_size=6) | st.sampled_from([b"null", b"[]", b"{}", b'"', b"\n\n", b"\\ud83d"]))
    verdict = judge(reply_of(stream[:start] + junk + stream[start + data.draw(st.integers(0, 12)) :], api))
    assert (verdict.symptom == "ok") == (verdict.cause == "none")


def test_tokens_and_usage_are_kept():
    reply = reply_of(
        [
            event({"choices": [{"delta": {}}], "prompt_token_ids": [7, 8]}),
            chunk({"reasoning": "a"}, token_ids=[1]),
            chunk({}, token_ids=[2, 3, 4], finish_reason="stop", stop_reason=4),
            event({"choices": [], "usage": {"prompt_tokens": 2, "completion_tokens": 4}}),
        ]
    )
    assert (reply.token_ids, reply.delta_sizes, reply.prompt_token_ids) == ([1, 2, 3, 4], [1, 3], [7, 8])
    assert (reply.stop_reason, reply.usage.completion_tokens) == (4, 4)


def test_only_the_first_choice_counts():
    other = event({"choices": [{"index": 1, "delta": {"content": "other"}, "finish_reason": "length"}]})
    reply = reply_of([other, *chat_events(text="mine")])
    assert (reply.text, reply.truncated) == ("mine", False)


def test_invalid_utf8_and_half_a_surrogate_pair_are_replaced():
    reply = reply_of(
        [chunk({"content": "a@"}).replace(b"@", b"\xff"), chunk({"content": "\ud83d"}), *chat_events(text="b")]
    )
    assert (reply.text, reply.error) == ("a\ufffd\ufffdb", None)


@pytest.mark.parametrize(
    "fields",
    [
        b'"choices": [{"message": {"content": %b}}]' % (b"[" * 600 + b"]" * 600),
        b'"choices": [], "usage": {"completion_tokens": %b}' % (b"9" * 400),
    ],
    ids=["deep", "huge"],
)
def test_absurd_values_still_get_a_verdict(fields):
    assert judge(reply_of(b"{%b}" % fields)).symptom == "empty"


def test_an_unreadable_event_is_never_blamed_on_the_model():
    reply = reply_of([b'data: {"choices": [{"delta": {"tool_ca\n\n', *chat_events("Hm.")])
    assert (judge(reply).symptom, judge(reply).cause) == ("http_error", "transport")


def test_a_responses_stream_keeps_its_three_accounts():
    streamed = call_item("Read", '{"a": 2}')
    reply = reply_of(
        responses_events([streamed], deltas={0: '"a": 1}'}, final=[call_item("Read", '{"a": 3}')]), "responses"
    )
    accounts = [reply.other_accounts["argument deltas"], reply.calls, reply.other_accounts["final response"]]
    assert [calls[0].arguments for calls in accounts] == ['"a": 1}', '{"a": 2}', '{"a": 3}']


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (responses_events([thinking_item("Hm.")]), ("think_only", "unknown")),
        (responses_events([thinking_item("Hm."), text_item(" ")]), ("think_only", "unknown")),
        (responses_events([thinking_item("Hm.")], status="incomplete"), ("truncated", "length")),
        (responses_events([text_item("Hi")], status="failed"), ("http_error", "transport")),
        (responses_events([text_item("Hi")], final=[]), ("ok", "none")),
        (responses_events([call_item("A", "{}")], deltas={0: "}"}), ("broken_call", "parser_dropped")),
        (responses_events([call_item("A", "}")]), ("broken_call", "unknown")),
        (responses_events([call_item("A", "{}")], final=[call_item("A", "{}")] * 2), ("lost_call", "parser_dropped")),
        (responses_events([thinking_item("Hm.")], final=[call_item("A", "{}")]), ("think_only", "parser_dropped")),
        (responses_events([thinking_item("Hm.")], final=[text_item("Hi")]), ("think_only", "parser_dropped")),
        ([event({"type": "error", "message": "boom"})], ("http_error", "transport")),
    ],
)
def test_responses_streams(events, expected):
    verdict = judge(reply_of(events, "responses"))
    assert (verdict.symptom, verdict.cause) == expected
