"""The way that the findings ask a reporter to take: from the real CLI's export to a cause."""

import pytest

from swarm.agents.clients.prompt import assignment
from swarm.agents.clients.scratch import ModelAddress, Scratch
from swarm.agents.settings import RunSettings
from swarm.lab.script import LabScript
from tests.support.command import swarm_json
from tests.support.kimi_code import export_session

pytestmark = [pytest.mark.client, pytest.mark.engine]


@pytest.mark.parametrize("version", ["0.39.0", pytest.param("2.1.0", marks=pytest.mark.slow)])
def test_an_export_is_enough_to_report_and_to_isolate(lab, tmp_path, version):
    engine = lab(script=LabScript(rate=0.7, step_ms=0, tokens_per_step=256))
    settings = RunSettings(agents=2, attempts=2)
    work = assignment(settings)
    scratch = Scratch(tmp_path, settings, ModelAddress(engine.url, engine.model), work.files)
    export = tmp_path / "export.zip"
    export_session(version, scratch, export, work.prompt)

    findings = swarm_json("report", export, "--out", tmp_path / "report")
    assert (findings["reproduced"], findings["verdict"]) == (True, "not isolated")

    quick = ["--shrink-budget", 0, "--load", 0]
    result = swarm_json("isolate", export, "--endpoint", engine.url, *quick, "--out", tmp_path / "isolated")
    assert (result["cure"], result["cause"]) == ("ids-restored", "bad_call_id")
