import os
import subprocess
from pathlib import Path

import pytest
from swarm.repairs.cures import CureCell, measured_cells, rate_cures

from experiments.plans.plan import load_plan
from swarm.engines.install import ensure_environment
from swarm.errors import UsageError
from swarm.formats import FORMATS
from swarm.lab.setup import write_plugin
from swarm.repairs.drop_ins import write_fix
from tests.support.command import swarm


def cell(fix, think_only, extra_tokens, cause="eos_after_think"):
    counts = {"first_attempts": 100, "agents_completed": 9, "agents": 9, "extra_ms": 0}
    return CureCell(behaviour="", cause=cause, fix=fix, think_only=think_only, extra_tokens=extra_tokens, **counts)


def test_a_cure_is_rated_by_its_worst_case_and_then_by_its_cost():
    cells = [cell("prevent", 0, 0), cell("prevent", 30, 0), cell("end-guard", 0, 0.2), cell("recover", 1, 0.1)]
    rated = rate_cures([*cells, cell("strict", 0, 0, "bad_call_id"), cell("none", 0, 0)], ["eos_after_think"])
    assert [(cure.fix, cure.works) for cure in rated] == [("recover", True), ("end-guard", True), ("prevent", False)]


def test_the_measured_table_has_each_arm_of_the_shipped_plan():
    planned = {(arm.levels["behaviour"], arm.levels["fix"]) for arm in load_plan("cures").arms}
    assert {(cell.behaviour, cell.fix) for cell in measured_cells()} == planned


def test_the_command_recommends_for_a_cause_or_a_record_and_refuses_anything_else():
    for_stops = swarm("fix", "--for", "eos_in_think").stdout
    assert "If you run the server: swarm fix end-guard" in for_stops
    assert "If you do not: swarm proxy --recover" in for_stops
    for_ids = swarm("fix", "--for", Path(__file__).parents[1] / "released/0.1.0/stored/chat").stdout
    assert "If you run the server: swarm fix middleware\nIf you do not: swarm proxy\n" in for_ids
    refused = swarm("fix", "--for", "eos_in_thing")
    assert (refused.returncode, "eos_in_think" in refused.stderr) == (2, True)


def test_each_level_of_fix_gets_its_server_and_may_bring_other_settings():
    arms = {arm.fix: arm for arm in load_plan("cures").arms}
    assert (arms["end-guard"].engine.fixes, arms["end-guard"].engine.version) == (("end-guard",), "0.28.0")
    assert arms["strict-level"].engine.flags == ("--tool-strict-level", "function")
    assert arms["strict-level"].engine.version == "0.35.0"
    assert arms["recover"].server == arms["none"].server != arms["end-guard"].server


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
