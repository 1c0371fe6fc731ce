"""The order of an experiment's runs. It is random, and the same again after a resume."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from experiments.plans.arms import PlannedArm
from experiments.plans.plan import MAX_BLOCKS, Plan
from swarm.agents.settings import RunSettings
from swarm.engines import EngineSpec, LabEngine
from swarm.replay.traffic import RecordedRequest


@dataclass(frozen=True)
class Trial:
    """One arm in one block."""

    block: int
    arm: PlannedArm

    def __str__(self) -> str:
        return f"block {self.block + 1}, {self.arm.name}"

    @property
    def settings(self) -> RunSettings:
        """All arms of a block get the same tasks, and each block gets new ones."""
        return replace(self.arm.settings, seed=self.arm.settings.seed * MAX_BLOCKS + self.block)

    @property
    def engine(self) -> EngineSpec:
        """In the lab each run draws its own luck, as a real model does. Else like arms would agree exactly."""
        spec = self.arm.engine
        if not isinstance(spec, LabEngine) or spec.weights:
            return spec
        seed = random.Random(f"{spec.script.seed} {self.block} {self.arm.name}").getrandbits(48)
        return replace(spec, script=replace(spec.script, seed=seed))


def recorded_requests(plan: Plan) -> Iterator[RecordedRequest]:
    """All that the baseline sends of the plan's traffic, if it has any."""
    if traffic := plan.arms[0].traffic:
        for block in range(plan.file.blocks):
            for turns in traffic.workload.draw(Trial(block, plan.arms[0]).settings):
                yield from turns


def groups(plan: Plan, *, engines_fit: bool) -> Iterator[list[Trial]]:
    """The trials of each group of blocks, in order. `engines_fit` says that all engines can be up at once."""
    size = plan.file.blocks_per_group
    for first in range(0, plan.file.blocks, size):
        rng = random.Random(f"order {plan.arms[0].settings.seed} {first}")
        blocks = range(first, min(first + size, plan.file.blocks))
        trials = [Trial(block, arm) for block in blocks for arm in rng.sample(plan.arms, len(plan.arms))]
        if size > 1 or not engines_fit:
            servers = list(dict.fromkeys(arm.server for arm in plan.arms))
            turns = {server: turn for turn, server in enumerate(rng.sample(servers, len(servers)))}
            trials.sort(key=lambda trial: turns[trial.arm.server])
        yield trials
