"""Stand-ins play the GPUs, the hub and vLLM's wheel. uv and Hugging Face's client are real."""

import json
import sys

import pytest

from analysis.experiment_folder import FinishedRun
from experiments.plans.plan import load_plan
from experiments.runner.checks.hardware import check_driver, check_memory, check_names
from experiments.runner.checks.software import check_software
from experiments.runner.pool import forecast_gpu_hours
from experiments.runner.runner import Listener, run_experiment
from swarm.engines import GpuEngine, start_engine
from swarm.engines.gpus import GpuCard, gpu_cards, pick_gpus, visible_gpus
from swarm.engines.install import choose_python
from swarm.engines.model_files import MissingModelError, find_model_files
from swarm.engines.needs import HubRequest, flag_value
from swarm.engines.vllm import VLLM
from swarm.errors import SwarmError
from tests.support.command import swarm
from tests.support.stand_in_hub import stand_in_hub
from tests.support.stand_in_vllm import starts, write_nvidia_smi
from tests.support.wheels import add_wheel, use_index

SERVE = """
from argparse import ArgumentParser as FlexibleArgumentParser

class ServeSubcommand:
    validate = id

    def subparser_init(self, subparsers):
        serve = subparsers.add_parser("serve")
        for name in "model --host --port --tensor-parallel-size --enable-auto-tool-choice --reasoning-parser".split():
            serve.add_argument(name)
        serve.set_defaults(tool_parser_plugin="", reasoning_parser_plugin="")
"""
PLAN = """
blocks = 2
[baseline]
agents = 1
prefix_tokens = 0
engine = "a"
[engines.a]
kind = "gpu"
"""


