"""How often `swarm isolate` names a cause that was planted in the lab, on real vLLM, and how far it shrinks.

python benchmarks/isolate_accuracy.py [--trials 20] [--rate 0.3 --rate 0.1] [--plant NAME] [--shrink] [--raw FILE]
"""

import json
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from pathlib import Path
from statistics import median
from typing import Any, TextIO

import click
import msgspec

from replay_formats import (
    Api,
    AssistantTurn,
    Message,
    ReplayFormat,
    RequestOptions,
    SystemMessage,
    ToolCall,
    ToolResult,
    UserMessage,
    build_body,
)
from swarm import eventloop
from swarm.diagnose import Party
from swarm.engines import Engine, LabEngine, start_engine
from swarm.isolate.isolation import IsolateSettings, Job, isolate
from swarm.isolate.request import RawRequest
from swarm.isolate.result import NOT_REPRODUCED, Isolation
from swarm.isolate.sources import Source
from swarm.lab.script import LabScript
from swarm.record import SCRIPTED_NOTICE
from swarm.session import Target
from swarm.wire import Endpoint

TARGET_REQUESTS = 200
LONG_HISTORY, SHORT_HISTORY = 40, 8
_TOOLS = ("Read", "Grep", "Write", "Edit")
_WHOLE_REPLY = 256
"""Tokens in a step. One delta for the whole reply keeps a trial cheap, and is what 0.19.1 cannot parse."""
_LITERALS = 3000
_CALL = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:9<|tool_call_argument_begin|>"
    '{"path": "a"}<|tool_call_end|><|tool_calls_section_end|>'
)


def _behaviour(name: str) -> Callable[[float, int], LabScript]:
    return lambda rate, seed: LabScript(behaviour=name, rate=rate, seed=seed, step_ms=0, tokens_per_step=_WHOLE_REPLY)


def _sometimes(output: str) -> Callable[[float, int], LabScript]:
    def script(rate: float, seed: int) -> LabScript:
        rng = random.Random(seed)
        outputs = tuple(output if rng.random() < rate else "Fine.</think>Done." for _ in range(_LITERALS))
        return LabScript(behaviour="literal", literal=outputs, step_ms=0, tokens_per_step=_WHOLE_REPLY)

    return script


@dataclass(frozen=True)
class Plant:
    """A cause, and the answer that is right for it. Unless said, its request holds every innocent suspect too."""

    script: Callable[[float, int], LabScript]
    verdict: str
    cure: str | None
    version: str = "0.28.0"
    api: Api = "chat"
    replay: ReplayFormat = field(default_factory=lambda: ReplayFormat(ids="sanitised"))
    stream: bool = True
    token_ids: bool = True


PLANTS = {
    "copied-id": Plant(_behaviour("copies-foreign-id"), Party.CLIENT, "ids-restored"),
    "copied-id-responses": Plant(_behaviour("copies-foreign-id"), Party.CLIENT, "ids-restored", api="responses"),
    "copied-id-no-tokens": Plant(_behaviour("copies-foreign-id"), Party.CLIENT, "ids-restored", token_ids=False),
    "stop-on-foreign-id": Plant(_behaviour("stops-on-foreign-id"), Party.CLIENT, "ids-restored"),
    "stop-after-failed-turn": Plant(_behaviour("stops-after-failed-turn"), Party.CLIENT, "failed-thinking-removed"),
    # Unary, so that the one-delta replies do not plant a second cause.
    "dropped-reasoning": Plant(
        _behaviour("stops-without-reasoning"),
        Party.CLIENT,
        "reasoning-field",
        version="0.19.1",
        replay=ReplayFormat(ids="sanitised", reasoning="reasoning_content"),
        stream=False,
    ),
    "stop-string": Plant(_sometimes(f"I will read. Observation: none.</think>{_CALL}"), Party.SERVING, "stops-removed"),
    "merged-deltas": Plant(_sometimes(f"I will read.</think>{_CALL}"), Party.SERVING, "unary", version="0.19.1"),
    "random-stop": Plant(_behaviour("stops-at-random"), Party.MODEL, None),
}


def plant_seeds(name: str, trials: int) -> range:
    """Plants that share a request would share their luck too, if they shared their seeds."""
    first = list(PLANTS).index(name) * 1000
    return range(first, first + trials)


