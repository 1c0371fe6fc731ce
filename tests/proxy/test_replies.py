"""Repairs of replies: the K3 terminator, unary replies sent as streams, and the rescue."""

import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from swarm.diagnose import judge
from swarm.repairs.settings import ProxySettings
from swarm.wire import ReceivedCall, assemble
from swarm.wire.documents import parse_event
from swarm.wire.sse import EventSplitter
from tests.support.responses import responses_events, text_item
from tests.support.server import MODEL, Answer, chat_answer, chat_events, chunk, error_answer, event, json_answer

TERMINATOR = "<|close|>message<|sep|>"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("Read", "get", "get_2")]
REQUEST = {
    "model": MODEL,
    "stream": True,
    "store": False,
    "tools": TOOLS,
    "messages": [{"role": "user", "content": "Go."}],
}
ARGUMENTS = '{"path": "a"}'
TEXTS = st.lists(st.sampled_from(["<", "<|", "`<|close|>`", "mess", "{", " ", "é", "a"]), max_size=8).map(
    lambda words: "So" + "".join(words)
)


def split(whole, cuts):
    return [whole[start:end] for start, end in pairwise(sorted({0, len(whole), *cuts})) if whole[start:end]]


def text_events(api, pieces):
    """A text in these deltas. Like vLLM's, a Responses stream then repeats the whole text four times."""
    if api == "chat":
        return [*(chunk({"content": piece}) for piece in pieces), *chat_events()[1:]]
    item = text_item("".join(pieces))
    created, added, _, done, completed = responses_events([item])
    place, (part,) = {"output_index": 0, "item_id": "i0", "content_index": 0}, item["content"]
    body = [
        *({"type": "response.output_text.delta", "delta": piece} for piece in pieces),
        {"type": "response.output_text.done", "text": part["text"]},
        {"type": "response.content_part.done", "part": part},
    ]
    return [created, added, *(event(each | place) for each in body), done, completed]


def raw_output(*calls, thinking="Hm.</think>"):
    written = "".join(
        f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
        for call_id, arguments in calls
    )
    return f"{thinking}<|tool_calls_section_begin|>{written}<|tool_calls_section_end|><|im_end|>"


def unary_chat(calls=(), raw="", **message):
    tool_calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
    choice = {"index": 0, "message": message | {"tool_calls": tool_calls}, "token_ids": list(map(ord, raw))}
    usage = {"prompt_tokens": 5, "completion_tokens": 9}
    return {"model": MODEL, "usage": usage, "choices": [choice | {"finish_reason": "tool_calls" if calls else "stop"}]}


def unary_response(*items, raw=""):
    thought = {"type": "reasoning", "id": "rs", "content": [{"type": "reasoning_text", "text": "Hm."}]}
    tokens = [{"message": raw, "tokens": list(map(ord, raw))}]
    return {"model": MODEL, "status": "completed", "output": [thought, *items], "output_messages": tokens}


K3 = REQUEST | {"model": "moonshotai/Kimi-K3", "store": False}
WORDS = st.lists(st.sampled_from(["<", "<|", "mess", " ", "é", "a"]), max_size=8).map("".join)


