"""Paired yes-or-no trials that come in clusters, with a test that may be looked at after every cluster.

Both parts bet on each cluster in turn, so Ville's inequality bounds the chance that a fair game is ever won.

- The interval is the confidence sequence of Waudby-Smith and Ramdas (2024), "Estimating means of bounded random
  variables by betting". It holds however the pairs of a cluster depend on one another.
- The test of direction bets on every pair, but a cluster can win no more than one pair could. That is fair if the two
  sides of a whole cluster are exchangeable. It is also fair if those of each pair are, even where a cluster's length
  depends on one side's outcomes, as a recorded conversation's does. A test on the signs of clusters is not.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Direction = Literal["worse", "better", "equivalent", "inconclusive"]

# The wealth is split over gamblers who stake these shares.
_STAKES, _SPLIT = np.array([[1.0], [0.8], [0.5], [0.25], [0.1]]), np.array([0.3, 0.25, 0.2, 0.15, 0.1])
_HALVINGS = 20


class Cluster(NamedTuple):
    pairs: int
    worse: int
    """The pairs in which only the new side failed."""
    better: int


class ClusteredEstimate(NamedTuple):
    verdict: Direction
    difference: float
    """The new side's failure rate less the old one's, over all pairs."""
    interval: tuple[float, float]


def clustered_estimate(clusters: Sequence[Cluster], margin: float, alpha: float = 0.05) -> ClusteredEstimate:
    """Rates closer than `margin` are equivalent. Where the sides are alike, `worse` has a chance of at most `alpha`."""
    if not clusters:
        return ClusteredEstimate("inconclusive", 0.0, (-1.0, 1.0))
    pairs, worse, better = np.array(clusters, dtype=float).T
    difference = float((worse - better).sum() / pairs.sum())
    low, high = _lower_limit(pairs, worse, better, 2 / alpha), -_lower_limit(pairs, better, worse, 2 / alpha)
    is_close = -margin < low and high < margin
    verdict: Direction = "worse" if low > 0 else "better" if high < 0 else "equivalent" if is_close else "inconclusive"
    return ClusteredEstimate(verdict, difference, (low, high))


def _lower_limit(pairs: NDArray[np.float64], up: NDArray[np.float64], down: NDArray[np.float64], goal: float) -> float:
    """The highest difference that is rejected. If only the test of direction rejects 0, it is one pair's worth."""
    difference = float((up - down).sum() / pairs.sum())
    rejected, kept = -1.0, difference
    for _ in range(_HALVINGS if difference > -1 else 0):
        middle = (rejected + kept) / 2
        payoffs = (up - down - middle * pairs) / (pairs.max() * (1 + middle))
        rejected, kept = (middle, kept) if _wealth(1 + _STAKES * payoffs) >= goal else (rejected, middle)
    with np.errstate(over="ignore", invalid="ignore"):
        uncapped = np.nan_to_num((1 + _STAKES) ** up * (1 - _STAKES) ** down)
    if difference > 0 and _wealth(np.minimum(uncapped, 1 + _STAKES)) >= goal:
        return max(rejected, float(1 / pairs.sum()))
    return rejected


def _wealth(factors: NDArray[np.float64]) -> float:
    with np.errstate(divide="ignore", over="ignore"):
        return float(_SPLIT @ np.exp(np.log(np.maximum(factors, 0)).sum(axis=1)))
