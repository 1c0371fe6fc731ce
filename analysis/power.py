"""What a plan can detect, before it is run."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from analysis.design import Design
from analysis.questions import Question, deciding_questions
from swarm.stats.betting import e_value, wealth
from swarm.stats.sign_flip import smallest_p
from swarm.stats.simulation import Swarm

POWER = 0.8
ASSUMED_RATE = 0.15
_EXPERIMENTS = 400
_EXACT_UP_TO = 12
_FLIPS = 8191
_BISECTIONS = 8
# More than these add little power to an estimate that is meant to be cautious, and would make a dry run slow.
_MOST_UNITS = 200
_MOST_RUNS_A_SIDE = 16
_MOST_AGENTS = 64


@dataclass(frozen=True)
class UnitPower:
    """The power for the contrasts that share a unit of analysis."""

    subject: str
    units: int
    unit: str
    blocks_needed: int
    """The fewest with which one such contrast can be significant at all."""
    reachable: bool
    smallest_drop: float | None
    """From the assumed rate. None if even a drop to zero would too often be missed."""


@dataclass(frozen=True)
class PlanPower:
    reaches: tuple[UnitPower, ...]
    rate: float

    @property
    def can_reach_significance(self) -> bool:
        return bool(self.reaches) and all(reach.reachable for reach in self.reaches)

    @property
    def blocks_needed(self) -> int:
        return max((reach.blocks_needed for reach in self.reaches), default=0)

    @property
    def smallest_drop(self) -> float | None:
        """The smallest that every contrast can detect."""
        drops = [reach.smallest_drop for reach in self.reaches if reach.smallest_drop is not None]
        return max(drops) if drops and len(drops) == len(self.reaches) else None

    def lines(self) -> list[str]:
        return [
            f"Smallest detectable effect {reach.subject} ({reach.units} {reach.unit}s): a drop of "
            f"{100 * reach.smallest_drop:.1f} points from an assumed rate of {self.rate:.0%}, at {POWER:.0%} power."
            for reach in self.reaches
            if reach.smallest_drop is not None
        ]

    def warnings(self) -> list[str]:
        if not self.reaches:
            return ["This plan can never reach significance: it has nothing to compare with the baseline."]
        return [self._warning(reach) for reach in self.reaches if reach.smallest_drop is None]

    def _warning(self, reach: UnitPower) -> str:
        if reach.reachable:
            return (
                f"Even a drop from {self.rate:.0%} to zero would be found less than {POWER:.0%} of the time "
                f"{reach.subject}. Add blocks or agents."
            )
        return (
            f"This plan can never reach significance {reach.subject}, whatever the effect: "
            f"it needs at least {reach.blocks_needed} blocks."
        )


def plan_power(design: Design, requests_per_run: int, agents: int = 12, rate: float = ASSUMED_RATE) -> PlanPower:
    """Simulate the plan's own test on clustered runs, for one real effect that must pass Holm's first step."""
    questions = deciding_questions(design, {})
    swarm = Swarm(agents=min(agents, _MOST_AGENTS), steps=max(1, round(requests_per_run / agents)))
    by_size: dict[int, Question] = {}
    for question in sorted(questions, key=lambda question: len(question.pairs)):
        by_size.setdefault(design.blocks_per_group if question.unit == "group" else 1, question)
    reaches = []
    for size, question in sorted(by_size.items()):
        units = -(-design.blocks // size)
        test = _Test(design.alpha / len(questions), design.early_stop)
        needed = test.units_needed()
        shape = min(units, _MOST_UNITS), min(size * len(question.pairs), _MOST_RUNS_A_SIDE)
        reaches.append(
            UnitPower(
                subject="between engines" if size > 1 else "between arms",
                units=units,
                unit="group" if size > 1 else "block",
                blocks_needed=needed * size,
                reachable=units >= needed,
                smallest_drop=_smallest_drop(test, swarm, rate, shape) if units >= needed else None,
            )
        )
    return PlanPower(tuple(reaches), rate)


@dataclass(frozen=True)
class _Test:
    alpha: float
    anytime: bool

    def units_needed(self) -> int:
        best_p = (lambda units: 2 / e_value([1.0] * units)) if self.anytime else smallest_p
        return next(units for units in count(1) if best_p(units) <= self.alpha)

    def finds_gain(self, gains: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.bool_]:
        """For many experiments at once, one a row."""
        if self.anytime:
            return np.asarray(wealth(gains).max(axis=-1) >= 2 / self.alpha)
        units = gains.shape[1]
        if units <= _EXACT_UP_TO:
            subsets = (np.arange(1, 2**units)[:, None] >> np.arange(units)) & 1
        else:
            subsets = random.integers(0, 2, (_FLIPS, units))
        as_extreme = 1 + (gains @ subsets.T.astype(float) <= 1e-12).sum(axis=-1)
        return np.asarray(2 * as_extreme / (1 + len(subsets)) <= self.alpha)


def _smallest_drop(test: _Test, swarm: Swarm, rate: float, shape: tuple[int, int]) -> float | None:
    """`shape` is the units, and the runs on each side of one."""
    random = np.random.default_rng(0)

    def rates_of_units(expected: float) -> NDArray[np.float64]:
        failures = swarm.failures(np.full((_EXPERIMENTS, *shape), expected), random)
        return np.asarray(failures.mean(axis=-1) / swarm.requests)

    baseline = rates_of_units(rate)

    def is_found(drop: float) -> bool:
        return bool(test.finds_gain(baseline - rates_of_units(rate - drop), random).mean() >= POWER)

    if not is_found(rate):
        return None
    missed, found = 0.0, rate
    for _ in range(_BISECTIONS):
        middle = (missed + found) / 2
        missed, found = (missed, middle) if is_found(middle) else (middle, found)
    return found
