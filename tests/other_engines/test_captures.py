"""The token sources of llama.cpp and Ollama, against traffic that the real programs sent."""

import asyncio
import json
from collections import defaultdict

import pytest

from swarm.proxy.server import serve_proxy
from swarm.repairs.settings import ProxySettings
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import identify
from tests.other_engines.record_captures import CAPTURES, examine
from tests.support.server import Answer

THOUGHT = "\nI will look around."
STOPPED = f"<think>{THOUGHT}</think><|im_end|>"
CALL = '<tool_call>\n{"name": "Glob", "arguments": {"pattern": "*.md"}}\n</tool_call><|im_end|>'


def load(name):
    return json.loads((CAPTURES / f"{name}.json").read_text(encoding="utf-8"))


def serve(server, traffic):
    """Each route gives its recorded replies in turn, and then the last again."""
    replies = defaultdict(list)
    for each in traffic:
        if each["status"]:
            replies[each["path"]].append(Answer([each["reply"].encode()], each["status"]))

    def route(path):
        return lambda body: replies[path].pop(0) if replies[path][1:] else replies[path][0]

    server.routes = {path: route(path) for path in replies}


async def judged_on(server, capture):
    serve(server, capture["traffic"])
    async with Client(Endpoint(server.url, None)) as client:
        return await examine(client, capture["api"], capture["request"])


def edit(capture, path, old, new, *, skip=0):
    changed = [each for each in capture["traffic"] if each["path"] == path and old in each["reply"]][skip:]
    assert changed
    for each in changed:
        each["reply"] = each["reply"].replace(old, new)
    return capture


@pytest.mark.parametrize(
    ("name", "cause", "generated", "replayed"),
    [
        ("llama.cpp-call", "none", f"<think>{THOUGHT}</think>{CALL}", False),
        ("llama.cpp-stop-unary", "eos_after_think", STOPPED, False),
        ("llama.cpp-stop-stream", "eos_after_think", STOPPED, True),
        ("llama.cpp-stop-messages", "eos_after_think", STOPPED, True),
        ("llama.cpp-stop-in-thinking", "eos_in_think", f"<think>{THOUGHT}<|im_end|>", False),
        ("llama.cpp-stop-string", "unknown", None, False),
        # Real weights, whose emoji takes two tokens.
        ("llama.cpp-smollm3-answer", "none", "😊<|im_end|>", False),
        # A grammar made it stop.
        ("llama.cpp-smollm3-stop", "eos_after_think", "<think>\n\n**The answer is 2.\n</think><|im_end|>", False),
        ("ollama-call", "none", f"{THOUGHT.strip()}</think>{CALL}", False),
        ("ollama-unknown-tool", "parser_dropped", f"{THOUGHT.strip()}</think>{CALL.replace('Glob', 'Ls')}", False),
        ("ollama-stop-stream", "eos_after_think", STOPPED, True),
        ("ollama-stop-messages", "eos_after_think", STOPPED, True),
        ("ollama-stop-string", "unknown", f"<think>{THOUGHT}</think>", True),
        ("ollama-stop-own-parser", "eos_after_think", f"{THOUGHT}</think><|im_end|>", False),
        ("ollama-stop-in-thinking-own-parser", "eos_in_think", f"{THOUGHT}<|im_end|>", False),
    ],
)
async def test_the_raw_output_is_what_the_model_wrote(server, name, cause, generated, replayed):
    judged = await judged_on(server, load(name))
    assert (judged.verdict.cause, judged.attempt.generated, judged.attempt.replayed) == (cause, generated, replayed)
    assert ("from a replay" in judged.verdict.evidence) == (replayed and cause != "unknown")


@pytest.mark.parametrize(
    ("name", "engine", "version"), [("llama.cpp", "llama.cpp", "b1-3c585b3"), ("ollama", "Ollama", "0.24.0")]
)
async def test_the_server_is_identified(server, name, engine, version):
    serve(server, load(f"{name}-call")["traffic"])
    async with Client(Endpoint(server.url, None)) as client:
        source, said = await identify(client)
    assert (source.engine, said) == (engine, version)


