"""llama.cpp and Ollama as backends. The tests marked `engine` run the real programs on a tiny model."""

import json
import os

import pytest

from experiments.plans.plan import load_plan
from experiments.runner.runner import run_experiment
from swarm.diagnose import judge_recording
from swarm.engines import EngineError, LabEngine, parse_engine, start_engine
from swarm.engines.backends import backend_named
from swarm.engines.install import ensure_environment
from swarm.errors import SwarmError, UsageError
from swarm.proxy.server import serve_proxy
from swarm.record import open_run
from swarm.repairs.settings import ProxySettings
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.documents import encode
from tests.other_engines.record_captures import STREAM, gguf_engine
from tests.support import tiny_gguf as tiny
from tests.support.command import swarm, swarm_json

ENGINES = ("llama.cpp", "ollama")
# On a busy machine, threads that wait for each other make even this model slow.
ONE_THREAD = {"llama.cpp": "--threads 1", "ollama": "num_thread=1"}


def real(test):
    return pytest.mark.engine(pytest.mark.extended(test))


@pytest.fixture(autouse=True)
def own_cache(request, tmp_path, monkeypatch):
    """These engines start in a second, so they need not queue behind a vLLM in the shared cache."""
    engines = tmp_path / "cache" / "engines"
    engines.mkdir(parents=True)
    if request.node.get_closest_marker("engine"):
        for backend in map(backend_named, ENGINES):
            installed = ensure_environment(backend.default_version, backend=backend)
            (engines / installed.name).symlink_to(installed.path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("SWARM_CACHE", str(engines.parent))


@pytest.fixture
def weights(tmp_path):
    return tiny.write_model(tmp_path / "qwen3 tiny.gguf", tiny.STOPS_AFTER_THINKING)


@real
@pytest.mark.parametrize("name", ENGINES)
def test_a_run_proves_the_cause_for_a_model_whose_name_tells_nothing(name, tmp_path):
    weights = tiny.write_model(tmp_path / "acme.gguf", tiny.STOPS_AFTER_THINKING)
    small = ("--agents", 1, "--prefix-tokens", 0, "--attempts", 1, "--server-flags", ONE_THREAD[name])
    result = swarm_json("run", "--engine", name, "--weights", weights, *small, "--out", tmp_path / "run")
    assert result["causes"] == {"eos_after_think": result["attempts"]}
    assert not result["scripted"]


@real
@pytest.mark.parametrize("name", ENGINES)
async def test_a_check_and_the_proxy_prove_the_cause(name, weights, tmp_path):
    spec = LabEngine(
        backend=name,
        version=backend_named(name).default_version,
        weights=str(weights),
        flags=tuple(ONE_THREAD[name].split()),
    )
    with start_engine(spec) as engine:
        result = json.loads(swarm("check", engine.url, "--max-tokens", 32, "--json", cwd=tmp_path).stdout)
        async with (
            serve_proxy(Endpoint(engine.url, None), ProxySettings(replays=3), tmp_path / "recording") as proxy,
            Client(Endpoint(proxy.url, None)) as client,
        ):
            await client.send("chat", encode({"model": engine.model, **STREAM}))
        async with (
            serve_proxy(Endpoint(engine.url, None), ProxySettings()) as proxy,
            Client(Endpoint(proxy.url, None)) as client,
        ):
            statuses = [
                (await client.send("chat", encode({"model": engine.model, **STREAM}))).status for _ in range(20)
            ]
    assert statuses == [200] * 20
    assert result["server"]["engine"] == backend_named(name).title
    assert result["checks"][0]["cause"] == "eos_after_think"
    assert "transport" not in {line["cause"] for line in result["checks"] if line["name"] != "schema"}
    (judged,) = (each for each in judge_recording(open_run(tmp_path / "recording")) if not each.attempt.asked_by)
    assert (judged.verdict.cause, judged.attempt.replayed) == ("eos_after_think", True)


@real
def test_a_plan_compares_the_two(tmp_path):
    tiny.write_model(tmp_path / "tiny.gguf", tiny.ANSWERS)
    baseline = '[baseline]\nweights = "tiny.gguf"\nagents = 1\nprefix_tokens = 0\n'
    (tmp_path / "plan.toml").write_text(f"blocks = 1\n{baseline}[factors]\nengine = {json.dumps(ENGINES)}\n")
    runs = run_experiment(load_plan(str(tmp_path / "plan.toml")), tmp_path / "out").folder.runs.values()
    assert {run.engine_version for run in runs} == {"b1-3c585b3", "0.24.0"}


@real
def test_the_log_says_why_a_model_did_not_load(weights):
    weights.write_bytes(weights.read_bytes()[:-5000])
    with (
        pytest.raises(EngineError) as error,
        start_engine(LabEngine(backend="llama.cpp", version="9222", weights=str(weights))),
    ):
        pass
    assert "corrupted or incomplete" in error.value.cause


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("llama.cpp", {"weights": None}, "Give it a GGUF file with --weights"),
        ("llama.cpp", {"weights": __file__}, "is not a GGUF file"),
        ("ollama", {"weights": "nowhere.gguf"}, "is no file"),
        ("llama.cpp", {"tool_parser": "hermes"}, "no use for --tool-parser"),
        ("ollama", {"flags": ("--fast",)}, "as NAME=JSON"),
    ],
)
def test_what_it_cannot_serve_is_refused_before_any_install(name, settings, words, weights):
    spec = LabEngine(**{"backend": name, "version": "1", "weights": str(weights), **settings})
    with pytest.raises(UsageError, match=words), start_engine(spec):
        pass


def test_ollama_needs_a_template_of_its_own(weights):
    weights.with_suffix(".gotmpl").unlink()
    with pytest.raises(UsageError, match="Put a Go template in"):
        backend_named("ollama").lab_model(LabEngine(backend="ollama", weights=str(weights)))


@pytest.mark.parametrize("name", ENGINES)
def test_a_missing_micromamba_gets_its_command(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        pytest.raises(SwarmError, match=r"Install that with\n.*install\.sh"),
        start_engine(gguf_engine(name, tmp_path, tiny.ANSWERS)),
    ):
        pass


@pytest.mark.parametrize("backend", [*map(backend_named, ENGINES)], ids=ENGINES)
def test_a_program_on_the_path_is_used(backend, tmp_path, monkeypatch):
    (tmp_path / backend.program).touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    spec = parse_engine(backend.program)
    assert (spec.backend, spec.executable) == (backend.name, str(tmp_path / backend.program))


def test_llama_cpps_load_is_read():
    metrics = (
        b"# TYPE llamacpp:requests_processing gauge\nllamacpp:requests_processing 4\nllamacpp:requests_deferred 8\n"
    )
    assert backend_named("llama.cpp").read_load(metrics) == (4, 8)
    assert backend_named("llama.cpp").read_load(b"vllm:num_requests_running 1\n") is None
