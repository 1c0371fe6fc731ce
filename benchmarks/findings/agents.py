"""Agents on a small real model, alone and behind each cure. The model is not Kimi, and it does not think.

A block gives the same tasks to every arm at the same time, in random order, so all meet the same load. Behind each arm
stands a proxy that only records, and so sees what the server sent. FORGE_PYTHON names a Python with forge-guardrails.
"""

import asyncio
import os
import random
import shutil
import socket
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.findings.journal import Journal
from swarm import eventloop
from swarm.agents.launcher import run_swarm
from swarm.agents.observer import Observer
from swarm.agents.settings import RunSettings
from swarm.diagnose import JudgedAttempt, judge_recording
from swarm.engines import LabEngine, start_engine
from swarm.process import supervised
from swarm.proxy.server import serve_proxy
from swarm.record import AgentOutcome, open_run
from swarm.repairs.settings import NO_REPAIRS
from swarm.session import Target
from swarm.wire import Endpoint
from swarm.wire.documents import Json

MODEL = "ibm-granite/granite-4.0-350m"
BLOCKS, TASKS = 4, 12
ARMS = ("no proxy", "plain retry", "forge-guardrails", "swarm proxy")
RETRY_ATTEMPTS = 4
# A reply takes longer here than a proxy may hold a streamed call back, so the agents ask for whole replies.
SETTINGS = {"profile": "small", "stream": False, "max_steps": 6, "max_tokens": 256, "backoff_scale": 0, "timeout": 3600}


def real_agents(work: Path, tables: Path) -> None:
    if "FORGE_PYTHON" not in os.environ:
        sys.exit("Install forge-guardrails==0.10.0 under Python 3.12, and put that Python's path in FORGE_PYTHON.")
    with start_engine(LabEngine(weights=MODEL), work / "logs") as engine:
        eventloop.run(run_blocks(Target(Endpoint(engine.url, None), engine.model), work, tables))


async def run_blocks(server: Target, work: Path, tables: Path) -> None:
    journal, results = Journal(work / "agents.jsonl"), []
    for block in range(BLOCKS):
        results.append(await journal.once(str(block), partial(_run_block, server, block, work / f"agents-{block}")))
        for table in ("agents", "faults"):
            rows = [row for result in results for row in result[table]]
            pd.DataFrame(rows).to_csv(tables / f"real-{table}.csv", index=False)


async def _run_block(server: Target, block: int, folder: Path) -> dict[str, list[Json]]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    order, all_up = random.Random(block).sample(ARMS, len(ARMS)), asyncio.Barrier(len(ARMS))

    async def run_arm(arm: str) -> dict[str, list[Json]]:
        own, tally = folder / arm.replace(" ", "-"), _Tally()
        settings = RunSettings(agents=TASKS, seed=block, attempts=RETRY_ATTEMPTS if "retry" in arm else 1, **SETTINGS)
        async with (
            serve_proxy(server.endpoint, NO_REPAIRS, own / "sent") as recorder,
            _in_front(arm, recorder.url.removesuffix("/v1"), own / "proxy.log") as url,
        ):
            await all_up.wait()
            await asyncio.sleep(order.index(arm) / 4)
            tally.run = asyncio.create_task(
                run_swarm(settings, Target(Endpoint(url, None), server.model), own / "delivered", tally)
            )
            with suppress(asyncio.CancelledError):
                await tally.run
        return tally.rows({"block": block, "arm": arm}, own / "sent")

    arms = await asyncio.gather(*map(run_arm, ARMS))
    return {table: [row for arm in arms for row in arm[table]] for table in ("agents", "faults")}


@asynccontextmanager
async def _in_front(arm: str, upstream: str, log: Path) -> AsyncIterator[str]:
    """The URL that the arm's agents call. Each proxy has its default settings, but for forge's patience."""
    forge = [os.environ["FORGE_PYTHON"], "-m", "forge.proxy", "--backend", "vllm", "--backend-timeout", "3600"]
    commands = {
        "forge-guardrails": [*forge, "--backend-url", upstream],
        "swarm proxy": [sys.executable, "-m", "swarm", "proxy", "--upstream", upstream],
    }
    if arm not in commands:
        yield upstream
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with supervised([*commands[arm], "--port", str(port)], os.environ, log) as proxy:
        while not _is_listening(port):
            if proxy.poll() is not None:
                raise RuntimeError(f"{arm} did not start. See {log}.")
            await asyncio.sleep(0.2)
        yield f"http://127.0.0.1:{port}"


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class _Tally(Observer):
    """It ends the run before the lead's summary, which solves no task."""

    run: asyncio.Task[object]

    def __init__(self) -> None:
        self._attempts: list[JudgedAttempt] = []
        self._outcomes: list[AgentOutcome] = []

    def judged(self, judged: JudgedAttempt) -> None:
        self._attempts.append(judged)

    def ended(self, outcome: AgentOutcome) -> None:
        self._outcomes.append(outcome)
        if len(self._outcomes) == TASKS:
            self.run.cancel()

    def rows(self, place: Json, sent: Path) -> dict[str, list[Json]]:
        faults = []
        for side, attempts in (("sent", judge_recording(open_run(sent))), ("delivered", self._attempts)):
            replies, tokens = Counter(), Counter()
            for judged in attempts:
                verdict, reply = (judged.verdict.symptom, judged.verdict.cause), judged.attempt.reply
                replies[verdict] += 1
                tokens[verdict] += reply.usage.completion_tokens or len(reply.token_ids or ())
            faults += [
                place | {"side": side, "symptom": key[0], "cause": key[1], "replies": count, "tokens": tokens[key]}
                for key, count in sorted(replies.items())
            ]
        return {"agents": [place | self._agent(outcome) for outcome in self._outcomes], "faults": faults}

    def _agent(self, outcome: AgentOutcome) -> Json:
        own = [judged for judged in self._attempts if judged.attempt.agent == outcome.agent]
        return {
            "agent": outcome.agent,
            "solved": outcome.solved,
            "completed": outcome.completed,
            "steps": own[-1].attempt.step + 1,
            "last_symptom": own[-1].verdict.symptom,
            "seconds": round(sum(judged.attempt.ended - judged.attempt.started for judged in own), 1),
        }
