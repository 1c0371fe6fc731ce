"""How promising a variant looks. This steers the sampling only: a cure is named by a test on fresh replays."""

from functools import lru_cache
from math import ceil, exp, log, log1p

import numpy as np
from numpy.typing import NDArray

from swarm.isolate.trials import Tally

# Failure rates from 1% to 98%, evenly spaced in their log odds, and all as likely beforehand.
_RATES = 1 / (1 + np.exp(-np.arange(-18, 17) / 4))
# The share of the failures that a helpful change leaves, and how likely each is.
_LEFT_OVER = np.array([[1e-9], [0.1], [0.3]])
_LOG_WEIGHTS = np.log([[0.6], [0.2], [0.2]])
_LARGEST_LOG = 500.0
# The rate comes from few replies, and may be too high.
_LEAST_TRIES = 6
_MOST_TRIES = 40


@lru_cache(maxsize=4096)
def bayes_factor(baseline: Tally, variant: Tally) -> float:
    """How much better "the variant removes most failures" explains the counts than "it changes nothing"."""
    shared = _log_chance(baseline, _RATES)
    same = np.logaddexp.reduce(shared + _log_chance(variant, _RATES))
    fewer = np.logaddexp.reduce(shared + _LOG_WEIGHTS + _log_chance(variant, _LEFT_OVER * _RATES), axis=None)
    return exp(min(fewer - same, _LARGEST_LOG))


def tries_to_see_a_failure(tally: Tally, miss: float) -> int:
    """The replays after which a request that fails as often has shown it, but for a chance of `miss`."""
    rate = (tally.failures + 0.5) / (tally.replies + 2)
    return min(max(_LEAST_TRIES, ceil(log(miss) / log1p(-rate))), _MOST_TRIES)


def _log_chance(tally: Tally, rates: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(tally.failures * np.log(rates) + (tally.replies - tally.failures) * np.log1p(-rates))
