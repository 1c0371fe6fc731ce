"""How the time of reading and judging one agent's record grows with its steps: python benchmarks/import_scaling.py

Every tenth reply of the run folder is a think-only stop. The clients' records are test fixtures, repeated.
"""

import json
import random
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from swarm.diagnose import summarise
from swarm.importers.detect import open_recordings
from swarm.record import RunInfo, RunWriter
from swarm.wire import Exchange

FIXTURES = Path(__file__).parents[1] / "tests/importers/fixtures"
STEPS = (100, 1_000)


def write_run(path: Path, steps: int) -> None:
    draw = random.Random(0)
    history: list[object] = [{"role": "user", "content": "Go."}]
    with RunWriter(path, RunInfo(model="m")) as writer:
        for step in range(steps):
            call = {"id": f"c{step}", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
            message = {"role": "assistant", "reasoning": "Hm.", "tool_calls": [call] if step % 10 else []}
            reply = {"choices": [{"message": message, "finish_reason": "tool_calls" if step % 10 else "stop"}]}
            request, response = (json.dumps(body).encode() for body in ({"messages": history}, reply))
            exchange = Exchange(api="chat", request=request, response=response, status=200)
            writer.add_attempt(exchange, agent="a", step=step, retry=0, generated=None)
            history += [message, {"role": "tool", "tool_call_id": call["id"], "content": draw.randbytes(2000).hex()}]


def write_log(fixture: str, path: Path, steps: int) -> None:
    text = (FIXTURES / fixture).read_text()
    # Claude Code's rows count once for each id.
    path.write_text("".join(text.replace('"uuid":"', f'"uuid":"{copy}') for copy in range(steps // 4)))


def write_trajectory(path: Path, steps: int) -> None:
    trajectory = json.loads((FIXTURES / "mini-chat.traj.json").read_text())
    path.write_text(json.dumps(trajectory | {"messages": trajectory["messages"] * (steps // 4)}))


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "run folder": write_run,
    "kimi-code": partial(write_log, "kimi-code-2.1.0/agents/agent-0/wire.jsonl"),
    "Claude Code": partial(write_log, "claude-code-2.1.358/work.jsonl"),
    "Codex": partial(write_log, "codex-0.177.3/work.jsonl"),
    "mini-swe-agent": write_trajectory,
}


def read(path: Path) -> tuple[int, float]:
    """The attempts, and the seconds of CPU that they took."""
    start = time.process_time()
    return sum(summarise(recording).attempts for recording in open_recordings(path)), time.process_time() - start


def main() -> None:
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, str(steps)) for steps in STEPS]
            for path, steps in zip(paths, STEPS, strict=True):
                write(path, steps)
            (few, short), (many, long) = (min(read(path) for _ in range(3)) for path in paths)
            tracemalloc.start()
            read(paths[-1])
            held = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
        print(f"{name}: {few} attempts in {short:.3f} s, {many:,} in {long / short:.1f} times that, {held:.0f} MB held")


if __name__ == "__main__":
    main()
