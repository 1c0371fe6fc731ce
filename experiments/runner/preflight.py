"""Find what would stop an experiment before it downloads, starts or writes anything."""

import asyncio
import dataclasses

from msgspec.structs import replace

from experiments.plans.plan import Plan
from swarm import eventloop
from swarm.agents.clients import prepare_client
from swarm.agents.launcher import check_inputs
from swarm.agents.settings import RunSettings
from swarm.engines import GpuEngine, UrlEngine
from swarm.engines.backends import backend_named
from swarm.engines.cache import Progress
from swarm.engines.gpus import require_gpus, visible_gpus
from swarm.engines.specs import find_executable
from swarm.session.setup_check import choose_model, list_models
from swarm.wire import Endpoint
from swarm.wire.client import Client


def check_machine(plan: Plan) -> tuple[str, ...]:
    """Raise if an engine of the plan cannot run here. Returns the GPUs to share out."""
    engines = [arm.engine for arm in plan.arms if not isinstance(arm.engine, UrlEngine)]
    gpus = visible_gpus() if any(isinstance(engine, GpuEngine) for engine in engines) else ()
    for engine in engines:
        if isinstance(engine, GpuEngine):
            require_gpus(engine, gpus)
        backend = backend_named(engine.backend)
        if engine.executable:
            find_executable(engine.executable, backend)
        else:
            backend.check_machine()
    return gpus


def prepare_inputs(plan: Plan, progress: Progress) -> None:
    """Read the user's files, and install the real clients."""
    for settings in distinct_inputs(plan):
        check_inputs(settings)
    for arm in plan.arms:
        if arm.settings.client:
            prepare_client(arm.settings, progress)


def distinct_inputs(plan: Plan) -> list[RunSettings]:
    """One arm's settings for each set of the user's files."""
    every = (arm.settings for arm in plan.arms)
    return list({(each.tasks, each.folder, each.tokenizer): each for each in every}.values())


def with_served_models(plan: Plan) -> Plan:
    """Reach each server at a URL, and fill in the model that it serves."""
    engines = {arm.engine for arm in plan.arms if isinstance(arm.engine, UrlEngine)}
    named = {engine: replace(engine, model=eventloop.run(served_model(engine))) for engine in engines}
    arms = [
        dataclasses.replace(arm, engine=named[arm.engine]) if isinstance(arm.engine, UrlEngine) else arm
        for arm in plan.arms
    ]
    return dataclasses.replace(plan, arms=tuple(arms))


async def served_model(engine: UrlEngine, timeout: float | None = None) -> str | None:
    model = engine.model
    async with asyncio.timeout(timeout):
        for url in engine.urls:
            async with Client(Endpoint(url)) as client:
                model = choose_model(model, await list_models(client))
    return model
