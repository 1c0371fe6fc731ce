"""The scripted model's scores in vLLM's real sampler, under each setting that should act on them."""

import asyncio
import json
import math
from collections import Counter

import pytest

from swarm.lab.script import LabScript
from swarm.session.examiner import Examiner
from swarm.wire import Endpoint
from swarm.wire.client import Client
from tests.lab.prompts import TOOLS, history

pytestmark = pytest.mark.engine
NEWEST = pytest.param("0.36.0", marks=pytest.mark.slow)
releases = pytest.mark.parametrize("version", ["0.28.0", "0.35.0", NEWEST])

CHAT = {"messages": history("functions_Read_0"), "tools": TOOLS, "return_token_ids": True, "max_tokens": 200}
NO_EARLY_END = {"bad_words": ["</think><|im_end|>"]}
STRICT = {"tools": [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]}


def sampled(behaviour, rate=1.0):
    return LabScript(behaviour=behaviour, rate=rate, step_ms=0, sampler=True)


async def judged(engine, times=1, **fields):
    async with Client(Endpoint(engine.url)) as client:
        sent = (client.send("chat", json.dumps(CHAT | fields).encode()) for _ in range(times))
        return [await Examiner(client).examine(exchange) for exchange in await asyncio.gather(*sent)]


async def causes(engine, times=1, **fields):
    return Counter(one.verdict.cause for one in await judged(engine, times, **fields))


@pytest.mark.parametrize("version", ["0.19.1", "0.28.0", "0.35.0", NEWEST])
async def test_the_rate_is_a_chance_that_temperature_and_top_p_act_on(lab, version):
    engine = lab(version, script=sampled("stops-at-random", 0.3))
    replies = await judged(engine, 60)
    assert 8 <= sum(one.verdict.cause == "eos_after_think" for one in replies) <= 28
    log = {generation.response_id: generation for generation in engine.lab.generations()}
    assert all(one.verdict.cause == (log[one.attempt.reply.id].fault or "none") for one in replies)
    assert await causes(engine, 12, temperature=0) == await causes(engine, 12, top_p=0.6) == {"none": 12}


@releases
@pytest.mark.parametrize(
    ("behaviour", "fields", "cause"),
    [
        ("stops-at-random", NO_EARLY_END, "none"),
        pytest.param("stops-after-blank-line", NO_EARLY_END, "eos_after_think", id="white space evades bad_words"),
        ("stops-in-thinking", NO_EARLY_END, "eos_in_think"),
        ("copies-foreign-id", {}, "bad_call_id"),
        ("stops-after-blank-line", {"min_tokens": 100}, "none"),
    ],
)
async def test_a_forbidden_fault_gives_way_to_the_call(lab, version, behaviour, fields, cause):
    (one,) = await judged(lab(version, script=sampled(behaviour)), **fields)
    assert one.verdict.cause == cause
    assert [call.name for call in one.attempt.reply.calls] == ["Read"] * (cause == "none")


@pytest.mark.parametrize(
    ("version", "server"),
    [("0.35.0", {}), pytest.param("0.28.0", {"reasoning_parser": "deepseek_r1"}, marks=pytest.mark.slow)],
)
async def test_a_strict_tools_grammar_forbids_a_bad_id_but_allows_a_stop(lab, version, server):
    assert await causes(lab(version, script=sampled("copies-foreign-id"), **server), 4, **STRICT) == {"none": 4}
    engine = lab(version, script=sampled("stops-at-random"), **server)
    assert await causes(engine, **STRICT) == {"eos_after_think": 1}
    assert await causes(engine, tool_choice="required") == {"none": 1}


async def test_0_28_applies_no_grammar_when_both_parsers_are_kimi_k2(lab):
    engine = lab("0.28.0", script=sampled("copies-foreign-id"))
    assert await causes(engine, **STRICT) == await causes(engine, tool_choice="required") == {"bad_call_id": 1}


@releases
async def test_a_request_that_restricts_tokens_gets_the_sampler_unasked(lab, version):
    engine = lab(version, script=LabScript(behaviour="stops-at-random", rate=1, step_ms=0))
    (stopped,) = await judged(engine)
    end = stopped.attempt.reply.token_ids[-1]
    assert await causes(engine, logit_bias={end: -30}) == await causes(engine, **NO_EARLY_END) == {"none": 1}
    (at_once,) = await judged(engine, logit_bias={end: 100})
    assert at_once.attempt.reply.token_ids == [end]


@releases
async def test_closed_thinking_is_continued_with_the_call_that_it_announced(lab, version):
    engine = lab(version, script=sampled("stops-at-random", 0.75))
    (stopped,) = await judged(engine, temperature=0)
    reply = stopped.attempt.reply
    body = {"prompt": reply.prompt_token_ids + reply.token_ids[:-1], "max_tokens": 99, "temperature": 0, "logprobs": 2}
    async with Client(Endpoint(engine.url)) as client:
        exchanges = [await client.send("completions", json.dumps(body | {"min_tokens": n}).encode()) for n in (0, 1)]
    again, continued = (json.loads(exchange.response)["choices"][0] for exchange in exchanges)
    assert again["text"] == ""
    assert math.exp(again["logprobs"]["token_logprobs"][0]) == pytest.approx(0.75)
    assert continued["text"].startswith("<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:1")


@releases
@pytest.mark.slow
class TestEndGuard:
    @pytest.mark.parametrize("dialect", ["kimi-k2", "qwen3", "kimi-k3"])
    async def test_it_turns_every_stop_into_the_call(self, lab, version, dialect):
        for behaviour in ("stops-at-random", "stops-after-blank-line", "stops-in-thinking"):
            replies = await judged(lab(version, dialect, sampled(behaviour, 0.9), fixes=("end-guard",)), 6)
            assert [[call.name for call in one.attempt.reply.calls] for one in replies] == [["Read"]] * 6

    async def test_it_lets_go_of_a_model_that_has_nothing_to_say(self, lab, version):
        script = LabScript(behaviour="literal", literal=("Hm.</think>",), sampler=True, step_ms=0)
        (one,) = await judged(lab(version, script=script, fixes=("end-guard",)))
        assert one.attempt.generated == "Hm.</think>" + "\n" * 32 + "<|im_end|>"
