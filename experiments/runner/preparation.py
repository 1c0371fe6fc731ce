"""Before the first block: hold the plan against the machine, install every engine, and fetch the weights."""

from dataclasses import replace
from pathlib import Path

import msgspec

from analysis.experiment_folder import is_experiment, read_experiment
from experiments.plans.estimate import plan_cost
from experiments.plans.plan import Plan
from experiments.runner.checks import CheckResult, ManagedEngines, merged
from experiments.runner.checks.serve_lines import by_parser, check_serve_lines
from experiments.runner.checks.software import require_program
from experiments.runner.checks.survey import distinct_inputs, managed_engines, run_preflight, served_model
from swarm import eventloop
from swarm.agents.clients import prepare_client
from swarm.agents.launcher import check_inputs
from swarm.engines import GpuEngine, UrlEngine
from swarm.engines.backends import backend_named
from swarm.engines.cache import Progress
from swarm.engines.gpus import require_gpus, visible_gpus
from swarm.engines.install import ensure_engine
from swarm.engines.model_files import MissingModelError, fetch_model_files, find_model_files
from swarm.errors import SwarmError, UsageError

_PARSER_SECONDS = 600
_USER_MISTAKES = ("program", "inputs")


def check_machine(plan: Plan) -> tuple[str, ...]:
    """Raise if an engine of the plan cannot run here. Returns the GPUs to share out."""
    engines = managed_engines(plan).values()
    gpus = visible_gpus() if any(isinstance(engine, GpuEngine) for engine in engines) else ()
    for engine in engines:
        if isinstance(engine, GpuEngine):
            require_gpus(engine, gpus)
        require_program(engine)
    return gpus


def is_finished(out: Path) -> bool:
    return is_experiment(out) and read_experiment(out).is_finished


def prepare(plan: Plan, progress: Progress, *, preflight: bool) -> tuple[Plan, tuple[str, ...]]:
    """Find what would stop the plan before anything is written. Returns it with each URL's model, and the GPUs."""
    if preflight and any(isinstance(arm.engine, GpuEngine) for arm in plan.arms):
        progress("Checking this machine against the plan.")
        _require(run_preflight(plan), progress)
        progress(str(plan_cost(plan)))
    gpus, urls = check_machine(plan), {arm.engine for arm in plan.arms if isinstance(arm.engine, UrlEngine)}
    named = {url: msgspec.structs.replace(url, model=eventloop.run(served_model(url))) for url in urls}
    for settings in distinct_inputs(plan):
        check_inputs(settings)
    for settings in (arm.settings for arm in plan.arms if arm.settings.client):
        prepare_client(settings, progress)
    arms = (replace(arm, engine=named[arm.engine]) if isinstance(arm.engine, UrlEngine) else arm for arm in plan.arms)
    return replace(plan, arms=tuple(arms)), gpus


def provision(plan: Plan, progress: Progress, *, preflight: bool = True) -> None:
    """None of this counts against an engine's `start_timeout`."""
    engines = managed_engines(plan)
    for spec in engines.values():
        if not spec.executable:
            ensure_engine(spec, progress)
    on_gpus = {server: spec for server, spec in engines.items() if isinstance(spec, GpuEngine)}
    # The preflight may have had no parser, or only the lab's, whose libraries differ.
    installed: ManagedEngines = {server: spec for server, spec in on_gpus.items() if not spec.executable}
    if preflight and installed:
        progress("Checking each command line in the environment that will run it.")
        found = (each for group in by_parser(installed) for each in check_serve_lines(group, _PARSER_SECONDS))
        _require(merged(found), progress)
    for spec in on_gpus.values():
        _fetch_weights(spec, progress)


def _fetch_weights(spec: GpuEngine, progress: Progress) -> None:
    hub = backend_named(spec.backend).gpu_needs(spec).hub
    try:
        files = find_model_files(spec, hub)
    except MissingModelError as error:
        progress(f"Warning: {error}")
        return
    if hub and files.missing:
        fetch_model_files(spec, hub, files, progress)
    elif files.size is None:
        progress(f"Warning: {spec.label} must get {spec.model} within its start_timeout, since {files.doubt}.")


def _require(results: list[CheckResult], progress: Progress) -> None:
    for result in results:
        if result.level != "fails":
            progress(str(result))
    if failures := [result for result in results if result.level == "fails"]:
        kind = UsageError if any(each.topic in _USER_MISTAKES for each in failures) else SwarmError
        lines = "\n".join(map(str, failures))
        raise kind(f"This plan would fail here:\n{lines}\nIf a check is mistaken, --skip-preflight runs it anyway.")
