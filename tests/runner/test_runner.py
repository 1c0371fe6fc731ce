import json

import pytest

from analysis.sources import open_study
from analysis.tables import load
from experiments.plans.plan import load_plan
from experiments.runner.runner import TRIES, run_experiment
from swarm.errors import SwarmError
from swarm.lab.script import LabScript
from tests.support.server import Answer, ScriptedServer, chat_answer, error_answer, one_call_then_done
from tests.support.stand_in_vllm import starts, survivors

CHEAP = "agents = 2\nprefix_tokens = 0\nramp = 0\nbackoff_scale = 0\nattempts = 2"
IDS = 'ids = ["sanitised", "kimi"]'


@pytest.fixture
def run(tmp_path):
    def run(engine, factors=IDS, top="blocks = 2", more=""):
        baseline = f'engine = "{engine}"' if engine else ""
        text = f"retry_wait = 0\n{top}\n[baseline]\n{CHEAP}\n{baseline}\n[factors]\n{factors}\n{more}"
        (tmp_path / "plan.toml").write_text(text)
        return run_experiment(load_plan(str(tmp_path / "plan.toml")), tmp_path / "out")

    return run


def is_check(body):
    return body["max_tokens"] < 100


def test_a_finished_experiment_is_not_run_again_nor_mixed_with_another(run, server):
    folder = run(server.url).folder
    assert sorted(folder.runs) == [(0, "baseline"), (0, "ids=kimi"), (1, "baseline"), (1, "ids=kimi")]
    assert {each.engine_version for each in folder.runs.values()} == {"0.0-test"}
    sent = len(server.requests)

    assert run(server.url).folder.runs == folder.runs
    with pytest.raises(SwarmError, match="another plan"):
        run(server.url, top="blocks = 3")
    assert len(server.requests) == sent


def test_an_outage_is_reported_apart_and_its_run_is_made_again(run, server):
    outage = iter([True] * 3 + [False] * 99)
    server.respond = lambda body: (
        error_answer(503, "overloaded") if not is_check(body) and next(outage) else one_call_then_done(body)
    )

    ending = run(server.url)

    (failure,) = ending.folder.failures
    assert "lost to failures of the server" in failure.reason
    assert ending.folder.runs[failure.block, failure.arm].folder.endswith("try2")
    assert [(rate.failures, rate.requests) for rate in open_study(ending.folder.path).compare().rates] == [(0, 12)] * 2


def test_an_arm_that_keeps_failing_is_set_aside_until_the_resume(run, server):
    server.respond = lambda body: error_answer(500, "no") if body.get("top_p") == 0.5 else one_call_then_done(body)
    factors = f"{IDS}\ntop_p = [1, 0.5]"

    ending = run(server.url, factors)
    assert (list(ending.set_aside), len(ending.folder.runs), len(ending.folder.failures)) == (["top_p=0.5"], 4, TRIES)

    server.respond = one_call_then_done
    ending = run(server.url, factors)
    assert (ending.set_aside, len(ending.folder.runs)) == ({}, 6)


def test_an_unreachable_server_is_found_before_anything_is_written(run, server, tmp_path):
    server.stop()
    with pytest.raises(SwarmError, match="Cannot reach"):
        run(server.url)
    assert not (tmp_path / "out").exists()


def test_replicas_take_whole_blocks_in_turn(run, server):
    other = ScriptedServer()
    other.routes["/version"] = lambda body: Answer([b'{"version": "other"}'])
    try:
        folder = run("pair", more=f'[engines.pair]\nkind = "url"\nurl = {json.dumps([server.url, other.url])}').folder
    finally:
        other.stop()
    assert {(each.block, each.engine_version) for each in folder.runs.values()} == {(0, "0.0-test"), (1, "other")}


def test_the_early_stop_ends_a_clear_experiment_for_good(run, server):
    def respond(body):
        return chat_answer("I will go on.") if "functions_Glob" in json.dumps(body) else one_call_then_done(body)

    server.respond = respond
    folder = run(server.url, top="blocks = 40\nearly_stop = true").folder
    assert "ids=kimi differs" in folder.stop.reason
    assert len(folder.runs) == 2 * folder.stop.blocks < 40
    assert run(server.url, top="blocks = 40\nearly_stop = true").folder.runs == folder.runs


def gpu_engines(size, flags=""):
    table = 'kind = "gpu"\nexecutable = "vllm"\ntensor_parallel'
    return f'[engines.a]\n{table} = {size}\nmodel = "a"\n[engines.b]\n{table} = {size}\nmodel = "b"\nflags = "{flags}"'


def test_engines_that_fit_get_disjoint_gpus_and_a_crashed_one_starts_again(run, stand_in):
    folder = run(None, 'engine = ["a", "b"]', more=gpu_engines(2, "--crash-once")).folder

    assert len(folder.runs) == 4
    (failure,) = folder.failures
    assert "RuntimeError: an illegal memory access" in failure.reason
    started = [(start["arguments"][1], start["gpus"]) for start in starts(stand_in)]
    assert sorted(model for model, _ in started) == ["a", "b", "b"]
    assert sorted(gpus for _, gpus in set(started)) == ["0,1", "2,3"]
    assert len(list((folder.path / "engines").iterdir())) == 3
    assert survivors(stand_in) == []


def test_engines_that_do_not_fit_take_turns(run, stand_in):
    folder = run(None, 'engine = ["a", "b"]', top="blocks = 2\nblocks_per_group = 2", more=gpu_engines(4)).folder
    assert [block for block, _ in folder.runs] == [0, 1, 0, 1]
    assert [start["gpus"] for start in starts(stand_in)] == ["0,1,2,3"] * 2


def test_an_engine_that_cannot_start_is_tried_once(run, stand_in):
    ending = run(None, 'engine = ["a", "b"]', more=gpu_engines(2, "--fail"))
    assert "CUDA out of memory" in ending.set_aside["engine=b"]
    assert len(ending.folder.failures) == 1


@pytest.mark.engine
@pytest.mark.parametrize(
    ("version", "why"), [("0.19.1", "the server dropped"), ("0.28.0", "the prompt that the model")]
)
def test_arms_that_change_nothing_are_not_tested(run, lab, version, why):
    engine = lab(version, script=LabScript(behaviour="well-formed", step_ms=1))
    factors = f"""{IDS}
thinking_keep = ["all", "off", "strip"]
reasoning = ["echo", "reasoning_content"]
failed_thinking = ["keep", "drop"]
fix = ["none", "proxy"]"""

    folder = run(engine.url, factors, top="blocks = 1").folder

    untested = {each.arm: each.note for each in open_study(folder.path).compare().contrasts if not each.tested}
    assert untested.keys() == {"thinking_keep=off", "reasoning=reasoning_content"}
    assert "the request did not change" in untested["thinking_keep=off"]
    assert why in untested["reasoning=reasoning_content"]
    assert folder.checks["fix=proxy"].prompt_digest != folder.checks["baseline"].prompt_digest
    assert folder.manifest.design.baseline.scripted
    assert max(each.load.peak_running for each in folder.runs.values() if each.load) in (1, 2)


@pytest.mark.engine
def test_a_plan_can_ask_for_the_exact_chance_of_a_stop(run, lab):
    engine = lab(script=LabScript(behaviour="stops-at-random", rate=0.3, step_ms=1))
    results = load(run(engine.url, top="blocks = 1\nstop_chance = true").folder.path)
    assert list(results.runs().stop_chance) == pytest.approx([0.3, 0.3], abs=0.01)
    assert "| ids=kimi | 0.3 | 1 |" in results.markdown()
