import os
import subprocess
from pathlib import Path

import pytest

from experiments.plans.plan import load_plan
from swarm.engines.install import ensure_environment
from swarm.errors import UsageError
from swarm.formats import FORMATS
from swarm.lab.setup import write_plugin
from swarm.repairs.cures import cures_for
from swarm.repairs.drop_ins import write_fix
from tests.support.command import swarm


def test_cures_are_ranked_by_the_failures_that_they_act_on_and_fit_the_engine():
    failures = {"eos_in_think": 5, "bad_call_id": 2, "context_full": 9}
    assert [(cure.command, len(cure.causes)) for cure in cures_for(failures)] == [
        ("swarm proxy", 2),
        ("swarm fix end-guard", 1),
        ("swarm fix middleware", 1),
        ("swarm proxy --strict", 1),
    ]
    assert [cure.command for cure in cures_for(failures, "Ollama")] == ["swarm proxy"]


def test_the_command_recommends_for_a_cause_or_a_record_and_refuses_anything_else():
    for_stops = swarm("fix", "--for", "eos_in_think").stdout
    assert "If you run the server: swarm fix end-guard" in for_stops
    assert "If you do not: swarm proxy\n" in for_stops
    for_ids = swarm("fix", "--for", Path(__file__).parents[1] / "released/0.1.0/stored/chat").stdout
    assert "If you run the server: swarm fix middleware\nIf you do not: swarm proxy\n" in for_ids
    refused = swarm("fix", "--for", "eos_in_thing")
    assert (refused.returncode, "eos_in_think" in refused.stderr) == (2, True)


def test_each_level_of_fix_gets_its_server_and_may_bring_other_settings():
    arms = {arm.fix: arm for arm in load_plan("cures").arms}
    assert (arms["end-guard"].engine.fixes, arms["end-guard"].engine.version) == (("end-guard",), "0.28.0")
    assert arms["strict-level"].engine.flags == ("--tool-strict-level", "function")
    assert arms["strict-level"].engine.version == "0.35.0"
    assert arms["cure"].server == arms["none"].server != arms["end-guard"].server


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ('[factors]\nfix = ["none", {fix = "strict", engin = "0.35.0"}]', "unknown key `engin`"),
        ('[factors]\nfix = ["none", "strict", {fix = "strict", engine = "0.35.0"}]', "lists `strict` twice"),
        ('[baseline]\nengine = "http://127.0.0.1:9"\nfix = "end-guard"', "need an engine that swarm starts"),
    ],
)
def test_a_wrong_level_is_refused(tmp_path, plan, message):
    (tmp_path / "plan.toml").write_text(plan)
    with pytest.raises(UsageError, match=message):
        load_plan(str(tmp_path / "plan.toml"))


@pytest.mark.engine
@pytest.mark.slow
def test_the_end_guard_follows_every_shipped_format_that_thinks(tmp_path):
    write_plugin(tmp_path / "packages")
    environment = write_fix("end-guard", tmp_path).environment(os.environ | {"PYTHONPATH": str(tmp_path / "packages")})
    python = ensure_environment("0.28.0").executable.with_name("python")
    cases = Path(__file__).with_name("end_guard_cases.py")
    ran = subprocess.run([python, cases], env=environment | {"VLLM_PLUGINS": ""}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert {*ran.stdout.split()} >= {name for name, format in FORMATS.items() if format.thinking}
