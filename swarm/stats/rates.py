"""A failure rate and its interval, when failures come in clusters."""

from collections.abc import Sequence
from math import fsum, inf
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

from swarm.stats.binomial import exact_interval, upper_bound

ASSUMED_CORRELATION = 0.04
"""Between two requests of a cluster. It stands in while failures are too few to show how they cluster."""
_FAILURES_THAT_HALVE_IT = 10


class Count(NamedTuple):
    """One cluster, such as a run. It has at least one request."""

    failures: int
    requests: int

    @property
    def rate(self) -> float:
        return self.failures / self.requests


def mean_rate(clusters: Sequence[Count]) -> float:
    """Each cluster weighs the same, so that the difference of two arms' rates is their mean difference by block."""
    return fmean(cluster.rate for cluster in clusters)


def total(clusters: Sequence[Count]) -> Count:
    return Count(sum(cluster.failures for cluster in clusters), sum(cluster.requests for cluster in clusters))


def clustered_interval(clusters: Sequence[Count], alpha: float, *, pooled: bool = False) -> tuple[float, float]:
    """Korn and Graubard (1998): the exact binomial interval on as many independent requests as the data are worth.

    It is for the mean rate or, if `pooled`, for all failures over all requests.
    One cluster says nothing of how clusters vary, so its interval is everything.
    """
    if len(clusters) < 2:
        return 0.0, 1.0
    sample = _Sample(clusters, pooled)
    rate, spread = sample.rate(), sample.variance_of_rate()
    effective = min(sample.worth(correlation=0), rate * (1 - rate) / spread if spread else inf)
    effective *= float(stdtrit(total(clusters).requests - 1, alpha / 2) / stdtrit(len(clusters) - 1, alpha / 2)) ** 2
    return sample.interval(min(effective, sample.most_worth()), alpha)


def narrowest_interval(clusters: Sequence[Count], alpha: float) -> tuple[float, float]:
    """What sampling alone leaves open of the mean rate, even if every cluster happened to show the same one."""
    sample = _Sample(clusters, pooled=False)
    return sample.interval(sample.most_worth(), alpha)


class _Sample:
    def __init__(self, clusters: Sequence[Count], pooled: bool) -> None:
        self.total = total(clusters)
        self.weighted = [
            (cluster.requests / self.total.requests if pooled else 1 / len(clusters), cluster) for cluster in clusters
        ]

    def rate(self) -> float:
        return min(1.0, fsum(weight * cluster.rate for weight, cluster in self.weighted))

    def variance_of_rate(self) -> float:
        rate, clusters = self.rate(), len(self.weighted)
        squares = fsum((weight * (cluster.rate - rate)) ** 2 for weight, cluster in self.weighted)
        return squares * clusters / (clusters - 1) if 0 < self.total.failures < self.total.requests else 0.0

    def worth(self, correlation: float) -> float:
        """How many independent requests would give the rate the same variance (Kish 1965)."""
        return 1 / fsum(
            weight**2 * (1 + (cluster.requests - 1) * correlation) / cluster.requests
            for weight, cluster in self.weighted
        )

    def most_worth(self) -> float:
        """The assumed correlation fades as the rarer outcome is seen more often."""
        seen = min(self.total.failures, self.total.requests - self.total.failures)
        return self.worth(ASSUMED_CORRELATION / (1 + seen / _FAILURES_THAT_HALVE_IT))

    def interval(self, effective: float, alpha: float) -> tuple[float, float]:
        """Some failures never exclude a higher rate that none would have left open."""
        low, high = exact_interval(self.rate() * effective, effective, alpha)
        unseen = upper_bound(0, self.worth(ASSUMED_CORRELATION), alpha / 2)
        return min(low, 1 - unseen), max(high, unseen)
