"""A test that may be looked at after every observation: testing by betting (Shafer 2021).

A gambler starts with 1 and stakes a share of it on each paired difference being positive. If differences are
symmetric about zero the game is fair, so by Ville's inequality the wealth ever reaches 1/alpha with chance at most
alpha. Betting on an odd function of the difference follows Ramdas, Ruf, Larsson and Koolen (2020), "Admissible
anytime-valid sequential inference must rely on nonnegative martingales".
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The wealth is split over gamblers who stake these shares. The boldest wins fastest when a change cures every failure.
_STAKES = np.array([1.0, 0.8, 0.5, 0.25])
_SPLIT = np.array([0.4, 0.3, 0.2, 0.1])
# Differences below this are rounding, and the scale never falls under it.
_SMALLEST_SCALE = 1e-6
_LARGEST_LOG_WEALTH = 700.0
_GRIDS, _GRID_STEPS = 6, 16


def wealth(differences: ArrayLike, shift: float | NDArray[np.float64] = 0.0) -> NDArray[np.float64]:
    """The e-value after each difference (the last axis), against "they are centred on `shift` or below"."""
    values = np.asarray(differences, dtype=float)
    payoffs = np.clip((values - shift) / _scales(values), -1, 1)
    with np.errstate(divide="ignore"):
        logs = np.cumsum(np.log1p(payoffs[..., None] * _STAKES), axis=-2)
    return np.asarray(np.exp(np.minimum(logs, _LARGEST_LOG_WEALTH)) @ _SPLIT)


def e_value(differences: Sequence[float]) -> float:
    """Evidence that paired differences tend to be positive. Reject when it reaches 1/alpha, whenever that is.

    For paired yes-or-no trials pass 1, 0 and -1. Ties cost nothing.
    """
    return float(wealth(differences)[-1]) if len(differences) else 1.0


def anytime_p(differences: Sequence[float]) -> float:
    """A two-sided p that is valid under any rule for when to stop."""
    return 2 / max(2.0, e_value(differences), e_value([-value for value in differences]))


def anytime_interval(differences: Sequence[float], alpha: float) -> tuple[float, float]:
    """The centres from -1 to 1 that `anytime_p` does not reject."""
    values = np.asarray(differences, dtype=float)
    return _lower_limit(values, alpha), -_lower_limit(-values, alpha)


def _lower_limit(values: NDArray[np.float64], alpha: float) -> float:
    """Wealth falls as the shift grows, so narrow a grid. The first grid holds 0, so the limit agrees with the p."""
    rejected, step = -1.0, 2.0
    for _ in range(_GRIDS):
        step /= _GRID_STEPS
        shifts = rejected + step * np.arange(1, _GRID_STEPS)
        rejected += step * int((wealth(values, shifts[:, None])[:, -1] >= 2 / alpha).sum())
    return rejected


def _scales(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Half the standard deviation of the differences before each one. A bet may depend only on the past."""
    seen = np.maximum(np.arange(values.shape[-1]), 1)
    mean = (np.cumsum(values, axis=-1) - values) / seen
    mean_square = (np.cumsum(values**2, axis=-1) - values**2) / seen
    return np.asarray(np.maximum(np.sqrt(np.maximum(mean_square - mean**2, 0)) / 2, _SMALLEST_SCALE))
