"""Write real run folders and experiments from made-up replies, with no server."""

import json
import random
from dataclasses import dataclass
from itertools import product

from analysis.design import Arm, Check, Design
from analysis.experiment_folder import FinishedRun, Load, Manifest, write_experiment
from swarm.record import AgentOutcome, Attempt, ClientLoad, RunInfo, RunWriter
from swarm.wire import Exchange, assemble
from swarm.wire.exchange import CLIENT_LEFT

MODEL = "swarm-lab/kimi-k2"
BASELINE = {
    "ids": "sanitised",
    "reasoning": "echo",
    "thinking_keep": "all",
    "failed_thinking": "kept",
    "nudge": "false",
    "concurrency": "12",
    "stream": "true",
    "engine": "0.19.1",
    "token_ids": "true",
    "fix": "none",
}
CHANGES = [
    ("ids", "received"),
    ("reasoning", "none"),
    ("thinking_keep", "off"),
    ("nudge", "true"),
    ("concurrency", "1"),
    ("stream", "false"),
    ("engine", "0.28.0"),
]
ARGUMENTS = '{"path": "a.py"}'


@dataclass(frozen=True)
class Turn:
    """What a made-up model is asked."""

    levels: dict
    step: int

    @property
    def foreign_ids(self):
        return self.step > 0 and self.levels["ids"] == "sanitised" and self.levels["fix"] == "none"


def copies_ids(turn, chance):
    return "bad_id" if turn.foreign_ids and chance.random() < 0.2 else "ok"


def stops_on_foreign_ids(turn, chance):
    return "stop" if turn.foreign_ids and chance.random() < 0.2 else "ok"


def stops_at_random(turn, chance):
    return "stop" if chance.random() < 0.15 else "ok"


def merged_deltas(turn, chance):
    if turn.levels["engine"] == "0.19.1" and turn.levels["stream"] == "true" and chance.random() < 0.25:
        return chance.choice(["dropped", "damaged", "one_of_two"])
    return "ok"


def healthy(turn, chance):
    return "ok"


def one_at_a_time(changes=CHANGES, **settings):
    arms = [_arm("baseline", {})] + [_arm(f"{factor}={level}", {factor: level}) for factor, level in changes]
    return Design(arms=arms, **settings)


def factorial(changes, **settings):
    choices = [[(factor, BASELINE[factor]), (factor, level)] for factor, level in changes]
    arms = [_arm(", ".join(map("=".join, cell)), dict(cell)) for cell in product(*choices)]
    return Design(arms=arms, kind="factorial", **settings)


def write_planted(path, model, design=None, *, seed=0, blocks=None, **run_settings):
    """An experiment whose replies come from `model`. `blocks` leaves it unfinished."""
    design, chance = design or one_at_a_time(), random.Random(seed)
    with write_experiment(path, Manifest(name="planted", design=design, command="swarm experiment p.toml")) as writer:
        for arm in design.arms:
            prompt = str([arm.levels[name] for name in ("ids", "reasoning", "failed_thinking", "nudge", "fix")])
            writer.record(Check(arm=arm.name, request_digest=prompt + arm.levels["stream"], prompt_digest=prompt))
        for block, arm in product(range(blocks or design.blocks), design.arms):
            if (block, arm.name) not in writer.runs:
                folder = writer.new_run_folder(block, arm.name)
                write_run(path / folder, model, arm.levels, seed=chance.random(), **run_settings)
                running = arm.concurrency
                load = Load(samples=9, mean_running=running * 0.8, peak_running=running, mean_waiting=0, peak_waiting=0)
                version = arm.levels["engine"]
                writer.record(FinishedRun(block=block, arm=arm.name, folder=folder, engine_version=version, load=load))
    return path


