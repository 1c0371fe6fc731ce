"""Fisher's (1935) randomisation test for paired differences, and the interval that inverts it.

If an arm changes nothing, its difference from the baseline is as likely to be negative as positive in every block,
however failures cluster inside a run. Flipping a subset of the signs gives a total at least as large as the observed
one exactly when that subset sums to zero or less, so everything here counts subsets.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

EXACT_P_UP_TO = 40
"""Non-zero differences. Two halves of 2**20 subsets each are matched against one another."""
EXACT_INTERVAL_UP_TO = 20
_DRAWS = 99_999
_CELLS_AT_ONCE = 2_000_000
# Rates are fractions, so sums that are equal on paper may differ in their last bits.
_ROUNDING = 1e-12

Floats = NDArray[np.float64]


def sign_flip_p(differences: Sequence[float]) -> float:
    """The two-sided p. Past `EXACT_P_UP_TO` it is estimated, never as 0 (Phipson and Smyth 2010)."""
    values = np.array([value for value in differences if abs(value) > _ROUNDING])
    if values.sum() < 0:
        values = -values
    if len(values) > EXACT_P_UP_TO:
        sums, _ = _drawn_subsets(values)
        return min(1.0, 2 * (1 + int((sums <= _ROUNDING).sum())) / (1 + len(sums)))
    half = len(values) // 2
    first, second = np.sort(_subset_sums(values[:half])), np.sort(_subset_sums(values[half:]))
    as_extreme = int(np.searchsorted(second, _ROUNDING - first, side="right").sum())
    return min(1.0, 2 * as_extreme / 2.0 ** len(values))


def sign_flip_interval(differences: Sequence[float], alpha: float) -> tuple[float, float]:
    """The centres that the test does not reject: order statistics of the subset means (Hartigan 1969).

    It is unbounded when there are too few differences for the test to reject anything.
    """
    values = np.asarray(differences, dtype=float)
    if len(values) > EXACT_INTERVAL_UP_TO:
        sums, sizes = _drawn_subsets(values)
    else:
        sums, sizes = _subset_sums(values)[1:], _subset_sums(np.ones_like(values))[1:]
    means = sums[sizes > 0] / sizes[sizes > 0]
    rank = int(alpha / 2 * (len(sums) + 1)) - int((sizes == 0).sum())
    if rank < 1:
        return -np.inf, np.inf
    low, high = np.partition(means, [rank - 1, -rank])[[rank - 1, -rank]]
    return float(low), float(high)


def smallest_p(units: int) -> float:
    """The p when every difference has the same sign."""
    return min(1.0, 2 * 0.5**units)


def _subset_sums(values: Floats) -> Floats:
    """All of them, the empty subset's first."""
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums


def _drawn_subsets(values: Floats) -> tuple[Floats, Floats]:
    """Sums and sizes of random subsets. The seed and the sorting make them a function of the data alone."""
    random = np.random.default_rng(0)
    columns = np.stack([np.sort(values), np.ones_like(values)], axis=1)
    batch = max(1, _CELLS_AT_ONCE // len(values))
    batches = [min(batch, _DRAWS - start) for start in range(0, _DRAWS, batch)]
    totals = np.concatenate([random.integers(0, 2, (rows, len(values)), dtype=bool) @ columns for rows in batches])
    return totals[:, 0], totals[:, 1]