@pytest.fixture
def hub(stand_in, tmp_path, monkeypatch):
    """It also sets up an index with a vLLM 0.28.0 whose program is the stand-in."""
    files = {
        "vllm/entrypoints/cli/serve.py": SERVE,
        "vllm/reasoning.py": "ReasoningParserManager = None",
        "vllm/tool_parsers.py": "ToolParserManager = None",
        "vllm-0.28.0.data/scripts/vllm": (stand_in / "bin/vllm").read_text(),
    }
    add_wheel(tmp_path / "index", "vllm", "0.28.0", "transformers>=4", files=files)
    for version in ("3.0", "4.0", "5.0"):
        add_wheel(tmp_path / "index", "transformers", version)
    use_index(tmp_path / "index", monkeypatch)
    with stand_in_hub() as server:
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        for name, value in {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": tmp_path / "hub", "CC": "cc"}.items():
            monkeypatch.setenv(name, str(value))
        yield server


def write_plan(folder, engine):
    (folder / "plan.toml").write_text(PLAN + engine)
    return str(folder / "plan.toml")


def levels(results):
    return [result.level for result in results]


def test_every_failure_is_listed_and_nothing_is_fetched(hub, stand_in, tmp_path):
    write_nvidia_smi(stand_in, 4, used=(0, 30000), driver="570.124.06")
    engine = 'model = "org/down"\nweights_gb = 1e9\ntensor_parallel = 8\npackages = ["transformers<4"]'

    done = swarm("experiment", write_plan(tmp_path, engine), "--preflight", "--json", cwd=tmp_path)

    result = json.loads(done.stdout)
    failures = sorted(check["topic"] for check in result["checks"] if check["level"] == "fails")
    assert failures == ["GPUs", "disk", "driver", "install", "memory", "memory"]
    warnings = {check["topic"] for check in result["checks"] if check["level"] == "warning"}
    assert warnings == {"weights", "command line", "flags"}
    assert (done.returncode, result["passed"], result["requests"]) == (1, False, 16)
    assert not any(path.exists() for path in (stand_in / "cache", tmp_path / "hub", tmp_path / "runs"))


def test_a_plan_installs_then_checks_then_fetches_then_starts(hub, stand_in, tmp_path):
    listener, news = Listener(), []
    listener.tell = news.append
    engine = 'model = "org/model"\npackages = ["transformers<5"]\n'
    with pytest.raises(SwarmError, match="refuses it: unrecognized arguments: --typo"):
        run_experiment(load_plan(write_plan(tmp_path, f'{engine}flags = "--typo"')), tmp_path / "wrong")
    assert (hub.downloads, starts(stand_in)) == (["config.json"], [])
    assert len(list(stand_in.glob("cache/engines/vllm-0.28.0-gpu-*/lib/*/*/transformers-4.0.dist-info"))) == 1

    plan = load_plan(write_plan(tmp_path, engine))
    assert len(run_experiment(plan, tmp_path / "out", listener).folder.runs) == 2

    steps = ["Expect about 16 requests", "Fetched org/model", "Starting vLLM", "At this pace"]
    assert [step for line in news for step in steps if line.startswith(step)] == steps
    assert [name for name in hub.downloads if name != "config.json"] == ["model.safetensors"]
    assert not find_model_files(plan.arms[0].engine, HubRequest()).missing
    # A finished experiment needs no free GPU to be reported again.
    write_nvidia_smi(stand_in, 4, used=(80000,))
    assert len(run_experiment(plan, tmp_path / "out").folder.runs) == 2
    with pytest.raises(SwarmError, match="less is free: GPU 0"):
        run_experiment(plan, tmp_path / "busy")
    assert not (tmp_path / "busy").exists()


def test_weights_that_cannot_be_had_fail_and_those_that_cannot_be_seen_are_unknown(hub, tmp_path):
    def find(model, **fields):
        return find_model_files(GpuEngine(model=model, **fields), HubRequest())

    (tmp_path / "a.safetensors").write_bytes(b"12345")
    assert [find(model).size for model in ("org/model", str(tmp_path), "org/down", "gpt2")] == [3000, 5, None, None]
    for model in ("org/gated", "org/typo", str(tmp_path / "gone")):
        with pytest.raises(MissingModelError):
            find(model)
    with pytest.raises(MissingModelError, match="HF_HUB_OFFLINE"):
        find("org/model", environment={"HF_HUB_OFFLINE": "1"})


def test_an_install_that_would_get_torch_for_the_cpu_fails(hub, tmp_path):
    add_wheel(tmp_path / "index", "vllm", "0.35.0", "torch==2.14.0")
    for version in ("2.14.0", "2.14.0+cpu"):
        add_wheel(tmp_path / "index", "torch", version)
    (failure,) = (each for each in check_software(GpuEngine(model="m", version="0.35.0")) if each.level == "fails")
    assert "torch==2.14.0+cpu" in failure.message


def test_uv_picks_a_python_only_where_ours_does_not_serve():
    assert choose_python(">=3.11") == choose_python("") == sys.executable
    assert choose_python(">=3.8,<3.11") == ">=3.8,<3.11"


@pytest.mark.parametrize(
    ("fields", "driver", "level"),
    [
        ({"version": "0.19.1"}, "525.60.13", "ok"),
        ({"version": "0.19.1"}, "520.61", "fails"),
        ({"version": "0.28.0"}, "575.57.08", "fails"),
        ({"version": "0.28.0"}, "580.65.06", "ok"),
        ({"version": "0.28.0"}, "", "warning"),
        ({"environment": {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}}, "535.1", "warning"),
        ({"executable": "vllm"}, "470.1", "warning"),
    ],
)
def test_the_driver_is_held_against_the_wheel(fields, driver, level, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    spec = GpuEngine(model="m", **fields)
    assert check_driver(spec, VLLM.gpu_needs(spec), [GpuCard("0", "", "", None, None, driver)]).level == level


@pytest.mark.parametrize(
    ("gb", "size", "flags", "level"),
    [
        (150, 595e9, (), "ok"),
        (85, 595e9, (), "warning"),
        (48, 595e9, (), "fails"),
        (150, 595e9, ("--gpu_memory_utilization=0.4",), "fails"),
        (48, 595e9, ("--cpu-offload-gb", "40"), "warning"),
        (150, None, (), "warning"),
        (0, 595e9, (), "warning"),
    ],
)
def test_memory_is_held_against_the_weights(gb, size, flags, level):
    spec, card = GpuEngine(model="m", tensor_parallel=8, flags=flags), GpuCard("0", "", "", gb * 10**9, None, "")
    assert levels(check_memory(spec, VLLM.gpu_needs(spec), [card] * 8, size)) == [level]


def test_uuids_become_indices(stand_in, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-3f0e-77,GPU-1,GPU-9,MIG-a")
    assert visible_gpus() == ("3", "1", "MIG-a")
    spec = GpuEngine(executable="vllm", model="m", devices=("GPU-1f0e-77",))
    assert pick_gpus(spec, visible_gpus()) == ("1",)
    with start_engine(spec, gpus=["GPU-3f0e-77"]):
        assert starts(stand_in)[0]["gpus"] == "3"
    for version, expected in {"0.19.1": ["fails"], "0.25.0": ["warning"], "0.28.0": []}.items():
        spec = GpuEngine(model="m", version=version)
        assert levels(check_names(spec, VLLM.gpu_needs(spec), ["MIG-a"])) == expected


def test_what_nvidia_smi_does_not_know_is_unknown(stand_in):
    (stand_in / "bin/nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-0'\necho '1, GPU-1, GB10, [N/A], [N/A], 580.1'")
    assert [(card.total_bytes, card.driver) for card in gpu_cards()] == [(None, ""), (None, "580.1")]


def test_the_last_value_of_a_flag_counts():
    flags = ("--a", "1", "--b_c=2", "--on", "--a", "3")
    assert [flag_value(flags, name) for name in ("--a", "--b-c", "--on", "--no")] == ["3", "2", "", None]


def test_gpu_hours_count_runs_and_starts_once_each_arm_is_timed():
    plan = load_plan("rehearsal-gpu")
    runs = [FinishedRun(block=0, arm=arm.name, folder="", seconds=450) for arm in plan.arms]
    assert forecast_gpu_hours(plan, ("0", "1"), runs[:-1], {}) is None
    forecast = forecast_gpu_hours(plan, ("0", "1", "2"), runs, {"old": 1200, "new": 2400})
    assert "8.0 GPU hours: 2 GPU(s) for 3.0 h of runs and 1.0 h of 2 engine start(s)" in forecast
