"""How each client is started, and what its run costs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed import peers
from benchmarks.speed.paced_server import MODEL
from swarm.lab.setup import prepare_lab

SWARM = str(Path(sys.executable).with_name("swarm"))


@dataclass(frozen=True)
class Cost:
    """Of a process and the children that it waited for."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def command(client: str, url: str, streams: int, scratch: Path) -> list[str]:
    """A command that holds `streams` requests open at once, one each, with its least costly output."""
    if client == "floor":
        return [sys.executable, str(Path(__file__).with_name("floor.py")), url, str(streams)]
    if client == "swarm":
        return [SWARM, "run", "--endpoint", url, "--agents", str(streams), "--ramp", "0", "--fail-above", "0"]
    prompts = scratch / "prompts.jsonl"
    prompts.write_text("".join(json.dumps({"text": f"Task {number}"}) + "\n" for number in range(streams)))
    if client == "aiperf":
        # It wants a tokenizer even when the server counts the tokens.
        prepare_lab(scratch / "lab")
        options = (
            f"profile --model {MODEL} --url {url} --endpoint-type chat --streaming --concurrency {streams} "
            f"--request-count {streams} --input-file {prompts.name} --custom-dataset-type single_turn "
            f"--tokenizer {scratch / 'lab/model'} --use-server-token-count "
            "--no-gpu-telemetry --no-server-metrics --ui-type none"
        )
    else:
        options = (
            f"run --backend kind=openai_http,target={url},model={MODEL} --profile kind=concurrent,streams={streams} "
            f"--constraint kind=max_requests,count={streams} --data kind=json_file,path={prompts.name} "
            "--output kind=json --disable-console"
        )
    return [str(peers.executable(client)), *options.split()]


def measure(arguments: list[str], folder: Path | None = None) -> Cost:
    """Run a command to its end."""
    environment = {key: value for key, value in os.environ.items() if key != "OPENAI_API_KEY"} | peers.NO_TELEMETRY
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
