"""What a small real model does in the lab. It is not Kimi, and none of this carries over to another model."""

import asyncio
import json
from collections.abc import Iterator
from math import exp
from pathlib import Path

import pandas as pd

from benchmarks.findings.measure import run_once
from swarm import eventloop
from swarm.diagnose import judge_recording
from swarm.engines import LabEngine, start_engine
from swarm.record import Attempt, open_run
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.documents import Json, encode, parse

MODEL = "HuggingFaceTB/SmolLM3-3B"
# Left alone, it thinks for hundreds of tokens before each call, which two cores cannot afford forty times.
RUNS = {
    "off": (20, 56, {"chat_template_kwargs": {"enable_thinking": False}}),
    "cut at 32 tokens": (9, 128, {"thinking_token_budget": 32}),
}
"""By what is done to the thinking: the agents, the limit on a reply, and the request's extra fields."""
CONTEXTS = 2
THINKING = "<think>\nI have the result. I should call a tool to check it.\n</think>"
_END = "<|im_end|>"


def weights(work: Path, tables: Path) -> None:
    tasks, rows = Path(__file__).with_name("lookups.txt"), []
    for thinking, (agents, limit, fields) in RUNS.items():
        folder = work / f"weights-{thinking.split()[0]}"
        sizes = ("--agents", agents, "--max-tokens", limit, "--max-steps", 2, "--attempts", 1, "--timeout", 3000)
        run_once(folder, "run", "--weights", MODEL, "--tasks", tasks, *sizes, "--extra-body", json.dumps(fields))
        rows += [
            {
                "thinking": thinking,
                "agent": judged.attempt.agent,
                "step": judged.attempt.step,
                "symptom": judged.verdict.symptom,
                "cause": judged.verdict.cause,
                "calls": len(judged.attempt.reply.calls),
                "tokens": judged.attempt.reply.usage.completion_tokens,
            }
            for judged in judge_recording(open_run(folder))
        ]
    pd.DataFrame(rows).to_csv(tables / "weights.csv", index=False)


def end_chance(work: Path, tables: Path) -> None:
    """Put one fixed thought after each form of a history from the `weights` step, with thinking on."""
    with start_engine(LabEngine(weights=MODEL)) as engine:
        chances = eventloop.run(measure_end_chances(engine.url, work / "weights-off"))
    chances.to_csv(tables / "end-chance.csv", index=False, float_format="%.3g")


async def measure_end_chances(url: str, run: Path) -> pd.DataFrame:
    later = sorted((a for a in open_run(run).attempts() if a.step), key=lambda a: a.reply.usage.prompt_tokens or 0)
    rows = []
    async with Client(Endpoint(url), 3000) as client:
        thinking = await _tokens(client, prompt=THINKING)
        for attempt in later[:CONTEXTS]:
            prompts = {
                form: tuple(await _tokens(client, messages=request["messages"], tools=request["tools"]))
                for form, request in _forms(attempt)
            }
            distinct = list(dict.fromkeys(prompts.values()))
            chances = await asyncio.gather(*(_chance_of_end(client, [*prompt, *thinking]) for prompt in distinct))
            for form, prompt in prompts.items():
                index = distinct.index(prompt)
                rows.append({"agent": attempt.agent, "form": form, "same_prompt": not index, "chance": chances[index]})
    return pd.DataFrame(rows)


def _forms(attempt: Attempt) -> Iterator[tuple[str, Json]]:
    """The request as it was sent comes first. It holds one earlier turn of the model's."""
    request = parse(attempt.exchange().request)
    system, task, turn, *results = request["messages"]
    functions = [call["function"] for call in turn["tool_calls"]]
    calls = "".join(
        f'<tool_call>\n{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}\n</tool_call>'
        for call in functions
    )
    foreign = [call | {"id": "functions_Read_0"} for call in turn["tool_calls"]]
    thought = f"<think>\nI will call {functions[0]['name']}.\n</think>\n"
    histories = {
        "as sent": [turn, *results],
        "other call ids": [
            turn | {"tool_calls": foreign},
            *(r | {"tool_call_id": "functions_Read_0"} for r in results),
        ],
        "with a reasoning field": [turn | {"reasoning": "I will look it up."}, *results],
        "the call written into the text": [turn | {"content": calls}, *results],
        "thinking and the call written into the text": [turn | {"content": thought + calls}, *results],
        "thinking alone written into the text": [turn | {"content": thought.rstrip()}, *results],
    }
    for form, history in histories.items():
        yield form, request | {"messages": [system, task, *history]}


async def _chance_of_end(client: Client, prompt: list[int]) -> float:
    """At once, or after one line break."""
    (end,), (line_break,) = await _tokens(client, prompt=_END), await _tokens(client, prompt="\n")
    asked = ((prompt, end), (prompt, line_break), ([*prompt, line_break], end))
    at_once, breaks, after_break = await asyncio.gather(*(_chance(client, *question) for question in asked))
    return at_once + breaks * after_break


async def _chance(client: Client, prompt: list[int], token: int) -> float:
    """A forced token comes with its unforced logprob, which is exact however far it lies below the likeliest."""
    request = {"prompt": prompt, "max_tokens": 1, "allowed_token_ids": [token], "logprobs": 0}
    reply = parse((await client.send("completions", encode(request))).response)
    return exp(reply["choices"][0]["logprobs"]["token_logprobs"][0])


async def _tokens(client: Client, **request: object) -> list[int]:
    answer = await client.fetch("/tokenize", {"add_special_tokens": False, **request})
    return parse(answer.response)["tokens"]
