"""Each statistic against its definition."""

from fractions import Fraction
from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from swarm.stats.betting import anytime_interval, anytime_p, e_value, wealth
from swarm.stats.binomial import exact_interval, lower_bound, upper_bound
from swarm.stats.paired import Unit, holm, paired_estimate
from swarm.stats.rates import Count, clustered_interval, mean_rate, total
from swarm.stats.sign_flip import sign_flip_interval, sign_flip_p
from swarm.stats.simulation import Swarm

differences = st.lists(st.integers(-9, 9).map(lambda n: Fraction(n, 30)), min_size=1, max_size=8)
counts = st.integers(1, 300).flatmap(
    lambda n: (st.integers(0, min(n, 3)) | st.integers(0, n)).map(lambda k: Count(k, n))
)
units = st.lists(st.builds(lambda a, b: Unit([a], [b]), counts, counts), min_size=1, max_size=14)


def pairs(baseline, arm, requests=96):
    return [Unit([Count(a, requests)], [Count(b, requests)]) for a, b in zip(baseline, arm, strict=True)]


@given(differences)
def test_sign_flip_p_is_the_share_of_flips_at_least_as_extreme(values):
    flips = product(*((value, -value) for value in values))
    extreme = sum(abs(sum(flip)) >= abs(sum(values)) for flip in flips)
    assert sign_flip_p([float(value) for value in values]) == extreme / 2 ** len(values)


@pytest.mark.parametrize(("ups", "downs", "tolerance"), [(22, 8, 1e-12), (36, 0, 1e-12), (37, 23, 0.004)])
def test_with_equal_sizes_it_is_the_sign_test_however_many_ties(ups, downs, tolerance):
    expected = 2 * sum(comb(ups + downs, k) for k in range(downs + 1)) / 2 ** (ups + downs)
    assert sign_flip_p([0.1] * ups + [-0.1] * downs + [0.0] * 50) == pytest.approx(expected, abs=tolerance)


def test_an_estimated_p_is_never_zero_and_ignores_the_order():
    assert sign_flip_p([0.1] * 100) == 2e-5
    values = list(np.random.default_rng(1).normal(0.2, 1, 50))
    assert sign_flip_p(values) == sign_flip_p(values[::-1])


@given(st.lists(st.integers(-50, 50), min_size=6, max_size=12))
def test_the_sign_flip_interval_ends_where_the_test_starts_to_reject(values):
    low, high = sign_flip_interval(values, 0.05)

    def p_at(centre):
        return sign_flip_p([value - centre for value in values])

    assert min(p_at(low), p_at(high)) > 0.05
    assert max(p_at(low - 1e-6), p_at(high + 1e-6)) <= 0.05


def test_with_many_blocks_the_sign_flip_interval_is_near_students():
    values = np.random.default_rng(2).normal(0, 1, 60)
    assert sign_flip_interval(values, 0.05) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(), abs=0.01
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_the_closed_test_of_bonferroni(p_values):
    subsets = [[i for i, chosen in enumerate(mask) if chosen] for mask in product([0, 1], repeat=len(p_values))]
    closed = [
        max(min(1, len(subset) * min(p_values[j] for j in subset)) for subset in subsets if i in subset)
        for i in range(len(p_values))
    ]
    assert holm(p_values) == pytest.approx(closed)


@given(counts)
def test_exact_bounds_are_where_the_binomial_tail_is_alpha(count):
    failures, trials = count
    upper, lower = upper_bound(*count), lower_bound(*count)
    assert upper == 1 if failures == trials else stats.binom.cdf(failures, trials, upper) == pytest.approx(0.05)
    assert lower == 0 if failures == 0 else stats.binom.sf(failures - 1, trials, lower) == pytest.approx(0.05)
    assert exact_interval(*count) == pytest.approx(tuple(stats.binomtest(*count).proportion_ci()), abs=1e-9)


def test_the_clustered_interval_is_korn_and_graubards():
    failures = np.array([2, 19, 7, 30, 11, 4, 16, 9])
    rate = failures.mean() / 100
    size = rate * (1 - rate) / stats.sem(failures / 100) ** 2 * (stats.t.ppf(0.975, 799) / stats.t.ppf(0.975, 7)) ** 2
    events = rate * size
    expected = stats.beta.ppf(0.025, events, size - events + 1), stats.beta.ppf(0.975, events + 1, size - events)
    runs = [Count(int(count), 100) for count in failures]
    assert clustered_interval(runs, 0.05) == pytest.approx(expected)
    assert clustered_interval(runs, 0.05, pooled=True) == pytest.approx(expected)