def write_run(path, model, levels=BASELINE, *, seed=0, agents=12, steps=5, thinking="I will read a.py.", name="agent"):
    chance, concurrency = random.Random(seed), int(levels["concurrency"])
    free_at = [1.7e9 + 0.2 * slot for slot in range(concurrency)]
    with RunWriter(path, RunInfo(model=MODEL, server_version=levels["engine"])) as writer:
        for number in range(agents):
            agent, slot, kind = f"{name}-{number}", number % concurrency, "ok"
            for step in range(steps):
                for retry in range(3):
                    turn = Turn(levels, step)
                    kind, started = model(turn, chance), free_at[slot]
                    exchange, generated = _exchange(turn, kind, thinking)
                    exchange.started, exchange.ended = started, started + 0.6 + chance.random()
                    free_at[slot] = exchange.ended + 0.05
                    writer.add_attempt(exchange, agent=agent, step=step, retry=retry, generated=generated)
                    if not (failed := kind in ("bad_id", "stop", "dropped", "http_error")):
                        break
                if failed:
                    break
            writer.add_outcome(AgentOutcome(agent=agent, completed=not failed))
        writer.finish(ClientLoad(peak_requests=min(agents, concurrency), mean_requests=0.8 * concurrency))
    return path


def write_proxied(path, traffic, settings=None, endpoint="http://localhost:9000/v1"):
    """A proxy's folder. `traffic` has each request's start in seconds, its kind, and its `Delivery` or None."""
    info = RunInfo(kind="proxy", model=MODEL, endpoint=endpoint, settings={"proxy": settings} if settings else {})
    with RunWriter(path, info) as writer:
        for number, (started, kind, delivery) in enumerate(traffic):
            tries = [(kind, {"delivery": delivery})]
            for _ in range(delivery.tries if delivery else 0):
                tries.append(("ok" if delivery.symptom == "ok" else kind, {"asked_by": "recover"}))
            for turn, (its_kind, marks) in enumerate(tries):
                exchange, generated = _exchange(Turn(BASELINE | {"ids": "received"}, 1), its_kind, "I will read a.py.")
                exchange.started, exchange.ended = 1.7e9 + started + turn, 1.7e9 + started + turn + 1
                place = {"agent": f"agent-{number % 6}", "step": number // 6}
                writer.add(Attempt(reply=assemble(exchange), generated=generated, **place, **marks), exchange)
        writer.finish(ClientLoad())
    return path


def _arm(name, changes):
    levels = BASELINE | changes
    concurrency = int(levels["concurrency"])
    return Arm(name=name, levels=levels, engine=levels["engine"], scripted=True, model=MODEL, concurrency=concurrency)


def _exchange(turn, kind, thinking):
    call_id = "functions_Read_0" if turn.foreign_ids else "functions.Read:0"
    history = [{"role": "tool", "tool_call_id": call_id, "content": "pass"}] * bool(turn.step)
    request = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Go."}, *history]}).encode()
    if kind == "http_error":
        return Exchange(api="chat", request=request, response=b"down", status=503), None
    if kind == "hang_up":
        return Exchange(api="chat", request=request, response=b"", status=200, fault=CLIENT_LEFT), None
    written = {"bad_id": ["functions_Read_1"], "stop": [], "one_of_two": ["functions.Read:1", "functions.Grep:2"]}
    calls = "".join(
        f"<|tool_call_begin|>{name}<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>"
        for name in written.get(kind, ["functions.Read:1"])
    )
    section = f"<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>" if calls else ""
    arrived = {"ok": [ARGUMENTS], "one_of_two": [ARGUMENTS], "damaged": [ARGUMENTS[4:]]}.get(kind, [])
    call = {"id": "functions.Read:1", "type": "function"}
    tool_calls = [call | {"function": {"name": "Read", "arguments": text}} for text in arrived]
    message = {"role": "assistant", "reasoning": thinking, "content": None, "tool_calls": tool_calls}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if arrived else "stop"}
    body = {"object": "chat.completion", "model": MODEL, "system_fingerprint": "vllm", "choices": [choice]}
    response = json.dumps(body | {"usage": {"completion_tokens": 20}}).encode()
    generated = f"{thinking}</think>{section}<|im_end|>" if turn.levels["token_ids"] == "true" else None
    return Exchange(api="chat", request=request, response=response, status=200), generated
