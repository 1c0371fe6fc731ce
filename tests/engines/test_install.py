"""The real pip and uv install tiny wheels from a folder, which pip's settings name as the index."""

import subprocess

import pytest

from swarm.cache import locked
from swarm.engines.cache import Environment
from swarm.engines.install import ensure_environment, uv_variables
from swarm.engines.wheels import lab_requirements
from swarm.errors import UsageError
from tests.support.command import SWARM, swarm, swarm_json
from tests.support.wheels import add_wheel, use_index


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    add_wheel(folder, "vllm", "0.0.1", "grammar", "torch==2.10.0", "flashinfer-python", "video; extra == 'video'")
    add_wheel(folder, "grammar", "1.0", "torch>=9", "triton")
    add_wheel(folder, "torch", "2.13.0+cpu")
    use_index(folder, monkeypatch)
    monkeypatch.setenv("SWARM_CACHE", str(tmp_path / "a cache"))
    return folder


def states():
    return {each["name"]: each["whole"] for each in swarm_json("lab", "list")["environments"]}


def test_two_commands_install_once_and_leave_out_what_only_a_gpu_needs():
    both = [
        subprocess.Popen([*SWARM, "lab", "install", "vllm==0.0.1"], stderr=subprocess.PIPE, text=True) for _ in "ab"
    ]
    news = "".join(command.communicate()[1] for command in both)

    assert [command.returncode for command in both] == [0, 0], news
    assert news.count("Installing vLLM 0.0.1") == news.count("Installed vLLM 0.0.1: 0.0 GB") == 1
    environment = Environment.of("0.0.1")
    installed = {path.name for path in environment.path.glob("lib/*/site-packages/*.dist-info")}
    assert installed == {"vllm-0.0.1.dist-info", "grammar-1.0.dist-info", "torch-2.13.0+cpu.dist-info"}

    with locked(environment.use_lock, pytest.fail, shared=True):
        assert "in use" in swarm("lab", "remove", "0.0.1").stderr
    assert environment.is_whole
    assert swarm("lab", "remove", "vllm==0.0.1").returncode == 0
    assert states() == {}


def test_a_killed_install_is_not_taken_for_a_whole_one():
    with subprocess.Popen([*SWARM, "lab", "install", "0.0.1"], stderr=subprocess.PIPE, text=True) as install:
        next(line for line in install.stderr if "fetching torch" in line)
        install.kill()
    assert states() == {"vllm-0.0.1": False}

    assert swarm("lab", "install", "0.0.1").returncode == 0
    assert Environment.of("0.0.1").is_whole


def test_a_release_that_does_not_exist_is_named_and_leaves_nothing():
    done = swarm("lab", "serve", "--engine", "vllm==0.0.2", "--port", 0)
    assert done.returncode == 1
    assert "no version of vllm==0.0.2" in " ".join(done.stderr.split())
    assert "--endpoint" in done.stderr
    assert not Environment.of("0.0.2").path.exists()


def test_pinned_packages_get_an_environment_of_their_own(index):
    add_wheel(index, "grammar", "0.9")
    environment = ensure_environment("0.0.1", packages=["grammar[fast]<1"])
    assert list(environment.path.glob("lib/*/site-packages/grammar-0.9.dist-info"))
    assert not Environment.of("0.0.1").is_whole
    with pytest.raises(UsageError, match="no requirement"):
        ensure_environment("0.0.1", packages=["--upgrade"])


def test_requirements_for_other_platforms_and_gpus_are_left_out():
    declared = [
        "regex",
        "PyNvVideoCodec==2",
        "nvidia_cutlass_dsl[cu13]",
        "six; python_version < '3'",
        "fastapi[standard]",
    ]
    assert list(map(str, lab_requirements(declared))) == ["regex", "fastapi[standard]"]


def test_pips_variables_beat_its_files_and_uvs_own_beat_both():
    config = (
        ":env:.index-url='file:///b'\nglobal.index-url='file:///a'\nglobal.find-links='\\n/x\\n/y'\nglobal.cert='/c'\n"
    )
    variables = uv_variables(config, {"SSL_CERT_FILE": "/mine"})
    assert [variables[name] for name in ("UV_INDEX_URL", "UV_FIND_LINKS", "SSL_CERT_FILE")] == [
        "file:///b",
        "/x,/y",
        "/mine",
    ]
