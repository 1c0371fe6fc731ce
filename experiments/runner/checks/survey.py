"""Run every check of a plan at once, so that all that will fail is listed within a minute."""

import asyncio
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from experiments.plans.estimate import run_size
from experiments.plans.plan import Plan
from experiments.runner.checks import CheckResult, ManagedEngines, fails, hardware, merged, ok, warning
from experiments.runner.checks.kv_cache import check_kv_cache, read_config
from experiments.runner.checks.serve_lines import by_parser, check_serve_lines
from experiments.runner.checks.software import check_software
from experiments.runner.pool import EngineSlots
from swarm import eventloop
from swarm.agents.launcher import check_inputs
from swarm.agents.settings import RunSettings
from swarm.engines import GpuEngine, UrlEngine
from swarm.engines.backends import backend_named
from swarm.engines.gpus import gpu_cards, pick_gpus, visible_gpus
from swarm.engines.model_files import MissingModelError, ModelFiles, find_model_files
from swarm.errors import SwarmError
from swarm.session.setup_check import choose_model, list_models
from swarm.wire import Endpoint
from swarm.wire.client import Client

_PARSER_SECONDS = 45
_SERVER_SECONDS = 30


def managed_engines(plan: Plan) -> ManagedEngines:
    return {arm.server: arm.engine for arm in plan.arms if not isinstance(arm.engine, UrlEngine)}


def distinct_inputs(plan: Plan) -> list[RunSettings]:
    """One arm's settings for each set of the user's files."""
    every = (arm.settings for arm in plan.arms)
    return list({(each.tasks, each.folder, each.tokenizer): each for each in every}.values())


async def served_model(engine: UrlEngine, timeout: float | None = None) -> str | None:
    model = engine.model
    async with asyncio.timeout(timeout):
        for url in engine.urls:
            async with Client(Endpoint(url)) as client:
                model = choose_model(model, await list_models(client))
    return model


def run_preflight(plan: Plan) -> list[CheckResult]:
    """All that would stop `plan` on this machine, and all that could not be found out."""
    engines = managed_engines(plan)
    groups, urls = by_parser(engines), {arm.engine for arm in plan.arms if isinstance(arm.engine, UrlEngine)}
    # The checks are generators, so that each does its work in the thread that lists it.
    slow: list[Iterable[CheckResult]] = [
        *(_about(check_software(next(iter(group.values()))), *group) for group in groups),
        *(check_serve_lines(group, _PARSER_SECONDS) for group in groups),
        *map(_check_server, urls),
        _check_inputs(plan),
        _check_models(plan, engines),
    ]
    with ThreadPoolExecutor(len(slow)) as pool:
        found: Iterable[list[CheckResult]] = pool.map(list, slow)
        return merged(itertools.chain.from_iterable(found))


def _about(results: Iterable[CheckResult], *servers: str) -> Iterator[CheckResult]:
    return (result.about(*servers) for result in results)


def _check_server(engine: UrlEngine) -> Iterator[CheckResult]:
    try:
        yield ok("server", f"{engine.label} serves {eventloop.run(served_model(engine, _SERVER_SECONDS))}.")
    except TimeoutError:
        yield warning("server", f"{engine.label} did not answer within {_SERVER_SECONDS} s.")
    except SwarmError as error:
        yield fails("server", str(error))


def _check_inputs(plan: Plan) -> Iterator[CheckResult]:
    for settings in distinct_inputs(plan):
        try:
            check_inputs(settings)
        except (SwarmError, OSError) as error:
            yield fails("inputs", str(error))


def _check_models(plan: Plan, engines: ManagedEngines) -> Iterator[CheckResult]:
    """The weights, and all that depends on their size."""
    on_gpus = {server: spec for server, spec in engines.items() if isinstance(spec, GpuEngine)}
    models: dict[str, ModelFiles] = {}
    with ThreadPoolExecutor(len(on_gpus) or 1) as pool:
        searches, shared = {}, {}
        for server, spec in on_gpus.items():
            hub = backend_named(spec.backend).gpu_needs(spec).hub
            if (key := (spec.model, hub, *sorted(spec.environment.items()))) not in shared:
                shared[key] = pool.submit(find_model_files, spec, hub)
            searches[server] = shared[key]
    for server, search in searches.items():
        try:
            models[server] = search.result()
        except (MissingModelError, OSError) as error:
            yield fails("weights", str(error)).about(server)
        else:
            yield hardware.check_weights(on_gpus[server], models[server]).about(server)
    yield from hardware.check_disks(engines, models)
    if on_gpus:
        yield from _check_gpus(plan, on_gpus, models)


def _check_gpus(plan: Plan, on_gpus: dict[str, GpuEngine], models: dict[str, ModelFiles]) -> Iterator[CheckResult]:
    try:
        cards, visible = gpu_cards(), visible_gpus()
    except SwarmError as error:
        cards, visible = (), ()
        yield fails("GPUs", str(error))
    slots = EngineSlots(visible, labs=0)
    for server, spec in on_gpus.items():
        needs, given = backend_named(spec.backend).gpu_needs(spec), visible
        if pick_gpus(spec, visible) is not None:
            slots.take(server, spec)
            _, given = slots.held[server]
        files, own_cards = models.get(server, ModelFiles()), [card for card in cards if card.index in given]
        size, runs = hardware.weights_size(spec, files), [run_size(arm) for arm in plan.arms if arm.server == server]
        found = [
            *hardware.check_count(spec, visible),
            *hardware.check_names(spec, needs, visible),
            hardware.check_driver(spec, needs, cards),
            *hardware.check_memory(spec, needs, own_cards, size),
            *(warning("flags", caution) for caution in needs.cautions),
        ]
        if room := hardware.room_left(spec, needs, own_cards, size):
            found.append(check_kv_cache(spec, needs, read_config(spec, needs, files.cache), room, runs))
        longest = max(run.largest_request for run in runs)
        if needs.context_tokens and longest > needs.context_tokens:
            facts = f"A prompt and its max_tokens come to about {longest:,}, in a context of {needs.context_tokens:,}."
            found.append(warning("context", f"{facts} The server may refuse such a request."))
        yield from _about(found, server)
