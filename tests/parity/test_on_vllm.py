"""`swarm parity` as a user runs it, against real vLLM."""

import json
import shlex
import subprocess
import sys

import pytest

from swarm.lab.script import LabScript
from tests.support.command import swarm as run_swarm

pytestmark = pytest.mark.engine


@pytest.fixture
def swarm(tmp_path):
    def run(*words):
        done = subprocess.run([sys.executable, "-m", "swarm", *words, "--json"], capture_output=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    return run


@pytest.fixture
def parity(swarm):
    """The cells of a run, by case and API."""

    def run(engine, *words):
        return {(cell["case"], cell["api"]): cell for cell in swarm("parity", "--engine", engine, *words)["cells"]}

    return run


def kinds(cell):
    return {failure["kind"] for failure in cell["failures"]}


def test_well_formed_calls_arrive_whole_on_0_28_and_a_bad_id_does_not(lab, parity):
    cells = parity(lab().url, "--case", "one-call", "--case", "id-sanitised", "--api", "chat")
    good, bad = cells["one-call", "chat"], cells["id-sanitised", "chat"]
    assert good["status"] == "pass"
    assert good["groupings"]["placement"]["tried"] == good["possible_placements"]
    assert good["sizes_confirmed"] == good["streamed"]["tried"]
    assert [(one["kind"], one["cause"], one["sizes"]) for one in bad["failures"]] == [
        ("think_only", "bad_call_id", None)
    ]


def test_0_19_loses_calls_in_merged_deltas_and_each_command_repeats_its_failure(lab, parity, swarm):
    words = (lab("0.19.1").url, "--case", "one-call", "--api", "chat")
    cell = parity(*words)["one-call", "chat"]
    assert cell["unary"] == "ok"
    assert {"think_only", "broken_call"} <= kinds(cell)
    for failure in cell["failures"][:2]:
        assert sum(delta["tokens"] for delta in failure["deltas"]) < cell["tokens"]
        (again,) = swarm(*shlex.split(failure["command"])[1:])["cells"]
        assert kinds(again) == {failure["kind"]}
    assert parity(*words, "--fix", "unary", "--sizes", "16")["one-call", "chat"]["status"] == "pass"


def test_a_failed_attempt_of_a_run_becomes_a_case(lab, parity, swarm):
    engine = lab(script=LabScript(rate=1, step_ms=0))
    settings = ("--agents", "1", "--attempts", "1", "--prefix-tokens", "0", "--out", "run")
    swarm("run", "--endpoint", engine.url, *settings)
    (cell,) = parity(engine.url, "--from", "run", "--api", "chat", "--sizes", "4").values()
    assert cell["case"] == "think-only-bad-call-id-1"
    assert cell["failures"][0]["cause"] == "bad_call_id"


@pytest.mark.slow
def test_report_2_on_0_21_and_its_remedy(lab, parity):
    words = (lab("0.21.0").url, "--case", "one-call", "--case", "parallel-calls", "--api", "responses")
    cells = parity(*words)
    assert "broken_call" in kinds(cells["one-call", "responses"])
    assert "cut" in kinds(cells["parallel-calls", "responses"])
    assert {cell["status"] for cell in parity(*words, "--fix", "unary").values()} == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.28.0", "0.35.0"])
def test_report_3_and_its_plugin(parity, release):
    words = (release, "--case", "end-no-response-close", "--api", "chat")
    (cell,) = parity(*words).values()
    assert (cell["unary"], kinds(cell)) == ("ok", {"leaked_marker"})
    assert [cell["status"] for cell in parity(*words, "--fix", "k3-parser").values()] == ["pass"]


@pytest.mark.slow
def test_a_missing_parser_is_not_a_failure(parity):
    assert {cell["status"] for cell in parity("0.19.1", "--case", "end-bare").values()} == {"not available"}


def test_the_gate_trips_on_a_fault_that_is_not_in_the_baseline(lab, tmp_path):
    def exit_code(*words):
        common = ("parity", "--engine", lab().url, "--api", "chat", "--sizes", "4", "--no-shrink", "--out", "out")
        return run_swarm(*common, "--case", "id-sanitised", *words, cwd=tmp_path).returncode

    assert exit_code("--gate", "--write-baseline", "known.toml") == 3
    assert exit_code("--baseline", "known.toml", "--case", "text") == 0
    assert exit_code("--baseline", "known.toml", "--case", "id-random") == 3
    assert 'tests="2" failures="1" errors="0" skipped="1"' in (tmp_path / "out" / "junit.xml").read_text()


@pytest.mark.slow
def test_an_output_that_vllms_grammar_rules_out_is_no_fault_of_its_parser(parity):
    cases = ("--case", "one-call", "--case", "space-around-markers")
    cells = parity("0.35.0", "--dialect", "glm", *cases, "--api", "messages", "--sizes", "3")
    assert [cell["status"] for cell in cells.values()] == ["pass", "forbidden"]
