"""No GPU is at hand, so each release's own argument parser judges the command lines."""

import json
import os
import subprocess
from importlib import metadata

import pytest
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from experiments.plans.plan import load_plan
from experiments.runner.checks.serve_lines import check_serve_lines
from experiments.runner.checks.survey import managed_engines
from swarm.engines.install import ensure_environment
from swarm.engines.vllm import VLLM
from swarm.lab.setup import prepare_lab

PARSE = """
import json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
results = []
for line in json.load(sys.stdin):
    try:
        arguments = parser.parse_args(["serve", *line])
        serve.validate(arguments)
        results.append(vars(arguments))
    except SystemExit:
        results.append(None)
print(json.dumps(results, default=str))
"""
VERSIONS = [
    "0.19.1",
    "0.28.0",
    *(pytest.param(each, marks=pytest.mark.slow) for each in ("0.21.0", "0.35.0", "0.36.0")),
]


@pytest.mark.engine
@pytest.mark.parametrize("version", VERSIONS)
def test_the_preflight_takes_the_shipped_lines_and_names_each_wrong_one(version):
    ensure_environment(version)
    shipped = [each for name in ("reporter-gpu", "rehearsal-gpu") for each in managed_engines(load_plan(name)).values()]
    specs = {str(index): replace(spec, version=version, packages=()) for index, spec in enumerate(shipped)}
    wrong = {"--no-such-flag": (), "--max-model-len": ("lots",), "--reasoning-parser": ("kimi-k9",)}
    specs |= {flag: replace(specs["0"], flags=(flag, *value)) for flag, value in wrong.items()}

    found = {each.engines[0]: each for each in check_serve_lines(specs, 600)}

    assert [each.level for each in found.values()] == ["ok"] * len(shipped) + ["fails"] * 3, found
    assert all((value or [flag])[0] in found[flag].message for flag, value in wrong.items())


@pytest.mark.engine
@pytest.mark.parametrize("version", VERSIONS)
def test_what_a_release_is_said_to_need_is_what_its_wheel_says(version):
    (site,) = ensure_environment(version).path.glob("lib/*/site-packages")
    (wheel,) = metadata.distributions(name="vllm", path=[str(site)])
    ours, theirs = SpecifierSet(VLLM.python_versions(version)), SpecifierSet(wheel.metadata["Requires-Python"])
    assert all((f"3.{minor}" in ours) == (f"3.{minor}" in theirs) for minor in range(11, 20))
    needs = VLLM.gpu_needs(replace(load_plan("rehearsal-gpu").arms[0].engine, version=version))
    assert f'VLLM_MAIN_CUDA_VERSION: str = "{needs.cuda}.' in (site / "vllm/envs.py").read_text()
    assert (
        not needs.memory_share or f"Field(default={needs.memory_share}," in (site / "vllm/config/cache.py").read_text()
    )


@pytest.mark.engine
@pytest.mark.parametrize(
    "version",
    [pytest.param(each, marks=pytest.mark.slow) for each in ("0.19.1", "0.21.0", "0.28.0", "0.35.0", "0.36.0")],
)
def test_vllm_reads_the_gpu_command_lines_as_meant(version, tmp_path):
    specs = list({arm.server: arm.engine for arm in load_plan("reporter-gpu").arms}.values())
    specs.append(replace(specs[0], pipeline_parallel=2, nodes=2, fixes=("middleware",)))
    lines = [[*VLLM.gpu_command(spec, "01234567", tmp_path).arguments, "--port", "8001"] for spec in specs]
    # Without a platform, vLLM cannot fill in its defaults.
    variables = {**os.environ, **prepare_lab(tmp_path / "lab").environment, "PYTHONDONTWRITEBYTECODE": ""}

    done = subprocess.run(
        [ensure_environment(version).python, "-c", PARSE],
        input=json.dumps([*lines, [*lines[0], "--no-such-flag"]]),
        env=variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    *parsed, wrong = json.loads(done.stdout.splitlines()[-1])
    assert wrong is None
    assert [each["decode_context_parallel_size"] for each in parsed] == [1, 8, 1, 1]
    for each in parsed:
        assert (each["model_tag"], each["tensor_parallel_size"]) == ("moonshotai/Kimi-K2.7-Code", 8)
        assert each["tool_call_parser"] == each["reasoning_parser"] == "kimi_k2"
    assert (parsed[3]["pipeline_parallel_size"], parsed[3]["distributed_executor_backend"]) == (2, "ray")
    assert parsed[3]["middleware"] == ["kimi_ids.RestoreIds"]
