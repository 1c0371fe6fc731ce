"""swarm's CPU for each chunk, its memory and its start, beside a floor and two load tools. Linux only.

python -m benchmarks.speed [cpu] [memory] [start] [--repeats 3] [--no-peers]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.speed import peers
from benchmarks.speed.clients import SWARM, Cost, command, measure
from benchmarks.speed.paced_server import PacedServer

# Streams -> seconds a step. Both give about 5,000 chunks a second.
PACES = {12: 0.002, 256: 0.05}
FEW_CHUNKS, MANY_CHUNKS = 15_000, 115_000
PLAN = """
blocks = {blocks}
[baseline]
engine = "{url}"
ramp = 0
[factors]
ids = ["sanitised", "received"]
"""


def run_client(server: PacedServer, client: str, streams: int, reply_chunks: int, step_seconds: float) -> Cost:
    server.reset(reply_chunks, step_seconds)
    with tempfile.TemporaryDirectory() as scratch:
        cost = measure(command(client, server.url, streams, Path(scratch)), Path(scratch))
    if server.chunks_sent < streams * reply_chunks:
        raise SystemExit(f"{client} read only {server.chunks_sent} chunks")
    return cost


def cpu_per_million_chunks(server: PacedServer, client: str, streams: int) -> float:
    """The slope between short and long replies, which leaves out the start and the cost of a request."""
    points = []
    for chunks in (FEW_CHUNKS, MANY_CHUNKS):
        cost = run_client(server, client, streams, chunks // streams, PACES[streams])
        points.append((server.chunks_sent, cost.cpu_seconds))
    (few, cheap), (many, dear) = points
    return 1e6 * (dear - cheap) / (many - few)


def compare_cpu(server: PacedServer, others: list[str], repeats: int) -> None:
    print("streams  client    CPU s a million chunks (range)  swarm / client")
    for streams in PACES:
        slopes: dict[str, list[float]] = {client: [] for client in ("swarm", "floor", *others)}
        for _ in range(repeats):
            for client, found in slopes.items():
                found.append(cpu_per_million_chunks(server, client, streams))
        for client, found in slopes.items():
            median, spread = statistics.median(found), f"({min(found):.1f} to {max(found):.1f})"
            ratio = statistics.median(slopes["swarm"]) / median
            print(f"{streams:7}  {client:8}  {median:8.1f} {spread:21}  {ratio:.2f}", flush=True)


def show_memory(server: PacedServer) -> None:
    cost = run_client(server, "swarm", 1024, 500, 0.05)
    print(f"1,024 agents: {server.peak_streams} streams at once, {cost.peak_megabytes:.0f} MB")
    server.reset(50, 0.001)
    # Both are past the sizes that the sign-flip test enumerates, so both pay for its batches of random draws.
    for blocks in (50, 500):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "plan.toml").write_text(PLAN.format(blocks=blocks, url=server.url))
            cost = measure([SWARM, "experiment", "plan.toml", "--out", "out"], Path(scratch))
        print(f"an experiment of {2 * blocks} runs: {cost.peak_megabytes:.0f} MB", flush=True)


def compare_start(others: list[str]) -> None:
    programs = {"swarm": SWARM} | {name: str(peers.executable(name)) for name in others}
    # In turns, so that a busy moment of the host slows all of them.
    rounds = [{name: measure([path, "--help"]).seconds for name, path in programs.items()} for _ in range(15)]
    seconds = {name: statistics.median(one[name] for one in rounds) for name in programs}
    for name, median in seconds.items():
        print(f"{name} --help: {median:.3f} s, swarm / {name}: {seconds['swarm'] / median:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["cpu", "memory", "start"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="leave out aiperf and guidellm")
    arguments = parser.parse_args()
    others = [] if arguments.no_peers else ["aiperf", "guidellm"]
    server = PacedServer()
    parts = {
        "cpu": lambda: compare_cpu(server, others, arguments.repeats),
        "memory": lambda: show_memory(server),
        "start": lambda: compare_start(others),
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"unknown part {unknown.pop()}")
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