@pytest.mark.parametrize(
    ("name", "path", "old", "new", "skip"),
    [
        ("llama.cpp-stop-stream", "/v1/chat/completions", '"prompt_tokens":', '"prompt_tokens":1', 1),
        ("llama.cpp-stop-stream", "/v1/chat/completions", '"content":""', '"content":"Done."', 0),
        ("llama.cpp-stop-stream", "/v1/chat/completions", '"completion_tokens":', '"completion_tokens":9', 1),
        ("llama.cpp-stop-unary", "/detokenize", '"content"', '"error"', 0),
        ("ollama-stop-stream", "/api/generate", '"prompt_eval_count":', '"prompt_eval_count":1', 0),
        ("ollama-stop-stream", "/api/generate", '"response":""', '"response":"Done."', 0),
        ("ollama-stop-stream", "/v1/chat/completions", '"completion_tokens":5', '"completion_tokens":95', 0),
        (
            "ollama-stop-own-parser",
            "/api/show",
            '"model_info"',
            '"parameters":"stop   \\"<tool_call>\\"","model_info"',
            0,
        ),
        ("ollama-unknown-tool", "/v1/chat/completions", "*.md", "\ufffd", 0),
    ],
    ids=[
        "llama.cpp's replay had another prompt",
        "llama.cpp's replay did not fail",
        "llama.cpp's replay alone hid output",
        "the last token cannot be decoded",
        "Ollama's replay had another prompt",
        "Ollama's replay did not fail",
        "Ollama billed a call that it does not list",
        "the model has a stop string of its own",
        "a character is split over tokens",
    ],
)
async def test_doubtful_evidence_proves_nothing(server, name, path, old, new, skip):
    judged = await judged_on(server, edit(load(name), path, old, new, skip=skip))
    assert (judged.verdict.symptom, judged.verdict.cause) == ("think_only", "unknown")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("llama.cpp-stop-unary", "llama.cpp's `n_probs`. A gateway stripped"),
        ("llama.cpp-stop-stream", "no raw tokens on a stream"),
        ("ollama-stop-own-parser", "Ollama's `logprobs`. A gateway stripped"),
    ],
)
async def test_a_gateway_that_strips_the_tokens_is_named(server, name, words):
    capture = load(name)
    for each in capture["traffic"]:
        each["reply"] = each["reply"].replace('"logprob', '"other')
    judged = await judged_on(server, capture)
    assert judged.verdict.cause == "unknown"
    assert words in judged.verdict.evidence


async def test_the_end_token_is_named_among_llama_cpps_logprobs(server):
    serve(server, load("llama.cpp-stop-unary")["traffic"])
    async with Client(Endpoint(server.url, None)) as client:
        source, _ = await identify(client)
        named = await source.with_token_names(await client.send("chat", b"{}"))
    last = json.loads(named.response)["choices"][0]["logprobs"]["content"][-1]
    assert (last["token"], last["top_logprobs"][0]["token"]) == ("<|im_end|>", "<|im_end|>")


async def test_a_request_that_llama_cpp_hung_up_on_is_sent_again(server):
    capture = load("llama.cpp-stop-unary")
    serve(server, capture["traffic"])
    answer, calls = server.routes["/v1/chat/completions"], []

    def hang_up_once(body):
        calls.append(body)
        if len(calls) == 1:
            for connection in server._runner.server.connections:
                connection.transport.abort()
        return answer(body)

    server.routes["/v1/chat/completions"] = hang_up_once
    async with Client(Endpoint(server.url, None)) as client:
        judged = await examine(client, "chat", capture["request"])
    assert (len(calls), judged.verdict.cause) == (2, "eos_after_think")


async def test_the_proxy_reuses_no_connection_to_llama_cpp():
    async def answer_once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nServer: llama.cpp\r\nContent-Length: 2\r\n\r\n{}")
        await reader.readexactly(2)
        await reader.read(1)  # hang up as the next request comes
        writer.close()

    async with await asyncio.start_server(answer_once, "127.0.0.1", 0) as server:
        upstream = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", None)
        async with serve_proxy(upstream, ProxySettings()) as proxy, Client(Endpoint(proxy.url, None)) as client:
            statuses = [(await client.send("chat", b"{}")).status for _ in range(4)]
    assert statuses == [200] * 4
