"""Whether `swarm check` names each fault that is planted in the lab, and keeps quiet on a healthy server.

A check is right if the lines that a case lists fail with its cause, and no line fails with another. Each check has its
own seed. The model is scripted, so this measures the check and no real model. Exits with 1 if a sure case goes wrong.

    python benchmarks/check_accuracy.py [--only TEXT...] [--healthy 20] [--sure 3] [--rare 10]
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from swarm import eventloop
from swarm.check.checker import check_server
from swarm.check.result import ServerCheck
from swarm.engines import DEFAULT_VERSION, Engine, LabEngine, start_engine
from swarm.lab.script import LabScript
from swarm.session import Target
from swarm.wire import Endpoint

IDS = ("sanitised_ids", "foreign_ids")
BEHAVIOURS = {
    "copies-foreign-id": ("bad_call_id", IDS),
    "stops-on-foreign-id": ("eos_after_think", IDS),
    "stops-after-failed-turn": ("eos_after_think", ("failed_turn",)),
    "stops-without-reasoning": ("eos_after_think", ("missing_reasoning",)),
    "stops-at-random": ("eos_after_think", ("answer", "call")),
    "stops-in-thinking": ("eos_in_think", ("answer", "call")),
}
K3_ENDING = "Easy.<|close|>think<|sep|><|open|>response<|sep|>It is 42.<|close|>message<|sep|>"


@dataclass(frozen=True)
class Case:
    name: str
    kind: Literal["healthy", "sure", "rare"]
    """A rare fault need not show in one check. Any line that fails with its cause has found it."""
    engine: LabEngine
    script: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, str] = field(default_factory=dict)
    also: tuple[str, ...] = ()
    """The causes of real faults that come and go beside the planted one."""


def cases() -> list[Case]:
    default, old, k3 = LabEngine(), LabEngine(version="0.19.1"), LabEngine(dialect="kimi-k3")
    no_tools = LabEngine(flags=("--no-enable-auto-tool-choice", "--tool-call-parser=", "--reasoning-parser="))
    wrong_tools = LabEngine(flags=("--tool-call-parser=hermes",))
    planted = [
        Case(f"{name} at {rate}", kind, default, {"behaviour": name, "rate": rate}, dict.fromkeys(lines, cause))
        for kind, rate in (("sure", 1), ("rare", LabScript().rate))
        for name, (cause, lines) in BEHAVIOURS.items()
    ]
    long_and_dropped = {"long_arguments": "parser_dropped", "reasoning_content": "reasoning_dropped"}
    merged = dict.fromkeys(("call", "streamed_against_unary", "burst"), "parser_dropped")
    terminator = {"behaviour": "literal", "literal": (K3_ENDING,)}
    return [
        Case("K2, healthy", "healthy", default),
        *planted,
        Case("0.19.1, one token a delta", "sure", old, {"lockstep": True}, long_and_dropped),
        Case(
            "0.19.1, 32 tokens a step", "sure", old, {"tokens_per_step": 32}, long_and_dropped | merged, ("transport",)
        ),
        Case("K3, healthy", "sure", k3),
        Case("K3, leaked terminator", "sure", k3, terminator, {"call": "parser_leak"}),
        Case("Qwen3, healthy", "sure", LabEngine(dialect="qwen3")),
        Case("0.35.0, healthy", "sure", LabEngine(version="0.35.0")),
        Case("no parsers", "sure", no_tools, lines={"answer": "parser_leak", "call": "tools_refused"}),
        Case("wrong tool parser", "sure", wrong_tools, lines={"call": "call_in_text"}),
    ]


def check(engine: Engine, case: Case, seed: int) -> ServerCheck:
    assert engine.lab
    engine.lab.set_script(LabScript(**{"behaviour": "well-formed", "step_ms": 0, "seed": seed} | case.script))
    with tempfile.TemporaryDirectory() as out:
        return eventloop.run(check_server(Target(Endpoint(engine.url, None)), Path(out)))


def report(case: Case, results: list[ServerCheck]) -> bool:
    """Print the case's row, and every failure that was not planted. Gives whether all is as it should be."""
    found = [{line.name: line.cause for line in result.failures} for result in results]
    # A route without raw tokens may leave a cause unproven.
    causes = {*case.lines.values(), *case.also, "unknown"} if case.lines else set()
    wrong = [line for result in results for line in result.failures if line.cause not in causes]
    if case.kind == "rare":
        right = sum(not set(case.lines.values()).isdisjoint(each.values()) for each in found)
    else:
        right = sum(case.lines.items() <= each.items() and set(each.values()) <= causes for each in found)
    most = max(result.requests for result in results)
    print(f"{case.name:32} {right:2} of {len(results):2} right, {len(wrong)} wrong lines, {most} requests", flush=True)
    for text in dict.fromkeys(f"    {line.name}: {line.cause}: {line.detail}. {line.evidence[:200]}" for line in wrong):
        print(text, flush=True)
    if case.kind != "rare" and right < len(results):
        print(f"    failed lines: {found}", flush=True)
    return not wrong and (case.kind == "rare" or right == len(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="run the cases whose name holds one of these texts")
    for kind, checks in {"healthy": 20, "sure": 3, "rare": 10}.items():
        parser.add_argument(f"--{kind}", type=int, default=checks, help=f"checks of each {kind} case")
    options = vars(parser.parse_args())
    chosen = [case for case in cases() if options[case.kind] and any(text in case.name for text in options["only"])]
    print(f"vLLM {DEFAULT_VERSION} and Kimi K2's format, unless a case names another")
    verdicts = []
    for spec, group in groupby(chosen, key=lambda case: case.engine):
        with start_engine(spec) as engine:
            for case in group:
                verdicts.append(report(case, [check(engine, case, seed) for seed in range(options[case.kind])]))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
