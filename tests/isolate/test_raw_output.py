"""The replays that go past the parsers, and the chance of an end after the thinking."""

import json
import math
import random

import pytest

from swarm import judge_recording
from swarm.record import open_run
from tests.support import replays
from tests.support.command import swarm_json
from tests.support.replays import agent_request
from tests.support.server import MODEL, Answer, chat_events, event, json_answer

KIMI_END = 163586
END = "§"


def isolated(server, tmp_path, prompt, complete, *options):
    """The chat route always stops after thinking, and gives no tokens but those of the prompt."""
    chat = Answer([event({"choices": [], "prompt_token_ids": list(map(ord, prompt))}), *chat_events("Hm.")])
    server.respond = lambda body: json_answer({"choices": [complete(body)]}) if "prompt" in body else chat
    server.routes["/tokenize"] = lambda body: json_answer({"tokens": list(map(ord, body["prompt"]))})
    (tmp_path / "in.json").write_bytes(agent_request().data)
    limits = "--load", 0, "--shrink-budget", 0, "--budget", 60
    return swarm_json("isolate", "in.json", "--endpoint", server.url, "--out", "out", *limits, *options, cwd=tmp_path)


def test_the_models_own_end_token_is_no_stop_string_and_its_replays_are_recorded(server, tmp_path):
    ending = {"text": "Hm.</think>", "finish_reason": "stop", "stop_reason": KIMI_END}
    result = isolated(server, tmp_path, "<think>", lambda body: ending)
    assert result["cause"] == "eos_after_think"
    row = next(row for row in result["variants"] if row["name"] == "completions")
    recorded = [
        j.verdict for j in judge_recording(open_run(tmp_path / "out" / "replays")) if j.attempt.agent == "completions"
    ]
    assert [(verdict.symptom, verdict.cause) for verdict in recorded] == [("think_only", "eos_after_think")] * row[
        "replies"
    ]
    assert recorded


def test_the_end_chance_follows_a_template_that_opens_no_thinking_and_pads_its_close(server, tmp_path):
    prompt = "<|im_start|>assistant\n"
    chances = {
        f"{prompt}<think>\nHm.\n</think>": {"\n\n": 0.9, "<|im_end|>": 0.1},
        f"{prompt}<think>\nHm.\n</think>\n\n": {"<tool_call>": 0.8, "<|im_end|>": 0.2},
    }

    def complete(body):
        top = {token: math.log(chance) for token, chance in chances.get("".join(map(chr, body["prompt"])), {}).items()}
        return {"text": "<think>\nHm.\n</think>\n\n", "finish_reason": "stop", "logprobs": {"top_logprobs": [top]}}

    result = isolated(server, tmp_path, prompt, complete, "--dialect", "qwen3")
    rows = {row["name"]: row for row in result["variants"]}
    assert rows["baseline"]["end_chance"] == {"chance": pytest.approx(0.1 + 0.9 * 0.2), "at_most": False}
    assert "Kimi K2" in rows["ids-restored"]["reason"]
    assert "functions.Read:0" not in json.dumps(server.bodies)


@pytest.mark.parametrize("is_true", [True, False])
async def test_logprobs_choose_the_variant_to_sample_and_only_sampling_names_it(server, tmp_path, is_true):
    """The logprobs always point at the reasoning. Whether the replies follow them is what differs."""
    output, rng, told = "Hm.</think>", random.Random(0), []

    def respond(body):
        prompt = "".join(map(chr, body["prompt"])) if "prompt" in body else json.dumps(body["messages"])
        has_reasoning = "Next." in prompt
        if "logprobs" in body:
            assert prompt.endswith(output)
            top = {"Done": -0.4, "<|im_end|>": math.log(0.3 if has_reasoning else 1e-6)}
            return json_answer({"choices": [{"logprobs": {"top_logprobs": [top]}}]})
        stops = rng.random() < 0.3 and (has_reasoning or not is_true)
        if "prompt" in body:
            return json_answer({"choices": [{"text": output + ("" if stops else "Done."), "finish_reason": "stop"}]})
        events = chat_events("Hm.", raw=output + END) if stops else chat_events("Hm.", "Done.")
        return Answer([event({"model": MODEL, "choices": [], "prompt_token_ids": list(map(ord, prompt))}), *events])

    server.respond = respond
    server.routes["/detokenize"] = lambda body: json_answer(
        {"prompt": "".join(map(chr, body["tokens"])).replace(END, "<|im_end|>")}
    )
    result = await replays.isolated(server.url, tmp_path, cure_budget=0, tell=told.append)
    assert next(line for line in told if "Testing" in line) == "Testing reasoning-removed on fresh replays."
    assert result.conclusion.cure == ("reasoning-removed" if is_true else None)
    assert not is_true or result.requests.until_verdict < 80
