from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.isolate.reproduce import reproduce
from swarm.isolate.search import Candidate, Search, bayes_factor
from swarm.isolate.trials import BASELINE, ReplayArm, Tally
from tests.support.replays import OK, OUTAGE, REFUSED, STOP, agent_request, simulated

REQUEST = agent_request()
ODDS = {"ids": 0.5, "failed": 0.3, "inline": 0.1, "removed": 0.15, "unary": 0.02, "completions": 0.02}


def failing(rate, **rates):
    return lambda arm, luck: STOP if luck < rates.get(arm.name, rate) else OK


async def searched(trials, odds=ODDS, after=None):
    baseline = await reproduce(trials, [REQUEST], with_load=False)
    candidates = [
        Candidate(ReplayArm(name, REQUEST), prior, (after or {}).get(name, ())) for name, prior in odds.items()
    ]
    search = Search(trials, baseline, candidates)
    return search, await search.find_cure()


async def answer(trials, **options):
    search, test = await searched(trials, **options)
    return test.variant if test else "undecided" if search.outcome().undecided else "none helps"


@pytest.mark.parametrize("cure", ["ids", "inline"])
async def test_a_cause_at_30_percent_is_named_within_the_budget(cure):
    answers = Counter([await answer(simulated(failing(0.3, **{cure: 0}), seed)) for seed in range(20)])
    assert answers[cure] >= 19
    assert answers.keys() <= {cure, "undecided"}


async def test_when_nothing_helps_it_says_so():
    answers = Counter([await answer(simulated(failing(0.3), seed)) for seed in range(20)])
    assert answers["none helps"] >= 18


async def test_false_alarms_stay_under_5_percent_with_misleading_odds_and_a_rate_that_drifts():
    def bursts():
        clock = count()
        return lambda arm, luck: STOP if luck < (0.8 if next(clock) // 15 % 2 else 0.1) else OK

    odds = dict.fromkeys("abc", 1e6)
    answers = [await answer(simulated(bursts(), seed, budget=80), odds=odds) for seed in range(100)]
    assert sum(name in odds for name in answers) <= 5


async def test_the_cure_is_tested_on_replays_that_did_not_choose_it():
    trials = simulated(failing(0.3, removed=0))
    _, test = await searched(trials)
    fresh_baseline, fresh_cure = test.tallies
    assert test.e_value >= 1 / test.alpha
    assert 0 < fresh_cure.replies < trials.tally("removed").replies
    assert fresh_baseline.failures < trials.tally(BASELINE).failures
    last_pairs = [arm.name for arm in trials.sampler.seen[-12:]]
    assert Counter(last_pairs) == {BASELINE: 6, "removed": 6}
    firsts = [arm.name for arm in trials.sampler.seen[-2 * len(test.pairs) :: 2]]
    assert set(firsts) == {BASELINE, "removed"}, "each pair is in random order"


async def test_errors_are_neither_failures_nor_successes():
    trials = simulated(lambda arm, luck: OUTAGE if arm.name == "ids" or luck < 0.2 else STOP)
    assert await answer(trials) == "undecided"
    assert trials.tally("ids") == (0, 0)
    assert "ids" in trials.unanswered
    assert trials.tally(BASELINE).failures == trials.tally(BASELINE).replies
    assert trials.spent == trials.errors.total() + sum(map(len, trials.samples.values()))


async def test_a_refused_variant_costs_one_replay():
    trials = simulated(lambda arm, luck: REFUSED if arm.name == "inline" else STOP)
    assert await answer(trials) == "none helps"
    assert trials.errors["inline"] == 1


async def test_of_two_cures_the_narrower_is_named():
    options = {"odds": {"unary": 1, "completions": 50}, "after": {"completions": ("unary",)}}
    assert await answer(simulated(failing(0.3, unary=0, completions=0)), **options) == "unary"
    assert await answer(simulated(failing(0.3, completions=0)), **options) == "completions"


async def test_a_variant_that_the_tokens_rule_out_is_shown_but_never_named():
    trials = simulated(failing(0.5, ids=0))
    search, test = await searched(trials, {"ids": 0, "unary": 3})
    await search.survey(None)
    assert test is None
    assert trials.tally("ids").replies > 0


@pytest.mark.parametrize("budget", [10, 11, 37])
async def test_the_budget_is_never_passed(budget):
    trials = simulated(failing(0.4), budget=budget)
    search, _ = await searched(trials)
    await search.survey(None)
    assert len(trials.sampler.seen) == trials.spent <= budget


async def test_a_failure_that_needs_load_makes_load_the_baseline():
    trials = simulated(lambda arm, luck: STOP if arm.loaded and luck < 0.3 else OK)
    assert (await reproduce(trials, [REQUEST], with_load=True)).loaded
    assert trials.tally("alone").failures == 0 < trials.tally("alone").replies


async def test_of_several_requests_it_stays_with_the_one_that_fails():
    requests = [agent_request(steps) for steps in range(4)]
    trials = simulated(lambda arm, luck: STOP if arm.request is requests[2] else OK)
    assert (await reproduce(trials, requests, with_load=False)).request is requests[2]
    assert (trials.tally(BASELINE), trials.spent) == ((3, 3), 5)


@given(st.integers(1, 500), st.integers(0, 5000), st.integers(0, 50), st.integers(0, 500))
def test_a_healthy_reply_never_lowers_the_odds_and_a_failure_never_raises_them(failures, healthy, fails, passes):
    baseline = Tally(failures, failures + healthy)
    before = bayes_factor(baseline, Tally(fails, fails + passes))
    assert bayes_factor(baseline, Tally(fails, fails + passes + 1)) >= before * 0.999
    assert 0 <= bayes_factor(baseline, Tally(fails + 1, fails + passes + 1)) <= before * 1.001
