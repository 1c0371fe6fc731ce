"""Run one arm in one block, and decide whether the run says anything about the model.

A run that was interrupted is made again from its start, since its load is part of what it measures.
"""

import contextlib
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec

from analysis.experiment_folder import Check, FinishedRun
from experiments.plans.fixes import FIXES
from experiments.runner.manipulation import check_arm
from experiments.runner.metrics import sampling
from experiments.runner.schedule import Trial
from swarm.agents.clients import run_client
from swarm.agents.launcher import Target, run_swarm
from swarm.agents.observer import Observer
from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt, Summary
from swarm.engines import Engine, LabEngine
from swarm.errors import SwarmError
from swarm.proxy.server import serve_proxy
from swarm.record import AgentOutcome
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import identify


async def check_trial(trial: Trial, engine: Engine) -> Check:
    async with _target(trial, engine) as target:
        return await check_arm(trial.arm.name, trial.arm.settings, target)


async def run_trial(
    trial: Trial, engine: Engine, root: Path, folder: str, on_attempt: Callable[[], None]
) -> tuple[FinishedRun, Summary]:
    """Run into `root / folder`. Raises SwarmError if the infrastructure spoilt the run."""
    if engine.lab and isinstance(spec := trial.engine, LabEngine):
        engine.lab.set_script(spec.script)
    started, endpoint, watch = time.monotonic(), _replica(trial, engine), _Watch(on_attempt)
    async with Client(endpoint) as client:
        _, version = await identify(client)
    async with _target(trial, engine) as target, sampling(endpoint) as samples:
        run = run_client if trial.settings.client else run_swarm
        summary = await run(trial.settings, target, root / folder, watch)
    engine.check()
    if watch.losses:
        raise SwarmError(f"{len(watch.losses)} agent(s) were lost to failures of the server: {watch.losses[0]}")
    finished = FinishedRun(
        block=trial.block,
        arm=trial.arm.name,
        folder=folder,
        engine_version=version,
        load=samples.load,
        seconds=time.monotonic() - started,
    )
    return finished, summary


def _replica(trial: Trial, engine: Engine) -> Endpoint:
    """A whole block goes to one replica, so that a difference between replicas cancels."""
    return Endpoint(engine.urls[trial.block % len(engine.urls)])


@contextlib.asynccontextmanager
async def _target(trial: Trial, engine: Engine) -> AsyncIterator[Target]:
    endpoint = _replica(trial, engine)
    # Arms on one server at a URL may each ask for another model.
    model = engine.model if engine.process else trial.arm.model
    started = msgspec.to_builtins(trial.engine) if engine.process else None
    if not (repairs := FIXES[trial.arm.fix].proxy):
        yield Target(endpoint, model, engine.check, started)
        return
    async with serve_proxy(
        endpoint, msgspec.structs.replace(repairs, dialect=trial.settings.dialect), judge=False
    ) as proxy:
        yield Target(Endpoint(proxy.url), model, engine.check, started)


class _Watch(Observer):
    """Notices agents whose loss was not the model's doing."""

    def __init__(self, on_attempt: Callable[[], None]) -> None:
        self.losses: list[str] = []
        self._on_attempt = on_attempt
        self._last_trouble: dict[str, str | None] = {}

    def judged(self, judged: JudgedAttempt) -> None:
        reply, broken = judged.attempt.reply, judged.verdict.symptom in INFRASTRUCTURE
        self._last_trouble[judged.attempt.agent] = (reply.error or reply.cut or "no reply") if broken else None
        self._on_attempt()

    def ended(self, outcome: AgentOutcome) -> None:
        if not outcome.completed and (trouble := self._last_trouble.get(outcome.agent)):
            self.losses.append(trouble)
