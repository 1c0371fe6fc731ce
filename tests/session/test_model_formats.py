"""A model's format comes from its server, with no flag."""

import asyncio
import json

import pytest

from benchmarks.templates.corpus import real_templates
from benchmarks.templates.unseen import random_turns, read_back
from swarm.formats import FORMATS
from swarm.formats.jinja import renderer
from swarm.formats.learning import RenderFailed
from swarm.session import Target, open_session
from swarm.session.model_format import ModelFormats
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import VllmTokens
from tests.formats.templates import ACME, template
from tests.support.server import error_answer, json_answer

ACME_CALL = "<call>{name} {arguments}</call>"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def serve_template(server, text):
    """Render as vLLM does. Gives the list of the requests."""
    render, seen = renderer(text, SPECIAL_TOKENS), []

    def tokenize(body):
        seen.append(json.dumps(body))
        for call in (call for message in body["messages"] for call in message.get("tool_calls", ())):
            if not isinstance(call["function"]["arguments"], str):
                return error_answer(400, "Arguments must be a string.")
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        try:
            return json_answer({"tokens": list(map(ord, render(body)))})
        except RenderFailed as error:
            return error_answer(400, str(error))

    server.routes["/tokenize"] = tokenize
    return seen


@pytest.fixture
async def source(server):
    async with Client(Endpoint(server.url, None)) as client:
        yield VllmTokens(client)


async def test_a_format_is_learned_once_for_all_who_wait(server, source):
    seen, formats = serve_template(server, ACME), ModelFormats()
    assert formats.known("acme") is None
    first, second = await asyncio.gather(formats.get("acme", source), formats.get("acme", source))
    assert first.calls[0].call == ACME_CALL
    assert first is second is formats.known("acme") is await formats.get("acme", source)
    assert len(seen) == len(set(seen))


async def test_a_given_format_costs_no_request(server, source):
    seen = serve_template(server, ACME)
    assert (await ModelFormats(FORMATS["glm"]).get("qwen3", source), seen) == (FORMATS["glm"], [])


async def test_a_name_stands_if_one_prompt_bears_it_out(server, source):
    call = '<tool_call>\n{{ {"name": f.name, "arguments": f.arguments} | tojson }}\n</tool_call>'
    seen = serve_template(server, template(call))
    assert (await ModelFormats().get("Qwen/Qwen3-8B", source), len(seen)) == (FORMATS["qwen3"], 1)


async def test_what_the_server_renders_wins_over_the_name(server):
    serve_template(server, ACME)
    async with open_session(Target(Endpoint(server.url), "Qwen/Qwen3-8B")) as session:
        assert session.info.format["calls"][0]["call"] == ACME_CALL


async def test_a_template_that_llama_cpp_shows_wins_over_the_name(server):
    del server.routes["/version"]
    server.routes["/props"] = lambda body: json_answer({"build_info": "b1", "chat_template": ACME})
    async with open_session(Target(Endpoint(server.url), "Qwen/Qwen3-8B")) as session:
        assert session.examiner.format.calls[0].call == ACME_CALL


@pytest.mark.parametrize(("status", "is_asked_again"), [(401, True), (429, True), (503, True), (404, False)])
async def test_only_a_lasting_refusal_is_remembered(server, source, status, is_asked_again):
    server.routes["/tokenize"], formats = lambda body: error_answer(status, "No."), ModelFormats()
    assert await formats.get("acme", source) is None
    serve_template(server, ACME)
    assert bool(await formats.get("acme", source)) == is_asked_again


async def test_a_slow_server_holds_nobody_up(server, source):
    server.routes["/tokenize"], formats = lambda body: asyncio.Event().wait(), ModelFormats()
    assert await formats.get("kimi-k2", source, wait=0.05) is FORMATS["kimi-k2"]
    await formats.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    "stem",
    [
        *("MiniMax-M3", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "StepFun3.5-Flash", "ByteDance-Seed-OSS", "MiMo-VL"),
        *("meta-llama-Llama-3.3-70B-Instruct", "ibm-granite-granite-4.0", "ibm-granite-granite-4.1", "tencent-Hy3"),
        *("Cohere2MoE", "CohereForAI-c4ai-command-r7b-12-2024-tool_use"),
    ],
)
@pytest.mark.parametrize("name", ["its own", "served", "deepseek-v4"])
async def test_a_real_template_needs_no_flag_under_any_name(server, source, stem, name):
    text = next(file for file in real_templates() if file.stem == stem).read_text(encoding="utf-8")
    serve_template(server, text)
    format, render = (
        await ModelFormats().get(stem if name == "its own" else name, source),
        renderer(text, SPECIAL_TOKENS),
    )
    readings = list(filter(None, (read_back(format, render, turn) for turn in random_turns(4, 20))))
    assert format.calls
    assert len(readings) > 8
    assert [output for output, is_exact in readings if not is_exact] == []
