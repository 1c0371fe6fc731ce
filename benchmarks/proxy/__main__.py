"""The proxy's CPU for each request beside a bare relay and LiteLLM's proxy, and its memory over time. Linux only.

python -m benchmarks.proxy [cpu] [latency] [memory] [--repeats 3] [--chunks 200] [--no-peers]
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from itertools import product

import uvloop

from benchmarks.proxy.load import first_token_seconds, send_all
from benchmarks.proxy.proxies import SWARM_FLAGS, Running, running
from benchmarks.speed.paced_server import PacedServer

# Streams -> seconds a step. Both give about 5,000 chunks a second.
PACES = {12: 0.002, 256: 0.05}
REQUESTS = {12: 240, 256: 512}
MEMORY_REQUESTS, MEMORY_READINGS = 100_000, 10


def cpu_milliseconds(server: PacedServer, name: str, streams: int, chunks: int, with_call: bool) -> float:
    with running(name, server.url) as proxy:
        # Connections are opened and lazy imports are done before the count begins.
        server.reset(2, 0.002)
        uvloop.run(send_all(proxy.url, streams, range(-streams, 0)))
        server.reset(chunks, PACES[streams], with_call=with_call)
        before = _settled_cpu(proxy)
        uvloop.run(send_all(proxy.url, streams, range(REQUESTS[streams])))
        spent = _settled_cpu(proxy) - before
        _check_judged(name, proxy, streams + REQUESTS[streams])
    return 1000 * spent / REQUESTS[streams]


def _settled_cpu(proxy: Running) -> float:
    """Work that follows a reply's end counts too."""
    time.sleep(0.5)
    return proxy.cpu_seconds()


def _check_judged(name: str, proxy: Running, requests: int) -> None:
    if name in SWARM_FLAGS and (judged := proxy.replies_judged_ok()) != requests:
        raise SystemExit(f"{name} judged {judged} of {requests} replies ok")


def compare_cpu(server: PacedServer, peers: list[str], repeats: int, chunks: int) -> None:
    print(f"streams  reply  proxy             CPU ms a request (range)  / relay  {'/ litellm' * bool(peers)}")
    for streams, reply in product(PACES, ("text", "call")):
        costs: dict[str, list[float]] = {name: [] for name in ("relay", *SWARM_FLAGS, *peers)}
        for _ in range(repeats):
            for name, found in costs.items():
                found.append(cpu_milliseconds(server, name, streams, chunks, reply == "call"))
        medians = {name: statistics.median(found) for name, found in costs.items()}
        for name, found in costs.items():
            ratios = "".join(f"{medians[name] / medians[other]:9.3f}" for other in ("relay", *peers))
            spread = f"({min(found):.1f} to {max(found):.1f})"
            print(f"{streams:7}  {reply:5}  {name:16}  {medians[name]:6.1f} {spread:17}{ratios}", flush=True)


def compare_first_token(server: PacedServer, rounds: int = 10) -> None:
    """One request at a time, to a server that answers at once. The routes take turns."""
    server.reset(2, 0.0005)
    with ExitStack() as stack:
        urls = {"direct": server.url} | {
            n: stack.enter_context(running(n, server.url)).url for n in ("relay", *SWARM_FLAGS)
        }
        waits: dict[str, list[float]] = {name: [] for name in urls}
        for _, name in product(range(rounds), urls):
            waits[name] += uvloop.run(first_token_seconds(urls[name], 20))
    print("Milliseconds added to the first token (median)")
    for name in list(urls)[1:]:
        print(f"{name:16}  {1000 * (statistics.median(waits[name]) - statistics.median(waits['direct'])):6.1f}")


def show_memory(server: PacedServer) -> None:
    batch = MEMORY_REQUESTS // MEMORY_READINGS
    print(f"Resident MB after each {batch:,} requests, at 64 streams")
    server.reset(4, 0.001)
    for name in SWARM_FLAGS:
        with running(name, server.url) as proxy:
            print(f"{name:16}", end="")
            for start in range(0, MEMORY_REQUESTS, batch):
                uvloop.run(send_all(proxy.url, 64, range(start, start + batch)))
                print(f"{proxy.megabytes():6.0f}", end="", flush=True)
            print()
            _settled_cpu(proxy)
            _check_judged(name, proxy, MEMORY_REQUESTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="cpu, latency, memory, or by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chunks", type=int, default=200, help="in each reply")
    parser.add_argument("--no-peers", action="store_true", help="leave LiteLLM out")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {"cpu", "latency", "memory"}:
        parser.error(f"there is no part {unknown.pop()!r}")
    server, parts = PacedServer(), arguments.parts or ["cpu", "latency", "memory"]
    if "cpu" in parts:
        compare_cpu(server, [] if arguments.no_peers else ["litellm"], arguments.repeats, arguments.chunks)
    if "latency" in parts:
        compare_first_token(server)
    if "memory" in parts:
        show_memory(server)


if __name__ == "__main__":
    main()
