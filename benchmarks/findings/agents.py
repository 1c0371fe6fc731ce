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
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path

import msgspec
import pandas as pd

from benchmarks.findings.journal import Journal
from swarm import eventloop
from swarm.agents.launcher import run_swarm
from swarm.agents.observer import Observer
from swarm.agents.settings import RunSettings
from swarm.diagnose import JudgedAttempt, Verdict, judge, judge_recording
from swarm.engines import LabEngine, start_engine
from swarm.formats import FORMATS
from swarm.process import supervised
from swarm.proxy.server import serve_proxy
from swarm.record import AgentOutcome, Attempt, open_run
from swarm.repairs.settings import NO_REPAIRS
from swarm.session import Target
from swarm.wire import Endpoint
from swarm.wire.documents import Json

MODEL = "ibm-granite/granite-4.0-350m"
BLOCKS, TASKS = 4, 12
ARMS = ("no proxy", "plain retry", "forge-guardrails", "swarm proxy")
RETRY_ATTEMPTS = 4
_FORMAT = FORMATS["qwen3-instruct"]
# A reply takes longer here than a proxy may hold a streamed call back, so the agents ask for whole replies.
SETTINGS = {"profile": "small", "stream": False, "max_steps": 6, "max_tokens": 256, "backoff_scale": 0, "timeout": 3600}


def real_agents(work: Path, tables: Path) -> None:
    if "FORGE_PYTHON" not in os.environ:
        sys.exit("Install forge-guardrails==0.10.0 under Python 3.12, and put that Python's path in FORGE_PYTHON.")
    with start_engine(LabEngine(weights=MODEL), work / "logs") as engine:
        eventloop.run(run_blocks(Target(Endpoint(engine.url, None), engine.model), work, tables))


async def run_blocks(server: Target, work: Path, tables: Path) -> None:
    journal = Journal(work / "agents.jsonl")
    for block in range(BLOCKS):
        await journal.once(str(block), partial(_run_block, server, block, work))
        agents_tables(work, tables)


def agents_tables(work: Path, tables: Path) -> None:
    """Write the tables from the records of the blocks that have ended."""
    agents, faults = [], []
    for block, arm in product(Journal(work / "agents.jsonl").results, ARMS):
        place, folder = {"block": block, "arm": arm}, _folder_of(work, block, arm)
        run = open_run(folder / "delivered")
        delivered = [JudgedAttempt(each, _as_a_client_sees(each)) for each in run.attempts()]
        agents += [place | _agent(outcome, delivered) for outcome in run.outcomes]
        for side, attempts in (("sent", judge_recording(open_run(folder / "sent"))), ("delivered", delivered)):
            faults += [place | {"side": side} | _reply(judged) for judged in attempts]
    pd.DataFrame(agents).to_csv(tables / "real-agents.csv", index=False)
    kinds = pd.DataFrame(faults).groupby(["block", "arm", "side", "symptom", "cause"], sort=False)
    kinds.tokens.agg(replies="size", tokens="sum").to_csv(tables / "real-faults.csv")


def _as_a_client_sees(attempt: Attempt) -> Verdict:
    """Only some arms pass raw tokens on, so all are judged without them."""
    return judge(msgspec.structs.replace(attempt.reply, token_ids=None), None, _FORMAT, terms=attempt.terms)


def _reply(judged: JudgedAttempt) -> Json:
    tokens = judged.attempt.reply.usage.completion_tokens or 0
    return {"symptom": judged.verdict.symptom, "cause": judged.verdict.cause, "tokens": tokens}


def _agent(outcome: AgentOutcome, attempts: list[JudgedAttempt]) -> Json:
    own = [judged for judged in attempts if judged.attempt.agent == outcome.agent]
    return {
        "agent": outcome.agent,
        "solved": outcome.solved,
        "completed": outcome.completed,
        "steps": own[-1].attempt.step + 1,
        "last_symptom": own[-1].verdict.symptom,
        "seconds": round(sum(judged.attempt.ended - judged.attempt.started for judged in own), 1),
    }


def _folder_of(work: Path, block: object, arm: str) -> Path:
    return work / f"agents-{block}" / arm.replace(" ", "-")


async def _run_block(server: Target, block: int, work: Path) -> None:
    order, all_up = random.Random(block).sample(ARMS, len(ARMS)), asyncio.Barrier(len(ARMS))

    async def run_arm(arm: str) -> None:
        folder, ending = _folder_of(work, block, arm), _EndBeforeTheLead()
        shutil.rmtree(folder, ignore_errors=True)
        settings = RunSettings(agents=TASKS, seed=block, attempts=RETRY_ATTEMPTS if "retry" in arm else 1, **SETTINGS)
        async with (
            serve_proxy(server.endpoint, NO_REPAIRS, folder / "sent") as recorder,
            _in_front(arm, recorder.url.removesuffix("/v1"), folder / "proxy.log") as url,
        ):
            await all_up.wait()
            await asyncio.sleep(order.index(arm) / 4)
            target = Target(Endpoint(url, None), server.model)
            ending.run = asyncio.create_task(run_swarm(settings, target, folder / "delivered", ending))
            with suppress(asyncio.CancelledError):
                await ending.run

    await asyncio.gather(*map(run_arm, ARMS))


@asynccontextmanager
async def _in_front(arm: str, upstream: str, log: Path) -> AsyncIterator[str]:
    """The URL that the arm's agents call. forge lets an answer in text through only with its `respond` tool."""
    forge = [os.environ["FORGE_PYTHON"], "-m", "forge.proxy", "--backend", "vllm", "--backend-timeout", "3600"]
    commands = {
        "forge-guardrails": [*forge, "--inject-respond-tool", "--backend-url", upstream],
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


class _EndBeforeTheLead(Observer):
    """The lead's summary solves no task."""

    run: asyncio.Task[object]
    _ended = 0

    def ended(self, outcome: AgentOutcome) -> None:
        self._ended += 1
        if self._ended == TASKS:
            self.run.cancel()
