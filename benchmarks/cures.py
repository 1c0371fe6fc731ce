"""Which bad replies an agent survives behind each proxy, which good ones are harmed, and what that costs.

    FORGE_PYTHON=PATH python -m benchmarks.cures

The client is the openai SDK on Chat Completions, streamed and unary. The server is a mock that gives the case's reply
first, and a sound call to any further request. FORGE_PYTHON is a Python 3.12 with forge-guardrails 0.10.0.
"""

import asyncio
import os
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.proxy.proxies import is_listening
from benchmarks.speed import peers
from swarm.process import supervised
from tests.support.bad_replies import ARGUMENTS, BAD, HEALTHY, READ, SOUND, Case
from tests.support.model_turns import MODEL, Got, ask, play, request_for
from tests.support.server import ScriptedServer, json_answer

ARMS = ("no proxy", "a plain retry", "toolrails", "forge-guardrails", "swarm proxy")
RETRIES = 3


@contextmanager
def in_front(arm: str, upstream: str) -> Iterator[str]:
    """Each proxy is started as its README says, with no other setting."""
    if arm == "toolrails":
        command = [str(peers.executable("toolrails")), "--ollama", upstream]
    elif arm == "forge-guardrails":
        command = [os.environ["FORGE_PYTHON"], "-m", "forge.proxy", "--backend", "vllm", "--backend-url", upstream]
    elif arm == "swarm proxy":
        command = [sys.executable, "-m", "swarm", "proxy", "--upstream", upstream]
    else:
        yield f"{upstream}/v1"
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as scratch,
        supervised([*command, "--port", str(port)], os.environ, log := Path(scratch, "log")) as proxy,
    ):
        while not is_listening(port):
            if proxy.poll() is not None:
                raise SystemExit(f"{arm} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"


async def outcome(server: ScriptedServer, url: str, case: Case, stream: bool, retries: int) -> tuple[Got | None, int]:
    """What the client got, and how many replies the server generated."""
    played, got = play(server, "chat", case.turn, SOUND, pause=0.001), None
    # toolrails has Ollama write a call's arguments again, on Ollama's own route.
    again = json_answer({"message": {"role": "assistant", "content": READ[1]}, "done": True})
    server.routes["/api/chat"] = lambda body: played.bodies.append(body) or again
    for _ in range(1 + retries):
        try:
            got = await ask(url, "chat", stream, request_for("chat", **case.asked))
        except Exception:  # whatever the SDK raises ends an agent
            got = None
        if got and (got.text.strip() or got.calls):
            break
    return got, len(played.bodies)


async def measure(server: ScriptedServer, url: str, retries: int) -> Counter[str]:
    counts = Counter[str]()
    for stream in (True, False):
        for case in BAD.values():
            got, replies = await outcome(server, url, case, stream, retries)
            is_callable = got and got.calls == [(READ[0], ARGUMENTS)] and all(got.call_ids)
            counts["survived"] += 1 if got and is_callable and got.finish == "tool_calls" else 0
            counts["extra for bad"] += replies - 1
        for case in HEALTHY.values():
            direct, _ = await outcome(server, server.url, case, stream, 0)
            got, replies = await outcome(server, url, case, stream, retries)
            counts["harmed"] += 0 if got and direct and (got.text, got.calls) == (direct.text, direct.calls) else 1
            counts["extra for healthy"] += replies - 1
    return counts


def main() -> None:
    server, bad, healthy = ScriptedServer(), 2 * len(BAD), 2 * len(HEALTHY)
    server.routes["/v1/models"] = lambda body: json_answer({"data": [{"id": MODEL, "max_model_len": 32768}]})
    print("| Set-up | Bad replies survived | Good replies harmed | Extra tokens, bad | Extra tokens, good |")
    print("|---|--:|--:|--:|--:|")
    for arm in ARMS:
        with in_front(arm, server.url.removesuffix("/v1")) as url:
            counts = asyncio.run(measure(server, url, RETRIES if arm == "a plain retry" else 0))
        extra = f"{counts['extra for bad'] / bad:.0%} | {counts['extra for healthy'] / healthy:.0%}"
        print(f"| {arm} | {counts['survived']} of {bad} | {counts['harmed']} of {healthy} | {extra} |", flush=True)
    server.stop()


if __name__ == "__main__":
    main()
