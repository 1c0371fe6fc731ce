"""The Messages API through the proxy and the middleware, with Anthropic's own SDK as the client."""

import json

import anthropic
import pytest

from swarm import Endpoint, ProxySettings, RunSettings, Target, judge_recording, run_swarm, serve_proxy
from swarm.lab.script import LabScript
from swarm.record import open_run
from swarm.wire.apis import MESSAGES
from tests.support.command import swarm_json
from tests.support.server import MODEL, Answer, chat_answer, chat_events, event, json_answer

TOOLS = [
    {
        "name": "Read",
        "description": "Read a file.",
        "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    }
]
THOUGHT = {"type": "thinking", "thinking": "I will read.", "signature": "c2ln"}
KEY = "sk-ant-0123456789"


def history(call_id="functions_Read_0"):
    return [
        {"role": "user", "content": "What is in the project?"},
        {
            "role": "assistant",
            "content": [THOUGHT, {"type": "tool_use", "id": call_id, "name": "Read", "input": {"path": "a"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "A parser."}]},
    ]


def reply(*blocks, billed=15):
    usage = {"input_tokens": 30, "output_tokens": billed}
    return {
        "id": "m1",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": list(blocks),
        "stop_reason": "end_turn",
        "usage": usage,
    }


async def ask(url, model=MODEL, messages=None, stream=True):
    request = {
        "model": model,
        "max_tokens": 2000,
        "system": "Be brief.",
        "tools": TOOLS,
        "messages": messages or history(),
    }
    async with anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key=KEY, max_retries=0) as client:
        if not stream:
            return await client.messages.create(**request)
        async with client.messages.stream(**request) as events:
            return await events.get_final_message()


def serve_messages(server, answer):
    bodies = []
    server.routes["/v1/messages"] = lambda body: bodies.append(body) or answer
    return bodies


async def test_the_proxy_repairs_restreams_and_records_without_the_key(server, proxied, tmp_path):
    bodies = serve_messages(server, json_answer(reply(THOUGHT, {"type": "text", "text": f"Your key is {KEY}."})))
    failed = {"role": "assistant", "content": [THOUGHT]}
    async with proxied(ProxySettings(unary=True), tmp_path) as (proxy, _):
        message = await ask(proxy.url, messages=[*history(), failed])
    assert [block.type for block in message.content] == ["thinking", "text"]
    assert (message.content[0].signature, message.usage.output_tokens) == ("c2ln", 15)
    assert bodies[0]["messages"] == history("functions.Read:0")
    (judged,) = judge_recording(open_run(tmp_path))
    assert (judged.verdict.symptom, judged.attempt.exchange().api) == ("ok", "messages")
    assert judged.attempt.reply.text == "Your key is [redacted]."


async def test_the_terminator_is_cut_from_a_messages_stream(server, proxied):
    stream = MESSAGES.as_stream(reply({"type": "text", "text": "Done.<|close|>message<|sep|>"}), {})
    serve_messages(server, Answer([stream]))
    async with proxied(ProxySettings(dialect="kimi-k3")) as (proxy, _):
        assert (await ask(proxy.url)).content[0].text == "Done."


SWALLOWED = (
    "I will read.</think><|tool_call_begin|>functions_Read_1<|tool_call_argument_begin|>{}<|tool_call_end|><|im_end|>"
)


@pytest.mark.parametrize(
    ("prompt_tokens", "billed", "cause"),
    [(30, len(SWALLOWED), "bad_call_id"), (31, len(SWALLOWED), "unknown"), (30, 14, "unknown")],
    ids=["the same failure", "another prompt", "a real stop, where the replay lost a call"],
)
async def test_a_replay_is_evidence_only_if_it_is_like_the_failure(
    server, proxied, tmp_path, prompt_tokens, billed, cause
):
    serve_messages(server, json_answer(reply(THOUGHT, billed=billed)))
    server.routes["/tokenize"] = lambda body: json_answer({"tokens": list(map(ord, body["prompt"]))})

    def replayed(text, raw):
        usage = event({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(raw)}})
        return Answer([*chat_events("I will read.", text, raw=raw)[:-1], usage])

    server.play(replayed("Done.", "I will read.</think>Done.<|im_end|>"), replayed("", SWALLOWED))
    async with proxied(ProxySettings(recover=False, replays=3), tmp_path) as (proxy, _):
        await ask(proxy.url, stream=False)
    (judged,) = judge_recording(open_run(tmp_path))
    assert (judged.verdict.symptom, judged.verdict.cause) == ("think_only", cause)
    assert judged.attempt.replayed == (cause != "unknown")
    assert cause == "unknown" or "replay" in judged.verdict.evidence


async def test_a_client_with_an_x_api_key_is_not_lent_the_proxys_key(server, http):
    server.play(chat_answer("", "Hi."))
    async with serve_proxy(Endpoint(server.url, "the-proxys-own"), ProxySettings()) as proxy:
        await (await http.post(f"{proxy.url}/chat/completions", json={}, headers={"x-api-key": KEY})).read()
    assert (server.headers[0]["x-api-key"], server.headers[0].get("Authorization")) == (KEY, None)


@pytest.mark.engine
@pytest.mark.parametrize("stream", [True, False])
async def test_the_sdk_loses_its_call_on_vllm_and_gets_it_through_the_proxy(lab, stream):
    engine = lab(script=LabScript(rate=1, step_ms=0))
    lost = await ask(engine.url, engine.model, stream=stream)
    assert ([block.type for block in lost.content], lost.stop_reason) == (["thinking"], "end_turn")
    async with serve_proxy(Endpoint(engine.url, None), ProxySettings()) as proxy:
        cured = await ask(proxy.url, engine.model, stream=stream)
    assert (cured.content[-1].type, cured.stop_reason) == ("tool_use", "tool_use")


@pytest.mark.engine
async def test_a_run_on_messages_proves_its_failures_by_replay(lab, tmp_path):
    engine = lab(script=LabScript(rate=0.5, step_ms=0))
    settings = RunSettings(api="messages", agents=2, prefix_tokens=500, ramp=0, backoff_scale=0, replays=20)
    summary = await run_swarm(settings, Target(Endpoint(engine.url, None)), tmp_path)
    assert summary.causes.keys() == {"none", "bad_call_id"}
    assert summary.first_failures and summary.agents_completed == 2
    assert all(judged.attempt.replayed == judged.is_think_only_stop for judged in judge_recording(open_run(tmp_path)))


@pytest.mark.engine
def test_isolate_stays_on_the_messages_route(lab, tmp_path):
    engine = lab(script=LabScript(rate=0.9, step_ms=0))
    body = {"model": engine.model, "max_tokens": 2000, "tools": TOOLS, "messages": history()}
    (tmp_path / "in.json").write_text(json.dumps(body))
    options = "--endpoint", engine.url, "--load", 0, "--shrink-budget", 0, "--out", "out"
    result = swarm_json("isolate", "in.json", *options, cwd=tmp_path)
    assert (result["cure"], result["cause"]) == ("ids-restored", "bad_call_id")
    assert "replays of their prompt" in " ".join(result["notes"])
    assert "/v1/messages" in (tmp_path / "out" / "repro.sh").read_text()
    assert {attempt.exchange().api for attempt in open_run(tmp_path / "out" / "replays").attempts()} == {
        "messages",
        "completions",
    }
