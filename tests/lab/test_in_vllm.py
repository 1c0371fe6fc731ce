"""The scripted model behind real vLLM."""

import asyncio
import json
import math

import pytest

from swarm.lab.script import Dictation, LabScript
from swarm.session.examiner import Examiner
from swarm.wire import Endpoint, assemble
from swarm.wire.client import Client
from swarm.wire.documents import json_object
from tests.lab.prompts import TOOLS, history

pytestmark = pytest.mark.engine

CHAT = {"messages": history("functions_Read_0"), "tools": TOOLS, "stream": True, "return_token_ids": True}


async def send(engine, api, *bodies):
    async with Client(Endpoint(engine.url)) as client:
        return await asyncio.gather(*(client.send(api, json.dumps(body).encode()) for body in bodies))


@pytest.mark.parametrize("behaviour", ["copies-foreign-id", "stops-at-random", "stops-in-thinking"])
async def test_the_log_joins_the_replies_and_agrees_with_the_diagnosis(lab, behaviour):
    engine = lab(script=LabScript(behaviour=behaviour, rate=0.5, step_ms=1))
    exchanges = await send(engine, "chat", *[CHAT] * 16)
    log = {generation.response_id: generation for generation in engine.lab.generations()}
    async with Client(Endpoint(engine.url)) as client:
        judged = [await Examiner(client).examine(exchange) for exchange in exchanges]
    for one in judged:
        generation = log[one.attempt.reply.id]
        assert one.attempt.generated == generation.text + "<|im_end|>"
        assert one.verdict.cause == (generation.fault or "none")
    assert len({one.verdict.cause for one in judged}) == 2


async def test_setting_a_script_again_repeats_its_draws(lab):
    rounds = []
    for _ in range(2):
        engine = lab(script=LabScript(rate=0.5, step_ms=0))
        await send(engine, "chat", *[CHAT] * 8)
        rounds.append([generation.text for generation in engine.lab.generations()[-8:]])
    assert rounds[0] == rounds[1]


async def test_logprobs_give_the_scripts_chance_of_ending_after_the_thinking(lab):
    engine = lab(script=LabScript(behaviour="stops-at-random", rate=0.3))
    (chat,) = await send(engine, "chat", {**CHAT, "max_tokens": 1})
    async with Client(Endpoint(engine.url)) as client:
        thought = json_object(await client.fetch("/tokenize", {"prompt": "Hm.</think>"}))["tokens"]
    prompt = assemble(chat).prompt_token_ids + thought
    (exchange,) = await send(engine, "completions", {"prompt": prompt, "max_tokens": 1, "logprobs": 2})
    (top,) = json_object(exchange)["choices"][0]["logprobs"]["top_logprobs"]
    chances = {token: round(math.exp(logprob), 4) for token, logprob in top.items()}
    assert chances == {"<|tool_calls_section_begin|>": 0.7, "<|im_end|>": 0.3}
    assert engine.lab.generations()[-1].response_id == assemble(exchange).id


async def test_vllm_applies_token_limits_and_stop_strings(lab):
    engine = lab(script=LabScript(behaviour="literal", literal=("one two three</think>four",), tokens_per_step=2))
    cut, stopped = map(assemble, await send(engine, "chat", {**CHAT, "max_tokens": 1}, {**CHAT, "stop": " three"}))
    assert (cut.reasoning, cut.finish_reason) == ("one", "length")
    assert (stopped.reasoning, stopped.stop_reason) == ("one two", " three")


async def test_dictated_groupings_are_exact_at_64_streams(lab):
    dictation = {"lab_output": "Hm.</think>" + " word" * 20, "lab_sizes": [1, 4, 1]}
    replies = list(map(assemble, await send(lab(), "chat", *[{**CHAT, "vllm_xargs": dictation}] * 64)))
    assert {tuple(reply.delta_sizes) for reply in replies} == {(1, 4, *[1] * (len(replies[0].token_ids) - 5))}


async def test_in_lockstep_no_deltas_merge_even_without_a_pause(lab):
    exchanges = await send(lab(script=LabScript(lockstep=True, step_ms=0)), "chat", *[CHAT] * 32)
    assert {size for exchange in exchanges for size in assemble(exchange).delta_sizes} == {1}


@pytest.mark.parametrize("dictation", [{"lab_output": [10**9]}, {"lab_output": "a", "lab_sizes": [0]}])
async def test_a_wrong_dictation_is_answered_and_the_engine_lives(lab, dictation):
    (exchange,) = await send(lab(), "chat", {**CHAT, "vllm_xargs": dictation})
    assert "The lab's model failed" in assemble(exchange).text


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["kimi-k3", "qwen3"])
async def test_other_dialects_call_tools(lab, dialect):
    (exchange,) = await send(lab(dialect=dialect), "chat", CHAT)
    assert [(call.name, json.loads(call.arguments)) for call in assemble(exchange).calls] == [
        ("Read", {"path": "README.md"})
    ]


async def test_a_dictation_travels_in_the_prompt_where_an_api_has_no_field_for_it(lab):
    word = Dictation("Hm.</think>As told.").as_word()
    (exchange,) = await send(lab(), "chat", {"messages": [{"role": "user", "content": f"Say {word} now."}]})
    assert (assemble(exchange).reasoning, assemble(exchange).text) == ("Hm.", "As told.")


async def test_the_model_obeys_a_forced_call_and_a_prompt_that_closed_its_thinking(lab):
    engine = lab(script=LabScript(behaviour="well-formed", step_ms=0))
    asked = [{"tool_choice": "required"}, {"chat_template_kwargs": {"enable_thinking": False}}]
    forced, unthinking = map(assemble, await send(engine, "chat", *(CHAT | more for more in asked)))
    assert [call.name for call in (*forced.calls, *unthinking.calls)] == ["Read", "Read"]
    assert forced.reasoning and not unthinking.reasoning
