"""Time and memory of `swarm report` on a run, and on one ten times as long.

python benchmarks/report_scaling.py [--attempts 10000] [--json]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from swarm.record import AgentOutcome, ClientLoad, RunInfo, RunWriter
from swarm.wire import Exchange

AGENTS_AT_ONCE, STEPS = 12, 8
FAILURE_RATE = 0.15
SYSTEM_PROMPT = "Read the code before you change it. " * 1800
THINKING = ["I", " will", " read", " the", " next", " file", " now", "."] * 4
ARGUMENTS = '{"path": "src/a.py"}'
SMALLEST = 100


def streamed_reply(failed: bool) -> bytes:
    deltas: list[dict[str, object]] = [{"reasoning": word} for word in THINKING]
    function = {"name": "Read", "arguments": ARGUMENTS}
    call = {"index": 0, "id": "functions.Read:1", "type": "function", "function": function}
    deltas += [] if failed else [{"tool_calls": [call]}]
    choices = [{"index": 0, "delta": delta, "token_ids": [7]} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop" if failed else "tool_calls"})
    events = [json.dumps({"model": "swarm-lab/kimi-k2", "choices": [choice]}) for choice in choices]
    return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode()


def generated(failed: bool) -> str:
    call_id = "functions_Read_1" if failed else "functions.Read:1"
    call = f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>"
    return f"{''.join(THINKING)}</think><|tool_calls_section_begin|>{call}<|tool_calls_section_end|><|im_end|>"


def write_run(folder: Path, attempts: int) -> None:
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "tool", "tool_call_id": "functions_Read_0"}]
    request = json.dumps({"messages": messages}).encode()
    replies, chance = {failed: streamed_reply(failed) for failed in (False, True)}, random.Random(0)
    with RunWriter(folder, RunInfo(model="swarm-lab/kimi-k2")) as writer:
        for number in range(attempts):
            moment, slot = divmod(number, AGENTS_AT_ONCE)
            wave, step = divmod(moment, STEPS)
            agent, failed = f"agent-{wave * AGENTS_AT_ONCE + slot}", chance.random() < FAILURE_RATE
            started = 1.7e9 + moment + slot / AGENTS_AT_ONCE
            exchange = Exchange(
                api="chat", request=request, response=replies[failed], status=200, started=started, ended=started + 0.9
            )
            writer.add_attempt(exchange, agent=agent, step=step, retry=0, generated=generated(failed))
            if step == STEPS - 1:
                writer.add_outcome(AgentOutcome(agent=agent, completed=True))
        writer.finish(ClientLoad(peak_requests=AGENTS_AT_ONCE))


def measure(attempts: int) -> dict[str, float]:
    """The whole command, in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        write_run(Path(scratch), attempts)
        started = time.perf_counter()
        command = [sys.executable, "-m", "swarm", "report", scratch]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise click.ClickException("`swarm report` failed.")
        findings = json.loads((Path(scratch) / "findings.json").read_text(encoding="utf-8"))
    return {
        "attempts": sum(diagnosis["attempts"] for diagnosis in findings["arms"][0]["diagnoses"]),
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }


@click.command(help=__doc__)
@click.option("--attempts", type=click.IntRange(min=10 * SMALLEST), default=10_000, show_default=True)
@click.option("--json", "as_json", is_flag=True)
def main(attempts: int, as_json: bool) -> None:
    # The smallest run shows the fixed cost of starting and plotting, which would otherwise flatter the ratio.
    fixed, short, long = sizes = [measure(size) for size in (SMALLEST, attempts, 10 * attempts)]
    ratios = {name: long[name] / short[name] for name in ("seconds", "cpu_seconds", "peak_mb")}
    base = fixed["cpu_seconds"]
    ratios["cpu_seconds_less_fixed_cost"] = (long["cpu_seconds"] - base) / (short["cpu_seconds"] - base)
    if as_json:
        click.echo(json.dumps({"sizes": sizes, "ratios": ratios}, indent=2))
        return
    for size in sizes:
        click.echo("{attempts:>9,} attempts {seconds:6.1f} s {cpu_seconds:6.1f} CPU s {peak_mb:5.0f} MB".format(**size))
    for name, ratio in ratios.items():
        click.echo(f"ten times the attempts: {ratio:.2f} times the {name.replace('_', ' ')}")


if __name__ == "__main__":
    main()
