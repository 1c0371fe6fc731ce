"""A toy engine, added as any other would be: one class, and one entry in the list."""

import json
import sys
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from experiments.plans.plan import load_plan
from experiments.runner.runner import run_experiment
from swarm.cli.group import swarm
from swarm.engines import EngineError, EngineSpec, LabEngine, parse_engine, start_engine
from swarm.engines.backend import Backend
from swarm.engines.backends import BACKENDS, newer_than_tested
from swarm.engines.command import ServeCommand, inherited
from swarm.engines.logs import LogStyle
from swarm.errors import SwarmError, UsageError
from tests.support.command import swarm_json
from tests.support.server import json_answer

SERVER = """
import sys, time
from tests.support.server import Answer, ScriptedServer, json_answer, one_call_then_done

if "--fail" in sys.argv:
    sys.exit("[toy] FATAL out of string\\n[toy] goodbye")
server = ScriptedServer(lambda body: Answer([0.2, *one_call_then_done(body).chunks]), int(sys.argv[-1]))
server.routes["/ready"] = lambda body: json_answer({"release": "VERSION"})
server.routes["/busy"] = lambda body: Answer([b"busy 3 1"])
time.sleep(600)
"""


class Toy(Backend):
    name = "toy"
    title = "Toy"
    program = "toy-server"
    default_version = "1.0"
    log_style = LogStyle(prefix=r"\[toy\] ", error="FATAL ")
    load_route = "/busy"
    broken = False

    def check_machine(self):
        if self.broken:
            raise SwarmError("Toy needs a spring.")

    def install(self, steps, version, *, gpu):
        steps.run("making the folder", "mkdir", "-p", str(steps.folder / "bin"))
        program = steps.folder / "bin" / self.program
        program.write_text(f"#!{sys.executable}\n{SERVER.replace('VERSION', version)}")
        program.chmod(0o755)

    def lab_command(self, spec, scratch):
        return ServeCommand(spec.flags, inherited({"PYTHONPATH": str(Path(__file__).parents[2])}))

    def lab_model(self, spec):
        return "test/kimi-k2"

    def check_health(self, fetch):
        fetch("/ready")

    def running_version(self, fetch):
        return json.loads(fetch("/ready"))["release"]

    def read_load(self, answer):
        return tuple(map(float, answer.split()[1:])) if answer.startswith(b"busy") else None


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_CACHE", str(tmp_path / "cache"))
    BACKENDS.append(backend := Toy())
    yield backend
    BACKENDS.remove(backend)


def invoke(*words):
    return CliRunner().invoke(swarm, list(map(str, words)), catch_exceptions=False).stdout


def plan(folder, text):
    (folder / "plan.toml").write_text(text)
    return load_plan(str(folder / "plan.toml"))


def test_it_is_installed_listed_named_and_removed():
    folder = invoke("lab", "install", "toy==2.1").strip()
    (listed,) = json.loads(invoke("lab", "list", "--json"))["environments"]
    assert (listed["name"], listed["whole"]) == ("toy-2.1", True)
    assert parse_engine("toy") == LabEngine(backend="toy", version="1.0")
    assert parse_engine("toy==2.1").label == "Toy 2.1"
    assert parse_engine(folder) == LabEngine(backend="toy", version="1.0", executable=f"{folder}/bin/toy-server")
    invoke("lab", "remove", "toy==2.1")
    assert not Path(folder).exists()


def test_a_swarm_runs_on_it(tmp_path):
    result = json.loads(invoke("run", "--engine", "toy==2.1", "--agents", 1, "--out", tmp_path / "run", "--json"))
    assert result["agents"] == {"completed": 1, "failed": 0}
    assert len(list((tmp_path / "run").glob("toy-2.1-*.log"))) == 1


def test_its_log_gives_the_cause_of_a_failed_start():
    with pytest.raises(EngineError) as error, start_engine(LabEngine(backend="toy", flags=("--fail",))):
        pass
    assert error.value.cause == "FATAL out of string"


def test_a_plan_starts_it_and_samples_its_load(tmp_path):
    text = 'blocks = 1\n[engines.mine]\nkind = "lab"\nbackend = "toy"\n[baseline]\nengine = "mine"\nagents = 1\n'
    planned = plan(tmp_path, text + "max_steps = 2")
    assert planned.arms[0].engine.label == "Toy 1.0"
    (run,) = run_experiment(planned, tmp_path / "out").folder.runs.values()
    assert (run.load.peak_running, run.load.peak_waiting) == (3, 1)


def test_preflight_asks_it_before_anything_is_written(toy, tmp_path):
    toy.broken = True
    with pytest.raises(SwarmError, match="needs a spring"):
        run_experiment(plan(tmp_path, '[factors]\nengine = ["toy==1.0", "toy==2.0"]'), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_fix_for_another_engine_is_refused(tmp_path):
    with pytest.raises(UsageError, match="Toy cannot load the fix `middleware`"):
        plan(tmp_path, '[baseline]\nengine = "toy"\n[factors]\nfix = ["none", "middleware"]')


def test_a_spec_that_names_no_backend_is_vllms():
    assert msgspec.convert({"kind": "lab", "version": "0.19.1"}, EngineSpec).label == "vLLM 0.19.1"


@pytest.mark.parametrize(
    ("engine", "version", "is_newer"),
    [
        ("vLLM", "0.36.0", False),
        ("vLLM", "0.4.0", False),
        ("vLLM", "0.36.1rc1.dev4+g9a532ae", True),
        ("vLLM", "0.100.0", True),
        ("llama.cpp", "b9222-9a532ae", False),
        ("llama.cpp", "b10000-9a532ae", True),
        ("Ollama", "0.25.0", True),
        ("SGLang", "dev", False),
        ("vLLM", None, False),
        ("Other", "99", False),
    ],
)
def test_a_version_is_held_against_the_tested_ones_of_its_own_engine(engine, version, is_newer):
    assert bool(newer_than_tested(engine, version)) == is_newer


def test_a_run_says_that_the_server_is_newer_than_any_tested(server, tmp_path):
    server.routes["/version"] = lambda body: json_answer({"version": "9.0.0"})
    result = swarm_json("run", "--endpoint", server.url, "--agents", 1, "--out", tmp_path / "run")
    assert any(note.startswith("vLLM 9.0.0 is newer than") for note in result["notes"])
