"""Exact bounds for a share of independent trials."""

from scipy.special import betaincinv


def upper_bound(failures: float, trials: float, alpha: float = 0.05) -> float:
    """The one-sided bound of Clopper and Pearson (1934): the rate at which so few failures have chance `alpha`."""
    return 1.0 if failures >= trials else float(betaincinv(failures + 1, trials - failures, 1 - alpha))


def lower_bound(failures: float, trials: float, alpha: float = 0.05) -> float:
    """The rate at which so many failures have chance `alpha`."""
    return 0.0 if failures <= 0 else float(betaincinv(failures, trials - failures + 1, alpha))


def exact_interval(failures: float, trials: float, alpha: float = 0.05) -> tuple[float, float]:
    """Both bounds, each at half of `alpha`. Counts may be fractional, as effective sample sizes are."""
    return lower_bound(failures, trials, alpha / 2), upper_bound(failures, trials, alpha / 2)
