"""Contrasts of whole designs: units, families, untested arms, power and the early stop."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from analysis.comparison import compare_chances, compare_counts, reason_to_stop
from analysis.design import Check
from analysis.experiment_folder import read_experiment
from analysis.power import plan_power
from analysis.sources import EarlyStop
from benchmarks.statistics_benchmark import scenarios
from swarm.stats.rates import Count
from swarm.stats.simulation import Swarm
from tests.support.experiments import CHANGES, copies_ids, factorial, one_at_a_time, write_planted

IDS, ENGINE = ("ids", "received"), ("engine", "0.28.0")


def counts_of(design, failures, requests=100):
    return {
        (block, arm.name): Count(failures(block, arm.levels), requests)
        for block in range(design.blocks)
        for arm in design.arms
    }


def cured_by_ids(block, levels):
    return 0 if levels["ids"] == "received" else 10 + block % 3


def test_verdicts_follow_the_adjusted_p_and_the_margin():
    design = one_at_a_time([IDS, ("nudge", "true"), ("stream", "false")])

    def failures(block, levels):
        noise = 400 * (-1) ** block if levels["stream"] == "false" else 0
        return 0 if levels["ids"] == "received" else 500 + noise

    found = compare_counts(design, counts_of(design, failures, 5000), {}).contrasts
    assert [(c.verdict, c.p_adjusted) for c in found] == [("differs", 6 / 1024), ("equivalent", 1), ("inconclusive", 1)]


def test_a_contrast_that_holm_overturns_says_so():
    design = one_at_a_time([IDS, ENGINE], blocks=6)
    found = compare_counts(design, counts_of(design, cured_by_ids), {}).contrasts[0]
    assert (found.p, found.p_adjusted, found.verdict) == (1 / 32, 1 / 16, "inconclusive")
    assert "Holm" in found.note


def test_swapped_engines_are_compared_by_group_and_the_rest_by_block():
    design = factorial([IDS, ENGINE], blocks=12, blocks_per_group=4)
    counts = counts_of(design, lambda block, levels: cured_by_ids(block, levels) + 9 * (levels["engine"] == "0.28.0"))
    found = compare_counts(design, counts, {})
    ids, engine = found.main_effects
    assert (ids.unit, ids.units, ids.verdict) == ("block", 12, "differs")
    assert (engine.unit, engine.units, engine.p, engine.verdict) == ("group", 3, 0.25, "inconclusive")
    assert found.interactions[0].unit == "block"


def test_main_effects_and_interactions_are_those_of_the_cell_means():
    design = factorial([IDS, ("nudge", "true"), ("stream", "false")])
    cells = {("sanitised", "false"): 30, ("sanitised", "true"): 10, ("received", "false"): 4, ("received", "true"): 2}
    found = compare_counts(design, counts_of(design, lambda b, at: b + cells[at["ids"], at["nudge"]]), {})
    assert [c.difference for c in found.main_effects] == pytest.approx([-0.17, -0.11, 0])
    assert [c.difference for c in found.interactions] == pytest.approx([0.18, 0, 0])
    assert [c.factors for c in found.interactions if c.verdict == "differs"] == [("ids", "nudge")]


@pytest.mark.parametrize(
    ("change", "check", "reason"),
    [
        (("thinking_keep", "off"), {}, "request did not change"),
        (("thinking_keep", "off"), {"prompt_digest": None}, "request did not change"),
        (("thinking_keep", "off"), {"request_digest": "other"}, "prompt that the model saw did not"),
        (("thinking_keep", "off"), {"request_digest": "other", "prompt_digest": None}, None),
        (("reasoning", "reasoning_content"), {"prompt_digest": "less", "reasoning_dropped": True}, "dropped"),
        (("reasoning", "none"), {"request_digest": "other", "prompt_digest": "less"}, None),
        (("stream", "false"), {"request_digest": "other"}, None),
        (ENGINE, {}, None),
        (("fix", "middleware"), {}, "prompt that the model saw did not change"),
        (("fix", "middleware"), {"prompt_digest": None}, None),
        (("concurrency", "1"), {"peak_requests": 1}, None),
        (("concurrency", "64"), {"peak_requests": 12}, "no more than 12"),
    ],
)
def test_an_arm_that_changed_nothing_is_not_tested(change, check, reason):
    design = one_at_a_time([change])
    baseline = Check(arm="baseline", request_digest="request", prompt_digest="prompt", peak_requests=12)
    checks = {"baseline": baseline, design.arms[1].name: replace(baseline, **check)}
    (found,) = compare_counts(design, counts_of(design, lambda *_: 0), checks).contrasts
    assert (found.tested, found.verdict) == ((False, "inconclusive") if reason else (True, "equivalent"))
    assert reason in found.note if reason else found.note is None


def test_dropped_reasoning_that_does_harm_is_reported_but_an_identical_arm_never_differs():
    design = one_at_a_time([("reasoning", "reasoning_content"), ("thinking_keep", "off")])
    same = Check(arm="", request_digest="request", prompt_digest="prompt")
    checks = dict.fromkeys(["baseline", "thinking_keep=off"], same)
    checks["reasoning=reasoning_content"] = replace(same, prompt_digest="less", reasoning_dropped=True)
    counts = counts_of(design, lambda _, levels: 20 * (levels != design.baseline.levels))
    dropped, identical = compare_counts(design, counts, checks).contrasts
    assert (dropped.verdict, dropped.p_adjusted, identical.verdict) == ("differs", dropped.p, "inconclusive")
    assert "dropped" in dropped.note


@pytest.mark.parametrize(("arms", "needed"), [(1, 6), (3, 7), (4, 8), (7, 9)])
def test_a_plan_needs_exactly_the_blocks_that_it_says(arms, needed):
    for blocks in (needed - 1, needed):
        design = one_at_a_time(CHANGES[:arms], blocks=blocks)
        power, best = plan_power(design, 96), compare_counts(design, counts_of(design, cured_by_ids), {}).contrasts[0]
        assert power.blocks_needed == needed
        assert power.can_reach_significance == (best.verdict == "differs") == (blocks == needed)
        assert any("never reach significance" in line for line in power.warnings) == (blocks < needed)


def test_chances_are_compared_as_ratios_within_blocks():
    design = one_at_a_time([IDS, ENGINE], blocks=8)
    times = dict(zip((arm.name for arm in design.arms), (1, 0.01, 1), strict=True))
    chances = {(block, arm): 10.0**-block * times[arm] / 10 for block in range(8) for arm in times}
    ids, engine = compare_chances(design, chances, {})
    assert (ids.difference, ids.p, ids.verdict) == (pytest.approx(-2), 2 / 2**8, "differs")
    assert (engine.difference, engine.verdict) == (0, "equivalent")
    assert compare_chances(design, {}, {}) == []


def test_too_few_engine_swaps_are_warned_of():
    power = plan_power(one_at_a_time([IDS, ENGINE], blocks=10, blocks_per_group=5), 96)
    assert "between engines" in power.warnings[0]
    assert "between arms" in power.lines[0]


def test_the_smallest_detectable_drop_is_found_four_times_in_five():
    design, random = one_at_a_time([IDS]), np.random.default_rng(5)
    rates = {"sanitised": 0.15, "received": 0.15 - plan_power(design, 96).smallest_drop}
    experiments = (
        counts_of(design, lambda _, at: int(Swarm().failures(rates[at["ids"]], random)), 96) for _ in range(300)
    )
    found = [compare_counts(design, counts, {}).contrasts[0].verdict == "differs" for counts in experiments]
    assert np.mean(found) == pytest.approx(0.8, abs=0.08)


def test_the_early_stop_ends_an_experiment_whose_comparison_then_differs(tmp_path):
    design, stop = one_at_a_time([IDS], blocks=30, early_stop=True), None
    for blocks in range(1, 12):
        write_planted(tmp_path, copies_ids, design, blocks=blocks, seed=blocks)
        if stop := EarlyStop(read_experiment(tmp_path)).check():
            break
    assert (stop.blocks, stop.reason) == (7, "ids=received differs from baseline")


def test_only_a_design_that_planned_for_it_stops_early():
    design = one_at_a_time([IDS], blocks=20)
    assert reason_to_stop(design, counts_of(design, cured_by_ids), {}) is None
    assert "equivalent" in reason_to_stop(replace(design, early_stop=True), counts_of(design, lambda *_: 0), {})


def shares_in(scenario, experiments):
    world, measure = next((world, measure) for name, world, measure in scenarios() if name == scenario)
    random, totals = np.random.default_rng(1), Counter()
    for _ in range(experiments):
        totals.update({name: int(value) for name, value in measure(world, world.draw(random))})
    return {name: total / experiments for name, total in totals.items()}


def test_clustered_failures_fool_a_test_on_requests_but_not_ours():
    shares = shares_in("10% and 10%", 200)
    assert shares["false positives"] <= 0.08 < 0.25 <= shares["(Fisher on requests: false positives)"]
    assert min(shares["coverage of the difference"], shares["coverage of the rate"]) >= 0.92
    assert shares["(binomial interval on requests: coverage)"] <= 0.75


def test_many_arms_raise_no_more_false_alarms_than_one_and_a_cure_is_found():
    assert shares_in("six arms at 10%", 80)["false positives"] <= 0.1
    assert shares_in("10% and 0%", 20)["power"] >= 0.9


@pytest.mark.slow
def test_the_benchmark_meets_its_targets_within_simulation_error():
    script, experiments = Path(__file__).parents[2] / "benchmarks" / "statistics_benchmark.py", 2000
    command = [sys.executable, script, "--experiments", str(experiments), "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["scenarios"]
    shares = [(name, share) for measures in found.values() for name, share in measures.items()]
    error = 3 * (0.05 * 0.95 / experiments) ** 0.5
    assert max(share for name, share in shares if name.startswith(("false positives", "wrongly"))) <= 0.05 + error
    assert min(share for name, share in shares if name.startswith("coverage")) >= 0.945 - error
