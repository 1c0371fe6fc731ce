"""The real SDKs misread each reply that `shapes.py` calls a fault, and read each harmless one."""

import json
import shutil
import subprocess
from pathlib import Path

import anthropic
import openai
import pytest

from swarm.check import prompts
from tests.check.conftest import ModelServer
from tests.check.shapes import DOUBTFUL, FAULTS, HARMLESS

PATHS = ("notes/first.txt", "notes/second.txt")
SYSTEM, TASK = (message.content for message in prompts.reading(*PATHS))
HISTORY = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
CALLS = [[f"functions.read_file:{number}", "read_file", {"path": path}] for number, path in enumerate(PATHS)]
AI_SDK = ("ai@7.1.5", "@ai-sdk/openai@4.0.133", "@ai-sdk/openai-compatible@3.0.103", "@ai-sdk/anthropic@4.0.119", "zod")


@pytest.fixture(scope="module")
def served():
    running = ModelServer()
    running.serve("chat", "responses", "messages")
    yield running
    running.stop()


@pytest.fixture(scope="module")
def python_sdks(served):
    """For each API, what an agent that follows the SDK's own examples would run."""
    gpt = openai.OpenAI(base_url=served.url, api_key="none", max_retries=0)
    claude = anthropic.Anthropic(base_url=served.url.removesuffix("/v1"), api_key="none", max_retries=0)

    def ask(route, streamed, final, **request):
        if not streamed:
            return route.create(model="m", **request)
        with route.stream(model="m", **request) as stream:
            list(stream)
            return getattr(stream, final)()

    def chat(streamed):
        reply = ask(gpt.chat.completions, streamed, "get_final_completion", messages=HISTORY, tools=prompts.TOOLS)
        calls = reply.choices[0].message.tool_calls if reply.choices[0].finish_reason == "tool_calls" else []
        functions = [call for call in calls if call.type == "function"]
        return [[call.id, call.function.name, json.loads(call.function.arguments)] for call in functions]

    def responses(streamed):
        tools = [{"type": "function", **tool["function"]} for tool in prompts.TOOLS]
        reply = ask(gpt.responses, streamed, "get_final_response", input=HISTORY, tools=tools)
        calls = [item for item in reply.output if item.type == "function_call"]
        return [[call.call_id, call.name, json.loads(call.arguments)] for call in calls]

    def messages(streamed):
        request = {"system": SYSTEM, "messages": HISTORY[1:], "tools": [{"name": "read_file"}], "max_tokens": 99}
        reply = ask(claude.messages, streamed, "get_final_message", **request)
        blocks = reply.content if reply.stop_reason == "tool_use" else []
        return [[block.id, block.name, block.input] for block in blocks if block.type == "tool_use"]

    with gpt, claude:
        yield {"chat": chat, "responses": responses, "messages": messages}


@pytest.fixture(scope="module")
def ai_sdk(served, tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("Vercel's AI SDK needs Node")
    folder = tmp_path_factory.mktemp("ai_sdk")
    subprocess.run(["npm", "install", "--prefix", folder, "--ignore-scripts", *AI_SDK], check=True, capture_output=True)
    script = shutil.copy(Path(__file__).with_name("ai_sdk.mjs"), folder)
    with subprocess.Popen(
        ["node", script, served.url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:

        def calls_run(shape):
            question = {"api": shape.api, "streamed": shape.streamed, "system": SYSTEM, "task": TASK}
            print(json.dumps(question), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield calls_run


def misread_by(client):
    return [shape for shape in (*FAULTS, *DOUBTFUL) if shape.misread_by == client]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("shape", [*misread_by("python"), *HARMLESS], ids=str)
def test_the_python_sdks(served, python_sdks, shape):
    served.shape = shape
    try:
        calls = python_sdks[shape.api](shape.streamed)
    except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        calls = error
    assert (calls == CALLS) is (shape.misread_by is None), calls


@pytest.mark.slow
@pytest.mark.parametrize("shape", [*misread_by("vercel"), *HARMLESS], ids=str)
def test_vercels_ai_sdk(served, ai_sdk, shape):
    served.shape = shape
    by_provider = ai_sdk(shape)
    assert all(calls == CALLS for calls in by_provider) is (shape.misread_by is None), by_provider
