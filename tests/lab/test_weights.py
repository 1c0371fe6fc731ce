"""Real weights in the lab. Most tests use a tiny random model: docs/findings.md has the long runs of real ones."""

import asyncio
import json
import random
import subprocess
from pathlib import Path

import pytest

from experiments.plans.plan import load_plan
from swarm.engines import DEFAULT_VERSION, LabEngine, start_engine
from swarm.engines.install import ensure_environment
from swarm.lab.parsers import ParserNames
from swarm.lab.setup import prepare_lab
from swarm.lab.weights import prepare_weights
from swarm.record import open_run
from swarm.wire import Endpoint, assemble
from swarm.wire.client import Client
from tests.lab.prompts import TOOLS
from tests.support.command import swarm

NO_PAST_CALLS = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think>

</think>
{% endif %}{% endif %}"""


@pytest.fixture
def model(tmp_path):
    """A model's folder that lacks only the weights."""
    folder = prepare_lab(tmp_path / "lab", "qwen3").model.rename(tmp_path / "tiny")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings |= {"chat_template": NO_PAST_CALLS, "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def add_weights(model, prompts=()):
    python = ensure_environment(DEFAULT_VERSION).executable.with_name("python")
    command = [python, Path(__file__).with_name("tiny_model.py"), model, json.dumps(prompts)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def test_a_parser_that_the_template_does_not_show_is_called_a_guess(model, tmp_path):
    (model / "model.safetensors").touch()
    setup = prepare_weights(tmp_path / "engine", str(model), ParserNames())
    assert "--tool-call-parser hermes --reasoning-parser qwen3" in " ".join(setup.arguments)
    assert "`hermes` is a guess" in setup.notes[-1]
    assert len(prepare_weights(tmp_path / "engine", str(model), ParserNames("pythonic")).notes) == 1


@pytest.mark.parametrize(
    ("folder", "flags", "message"),
    [
        ("nothing", [], "nor a folder with a config.json"),
        ("tiny", [], "has no model.safetensors"),
        ("tiny", ["--rate", "0.5"], "follow no script"),
    ],
)
def test_unusable_weights_are_refused_before_an_engine_starts(model, tmp_path, folder, flags, message):
    refused = swarm("run", "--weights", tmp_path / folder, "--out", tmp_path / "run", *flags)
    assert (refused.returncode, message in refused.stderr) == (2, True)


def test_an_arm_on_weights_is_not_scripted_and_has_the_small_profile(model, tmp_path):
    (tmp_path / "plan.toml").write_text('[factors]\nweights = ["default", "tiny"]')
    plan = load_plan(str(tmp_path / "plan.toml"))
    assert [(arm.scripted, arm.model) for arm in plan.design.arms] == [(True, "swarm-lab/kimi-k2"), (False, "tiny")]
    assert [arm.settings.profile for arm in plan.arms] == ["kimi-code-0.39", "small"]


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize(("version", "dtype"), [("0.28.0", "float32"), ("0.36.0", "float16")])
async def test_batched_requests_with_shared_prefixes_get_the_tokens_that_transformers_gives(model, version, dtype):
    long = random.Random(0).choices(range(256), k=700)
    prompts = [long, [*long[:40], 1, 2, 3], long[:600], [7]]
    expected = add_weights(model, prompts)
    bodies = [json.dumps({"prompt": p, "max_tokens": 8, "temperature": 0, "return_token_ids": True}) for p in prompts]
    with start_engine(LabEngine(version=version, weights=str(model), flags=("--dtype", dtype))) as engine:
        async with Client(Endpoint(engine.url)) as client:
            for _ in ("fresh", "from the cache"):
                exchanges = await asyncio.gather(*(client.send("completions", body.encode()) for body in bodies))
                assert [json.loads(each.response)["choices"][0]["token_ids"] for each in exchanges] == expected


@pytest.mark.engine
@pytest.mark.slow
def test_a_run_on_weights_says_what_its_template_leaves_out_and_is_not_called_scripted(model, tmp_path):
    add_weights(model)
    run = swarm("run", "--weights", model, "--agents", 2, "--max-tokens", 8, "--out", tmp_path / "run", timeout=600)
    said = " ".join((run.stdout + run.stderr).split())
    assert run.returncode == 0
    assert "renders no past calls" in said
    assert "renders no past reasoning" in said
    assert "scripted" not in said
    assert open_run(tmp_path / "run").info.settings["profile"] == "small"


@pytest.mark.engine
async def test_the_smallest_real_model_makes_a_call():
    request = {"messages": [{"role": "user", "content": "Read a.py."}], "tools": TOOLS, "temperature": 0}
    with start_engine(LabEngine(weights="ibm-granite/granite-4.0-350m")) as engine:
        async with Client(Endpoint(engine.url)) as client:
            reply = assemble(await client.send("chat", json.dumps(request | {"max_tokens": 40}).encode()))
    assert [(call.name, "path" in json.loads(call.arguments)) for call in reply.calls] == [("Read", True)]
