"""Keep an experiment's engines up while they fit, and let them take turns when they do not."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from experiments.plans.arms import PlannedArm
from swarm.engines import Engine, EngineSpec, GpuEngine, LabEngine, start_engine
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
        """Seat a server, and name those that must leave for it."""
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


def engines_fit(arms: Iterable[PlannedArm], gpus: Sequence[str], labs: int) -> bool:
    """Whether all engines can be up at once."""
    seats = EngineSlots(gpus, labs)
    return not any(seats.take(arm.server, arm.engine) for arm in arms)


class EnginePool:
    """Starts each engine when it is first wanted. `close` stops them all."""

    def __init__(self, seats: EngineSlots, log_dir: Path, progress: Progress) -> None:
        self._seats, self._log_dir, self._progress = seats, log_dir, progress
        self._running: dict[str, tuple[Engine, ExitStack]] = {}
        self.start_seconds: dict[str, float] = {}
        """How long each server's latest start took."""

    def engine_for(self, arm: PlannedArm) -> Engine:
        for server in self._seats.take(arm.server, arm.engine):
            self._progress(f"Stopping {server} to make room for {arm.server}.")
            self.stop(server)
        if arm.server not in self._running:
            _, gpus = self._seats.held[arm.server]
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
