"""What is asked of a server beside a request, and what is remembered of its answers."""

import json

import pytest
from aiohttp import web

from swarm.session import Target, open_session
from swarm.session.examiner import Examiner
from swarm.wire import Endpoint
from swarm.wire.apis import CHAT
from swarm.wire.client import Client
from swarm.wire.memory import MOST_FACTS, Memory
from swarm.wire.token_sources import LlamaCppTokens, SglangTokens, VllmTokens
from swarm.wire.token_sources.identity import ServerIdentity
from tests.support.server import Answer, chat_answer, chat_events, error_answer, event, json_answer

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Look."}]}
KEY = {"authorization": "Bearer the-right-key"}


@pytest.fixture
async def client(server):
    async with Client(Endpoint(server.url, None)) as client:
        yield client


@pytest.fixture
async def guarded():
    """A client without a key for an SGLang that, like llama.cpp, lists its models to anyone."""
    answers = {
        "/server_info": {"version": "1.0.1", "internal_states": []},
        "/v1/detokenize": {"text": "decoded"},
        "/detokenize": {"prompt": "decoded"},
    }

    async def handle(request):
        if request.path != "/v1/models" and request.headers.getall("Authorization", []) != [KEY["authorization"]]:
            raise web.HTTPUnauthorized
        return web.json_response(answers.get(request.path, {}))

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with Client(Endpoint(f"http://127.0.0.1:{runner.addresses[0][1]}", None)) as client:
        yield client
    await runner.cleanup()


async def asked(server, examiner, model):
    """Whether each upstream request for one of ours asked for tokens."""
    before = len(server.requests)
    assert (await examiner.send("chat", json.dumps(REQUEST | {"model": model}).encode(), model=model)).status == 200
    return ["return_token_ids" in body for body in server.bodies[before:]]


@pytest.mark.parametrize(
    ("status", "error", "second_time"),
    [(400, "return_token_ids is unknown", [False]), (500, "No return_token_ids", [False]), (400, "No", [True, False])],
)
async def test_a_refusal_is_remembered_for_one_model_and_costs_no_reply(server, client, status, error, second_time):
    def gateway(body):
        refuses = body["model"] == "strict" and "return_token_ids" in body
        return error_answer(status, error) if refuses else chat_answer(text="Hi")

    server.respond, examiner = gateway, Examiner(client)
    models = ("easy", "strict", "strict", "strict", "easy")
    expected = [[True], [True, False], second_time, [False], [True]]
    assert [await asked(server, examiner, model) for model in models] == expected


async def test_a_400_with_another_reason_leaves_tokens_on(server, client):
    server.play(error_answer(400, "The adapter is loading."), chat_answer(text="Hi"))
    examiner = Examiner(client)
    assert [await asked(server, examiner, "m") for _ in range(2)] == [[True, False], [True]]
    assert not examiner.asker.refused


def test_memory_keeps_the_facts_used_last_and_forgets_in_time():
    memory = Memory()
    for number in range(3 * MOST_FACTS):
        memory.keep(number, str(number))
        assert memory.recall(0) == "0"
    assert sum(memory.recall(number) is not None for number in range(3 * MOST_FACTS)) == MOST_FACTS
    memory.keep("passing", True, seconds=0)
    assert memory.recall("passing") is None


async def test_a_refused_key_says_nothing_of_detokenize(guarded):
    source = VllmTokens(guarded)
    assert await source.decode([1], "m") is None
    assert await source.using(guarded.with_headers(KEY)).decode([1], "m") == "decoded"
    assert await source.decode([1], "m") is None


async def test_a_missing_detokenize_is_asked_once_for_each_model(server, client):
    seen = []
    server.routes["/detokenize"] = lambda body: seen.append(body["model"]) or error_answer(404, "No")
    source = VllmTokens(client)
    for model in "aab":
        assert await source.using(client.with_headers(KEY)).decode([1], model) is None
    assert seen == ["a", "b"]


