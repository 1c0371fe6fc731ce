"""Keep an experiment's engines up while they fit, let them take turns when they do not, and forecast the cost."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from analysis.experiment_folder import FinishedRun
from experiments.plans.arms import PlannedArm
from experiments.plans.plan import Plan
from experiments.runner.schedule import Trial, groups
from swarm.engines import Engine, EngineSpec, GpuEngine, LabEngine, UrlEngine, start_engine
from swarm.engines.cache import Progress
from swarm.engines.gpus import pick_gpus


@dataclass
class EngineSlots:
    """Who holds the GPUs, and the places for labs. It starts nothing itself."""

    gpus: Sequence[str]
    labs: int
    held: dict[str, tuple[EngineSpec, tuple[str, ...]]] = field(default_factory=dict)
    """By server, the one longest unused first."""

    def take(self, server: str, spec: EngineSpec) -> list[str]:
        """Give a server a place, and name those that must leave for it."""
        if server in self.held:
            self.held[server] = self.held.pop(server)
            return []
        leaving = []
        while (gpus := self._free_for(spec)) is None:
            leaving.append(next(name for name, (other, _) in self.held.items() if type(other) is type(spec)))
            del self.held[leaving[-1]]
        self.held[server] = spec, gpus
        return leaving

    def _free_for(self, spec: EngineSpec) -> tuple[str, ...] | None:
        if isinstance(spec, GpuEngine):
            return pick_gpus(spec, self.gpus, {gpu for _, gpus in self.held.values() for gpu in gpus})
        labs = sum(isinstance(other, LabEngine) for other, _ in self.held.values())
        return None if isinstance(spec, LabEngine) and labs >= self.labs else ()


def schedule_on(plan: Plan, gpus: Sequence[str]) -> Iterator[list[Trial]]:
    """The plan's groups of trials, in the order that suits the engines which can be up at once here."""
    slots = EngineSlots(gpus, plan.file.labs_at_once)
    return groups(plan, engines_fit=not any(slots.take(arm.server, arm.engine) for arm in plan.arms))


class EnginePool:
    """Starts each engine when it is first wanted. `close` stops them all."""

    def __init__(self, slots: EngineSlots, log_dir: Path, progress: Progress) -> None:
        self.slots, self._log_dir, self._progress = slots, log_dir, progress
        self._running: dict[str, tuple[Engine, ExitStack]] = {}
        self.start_seconds: dict[str, float] = {}
        """How long each server's latest start took."""

    def engine_for(self, arm: PlannedArm) -> Engine:
        for server in self.slots.take(arm.server, arm.engine):
            self._progress(f"Stopping {server} to make room for {arm.server}.")
            self.stop(server)
        if arm.server not in self._running:
            _, gpus = self.slots.held[arm.server]
            started = time.monotonic()
            with ExitStack() as stack:
                engine = stack.enter_context(start_engine(arm.engine, self._log_dir, self._progress, gpus=gpus))
                self._running[arm.server] = engine, stack.pop_all()
            self.start_seconds[arm.server] = time.monotonic() - started
        return self._running[arm.server][0]

    def stop(self, server: str) -> None:
        if running := self._running.pop(server, None):
            running[1].close()

    def close(self) -> None:
        with ExitStack() as stack:
            for server in list(self._running):
                stack.callback(self.stop, server)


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
    slots, starts, used = EngineSlots(gpus, plan.file.labs_at_once), Counter[str](), set[str]()
    for arm in (trial.arm for group in schedule_on(plan, gpus) for trial in group):
        if arm.server not in slots.held and not isinstance(arm.engine, UrlEngine):
            starts[arm.server] += 1
        slots.take(arm.server, arm.engine)
        used.update(slots.held[arm.server][1])
    return starts, len(used) * max(arm.engine.nodes for arm in plan.arms if isinstance(arm.engine, GpuEngine))
