"""Going on from the thinking, restoring from raw tokens in other families, and the repairs that prevent a failure."""

import json

import anthropic
import openai
import pytest

from swarm import Endpoint, ProxySettings, RunSettings, Target, assemble, run_swarm, serve_proxy
from swarm.lab.script import LabScript
from swarm.wire import ReceivedCall
from swarm.wire.apis import AGENT_APIS
from tests.support.server import MODEL, Answer, chat_answer, chat_events, error_answer, json_answer

RECOVER = ProxySettings(recover=True)
SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}},
    "required": ["path"],
}
TOOL = {"name": "Read", "parameters": SCHEMA}
QUESTION = [{"role": "user", "content": "Read a."}]
CHAT = {"model": MODEL, "messages": QUESTION, "tools": [{"type": "function", "function": TOOL}], "stream": True}
CALL = ReceivedCall("functions.Read:0", "Read", '{"path":"a"}')
every_way = pytest.mark.parametrize(
    ("api", "stream"), [(api, stream) for api in AGENT_APIS for stream in (True, False)]
)


def reply(api, thought, calls=()):
    """A whole reply of 10 tokens to a prompt of 30."""
    document = AGENT_APIS[api].whole_reply("", list(calls)) | {"id": thought, "model": MODEL}
    if api == "chat":
        document["choices"][0]["message"]["reasoning"] = thought
        return document | {"usage": {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}}
    if api == "responses":
        part = {"type": "reasoning_text", "text": thought}
        document["output"].insert(0, {"type": "reasoning", "id": f"rs_{thought}", "summary": [], "content": [part]})
    else:
        document["content"].insert(0, {"type": "thinking", "thinking": thought, "signature": "s"})
    return document | {"role": "assistant", "usage": {"input_tokens": 30, "output_tokens": 10}}


def play(server, api, *documents):
    """Serve these in turn, streamed if the request says so. Returns the requests, and the bytes of each answer."""
    bodies, sent = [], []

    def respond(body):
        document = documents[min(len(bodies), len(documents) - 1)]
        bodies.append(body)
        answer = Answer([AGENT_APIS[api].as_stream(document, body)]) if body.get("stream") else json_answer(document)
        sent.append(answer.chunks[0])
        return answer

    server.routes[f"/v1{AGENT_APIS[api].route}"] = respond
    return bodies, sent


async def through_sdk(url, api, stream, model=MODEL, store=openai.omit):
    """The reply's id, its calls, its generated tokens and its ending, as the SDK's own helpers put them together."""
    if api == "messages":
        request = {
            "model": model,
            "messages": QUESTION,
            "max_tokens": 999,
            "tools": [{"name": "Read", "input_schema": SCHEMA}],
        }
        async with anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="none", max_retries=0) as client:
            final = await (
                _final(client.messages.stream(**request), "message") if stream else client.messages.create(**request)
            )
        return (
            final.id,
            [b.input for b in final.content if b.type == "tool_use"],
            final.usage.output_tokens,
            final.stop_reason,
        )
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        if api == "responses":
            request = {"model": model, "input": QUESTION, "tools": [{"type": "function", **TOOL}], "store": store}
            final = await (
                _final(client.responses.stream(**request), "response") if stream else client.responses.create(**request)
            )
            calls = [json.loads(item.arguments) for item in final.output if item.type == "function_call"]
            return final.id, calls, final.usage.output_tokens, final.status
        request, chat = {"model": model, "messages": QUESTION, "tools": CHAT["tools"]}, client.chat.completions
        with_usage = {"stream_options": {"include_usage": True}}
        final = await (_final(chat.stream(**request, **with_usage), "completion") if stream else chat.create(**request))
    calls = [json.loads(call.function.arguments) for call in final.choices[0].message.tool_calls or ()]
    return final.id, calls, final.usage.completion_tokens, final.choices[0].finish_reason


async def _final(manager, what):
    async with manager as events:
        return await getattr(events, f"get_final_{what}")()


CALLED = {"chat": "tool_calls", "responses": "completed", "messages": "tool_use"}


@pytest.mark.parametrize(
    "events",
    [
        chat_events("Hm.", "I will read."),
        chat_events("Hm.", finish="length"),
        chat_events("Hm.", finish="content_filter"),
    ],
    ids=["text", "limit", "filtered"],
)
async def test_only_a_think_only_stop_is_tried_again(server, proxied, events):
    server.play(Answer(events))
    async with proxied(RECOVER) as (_, send):
        assert (await send(CHAT)).response == b"".join(events)
    assert len(server.requests) == 1


async def test_failed_tries_never_reach_the_client(server, proxied):
    half = Answer(chat_events("Hm.", calls=[("a", "Read", '{"pa')])[:-2], ending="reset")
    server.play(chat_answer("Hm."), half, error_answer(500, "died"))
    async with proxied(RECOVER) as (_, send):
        got = assemble(await send(CHAT))
    assert (got.reasoning, got.text, got.calls, got.finish_reason) == ("Hm.Hm.", "", [], "stop")


SECTION = (
    "<|tool_calls_section_begin|><|tool_call_begin|>{}<|tool_call_argument_begin|>{}<|tool_call_end|>"
    "<|tool_calls_section_end|>"
)


