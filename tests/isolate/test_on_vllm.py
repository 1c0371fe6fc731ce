import json

import pytest

from benchmarks.isolate_accuracy import PLANTS, plant_seeds, planted_request, run_trial, score
from swarm.lab.script import LabScript
from swarm.record import SCRIPTED_NOTICE
from tests.support.command import swarm, swarm_json

pytestmark = pytest.mark.engine


def trial(lab, name, *, shrink=False):
    plant = PLANTS[name]
    result = run_trial(lab(plant.version), plant, 0.7, 0, shrink=shrink)
    assert (result.conclusion.verdict, result.conclusion.cure) == (plant.verdict, plant.cure)
    return result, {row.name: row for row in result.variants}


def test_a_stop_on_foreign_ids_shows_in_the_logprobs_and_shrinks(lab):
    result, rows = trial(lab, "stop-on-foreign-id", shrink=True)
    assert result.conclusion.cause == "eos_after_think"
    assert rows["baseline"].end_chance.chance == pytest.approx(0.7, abs=0.001)
    assert rows["ids-restored"].end_chance.chance < 0.001
    assert rows["completions"].causes.keys() == {"eos_after_think"}
    assert (rows["reasoning-content-field"].reason, rows["reasoning-content-field"].replies) == (
        "it changes nothing in the prompt",
        0,
    )
    assert result.shrunk.before.messages == 40
    assert result.shrunk.after.messages <= 6


@pytest.mark.parametrize("name", ["copied-id-responses", "copied-id-no-tokens"])
def test_the_bypass_shows_a_copied_id(lab, name):
    result, rows = trial(lab, name)
    assert result.conclusion.cause == "bad_call_id"
    assert rows["completions"].causes.keys() == {"bad_call_id"}


def test_a_stop_string_also_ends_the_bypass(lab):
    assert trial(lab, "stop-string")[1]["completions"].causes.keys() == {"stop_string"}


def test_merged_deltas_are_the_servers_fault(lab):
    result, rows = trial(lab, "merged-deltas")
    assert result.conclusion.cause == "parser_dropped"
    assert rows["completions"].status == "no failure seen"


def test_from_a_run_to_a_report(lab, tmp_path):
    server = ["--endpoint", lab(script=LabScript(rate=0.7, step_ms=0, tokens_per_step=256)).url]
    small = ["--agents", 2, "--prefix-tokens", 0, "--attempts", 2, "--backoff-scale", 0]
    swarm_json("run", *server, *small, "--out", tmp_path / "run")
    result = swarm_json("isolate", tmp_path / "run", *server, "--load", 2, "--out", tmp_path / "out")
    assert (result["cure"], result["cause"], result["scripted"]) == ("ids-restored", "bad_call_id", True)
    report = (tmp_path / "out" / "report.md").read_text()
    assert SCRIPTED_NOTICE in report
    assert "To: the maintainers of the client" in report


@pytest.mark.slow
def test_without_an_endpoint_it_starts_the_lab(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(planted_request(PLANTS["copied-id"], 8, 0).body | {"model": "Kimi"}))
    done = swarm("isolate", "in.json", "--rate", 0.6, "--step-ms", 0, "--out", "out", cwd=tmp_path, timeout=1200)
    assert "Verdict: client replay format (ids-restored)" in done.stdout
    assert SCRIPTED_NOTICE in done.stdout
    assert "swarm lab serve --port 8000 --engine vllm==0.28.0" in (tmp_path / "out" / "report.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTS)
def test_a_cause_planted_at_30_percent_is_named_in_18_of_20_trials(lab, name):
    plant = PLANTS[name]
    engine = lab(plant.version)
    found = score(plant, [run_trial(engine, plant, 0.3, seed, shrink=False) for seed in plant_seeds(name, 20)])
    assert found["named in 200"] >= 18
    assert found["wrong"] <= 1
