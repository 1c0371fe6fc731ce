"""Run every check of a plan at once, so that all that will fail is listed within a minute."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from experiments.plans.estimate import largest_request
from experiments.plans.plan import Plan
from experiments.runner.checks.hardware import check_count, check_driver, check_memory, check_names
from experiments.runner.checks.outlook import Managed, Outlook, merged
from experiments.runner.checks.serve_lines import by_parser, check_serve_lines
from experiments.runner.checks.software import check_software
from experiments.runner.checks.storage import check_disks, check_weights, weights_size
from experiments.runner.pool import EngineSlots
from experiments.runner.preflight import distinct_inputs, served_model
from swarm import eventloop
from swarm.agents.launcher import check_inputs
from swarm.engines import GpuEngine, UrlEngine
from swarm.engines.backends import backend_named
from swarm.engines.gpus import gpu_cards, pick_gpus, visible_gpus
from swarm.engines.model_files import MissingModelError, ModelFiles, find_model_files
from swarm.errors import SwarmError

_PARSER_SECONDS = 45
_SERVER_SECONDS = 30


@dataclass(frozen=True)
class Preflight:
    outlooks: tuple[Outlook, ...]

    @property
    def failures(self) -> list[Outlook]:
        return [outlook for outlook in self.outlooks if outlook.level == "fails"]


def managed_engines(plan: Plan) -> Managed:
    return {arm.server: arm.engine for arm in plan.arms if not isinstance(arm.engine, UrlEngine)}


def run_preflight(plan: Plan) -> Preflight:
    """All that would stop `plan` on this machine, and all that could not be found out."""
    engines = managed_engines(plan)
    on_gpus = {server: spec for server, spec in engines.items() if isinstance(spec, GpuEngine)}
    groups, urls = by_parser(engines), {arm.engine for arm in plan.arms if isinstance(arm.engine, UrlEngine)}
    # The checks are generators, so that each does its work in the thread that lists it.
    slow: list[Iterable[Outlook]] = [
        *(_about(check_software(next(iter(group.values()))), *group) for group in groups),
        *(check_serve_lines(group, _PARSER_SECONDS) for group in groups),
        *map(_check_server, urls),
        _check_inputs(plan),
        _check_models(plan, engines, on_gpus),
    ]
    with ThreadPoolExecutor(len(slow)) as pool:
        found: Iterable[list[Outlook]] = pool.map(list, slow)
        return Preflight(merged(itertools.chain.from_iterable(found)))


def _about(outlooks: Iterable[Outlook], *servers: str) -> Iterator[Outlook]:
    return (outlook.about(*servers) for outlook in outlooks)


def _check_server(engine: UrlEngine) -> Iterator[Outlook]:
    try:
        yield Outlook("ok", "server", f"{engine.label} serves {eventloop.run(served_model(engine, _SERVER_SECONDS))}.")
    except TimeoutError:
        yield Outlook("warning", "server", f"{engine.label} did not answer within {_SERVER_SECONDS} s.")
    except SwarmError as error:
        yield Outlook("fails", "server", str(error))


def _check_inputs(plan: Plan) -> Iterator[Outlook]:
    for settings in distinct_inputs(plan):
        try:
            check_inputs(settings)
        except (SwarmError, OSError) as error:
            yield Outlook("fails", "inputs", str(error))


def _check_models(plan: Plan, engines: Managed, on_gpus: Mapping[str, GpuEngine]) -> Iterator[Outlook]:
    """The weights, and all that depends on their size."""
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
            yield Outlook("fails", "weights", str(error)).about(server)
        else:
            yield check_weights(on_gpus[server], models[server]).about(server)
    yield from check_disks(engines, models)
    if on_gpus:
        yield from _check_gpus(plan, on_gpus, models)


def _check_gpus(plan: Plan, on_gpus: Mapping[str, GpuEngine], models: Mapping[str, ModelFiles]) -> Iterator[Outlook]:
    try:
        cards, visible = gpu_cards(), visible_gpus()
    except SwarmError as error:
        cards, visible = (), ()
        yield Outlook("fails", "GPUs", str(error))
    slots = EngineSlots(visible, labs=0)
    for server, spec in on_gpus.items():
        needs, given = backend_named(spec.backend).gpu_needs(spec), visible
        if pick_gpus(spec, visible) is not None:
            slots.take(server, spec)
            _, given = slots.held[server]
        size = weights_size(spec, models.get(server, ModelFiles()))
        found = [
            *check_count(spec, visible),
            *check_names(spec, needs, visible),
            check_driver(spec, needs, cards),
            *check_memory(spec, needs, [card for card in cards if card.index in given], size),
            *(Outlook("warning", "flags", caution) for caution in needs.cautions),
        ]
        longest = max(largest_request(arm.settings) for arm in plan.arms if arm.server == server)
        if needs.context_tokens and longest > needs.context_tokens:
            facts = f"A prompt and its max_tokens come to about {longest:,}, in a context of {needs.context_tokens:,}."
            found.append(Outlook("warning", "context", f"{facts} The server may refuse such a request."))
        yield from _about(found, server)