@pytest.mark.parametrize("api", ["chat", "responses"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(WORDS, st.sampled_from([TERMINATOR, "<|close|> message <|sep|>"]), st.sets(st.integers(0, 50)))
async def test_a_final_terminator_goes_however_it_is_split(server, proxied, api, before, marker, cuts):
    events = text_events(api, split(f"So {before}{marker}", cuts))
    server.play(Answer([part for each in events for part in (each, 0.001)]))
    async with proxied() as (_, send):
        exchange = await send(K3, api)
    reply = assemble(exchange)
    assert (reply.text, reply.cut) == (f"So {before}", None)
    assert reply.final_text in (None, reply.text)
    assert b"sep|>" not in exchange.response


@pytest.mark.parametrize("text", [f"K3 ends with `{TERMINATOR}`.", f"It writes {TERMINATOR} and then stops."])
@pytest.mark.parametrize("leak", ["", TERMINATOR])
async def test_what_follows_a_quoted_terminator_is_kept(server, proxied, text, leak):
    server.play(Answer(text_events("chat", split(text + leak, range(0, 99, 4)))))
    async with proxied() as (_, send):
        assert assemble(await send(K3)).text == text


async def test_each_of_several_choices_loses_its_terminator(server, proxied):
    pieces = (0, "A<|close|>", None), (1, "B<", None), (0, "message<|sep|>", None), (1, "C", "stop"), (0, "", "stop")
    choices = [{"index": index, "delta": {"content": text}, "finish_reason": end} for index, text, end in pieces]
    server.play(Answer([event({"choices": [choice]}) for choice in choices]))
    texts = ["", ""]
    async with proxied() as (_, send):
        for raw in EventSplitter().feed((await send(K3 | {"n": 2})).response):
            (choice,) = parse_event(raw)["choices"]
            texts[choice["index"]] += choice["delta"]["content"]
    assert texts == ["A", "B<C"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.sampled_from(["chat", "responses"]), TEXTS, st.sampled_from([b"\n", b"\r\n"]), st.data())
async def test_a_healthy_reply_is_unchanged_however_its_bytes_are_split(server, proxied, api, text, newline, data):
    events = text_events(api, split(text, data.draw(st.sets(st.integers(0, len(text))))))
    stream = b"".join(events).replace(b"\\u00e9", "é".encode()).replace(b"\n", newline)
    pieces = split(stream, data.draw(st.sets(st.integers(0, len(stream)), max_size=12)))
    server.play(Answer([part for piece in pieces for part in (piece, 0.001)]))
    async with proxied(ProxySettings(dialect="kimi-k3")) as (_, send):
        assert (await send(REQUEST, api)).response == stream


async def test_the_proxy_removes_the_terminator_for_k3(server, proxied):
    server.play(Answer(text_events("chat", ["Hello", "<|close|>message", "<|sep|>"])))
    async with proxied() as (proxy, send):
        assert assemble(await send(REQUEST | {"model": "moonshotai/Kimi-K3"})).text == "Hello"
    assert proxy.counters["terminators_removed"] == 1


@pytest.mark.parametrize("usage", [False, True])
async def test_a_unary_chat_reply_is_streamed(server, proxied, usage):
    calls = [("functions.Read:0", "Read", ARGUMENTS), ("functions.get:1", "get", ARGUMENTS)]
    server.play(json_answer(unary_chat(calls, reasoning="Hm.", content="Reading.")))
    async with proxied(ProxySettings(unary=True)) as (_, send):
        exchange = await send(REQUEST | {"stream_options": {"include_usage": usage}})
    assert server.bodies == [REQUEST | {"stream": False, "return_token_ids": True}]
    reply = assemble(exchange)
    assert (reply.streamed, reply.reasoning, reply.text, reply.finish_reason) == (True, "Hm.", "Reading.", "tool_calls")
    assert reply.calls == [ReceivedCall(*call) for call in calls]
    assert reply.usage.completion_tokens == (9 if usage else None)
    assert exchange.response.endswith(b"data: [DONE]\n\n")


async def test_a_unary_response_is_streamed(server, proxied):
    items = [{"type": "function_call", "id": n, "call_id": n, "name": "Read", "arguments": ARGUMENTS} for n in "ab"]
    server.play(json_answer(unary_response(*items)))
    async with proxied(ProxySettings(unary=True)) as (_, send):
        exchange = await send({"model": MODEL, "stream": True, "input": "Go."}, "responses")
    reply = assemble(exchange)
    assert reply.calls == [ReceivedCall(n, "Read", ARGUMENTS) for n in "ab"]
    assert list(reply.other_accounts.values()) == [reply.calls, reply.calls]
    numbers = [parse_event(raw)["sequence_number"] for raw in EventSplitter().feed(exchange.response)]
    assert numbers == list(range(17))


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_half_a_unary_reply_is_an_error(server, proxied, api):
    server.play(Answer([json.dumps(unary_chat(content="Hi")).encode()[:-9]], headers={}))
    async with proxied(ProxySettings(unary=True)) as (_, send):
        assert (await send(REQUEST, api)).status == 502


@pytest.mark.parametrize(
    ("answer", "symptom"), [(json_answer(unary_chat(content="Hi")), "ok"), (error_answer(500, "died"), "http_error")]
)
async def test_a_slow_unary_reply_keeps_the_stream_alive(server, proxied, http, answer, symptom):
    released = []

    async def slowly(body):
        while not released:
            await asyncio.sleep(0.01)
        return answer

    server.respond = slowly
    async with proxied(ProxySettings(unary=True, keep_alive_seconds=0.02)) as (_, send):
        asyncio.get_running_loop().call_later(0.5, released.append, True)
        exchange = await send(REQUEST)
    assert exchange.response.startswith(b": waiting")
    assert judge(assemble(exchange)).symptom == symptom


@pytest.mark.parametrize("call_id", ["functions_Read_0", "functions_Read_0__2", "functions.Read", "functions.Read:0"])
async def test_a_swallowed_call_is_rescued(server, proxied, call_id):
    server.play(chat_answer("Hm.", raw=raw_output((call_id, ARGUMENTS))))
    async with proxied(ProxySettings(recover=False, text_calls=False, arguments=False)) as (proxy, send):
        reply = assemble(await send(REQUEST))
    assert (reply.calls, reply.finish_reason) == ([ReceivedCall("functions.Read:0", "Read", ARGUMENTS)], "tool_calls")
    assert server.bodies[0]["return_token_ids"] is True
    assert proxy.counters["calls_rescued"] == 1


@pytest.mark.parametrize("mode", ["stream", "unary", "restreamed"])
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_the_rescue_adds_only_the_missing_call(server, proxied, api, mode):
    arrived = ("functions.Read:1", "Read", '{"path": "b"}')
    raw = raw_output(("functions_Read_0", ARGUMENTS), (arrived[0], arrived[2]))
    item = {"type": "function_call", "id": "fc", "call_id": arrived[0], "name": "Read", "arguments": arrived[2]}
    whole = unary_chat([arrived], raw, reasoning="Hm.") if api == "chat" else unary_response(item, raw=raw)
    if api == "chat":
        events = chat_events("Hm.", calls=[arrived], raw=raw)
    else:
        events = responses_events(whole["output"], output_messages=whole["output_messages"])
    server.play(Answer(events) if mode == "stream" else json_answer(whole))
    async with proxied(ProxySettings(recover=False, text_calls=False, arguments=False, unary=mode == "restreamed")) as (
        proxy,
        send,
    ):
        exchange = await send(REQUEST | {"stream": mode != "unary"}, api)
    reply = assemble(exchange)
    assert reply.calls == [ReceivedCall("functions.Read:0", "Read", ARGUMENTS), ReceivedCall(*arrived)]
    assert (reply.streamed, reply.reasoning, proxy.counters["calls_rescued"]) == (mode != "unary", "Hm.", 1)
    assert judge(reply, raw).symptom == "ok"
    if api == "responses" and mode != "unary":
        assert list(reply.other_accounts.values()) == [reply.calls, reply.calls]
        deltas = [parse_event(each) for each in EventSplitter().feed(exchange.response) if b"arguments.delta" in each]
        assert [(each["output_index"], each["delta"]) for each in deltas] == [(1, ARGUMENTS), (2, arrived[2])]


GOOD = raw_output(("functions_Read_0", ARGUMENTS))
NOT_RESCUED = {
    "undeclared tool": {"raw": raw_output(("functions_Delete_0", ARGUMENTS))},
    "two tools fit": {"raw": raw_output(("functions_get_2", ARGUMENTS))},
    "no name in the id": {"raw": raw_output(("call_1f3a", ARGUMENTS))},
    "not JSON": {"raw": raw_output(("functions_Read_0", '{"path": '))},
    "required key missing": {"raw": raw_output(("functions_Read_0", "{}"))},
    "wrong type": {"raw": raw_output(("functions_Read_0", '{"path": 1.5}'))},
    "never closed": {"raw": GOOD.partition("<|tool_call_end|>")[0]},
    "no begin marker": {"raw": GOOD.replace("<|tool_call_begin|>", "")},
    "only thought of": {"raw": raw_output(("functions_Read_0", ARGUMENTS), thinking="Hm.")},
    "truncated": {"raw": GOOD, "finish": "length"},
    "already arrived": {"raw": GOOD, "calls": [("x", "Read", '{"path":"a"}')]},
    "refused": {"raw": GOOD.replace("<|im_end|>", "No, I will not.<|im_end|>")},
    "arrived as text": {"raw": GOOD, "text": GOOD},
    "no raw tokens": {},
}


@pytest.mark.parametrize("case", NOT_RESCUED)
async def test_a_doubtful_call_is_not_rescued(server, proxied, case):
    events = chat_events("Hm.", **NOT_RESCUED[case])
    server.play(Answer(events))
    async with proxied(ProxySettings(recover=False, text_calls=False, arguments=False)) as (_, send):
        assert (await send(REQUEST | {"return_token_ids": True})).response == b"".join(events)


@pytest.mark.parametrize("arrived", ['"a"}', '{"path": "a cut"}'], ids=["invalid", "valid, but cut"])
async def test_a_damaged_call_is_replaced(server, proxied, arrived):
    whole = '{"path": "a cut </parameter> b"}'
    server.play(chat_answer("Hm.", calls=[("x", "Read", arrived)], raw=raw_output(("functions.Read:0", whole))))
    async with proxied() as (_, send):
        assert assemble(await send(REQUEST)).calls == [ReceivedCall("x", "Read", whole)]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("calls", "raw"),
    [
        ([], "Hm.</think>All is well.<|im_end|>"),
        (
            [("x", "Read", ARGUMENTS)],
            raw_output(("functions.Read:0", ARGUMENTS)).replace("<|im_end|>", "All is well.<|im_end|>"),
        ),
    ],
    ids=["an answer", "words after a call"],
)
async def test_lost_text_is_restored(server, proxied, calls, raw):
    server.play(chat_answer("Hm.", calls=calls, raw=raw))
    async with proxied() as (_, send):
        reply = assemble(await send(REQUEST))
    assert (reply.text, len(reply.calls), len(server.requests)) == ("All is well.", len(calls), 1)


async def test_no_call_is_rescued_when_the_client_forbade_calls(server, proxied):
    server.play(chat_answer("Hm.", raw=GOOD))
    async with proxied(ProxySettings(recover=False, text_calls=False, arguments=False)) as (_, send):
        assert not assemble(await send(REQUEST | {"tool_choice": "none"})).calls


async def test_only_one_reply_waits_for_a_server_that_hangs_at_decoding(server, proxied):
    asked = []

    async def hang(body):
        asked.append(body)
        await asyncio.Event().wait()

    server.routes["/detokenize"] = hang
    server.play(chat_answer("Hm.", calls=[("x", "Read", ARGUMENTS)], raw=GOOD))
    async with proxied() as (_, send):
        assert [len(assemble(await send(REQUEST)).calls) for _ in range(3)] == [1] * 3
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("raw", "calls"), [("Hm.</think>Done.<|im_end|>", 0), (GOOD.replace("</think>", "</think>Done."), 1)]
)
async def test_an_answer_is_decoded_only_if_a_call_begins_in_its_tokens(server, proxied, raw, calls):
    opener, asked = "<|tool_call_begin|>", []
    server.routes["/tokenize"] = lambda body: json_answer({"tokens": [1]} if body.get("prompt") == opener else {})
    server.routes["/detokenize"] = lambda body: asked.append(body) or json_answer({"prompt": raw})
    server.play(chat_answer("Hm.", "Done.", raw=raw.replace(opener, "\1")))
    async with proxied() as (_, send):
        assert len(assemble(await send(REQUEST)).calls) == calls == len(asked)