@pytest.mark.parametrize(
    ("written", "continued"),
    [
        (SECTION.format("functions.Read:0", '{"path":"a"}'), True),
        (SECTION.format("functions.Read:0", '{"no": 1}'), False),
        (SECTION.format("functions.Erase:0", "{}"), False),
    ],
    ids=["a valid call", "arguments that do not fit", "a tool that was not offered"],
)
async def test_a_continuation_is_delivered_only_if_it_is_valid(server, proxied, written, continued):
    play(server, "chat", reply("chat", "one"), reply("chat", "two", [CALL]))
    prompt = "<think>".rjust(30, ".")
    server.routes["/tokenize"] = lambda body: json_answer({"tokens": list(map(ord, body.get("prompt", prompt)))})
    server.play(
        json_answer({"choices": [{"text": written, "finish_reason": "stop"}], "usage": {"completion_tokens": 3}})
    )
    async with proxied(RECOVER) as (_, send):
        received = assemble(await send(CHAT | {"stream_options": {"include_usage": True}, "temperature": 0.6}))
    assert (received.calls, received.reasoning) == ([CALL], "one" if continued else "onetwo")
    assert received.usage.completion_tokens == (13 if continued else 23)
    (asked,) = server.bodies
    assert ("".join(map(chr, asked["prompt"])), asked["temperature"]) == (f"{prompt}one</think>", 0.6)


@pytest.mark.engine
@every_way
async def test_vllm_continues_from_the_thinking(lab, api, stream):
    call = SECTION.format("functions.Read:0", '{"path": "a"}')
    engine = lab(script=LabScript(behaviour="literal", literal=("I will read a.</think>", call), step_ms=0))
    async with serve_proxy(Endpoint(engine.url, None), RECOVER) as proxy:
        _, calls, _, ending = await through_sdk(proxy.url, api, stream, engine.model)
    assert (calls, ending) == ([{"path": "a"}], CALLED[api])
    assert (proxy.counters["recovery_continuations"], proxy.counters["recovery_retries"]) == (1, 0)


@pytest.mark.engine
async def test_a_swarm_sees_no_stop_behind_the_proxy(lab, tmp_path):
    engine = lab(script=LabScript(behaviour="stops-at-random", rate=0.3, step_ms=0))
    async with serve_proxy(Endpoint(engine.url, None), ProxySettings(recover=True, recover_tries=12)) as proxy:
        settings = RunSettings(agents=3, prefix_tokens=500, ramp=0)
        summary = await run_swarm(settings, Target(Endpoint(proxy.url, None)), tmp_path)
    assert (set(summary.symptoms), summary.agents_completed) == ({"ok"}, 3)
    assert proxy.counters["replies_recovered"] > 0


async def test_prevention_adds_bad_words_and_one_strict_tool(server, proxied):
    async with proxied(ProxySettings(prevent=True, strict=True, recover=False)) as (_, send):
        await send(CHAT | {"bad_words": ["own"], "tools": CHAT["tools"] * 2})
        await send(CHAT | {"model": "Qwen/Qwen3-8B"})
    kimi, qwen = server.bodies
    assert kimi["bad_words"][:2] == ["own", "</think><|im_end|>"]
    assert [tool["function"].get("strict") for tool in kimi["tools"]] == [True, None]
    assert {"</think><|im_end|>", "</think>\n\n<|im_end|>"} <= set(qwen["bad_words"])
    assert qwen["tools"] == CHAT["tools"]


def qwen_call(lines):
    parameters = f"<parameter=path>\n12\n</parameter>\n<parameter=lines>\n{lines}\n</parameter>\n"
    return f"Hm.\n</think>\n\n<tool_call>\n<function=Read>\n{parameters}</function>\n</tool_call><|im_end|>"


K3_CALL = (
    'Hm.<|open|>tools<|sep|><|open|>call tool="Read" index="1"<|sep|><|open|>argument key="path" type="string"<|sep|>12'
    "<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>"
)


@pytest.mark.parametrize(
    ("dialect", "raw", "arguments"),
    [
        ("qwen3", qwen_call("3"), [{"path": "12", "lines": 3}]),
        ("qwen3", qwen_call("three"), []),
        ("kimi-k3", K3_CALL + "<|close|>message<|sep|><|end_of_msg|>", [{"path": "12"}]),
        ("kimi-k3", K3_CALL + " Or perhaps not.<|end_of_msg|>", []),
    ],
    ids=["tagged", "tagged, of a wrong type", "no think close", "a draft"],
)
async def test_the_rescue_reads_other_families(server, proxied, dialect, raw, arguments):
    server.play(chat_answer("Hm.", raw=raw))
    async with proxied(ProxySettings(recover=False, dialect=dialect)) as (_, send):
        assert [json.loads(call.arguments) for call in assemble(await send(CHAT)).calls] == arguments


async def test_a_rescued_item_gets_an_index_that_the_stream_has_not_used(server, proxied):
    raw = "one</think>" + SECTION.format("functions_Read_0", '{"path":"a"}') + "<|im_end|>"
    final = reply("responses", "one") | {"output_messages": [{"tokens": list(map(ord, raw))}]}
    blank = {"type": "message", "id": "msg", "role": "assistant", "content": []}
    *events, _, _ = AGENT_APIS["responses"].as_stream(final | {"output": [*final["output"], blank]}, {}).split(b"\n\n")
    ending = AGENT_APIS["responses"].as_stream(final, {}).split(b"\n\n")[-2]
    server.play(Answer([b"\n\n".join([*events, ending, b""])]))
    async with proxied(ProxySettings(recover=False)) as (proxy, _):
        assert (await through_sdk(proxy.url, "responses", True, store=False))[1] == [{"path": "a"}]
