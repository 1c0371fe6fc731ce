"""The difference between two sides of a blocked experiment, with a p and an interval that agree, and its correction."""

from collections.abc import Sequence
from math import hypot
from statistics import fmean
from typing import NamedTuple

from swarm.stats.betting import anytime_interval, anytime_p
from swarm.stats.rates import Count, mean_rate, narrowest_interval
from swarm.stats.sign_flip import sign_flip_interval, sign_flip_p


class Unit(NamedTuple):
    """The runs of one block, or of one group of blocks, on each side of a comparison."""

    baseline: Sequence[Count]
    arm: Sequence[Count]


class Estimate(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p: float


def paired_estimate(units: Sequence[Unit], alpha: float, *, anytime: bool = False) -> Estimate:
    """The mean over units of the arm's rate less the baseline's.

    The interval inverts the test, and is widened to what the counts leave open: units that all agree, as they do
    without failures, would otherwise give it no width. It excludes 0 exactly when p <= `alpha`.
    """
    differences = [mean_rate(unit.arm) - mean_rate(unit.baseline) for unit in units]
    difference = fmean(differences)
    if anytime:
        p, (low, high) = anytime_p(differences), anytime_interval(differences, alpha)
    else:
        p, (low, high) = sign_flip_p(differences), sign_flip_interval(differences, alpha)
    below, above = _sampling_reach(units, alpha)
    wide_low, wide_high = max(-1.0, min(low, difference - below)), min(1.0, max(high, difference + above))
    if p > alpha:
        return Estimate(difference, (min(wide_low, 0.0), max(wide_high, 0.0)), p)
    if anytime and not ((difference > 0 and low >= 0) or (difference < 0 and high <= 0)):
        # The bets grew on the side opposite to the mean, which one wild block can bring about. Claim nothing.
        return Estimate(difference, (wide_low, wide_high), 1.0)
    # The test has excluded 0 and all beyond it, so the widening stops one failure short of there.
    one_failure = 1 / sum(run.requests for unit in units for run in (*unit.baseline, *unit.arm))
    nearest = min(one_failure, abs(difference))
    if difference > 0:
        return Estimate(difference, (max(wide_low, nearest), wide_high), p)
    return Estimate(difference, (wide_low, min(wide_high, -nearest)), p)


def sign_flip_estimate(differences: Sequence[float], alpha: float, bound: float) -> Estimate:
    """For paired measurements that are no counts, and whose difference cannot pass `bound`."""
    low, high = sign_flip_interval(differences, alpha)
    return Estimate(fmean(differences or [0]), (max(low, -bound), min(high, bound)), sign_flip_p(differences))


def _sampling_reach(units: Sequence[Unit], alpha: float) -> tuple[float, float]:
    """How far below and above the estimate the two sides' own intervals reach, combined as by Newcombe (1998)."""
    arm_down, arm_up = _reach([run for unit in units for run in unit.arm], alpha)
    baseline_down, baseline_up = _reach([run for unit in units for run in unit.baseline], alpha)
    return hypot(arm_down, baseline_up), hypot(arm_up, baseline_down)


def _reach(runs: Sequence[Count], alpha: float) -> tuple[float, float]:
    low, high = narrowest_interval(runs, alpha)
    return mean_rate(runs) - low, high - mean_rate(runs)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) step-down adjusted p-values, in the order given. Valid under any dependence."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
