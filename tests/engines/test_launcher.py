import contextlib
import json
import shutil
import signal
import socket
import subprocess
import urllib.request

import pytest

from swarm.engines import EngineError, GpuEngine, LabEngine, UrlEngine, parse_engine, start_engine
from swarm.engines.backends import BACKENDS
from swarm.engines.gpus import pick_gpus, visible_gpus
from swarm.engines.install import ensure_environment
from swarm.errors import SwarmError, UsageError
from tests.support.command import SWARM, swarm
from tests.support.server import Answer, ScriptedServer
from tests.support.stand_in_vllm import starts, survivors


def test_an_engine_is_up_for_the_block_and_then_wholly_gone(stand_in, tmp_path):
    spec = GpuEngine(executable="vllm", model="org/model", tensor_parallel=2, devices=(3, 1), flags=("--seed", "1"))
    with start_engine(spec, tmp_path / "logs") as engine:
        assert (engine.model, engine.version) == ("test/kimi-k2", "0.0-test")
        assert len(survivors(stand_in, seconds=0)) == 3  # The watchdog, the server and its child.
    assert survivors(stand_in) == []
    (start,) = starts(stand_in)
    assert start["gpus"] == "3,1"
    assert start["arguments"][:6] == ["serve", "org/model", "--tensor-parallel-size", "2", "--seed", "1"]
    assert "serve org/model" in engine.log.read_text()
    with pytest.raises(EngineError, match="killed by signal 15"):
        engine.check()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_command(stand_in, number):
    command = [*SWARM, "lab", "serve", "--engine", str(stand_in), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as serving:
        line = serving.stdout.readline()
        serving.send_signal(number)
    assert "serves test/kimi-k2 at http://127.0.0.1:" in line
    assert serving.returncode == (-9 if number == signal.SIGKILL else 0)
    assert survivors(stand_in) == []


def test_a_failed_start_gives_the_root_cause_and_points_to_endpoint(stand_in):
    done = swarm("lab", "serve", "--engine", stand_in, "--port", 0, "--server-flags", "--fail")
    assert done.returncode == 1
    assert "exited with code 1:\ntorch.OutOfMemoryError: CUDA out of memory.\n" in done.stderr
    assert "--endpoint" in done.stderr
    assert len(list((stand_in / "cache/logs").iterdir())) == 1
    assert survivors(stand_in) == []


def test_a_start_that_hangs_is_given_up(stand_in):
    spec = GpuEngine(executable="vllm", model="m", flags=("--hang",), start_timeout=0.3)
    with pytest.raises(EngineError, match=r"not healthy after 0\.3 s"), start_engine(spec):
        pass
    assert survivors(stand_in) == []


def test_a_taken_port_is_refused_before_any_install(stand_in):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = swarm("lab", "serve", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert "Address already in use" in done.stderr
    assert not (stand_in / "cache").exists()


@pytest.mark.parametrize("backend", [backend.name for backend in BACKENDS])
def test_a_server_that_takes_the_port_during_the_start_is_not_taken_for_ours(stand_in, tmp_path, backend):
    (loading := tmp_path / "loading").write_text("#!/bin/sh\nexec sleep 600\n")
    loading.chmod(0o755)
    (weights := tmp_path / "model.gguf").write_bytes(b"GGUF")
    weights.with_suffix(".gotmpl").touch()
    real = {} if backend in ("vllm", "sglang") else {"weights": str(weights)}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def take_the_port(news):
        if news.startswith("Starting"):
            stack.callback((other := ScriptedServer(port=port)).stop)
            other.routes["/health"] = other.routes["/api/version"] = lambda body: Answer([b'{"version": "1"}'])

    spec = LabEngine(backend=backend, executable=str(loading), **real)
    with contextlib.ExitStack() as stack, pytest.raises(SwarmError, match=f"Another server holds port {port}"):
        stack.enter_context(start_engine(spec, progress=take_the_port, port=port))


def test_an_engines_log_and_the_folder_made_for_it_are_the_owners_alone(stand_in, tmp_path):
    with start_engine(GpuEngine(executable="vllm", model="m"), tmp_path / "run") as engine:
        assert [path.stat().st_mode & 0o777 for path in (engine.log.parent, engine.log)] == [0o700, 0o600]


def test_too_few_gpus_is_an_error_before_any_download(stand_in):
    with (
        pytest.raises(SwarmError, match=r"needs 8 GPU.*offers 4"),
        start_engine(GpuEngine(model="m", tensor_parallel=8)),
    ):
        pass
    assert not (stand_in / "cache").exists()


def test_gpus_are_taken_from_those_that_the_user_made_visible(stand_in, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 2,9,0")
    visible = visible_gpus()
    assert visible == ("3", "2", "0")
    assert pick_gpus(GpuEngine(model="m", tensor_parallel=2), visible, taken={"3"}) == ("2", "0")
    assert pick_gpus(GpuEngine(model="m", devices=(1,)), visible) is None


def test_the_ways_to_name_an_engine(stand_in):
    assert parse_engine("vllm==0.19.1") == parse_engine(" vLLM == v0.19.1") == LabEngine(version="0.19.1")
    assert parse_engine("http://127.0.0.1:1/v1") == UrlEngine(url="http://127.0.0.1:1/v1")
    for text in (str(stand_in), str(stand_in / "bin/python"), "vllm"):
        assert parse_engine(text) == LabEngine(executable=str(stand_in / "bin/vllm"))


@pytest.mark.parametrize("text", ["", "vllm>=0.19", "vllm==latest", "vllm==../x", "/no/such/place", "ftp://x"])
def test_what_is_no_engine_is_refused(text):
    with pytest.raises(UsageError):
        parse_engine(text)


@pytest.mark.engine
def test_the_lab_runs_at_tensor_parallel_size_two(tmp_path):
    with start_engine(LabEngine(tensor_parallel=2), tmp_path) as engine:
        body = {"model": engine.model, "messages": [{"role": "user", "content": "Hello."}]}
        request = urllib.request.Request(
            f"{engine.url}/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            (choice,) = json.load(response)["choices"]
        assert len(engine.lab.generations()) == 1
    assert choice["message"]["reasoning"] and choice["message"]["content"]
    assert "tensor_parallel_size=2" in engine.log.read_text()


def test_a_checkout_runs_on_its_own_environment_or_on_the_release_that_its_tags_name(stand_in, tmp_path):
    (tree := tmp_path / "tree" / "vllm" / "entrypoints").mkdir(parents=True)
    checkout = tree.parents[1]
    git = ["git", "-C", checkout, "-c", "user.name=a", "-c", "user.email=a@example.test"]
    for words in (["init", "-q"], ["commit", "-qm", "a", "--allow-empty"], ["tag", "v0.21.0"], ["tag", "v0.22.0rc1"]):
        subprocess.run([*git, *words], check=True)
    spec = parse_engine(str(checkout))
    assert (spec.version, spec.executable, spec.label) == ("0.21.0", None, str(checkout))
    (checkout / ".venv").symlink_to(stand_in)
    assert parse_engine(str(checkout)).executable == str(checkout / ".venv/bin/vllm")


@pytest.mark.engine
@pytest.mark.slow
def test_a_patch_in_a_checkout_takes_effect(tmp_path):
    installed = next(ensure_environment("0.35.0").path.glob("lib/*/site-packages/vllm"))
    built = shutil.ignore_patterns("*.so", "_version.py", "third_party")
    package = shutil.copytree(installed, tmp_path / "vllm", ignore=built)
    shutil.copytree(installed / "third_party", package / "third_party", ignore=shutil.ignore_patterns("*.so"))
    parser = package / "parser" / "kimi_k2.py"
    parser.write_text(parser.read_text().replace("<|tool_call_begin|>", "<|patched|>"))
    words = ("--dialect", "kimi-k2", "--case", "one-call", "--api", "chat", "--sizes", 1, "--no-shrink", "--gate")
    done = swarm("parity", "--engine", tmp_path, *words, "--out", tmp_path / "out", timeout=900)
    assert done.returncode == 3, done.stderr
