"""The proxies that are compared, each as a process of its own. Linux only."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.proxy.load import KEY
from benchmarks.speed import peers
from benchmarks.speed.clients import SWARM
from benchmarks.speed.paced_server import MODEL

SWARM_FLAGS = {
    "swarm": [],
    "swarm, recording": ["--out", "recording", "--keep", "failures", "--max-disk", "20MB"],
}
_START_SECONDS = 180


@dataclass
class Running:
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        """Of the process and all that it started, such as workers."""
        return sum(map(_cpu_ticks, _family(self.pid))) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    def replies_judged_ok(self) -> int:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/swarm/metrics") as page:
            counts = re.findall(rb'swarm_proxy_replies_total\{.*symptom="ok".*\} (\S+)', page.read())
        return round(sum(map(float, counts)))


@contextmanager
def running(name: str, upstream: str) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # LiteLLM would otherwise download its price list.
    environment = os.environ | peers.NO_TELEMETRY | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY}
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("wb") as output:
        command = _command(name, upstream, str(port), Path(scratch))
        process = subprocess.Popen(command, cwd=scratch, env=environment, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{name} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield Running(f"http://127.0.0.1:{port}", process.pid)
        finally:
            process.terminate()
            process.wait()


def _command(name: str, upstream: str, port: str, scratch: Path) -> list[str]:
    if name == "relay":
        return [sys.executable, str(Path(__file__).with_name("relay.py").resolve()), upstream, port]
    if name in SWARM_FLAGS:
        return [SWARM, "proxy", "--upstream", upstream, "--port", port, *SWARM_FLAGS[name]]
    route = {"model": f"hosted_vllm/{MODEL}", "api_base": f"{upstream}/v1"}
    (scratch / "config.yaml").write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": route}]}))
    flags = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    return [str(peers.executable("litellm")), *flags]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from _family(int(child))


def _cpu_ticks(pid: int) -> int:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])
