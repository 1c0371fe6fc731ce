"""One shape has MLA, like Kimi K2, and one has grouped heads, like Qwen3-4B."""

import json
import os
import subprocess

import pytest

from experiments.plans.plan import load_plan
from experiments.runner.checks.kv_cache import bytes_a_token
from experiments.runner.checks.survey import run_preflight
from swarm.engines import DEFAULT_VERSION, GpuEngine
from swarm.engines.install import ensure_environment
from swarm.lab.setup import prepare_lab

KIMI = {"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"], "hidden_size": 7168}
KIMI |= {"num_hidden_layers": 61, "num_attention_heads": 64, "num_key_value_heads": 64}
KIMI |= {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "max_position_embeddings": 262_144}
QWEN = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "hidden_size": 2560, "head_dim": 128}
QWEN |= {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN |= {"sliding_window": 4096, "use_sliding_window": False, "max_position_embeddings": 40_960}
SIZES = [
    (KIMI, {"tensor_parallel": 8}, 70_272),
    (KIMI, {"tensor_parallel": 1}, 70_272),
    (KIMI, {"tensor_parallel": 8, "decode_context_parallel": 8}, 8_784),
    (KIMI, {"tensor_parallel": 8, "flags": ("--kv-cache-dtype", "fp8")}, 35_136),
    (QWEN, {}, 147_456),
    (QWEN, {"tensor_parallel": 4, "pipeline_parallel": 2}, 18_432),
    (QWEN, {"tensor_parallel": 16}, 18_432),
]
VLLM_SIZES = """
import json, sys, types, torch
from vllm.config import ModelConfig
from vllm.v1.kv_cache_interface import FullAttentionSpec, MLAAttentionSpec

for folder, tensor, pipeline, context, is_fp8 in json.load(sys.stdin):
    model = ModelConfig(model=folder, skip_tokenizer_init=True, max_model_len=4096, dtype="bfloat16")
    parallel = types.SimpleNamespace(tensor_parallel_size=tensor, decode_context_parallel_size=context)
    layer = (MLAAttentionSpec if model.use_mla else FullAttentionSpec)(
        block_size=16,
        num_kv_heads=model.get_num_kv_heads(parallel),
        head_size=model.get_head_size(),
        dtype=torch.uint8 if is_fp8 else model.dtype,
    )
    whole = layer.max_memory_usage_bytes(types.SimpleNamespace(model_config=model, parallel_config=parallel))
    print("bytes", whole * model.get_total_num_hidden_layers() // pipeline // 4096)
"""


@pytest.mark.parametrize(
    ("config", "fields", "size"),
    [
        *SIZES,
        (QWEN | {"layer_types": ["sliding_attention", "full_attention"] * 18}, {}, 73_728),
        (QWEN | {"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}, {}, 73_728),
        (QWEN | {"use_sliding_window": True}, {}, None),
        (KIMI | {"compress_ratios": [4]}, {}, None),
        (QWEN, {"flags": ("--kv-cache-dtype=nvfp4",)}, None),
        ({"n_layer": 2}, {}, None),
    ],
)
def test_the_bytes_of_a_token_on_each_gpu(config, fields, size):
    assert bytes_a_token(GpuEngine(model="m", **fields), config) == size


@pytest.mark.parametrize(
    ("baseline", "flags", "level", "words"),
    [
        ("max_tokens = 8192", "", "ok", "12 agent(s) need about 52,000"),
        ("history_tokens = 30000\nconcurrency = 2", "", "ok", "2 agent(s) need about 82,000"),
        ("history_tokens = 20000", "", "warning", "may have to wait"),
        ("history_tokens = 50000", "", "fails", "Use fewer agents"),
        ("", "--max-model-len 1M", "fails", "starts only if a whole context of 1,048,576 fits"),
        ("", "--kv-cache-memory-bytes 1G", "warning", "not known"),
    ],
)
def test_the_preflight_holds_the_agents_against_the_cache(stand_in, tmp_path, baseline, flags, level, words):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps({"text_config": QWEN}))
    engine = f'kind = "gpu"\nexecutable = "vllm"\nmodel = "./model"\nweights_gb = 8\nflags = "{flags}"'
    (tmp_path / "plan.toml").write_text(f'[baseline]\nengine = "a"\n{baseline}\n[engines.a]\n{engine}')
    (found,) = (each for each in run_preflight(load_plan(str(tmp_path / "plan.toml"))) if each.topic == "KV cache")
    assert found.level == level and words in found.message


@pytest.mark.slow
@pytest.mark.engine
def test_vllm_sizes_its_cache_alike(tmp_path):
    cases = []
    for number, (config, fields, _) in enumerate(SIZES):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        spec = GpuEngine(model="m", **fields)
        sharing = spec.tensor_parallel, spec.pipeline_parallel, spec.decode_context_parallel
        cases.append([str(folder), *sharing, "fp8" in spec.flags])
    command = [ensure_environment(DEFAULT_VERSION).python, "-c", VLLM_SIZES]
    variables = {**os.environ, **prepare_lab(tmp_path / "lab").environment}
    done = subprocess.run(command, input=json.dumps(cases), env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    sizes = [int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("bytes ")]
    assert sizes == [size for _, _, size in SIZES]