async def test_an_engine_is_identified_with_the_first_key_that_it_takes_and_does_not_keep_it(guarded):
    identity = ServerIdentity(guarded)
    for headers, version in (({}, None), ({"authorization": "Bearer wrong"}, None), (KEY, "1.0.1")):
        identity.ask(headers)
        await identity.answered()
        assert identity.version == version
    assert isinstance(identity.source, SglangTokens)
    assert await identity.source.decode([1], "m") is None


async def test_a_session_replays_nothing_unasked(server):
    del server.routes["/version"]
    server.routes["/api/version"] = lambda body: json_answer({"version": "0.1"})
    async with open_session(Target(Endpoint(server.url))) as session:
        assert (session.examiner.source.engine, session.examiner.replays) == ("Ollama", 0)


async def test_a_key_that_the_model_repeats_is_not_shown_and_changes_no_verdict(server):
    key = "sk-9fQ2xLm4Tz7Bw1Kd"
    arguments = json.dumps({"text": key})
    raw = f"{key}</think><|tool_call_begin|>functions.Write:0<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
    server.play(chat_answer(key, calls=[("functions.Write:0", "Write", arguments)], raw=raw + "<|im_end|>"))
    async with open_session(Target(Endpoint(server.url, key))) as session:
        judged = await session.attempt("chat", json.dumps(REQUEST).encode())
    assert (judged.verdict.symptom, judged.attempt.generated.count("[redacted]")) == ("ok", 2)
    assert key not in repr(judged)


@pytest.mark.parametrize(("arrived", "tail"), [('{"a": 1}', None), ("{}", "</think>")])
async def test_the_prompts_end_is_decoded_where_it_tells_a_damaged_call_from_a_draft(server, client, arrived, tail):
    raw = '<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"a": 1}<|tool_call_end|><|im_end|>'
    events = chat_events(calls=[("functions.f:0", "f", arrived)], raw=raw)
    server.play(Answer([event({"choices": [], "prompt_token_ids": list(map(ord, "</think>"))}), *events]))
    judged = await Examiner(client).examine(await client.send("chat", json.dumps(REQUEST).encode()))
    assert judged.attempt.prompt_tail == tail


SAMPLING = {"temperature": 0.6, "top_p": 0.9, "top_k": 20, "min_p": 0, "repetition_penalty": 1}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        (VllmTokens, {"seed": 7, "priority": -1, "allowed_token_ids": [1, 2], "cache_salt": "s", "temperature": 0}),
        (SglangTokens, SAMPLING | {"seed": 7, "priority": 1, "lora_path": "sql", "cache_salt": "s"}),
        (LlamaCppTokens, {"seed": 7, "lora": [{"id": 0, "scale": 0.5}]}),
    ],
)
def test_a_continuation_is_sampled_as_its_request_was(source, fields):
    spent = {"stream": True, "tool_choice": "auto", "n": 1, "prompt_cache_key": "k", "regex": None}
    request = REQUEST | fields | spent | source.asking(CHAT)
    asked = {"model": "m", "prompt": [1], "max_tokens": 9, "skip_special_tokens": False}
    assert source.continuing(request, [1], 9) == fields | asked


@pytest.mark.parametrize("source", [VllmTokens, SglangTokens])
@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, IMAGE]}]},
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image"}]}]}]},
        {"messages": None, "input": [{"type": "function_call_output", "output": [{"type": "input_image"}]}]},
        {"structured_outputs": {"choice": ["a", "b"]}},
        {"response_format": {"type": "structural_tag"}},
        {"regex": "a+"},
        {"tools": [{"type": "function", "function": {"name": "f", "strict": True}}]},
        {"tool_choice": "required"},
        {"parallel_tool_calls": False},
        {"n": 2},
        {"logprobs": True},
        {"a_field_of_next_year": 0},
    ],
)
def test_a_request_that_would_lose_its_meaning_is_not_continued(source, fields):
    assert source.continuing(REQUEST | SAMPLING, [1], 9)
    assert source.continuing(REQUEST | SAMPLING | fields, [1], 9) is None


def test_sglang_is_not_continued_with_another_temperature_than_the_models_own():
    assert SglangTokens.continuing(REQUEST | SAMPLING | {"temperature": None}, [1], 9) is None