def test_one_cluster_excludes_nothing():
    assert clustered_interval([Count(0, 10_000)], 0.05) == (0, 1)
    assert paired_estimate(pairs([90], [0]), 0.05).interval == (-1, 1)


def test_no_failures_leave_room_for_clustering_and_one_failure_leaves_no_less():
    none = clustered_interval([Count(0, 96)] * 10, 0.05)
    assert none == pytest.approx((0, 1 - 0.025 ** (1 / 200)))  # 960 requests at a design effect of 4.8
    assert clustered_interval([Count(1, 96)] + [Count(0, 96)] * 9, 0.05)[1] >= none[1]
    assert paired_estimate(pairs([0] * 10, [0] * 10), 0.05).interval == pytest.approx((-none[1], none[1]))


@given(st.lists(counts, min_size=1, max_size=12), st.booleans())
def test_a_rate_lies_in_its_interval_which_has_width(clusters, pooled):
    low, high = clustered_interval(clusters, 0.05, pooled=pooled)
    assert 0 <= low <= (total(clusters).rate if pooled else mean_rate(clusters)) <= high <= 1
    assert low < high


def test_blocks_that_agree_exactly_still_get_an_interval_with_width():
    estimate = paired_estimate(pairs([10] * 10, [20] * 10), 0.05)
    assert estimate.interval[0] < 0.08 < estimate.difference < 0.13 < estimate.interval[1]


@given(units, st.booleans(), st.booleans())
def test_the_interval_holds_the_estimate_and_excludes_zero_exactly_when_p_is_small(found, anytime, all_one_way):
    if all_one_way:
        found = [Unit(*sorted(unit, key=mean_rate)) for unit in found]
    difference, (low, high), p = paired_estimate(found, 0.05, anytime=anytime)
    assert -1 <= low <= difference <= high <= 1
    assert low < high
    assert (low > 0 or high < 0) == (p <= 0.05)


def test_one_failure_in_each_of_six_blocks_is_significant_and_the_interval_agrees():
    estimate = paired_estimate(pairs([0] * 6, [1] * 6), 0.05)
    assert estimate.p == 2 / 64
    assert 0 < estimate.interval[0] < 0.001


@given(units)
def test_swapping_the_sides_mirrors_the_estimate(found):
    forward, backward = paired_estimate(found, 0.05), paired_estimate([Unit(b, a) for a, b in found], 0.05)
    assert (forward.difference, *forward.interval, forward.p) == pytest.approx(
        (-backward.difference, -backward.interval[1], -backward.interval[0], backward.p)
    )


@given(differences)
def test_under_fair_signs_the_wealth_averages_one_and_obeys_ville(values):
    paths = wealth(list(product(*((float(value), -float(value)) for value in values))))
    assert paths.mean(axis=0) == pytest.approx(1)
    assert (paths.max(axis=1) >= 10).mean() <= 1 / 10


def test_the_e_value_grows_with_wins_and_ignores_ties():
    assert e_value([]) == 1
    assert e_value([1] * 4) < 20 < e_value([1] * 5) == pytest.approx(e_value([1, 0, 0] * 5))
    assert np.isfinite(e_value([1] * 5000))


def test_the_anytime_interval_inverts_the_anytime_test():
    values = np.random.default_rng(3).normal(0.1, 0.05, 25)
    low, high = anytime_interval(values, 0.05)
    assert 0 < low < 0.1 < high < 0.2
    assert wealth(values, low - 1e-6)[-1] >= 40 > wealth(values, low + 1e-6)[-1]
    assert anytime_p(list(values)) < 0.05


def test_simulated_runs_have_the_stated_correlations():
    rates = Swarm().failures(np.full(40_000, 0.1), np.random.default_rng(4)) / 96
    assert rates.mean() == pytest.approx(0.1, rel=0.02)
    assert rates.var() == pytest.approx(0.09 / 96 * (1 + 7 * 0.15 + 88 * 0.03), rel=0.05)
