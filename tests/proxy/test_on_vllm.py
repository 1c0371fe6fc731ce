"""Each fix on real vLLM, beside the fault that it cures."""

import json

import pytest
from msgspec.structs import replace

from swarm.agents.launcher import run_swarm
from swarm.agents.settings import RunSettings
from swarm.diagnose import judge, summarise
from swarm.lab.script import LabScript
from swarm.proxy.server import serve_proxy
from swarm.record import open_run
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.session import Target
from swarm.wire import Endpoint, assemble
from swarm.wire.client import Client

pytestmark = pytest.mark.engine

COPIES_IDS = LabScript(rate=0.5, step_ms=0)
FUNCTION = {"name": "Read", "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}
PATHS = ["src/billing/invoice.py and its tests", "README.md"]
TWO_CALLS = (
    "Two files are still unread, so I will open them.</think><|tool_calls_section_begin|>"
    + "".join(
        f"<|tool_call_begin|>functions.Read:{number}<|tool_call_argument_begin|>"
        f"{json.dumps({'path': path})}<|tool_call_end|>"
        for number, path in enumerate(PATHS)
    )
    + "<|tool_calls_section_end|>"
)
K3_START = "Easy.<|close|>think<|sep|><|open|>response<|sep|>"
K3_END = "<|close|>message<|sep|>"
K3_CALL = (
    '<|open|>tools<|sep|><|open|>call tool="Read" index="1"<|sep|><|open|>argument key="path" type="string"<|sep|>'
    "a.py<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>"
)
SIZES = [1, 2, 3, 5, 8, 16, 28, 200]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


async def swarm(url, engine, out, **settings):
    # Streamed at this pace, 0.19.1 would also lose calls in merged deltas, which is another fault.
    run = RunSettings(agents=4, prefix_tokens=0, backoff_scale=0, ramp=0, stream=engine.version != "0.19.1", **settings)
    return await run_swarm(run, Target(Endpoint(url), engine.model), out)


async def replies(url, engine, api, output):
    """The reply to `output` at each size of delta."""
    if api == "chat":
        body = {"messages": [{"role": "user", "content": "Go."}], "tools": [{"type": "function", "function": FUNCTION}]}
    else:
        body = {"input": "Go.", "tools": [{"type": "function", **FUNCTION}]}
    body |= {"model": engine.model, "stream": True}
    bodies = [body | {"vllm_xargs": {"lab_output": output, "lab_sizes": [size]}} for size in SIZES]
    async with Client(Endpoint(url)) as client:
        return [assemble(await client.send(api, json.dumps(body).encode())) for body in bodies]


def has_both_calls(reply):
    return judge(reply).symptom == "ok" and [json.loads(call.arguments).get("path") for call in reply.calls] == PATHS


@pytest.mark.parametrize(
    ("version", "api"), [("0.28.0", "chat"), ("0.28.0", "responses"), slow("0.19.1", "chat"), slow("0.35.0", "chat")]
)
async def test_the_proxy_records_the_id_fault_and_cures_it(lab, tmp_path, version, api):
    engine = lab(version, script=COPIES_IDS)
    async with serve_proxy(Endpoint(engine.url), NO_REPAIRS, tmp_path / "seen") as proxy:
        broken = await swarm(proxy.url, engine, tmp_path / "broken", api=api, token_ids=False)
    async with serve_proxy(Endpoint(engine.url), ProxySettings()) as proxy:
        cured = await swarm(proxy.url, engine, tmp_path / "cured", api=api)

    seen = summarise(open_run(tmp_path / "seen"))
    assert seen.causes["bad_call_id"] >= broken.symptoms["think_only"] > 0
    assert (seen.attempts, seen.retries, seen.first_failures) == (
        broken.attempts,
        broken.retries,
        broken.first_failures,
    )
    assert seen.scripted
    assert (cured.causes["bad_call_id"], cured.agents_completed) == (0, 4)


@pytest.mark.extended
@pytest.mark.parametrize(("version", "api"), [("0.28.0", "chat"), ("0.28.0", "responses"), slow("0.19.1", "chat")])
async def test_the_middleware_cures_the_id_fault(lab, tmp_path, version, api):
    engine = lab(version, script=COPIES_IDS, fixes=("middleware",))
    cured = await swarm(engine.url, engine, tmp_path, api=api)
    assert (cured.causes["bad_call_id"], cured.agents_completed) == (0, 4)
    assert not any(generation.fault for generation in engine.lab.generations())


@pytest.mark.slow
async def test_the_proxy_gets_reasoning_content_into_the_prompt_on_0_19_1(lab, tmp_path):
    engine = lab("0.19.1", script=LabScript(behaviour="stops-without-reasoning", rate=1, step_ms=0))
    broken = await swarm(engine.url, engine, tmp_path / "broken", reasoning="reasoning_content", attempts=2)
    async with serve_proxy(Endpoint(engine.url), replace(NO_REPAIRS, reasoning=True)) as proxy:
        cured = await swarm(proxy.url, engine, tmp_path / "cured", reasoning="reasoning_content")
    assert (broken.agents_completed, cured.agents_completed) == (0, 4)


async def test_the_rescue_delivers_what_the_parser_dropped(lab, tmp_path):
    engine = lab(script=COPIES_IDS)
    async with serve_proxy(Endpoint(engine.url), replace(NO_REPAIRS, rescue=True)) as proxy:
        summary = await swarm(proxy.url, engine, tmp_path)
    assert proxy.counters["calls_rescued"] > 0
    assert (set(summary.symptoms), summary.agents_completed) == ({"ok"}, 4)


@pytest.mark.parametrize(("version", "api"), [("0.21.0", "responses"), slow("0.19.1", "chat")])
async def test_unary_replies_deliver_whole_calls_at_every_grouping(lab, version, api):
    engine = lab(version)
    assert not all(map(has_both_calls, await replies(engine.url, engine, api, TWO_CALLS)))
    async with serve_proxy(Endpoint(engine.url), ProxySettings(unary=True)) as proxy:
        assert all(map(has_both_calls, await replies(proxy.url, engine, api, TWO_CALLS)))


@pytest.mark.parametrize("version", [slow("0.28.0"), slow("0.35.0")])
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_the_proxy_removes_the_k3_terminator(lab, version, api):
    engine = lab(version, "kimi-k3")
    output = f"{K3_START}Hello{K3_END}"
    assert any("<|close|>" in reply.text for reply in await replies(engine.url, engine, api, output))
    async with serve_proxy(Endpoint(engine.url), ProxySettings()) as proxy:
        assert {reply.text.strip() for reply in await replies(proxy.url, engine, api, output)} == {"Hello"}


@pytest.mark.extended
@pytest.mark.parametrize("version", ["0.28.0", slow("0.35.0")])
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_the_plugin_removes_the_k3_terminator_and_nothing_else(lab, version, api):
    engine = lab(version, "kimi-k3", fixes=("k3-parser",))
    text = "a < b, <|clos, message <"
    for ending, calls in [("", []), ("<|close|>response<|sep|>", []), (f"<|close|>response<|sep|>{K3_CALL}", ["Read"])]:
        for reply in await replies(engine.url, engine, api, K3_START + text + ending + K3_END):
            assert (reply.text.strip(), [call.name for call in reply.calls]) == (text, calls)
