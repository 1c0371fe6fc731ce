"""What a plan will cost in GPU hours, once each arm has been timed."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from analysis.experiment_folder import FinishedRun
from experiments.plans.plan import Plan
from experiments.runner.pool import EngineSlots, engines_fit
from experiments.runner.schedule import groups
from swarm.engines import GpuEngine, UrlEngine


def forecast_gpu_hours(
    plan: Plan, gpus: Sequence[str], runs: Collection[FinishedRun], start_seconds: Mapping[str, float]
) -> str | None:
    """None until every arm has a run. A rented GPU costs the same while it idles, so each counts for all the time."""
    timed = [[run.seconds for run in runs if run.arm == arm.name] for arm in plan.arms]
    if not all(timed):
        return None
    starts, used = _play_schedule(plan, gpus)
    typical = fmean(start_seconds.values() or [0])
    starting = sum(count * start_seconds.get(server, typical) for server, count in starts.items()) / 3600
    running = plan.file.blocks * sum(map(fmean, timed)) / 3600
    return (
        f"At this pace the whole plan takes {used * (running + starting):.1f} GPU hours: {used} GPU(s) for "
        f"{running:.1f} h of runs and {starting:.1f} h of {starts.total()} engine start(s)."
    )


def _play_schedule(plan: Plan, gpus: Sequence[str]) -> tuple[Counter[str], int]:
    """How often each server starts, and how many GPUs are used on all machines."""
    labs = plan.file.labs_at_once
    slots, starts, used = EngineSlots(gpus, labs), Counter[str](), set[str]()
    for group in groups(plan, engines_fit=engines_fit(plan.arms, gpus, labs)):
        for arm in (trial.arm for trial in group):
            if arm.server not in slots.held and not isinstance(arm.engine, UrlEngine):
                starts[arm.server] += 1
            slots.take(arm.server, arm.engine)
            used.update(slots.held[arm.server][1])
    return starts, len(used) * max(arm.engine.nodes for arm in plan.arms if isinstance(arm.engine, GpuEngine))
