"""Run one arm in one block, and decide whether the run says anything about the model.

A run that was interrupted is made again from its start, since its load is part of what it measures.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import msgspec

from analysis.design import Check
from analysis.experiment_folder import FinishedRun, Load
from experiments.plans.engines import FIXES
from experiments.plans.workload import ArmTraffic
from experiments.runner.manipulation import check_arm, check_traffic
from experiments.runner.schedule import Trial
from swarm import eventloop
from swarm.agents.clients import run_client
from swarm.agents.launcher import run_swarm
from swarm.agents.load import LoadMonitor
from swarm.agents.observer import Observer
from swarm.agents.settings import RunSettings
from swarm.agents.stop_chance import mean_stop_chance
from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt, Summary
from swarm.engines import Engine, LabEngine
from swarm.engines.backends import BACKENDS
from swarm.errors import SwarmError
from swarm.proxy.server import serve_proxy
from swarm.record import AgentOutcome, open_run
from swarm.replay.traffic import RecordedRequest
from swarm.session import Target, open_session
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import identify

_SAMPLE_SECONDS = 0.5
_MOST_LOST = 0.1
"""Recorded requests are not retried, so a run of them is spoilt once this share is lost on the way."""


async def check_trial(trial: Trial, engine: Engine, recorded: Sequence[RecordedRequest]) -> Check:
    async with _target(trial, engine) as target:
        if traffic := trial.arm.traffic:
            requests = [traffic.request(each, target.model) for each in recorded]
            return await check_traffic(trial.arm.name, requests, target)
        return await check_arm(trial.arm.name, trial.arm.settings, target)


async def run_trial(
    trial: Trial, engine: Engine, root: Path, folder: str, on_attempt: Callable[[], None]
) -> tuple[FinishedRun, Summary]:
    """Run into `root / folder`. Raises SwarmError if the infrastructure spoilt the run."""
    if engine.lab and isinstance(spec := trial.engine, LabEngine):
        engine.lab.set_script(spec.script)
    started, endpoint, losses = time.monotonic(), _replica(trial, engine), _ServerLosses(on_attempt)
    async with Client(endpoint) as client:
        _, version = await identify(client)
    async with _target(trial, engine) as target, _sampling(endpoint) as samples:
        own_agents = run_client if trial.settings.client else run_swarm
        run = partial(_send_traffic, trial.arm.traffic) if trial.arm.traffic else own_agents
        summary = await run(trial.settings, target, root / folder, losses)
    engine.check()
    if losses.reasons:
        raise SwarmError(f"{len(losses.reasons)} agent(s) were lost to failures of the server: {losses.reasons[0]}")
    seconds = time.monotonic() - started
    return FinishedRun(trial.block, trial.arm.name, folder, version, _load(samples), seconds), summary


async def _send_traffic(
    traffic: ArmTraffic, settings: RunSettings, target: Target, out: Path, observer: Observer
) -> Summary:
    """Each conversation is an agent, which goes on with its recorded history whatever the replies are."""
    summary, slots, load = Summary(), asyncio.Semaphore(settings.concurrency or settings.agents), LoadMonitor()

    async def converse(agent: str, turns: list[RecordedRequest]) -> None:
        async with slots:
            for step, recorded in enumerate(turns):
                request = traffic.request(recorded, session.model)
                with load.request():
                    judged = await session.attempt(request.api, request.data, agent, step)
                summary.add(judged)
                observer.judged(judged)

    eventloop.allow_many_connections()
    async with open_session(target, settings, out, kind="traffic") as session:
        drawn = enumerate(traffic.workload.draw(settings))
        await asyncio.gather(*(converse(f"agent-{number}", turns) for number, turns in drawn))
        assert session.writer
        session.writer.finish(load.stop())
    if (lost := summary.causes["transport"]) > _MOST_LOST * summary.attempts:
        raise SwarmError(f"{lost} of {summary.attempts} requests got no answer from the server.")
    return summary


async def measure_stop_chance(trial: Trial, engine: Engine, folder: Path) -> float | None:
    async with Client(_replica(trial, engine)) as client:
        return await mean_stop_chance(client, open_run(folder))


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
    settings = msgspec.structs.replace(repairs, dialect=trial.settings.dialect)
    async with serve_proxy(endpoint, settings, judge=False) as proxy:
        yield Target(Endpoint(proxy.url), model, engine.check, started)


def read_gauges(text: bytes) -> tuple[float, float] | None:
    """The running and the waiting requests, as any backend gives them. None if the server does not say."""
    return next(filter(None, (backend.read_load(text) for backend in BACKENDS)), None)


@contextlib.asynccontextmanager
async def _sampling(endpoint: Endpoint) -> AsyncIterator[list[tuple[float, float]]]:
    """Read the server's gauges while the `with` block runs."""
    samples: list[tuple[float, float]] = []
    task = asyncio.create_task(_sample(endpoint, samples))
    try:
        yield samples
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _sample(endpoint: Endpoint, samples: list[tuple[float, float]]) -> None:
    # A server at a URL may be of any backend, so each route is asked until it proves to have no gauges.
    routes = list(dict.fromkeys(backend.load_route for backend in BACKENDS))
    async with Client(endpoint) as client:
        while routes:
            await asyncio.sleep(_SAMPLE_SECONDS)
            for route in routes.copy():
                exchange = await client.fetch(route)
                if gauges := read_gauges(exchange.response):
                    samples.append(gauges)
                elif exchange.status is not None and exchange.status < 500:
                    routes.remove(route)


def _load(samples: list[tuple[float, float]]) -> Load | None:
    if not samples:
        return None
    running, waiting = zip(*samples, strict=True)
    return Load(len(samples), fmean(running), max(running), fmean(waiting), max(waiting))


class _ServerLosses(Observer):
    """Notices agents whose loss was not the model's doing."""

    def __init__(self, on_attempt: Callable[[], None]) -> None:
        self.reasons: list[str] = []
        self._on_attempt = on_attempt
        self._last_trouble: dict[str, str | None] = {}

    def judged(self, judged: JudgedAttempt) -> None:
        reply, broken = judged.attempt.reply, judged.verdict.symptom in INFRASTRUCTURE
        self._last_trouble[judged.attempt.agent] = (reply.error or reply.cut or "no reply") if broken else None
        self._on_attempt()

    def ended(self, outcome: AgentOutcome) -> None:
        if not outcome.completed and (trouble := self._last_trouble.get(outcome.agent)):
            self.reasons.append(trouble)
