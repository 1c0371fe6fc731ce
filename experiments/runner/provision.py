"""Before the first block: hold the plan against the machine, install every engine, and fetch the weights."""

from collections.abc import Iterable

from experiments.plans.estimate import plan_cost
from experiments.plans.plan import Plan
from experiments.runner.checks.outlook import Managed, Outlook, merged
from experiments.runner.checks.serve_lines import by_parser, check_serve_lines
from experiments.runner.checks.survey import managed_engines, run_preflight
from swarm.engines import GpuEngine
from swarm.engines.backends import backend_named
from swarm.engines.cache import Progress
from swarm.engines.install import ensure_engine
from swarm.engines.model_files import MissingModelError, fetch_model_files, find_model_files
from swarm.errors import SwarmError, UsageError

_PARSER_SECONDS = 600
_USER_MISTAKES = ("program", "inputs")


def pass_preflight(plan: Plan, progress: Progress) -> None:
    progress("Checking this machine against the plan.")
    _require(run_preflight(plan).outlooks, progress)
    progress(str(plan_cost(plan)))


def provision(plan: Plan, progress: Progress, *, preflight: bool = True) -> None:
    """None of this counts against an engine's `start_timeout`."""
    engines = managed_engines(plan)
    for spec in engines.values():
        if not spec.executable:
            ensure_engine(spec, progress)
    on_gpus = {server: spec for server, spec in engines.items() if isinstance(spec, GpuEngine)}
    # The preflight may have had no parser, or only the lab's, whose libraries differ.
    installed: Managed = {server: spec for server, spec in on_gpus.items() if not spec.executable}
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


def _require(outlooks: Iterable[Outlook], progress: Progress) -> None:
    failures = []
    for outlook in outlooks:
        if outlook.level == "fails":
            failures.append(outlook)
        else:
            progress(str(outlook))
    if failures:
        kind = UsageError if any(each.topic in _USER_MISTAKES for each in failures) else SwarmError
        lines = "\n".join(map(str, failures))
        raise kind(f"This plan would fail here:\n{lines}\nIf a check is mistaken, --skip-preflight runs it anyway.")
