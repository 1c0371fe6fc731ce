from collections import Counter
from itertools import groupby

from experiments.plans.plan import Overrides, load_plan
from experiments.runner.pool import EngineSlots
from experiments.runner.schedule import groups
from experiments.runner.trial import read_gauges
from swarm.engines import GpuEngine, LabEngine


def names(plan, engines_fit):
    return [[(trial.block, trial.arm.name) for trial in group] for group in groups(plan, engines_fit=engines_fit)]


def test_each_block_runs_every_arm_once_in_an_order_that_is_fair_and_repeats():
    plan = load_plan("quick", Overrides(blocks=1000))
    schedule = names(plan, True)
    assert schedule == names(plan, True)
    for block, group in enumerate(schedule):
        assert sorted(group) == sorted((block, arm.name) for arm in plan.arms)
    firsts = Counter(group[0][1] for group in schedule)
    assert all(abs(firsts[arm.name] * len(plan.arms) / 1000 - 1) < 0.25 for arm in plan.arms)


def test_a_block_shares_its_tasks_but_not_its_luck():
    first, second, *_ = groups(load_plan("quick"), engines_fit=True)
    assert len({trial.settings.seed for trial in first}) == 1
    assert first[0].settings.seed != second[0].settings.seed
    assert len({trial.engine.script.seed for trial in first + second}) == len(first + second)


def test_engines_that_take_turns_start_once_a_group_in_random_order():
    plan = load_plan("reporter-gpu", Overrides(blocks=21))
    schedule = list(groups(plan, engines_fit=False))
    turns = [[server for server, _ in groupby(trial.arm.server for trial in group)] for group in schedule]
    assert [len(group) // len(plan.arms) for group in schedule] == [2] * 10 + [1]
    assert all(sorted(turn) == ["new", "old", "old-dcp"] for turn in turns)
    assert len({turn[0] for turn in turns}) == 3


def test_the_engine_longest_unused_gives_up_its_gpus():
    seats, half = EngineSlots(tuple("0123"), labs=1), GpuEngine(model="m", tensor_parallel=2)
    assert [seats.take(name, half) for name in "aba"] == [[], [], []]
    assert seats.take("lab", LabEngine()) == []
    assert seats.take("c", half) == ["b"]
    assert (seats.held["a"][1], seats.held["c"][1]) == (("0", "1"), ("2", "3"))
    assert seats.take("whole", GpuEngine(model="m", tensor_parallel=4)) == ["a", "c"]
    assert seats.take("other lab", LabEngine()) == ["lab"]


def test_gauges_are_summed_over_engines():
    text = b"""# HELP vllm:num_requests_running Number of requests.
vllm:num_requests_running{engine="0",model_name="a} 9"} 3.0
vllm:num_requests_running{engine="1",model_name="a"} 4.0
vllm:num_requests_waiting{engine="0",model_name="a"} 2.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 2.0
"""
    assert read_gauges(text) == (7, 2)
    assert read_gauges(b"<html>") is None