def planted_request(plant: Plant, messages: int, seed: int) -> RawRequest:
    """A history with reasoning, rewritten ids, a stop string, and one failed turn at a seeded place."""
    steps = (messages - 4) // 2
    history: list[Message] = [SystemMessage("You are a coding agent."), UserMessage("Review the project.")]
    failed_at = random.Random(seed).randrange(steps)
    for step in range(steps):
        call = ToolCall(f"functions.Read:{step}", "Read", f'{{"path": "{step}.py"}}')
        history += [AssistantTurn(reasoning="I will go on.", failed=True), UserMessage("Go on.")] * (step == failed_at)
        history += [AssistantTurn(reasoning="Next file.", calls=(call,)), ToolResult(call.id, "pass")]
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in _TOOLS]
    options = RequestOptions(model=None, tools=tools, stream=plant.stream, extra={"stop": ["Observation:"]})
    return RawRequest(plant.api, build_body(history, plant.replay, options, plant.api))


def run_trial(engine: Engine, plant: Plant, rate: float, seed: int, *, shrink: bool) -> Isolation:
    """One isolation with the default budgets. It sees only the request and the server."""
    assert engine.lab is not None
    engine.lab.set_script(plant.script(rate, seed))
    settings = IsolateSettings(seed=seed, token_ids=plant.token_ids)
    with tempfile.TemporaryDirectory() as out:
        job = Job(
            source=Source([planted_request(plant, LONG_HISTORY if shrink else SHORT_HISTORY, seed)]),
            target=Target(Endpoint(engine.url, None), engine.model, engine.check),
            out=Path(out),
            settings=settings if shrink else msgspec.structs.replace(settings, shrink_budget=0),
        )
        return eventloop.run(isolate(job))[0]


def score(plant: Plant, results: Sequence[Isolation]) -> dict[str, Any]:
    """A cause counts as named only with the right party and the right variant. Any other accusation is wrong."""
    right = [r for r in results if (r.conclusion.verdict, r.conclusion.cure) == (plant.verdict, plant.cure)]
    blameless = (Party.NOT_ISOLATED, NOT_REPRODUCED)
    party_only = [r for r in results if r.conclusion.verdict == plant.verdict and plant.cure and not r.conclusion.cure]
    sizes = [r.shrunk.after.messages if r.shrunk else LONG_HISTORY for r in results if r.requests.shrinking]
    return {
        "trials": len(results),
        "named": len(right),
        "named in 200": sum(r.requests.until_verdict <= TARGET_REQUESTS for r in right),
        "party only": len(party_only),
        "wrong": sum(r.conclusion.verdict not in blameless for r in results) - len(right) - len(party_only),
        "median requests": median(r.requests.until_verdict for r in results),
        "median with the table": median(r.requests.replays + r.requests.probes for r in results),
        "median background": median(r.requests.background for r in results),
        "shrunk to 6": sum(size <= 6 for size in sizes) if sizes else None,
        "median messages": median(sizes) if sizes else None,
        "median to shrink": median(r.requests.shrinking for r in results) if sizes else None,
    }


@click.command(help=__doc__)
@click.option("--trials", type=click.IntRange(1), default=20, show_default=True)
@click.option("--rate", "rates", type=click.FloatRange(0, 1), multiple=True, default=(0.3, 0.1), show_default=True)
@click.option("--plant", "names", type=click.Choice(list(PLANTS)), multiple=True, help="Default: all.")
@click.option("--shrink", is_flag=True, help=f"Start from {LONG_HISTORY} messages, and shrink them.")
@click.option("--raw", type=click.File("w"), help="Write each trial's result here, one JSON object a line.")
def main(trials: int, rates: Sequence[float], names: Sequence[str], shrink: bool, raw: TextIO | None) -> None:
    click.echo(SCRIPTED_NOTICE, err=True)
    by_version = sorted(names or PLANTS, key=lambda name: PLANTS[name].version, reverse=True)
    for version, group in groupby(by_version, key=lambda name: PLANTS[name].version):
        with start_engine(LabEngine(version=version)) as engine:
            for name, rate in product(group, rates):
                results = []
                for seed in plant_seeds(name, trials):
                    results.append(run_trial(engine, PLANTS[name], rate, seed, shrink=shrink))
                    if raw:
                        line = {"plant": name, "rate": rate, "seed": seed} | results[-1].as_json()
                        print(json.dumps(msgspec.to_builtins(line)), file=raw, flush=True)
                click.echo(json.dumps({"plant": name, "rate": rate} | score(PLANTS[name], results)))


if __name__ == "__main__":
    main()
