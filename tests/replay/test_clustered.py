"""The gate's test, by simulation. The slow runs print their rates with `pytest -s`."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.stats.clustered import Cluster, clustered_estimate
from swarm.stats.simulation import vary


def paired(old, new):
    return Cluster(len(old), int((new & ~old).sum()), int((old & ~new).sum()))


def single_requests(rng):
    return paired(*(rng.random((2, 1)) < 0.3))


def shared_rates(rng):
    """Some conversations are hard, for both servers."""
    return paired(*(rng.random((2, rng.geometric(0.1))) < vary(0.1, 0.3, rng)))


def bursts(rng):
    """Each server fails whole conversations, on its own."""
    return paired(*(rng.random((2, rng.geometric(0.1))) < vary([[0.15], [0.15]], 0.8, rng)))


def retries(rng):
    """The recorded client asked again until it got an answer, so the length depends on one side."""
    length = rng.geometric(0.6)
    return paired(np.arange(length) < length - 1, rng.random(length) < 0.4)


def first_verdict(conversation, seed, count, look_every):
    rng = np.random.default_rng(seed)
    clusters = [conversation(rng) for _ in range(count)]
    verdicts = (clustered_estimate(clusters[:seen], 0).verdict for seen in range(look_every, count + 1, look_every))
    return next((verdict for verdict in verdicts if verdict != "inconclusive"), "inconclusive")


@pytest.mark.parametrize("conversation", [single_requests, shared_rates, bursts, retries])
@pytest.mark.parametrize(
    ("runs", "count", "look_every"), [(60, 60, 20), pytest.param(1000, 200, 10, marks=pytest.mark.slow)]
)
def test_false_alarms_stay_under_5_percent_though_it_looks_again_and_again(conversation, runs, count, look_every):
    verdicts = Counter(first_verdict(conversation, seed, count, look_every) for seed in range(runs))
    print(conversation.__name__, dict(verdicts))
    assert verdicts["worse"] + verdicts["better"] <= 0.05 * runs


def test_the_interval_covers_a_true_difference():
    rng = np.random.default_rng(0)

    def estimate():
        clusters = [
            paired(*(rng.random((2, rng.integers(1, 9))) < vary([[0.05], [0.25]], 0.3, rng))) for _ in range(99)
        ]
        return clustered_estimate(clusters, 0.02)

    estimates = [estimate() for _ in range(40)]
    assert sum(low <= 0.2 <= high for _, _, (low, high) in estimates) >= 38
    assert sum(each.verdict == "worse" for each in estimates) >= 36


@pytest.mark.parametrize(("count", "verdict"), [(6, "inconclusive"), (7, "worse")])
def test_it_takes_seven_conversations_however_long_they_are(count, verdict):
    assert clustered_estimate([Cluster(5000, 5000, 0)] * count, 0.02).verdict == verdict
    assert clustered_estimate([Cluster(50, 1, 0)] * count + [Cluster(50, 0, 0)] * 9, 0.02).verdict == verdict


counts = st.integers(0, 30)


@given(st.lists(st.builds(lambda tied, up, down: Cluster(tied + up + down + 1, up, down), counts, counts, counts)))
def test_the_verdict_agrees_with_the_interval_and_swapping_the_sides_mirrors_it(clusters):
    verdict, difference, (low, high) = clustered_estimate(clusters, 0.02)
    assert -1 <= low <= difference <= high <= 1
    assert (verdict == "worse", verdict == "better") == (low > 0, high < 0)
    mirrored = clustered_estimate([Cluster(pairs, down, up) for pairs, up, down in clusters], 0.02)
    assert mirrored.interval == pytest.approx((-high, -low))
