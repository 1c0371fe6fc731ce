"""What a plan can detect, before it is run."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from analysis.design import Design, deciding_questions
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


@dataclass
class PlanPower:
    smallest_drop: float | None = 0.0
    """The smallest that every contrast can detect. None if even a drop to zero would too often be missed."""
    blocks_needed: int = 0
    """The fewest with which each kind of contrast can be significant at all."""
    can_reach_significance: bool = True
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def plan_power(design: Design, requests_per_run: int, agents: int = 12) -> PlanPower:
    """Simulate the plan's own test on clustered runs, for one real effect that must pass Holm's first step."""
    if not (questions := deciding_questions(design, {})):
        warning = "This plan can never reach significance: it has nothing to compare with the baseline."
        return PlanPower(None, can_reach_significance=False, warnings=[warning])
    swarm = Swarm(agents=min(agents, _MOST_AGENTS), steps=max(1, round(requests_per_run / agents)))
    test, power = _Test(design.alpha / len(questions), design.early_stop), PlanPower()
    fewest_pairs: dict[int, int] = {}
    for question in sorted(questions, key=lambda question: len(question.pairs)):
        fewest_pairs.setdefault(design.blocks_per_group if question.unit == "group" else 1, len(question.pairs))
    for size, pairs in sorted(fewest_pairs.items()):
        subject, unit = ("between engines", "group") if size > 1 else ("between arms", "block")
        units, needed, drop = -(-design.blocks // size), test.units_needed(), None
        power.blocks_needed = needed * size
        if units < needed:
            power.can_reach_significance = False
            power.warnings.append(
                f"This plan can never reach significance {subject}, whatever the effect: "
                f"it needs at least {power.blocks_needed} blocks."
            )
        elif drop := _smallest_drop(test, swarm, min(units, _MOST_UNITS), min(size * pairs, _MOST_RUNS_A_SIDE)):
            power.lines.append(
                f"Smallest detectable effect {subject} ({units} {unit}s): a drop of {100 * drop:.1f} points "
                f"from an assumed rate of {ASSUMED_RATE:.0%}, at {POWER:.0%} power."
            )
        else:
            power.warnings.append(
                f"Even a drop from {ASSUMED_RATE:.0%} to zero would be found less than {POWER:.0%} of the time "
                f"{subject}. Add blocks or agents."
            )
        power.smallest_drop = max(drop, power.smallest_drop) if drop and power.smallest_drop is not None else None
    return power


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


def _smallest_drop(test: _Test, swarm: Swarm, units: int, runs_a_side: int) -> float | None:
    random, rate = np.random.default_rng(0), ASSUMED_RATE

    def rates_of_units(expected: float) -> NDArray[np.float64]:
        failures = swarm.failures(np.full((_EXPERIMENTS, units, runs_a_side), expected), random)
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
