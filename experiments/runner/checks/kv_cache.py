"""Whether vLLM's KV cache holds the agents' prompts. It is sized as in vLLM 0.28.0's `v1/kv_cache_interface.py`.

The room is all that the weights leave. vLLM's activations take some of that, so a failure here is sure.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from experiments.plans.estimate import RunSize
from experiments.runner.checks import CheckResult, fails, ok, warning
from swarm.engines import GpuEngine
from swarm.engines.command import inherited
from swarm.engines.needs import GpuNeeds, flag_value

_TOPIC = "KV cache"
_USABLE = 0.85
"""The part of the room that is taken to remain after activations."""
_BYTES_A_VALUE = {"auto": 2, "float16": 2, "bfloat16": 2, "fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1}
_OTHER_SIZING = ("--config", "--hf-overrides", "--kv-cache-memory-bytes", "--num-gpu-blocks-override")
# With one of these, some layers keep less than a key and a value for every token.
_WINDOWS = ("sliding_window", "attention_chunk_size", "hybrid_layer_pattern")
_STATES = ("linear_attn_config", "full_attention_interval", "hybrid_override_pattern", "layers_block_type")
_UNKNOWN_LAYOUT = ("compress_ratios", "num_kv_shared_layers", "global_head_dim", "block_configs", "attn_type_list")


class _Shape(msgspec.Struct):
    num_hidden_layers: Annotated[int, msgspec.Meta(le=10_000)]
    num_attention_heads: int
    hidden_size: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    kv_lora_rank: int | None = None
    qk_rope_head_dim: int = 0
    max_position_embeddings: int | None = None
    layer_types: list[str] | None = None
    quantization_config: dict[str, Any] | None = None


def read_config(spec: GpuEngine, needs: GpuNeeds, cache: Path | None) -> dict[str, Any]:
    """The model's config.json with its `text_config` laid over it, or nothing. No copy is left behind."""
    file: object = Path(spec.model, "config.json")
    try:
        with tempfile.TemporaryDirectory(prefix="swarm-preflight-") as scratch:
            if needs.hub and not Path(spec.model).exists():
                wanted: Any = {"repo_id": spec.model, "filename": "config.json", "revision": needs.hub.revision}
                file = try_to_load_from_cache(**wanted, cache_dir=cache or needs.hub.cache) or hf_hub_download(
                    **wanted, cache_dir=scratch, endpoint=inherited(spec.environment).get("HF_ENDPOINT")
                )
            config = msgspec.json.decode(Path(str(file)).read_bytes(), type=dict[str, Any])
        return config | dict(config.get("text_config") or {})
    except Exception:  # which ones depends on the hub's library and on its HTTP client
        return {}


def bytes_a_token(spec: GpuEngine, config: dict[str, Any]) -> float | None:
    """On each GPU. Layers with a window or a fixed state are left out. None where that is not known."""
    try:
        shape = msgspec.convert(config, _Shape)
    except msgspec.ValidationError:
        return None
    unused = ("sliding_window",) if config.get("use_sliding_window") is False else ()
    is_mixed = any(config.get(key) for key in _WINDOWS + _STATES if key not in unused)
    is_quantised = any(key.startswith("kv_cache") and on for key, on in (shape.quantization_config or {}).items())
    width = _BYTES_A_VALUE.get(flag_value(spec.flags, "--kv-cache-dtype") or ("fp8" if is_quantised else "auto"))
    kinds = shape.layer_types or ([] if is_mixed else ["full_attention"] * shape.num_hidden_layers)
    layers = kinds.count("full_attention")
    if not (width and layers and shape.num_attention_heads) or any(map(config.get, _UNKNOWN_LAYOUT)):
        return None
    if shape.kv_lora_rank:
        # MLA keeps one latent vector, and every tensor-parallel GPU has its own copy.
        values = shape.kv_lora_rank + shape.qk_rope_head_dim
    else:
        heads = max(1, (shape.num_key_value_heads or shape.num_attention_heads) // spec.tensor_parallel)
        values = 2 * heads * (shape.head_dim or shape.hidden_size // shape.num_attention_heads)
    return layers * values * width / (spec.pipeline_parallel * spec.decode_context_parallel)


def check_kv_cache(
    spec: GpuEngine, needs: GpuNeeds, config: dict[str, Any], room: float, runs: Sequence[RunSize]
) -> CheckResult:
    """`room` is the bytes that the weights leave on each GPU."""
    if spec.backend != "vllm" or needs.shrinks_weights or flag_value(spec.flags, *_OTHER_SIZING) is not None:
        return warning(_TOPIC, "Its size is not known for this engine and these flags.")
    if not (size := bytes_a_token(spec, config)):
        return warning(_TOPIC, f"Its size could not be worked out from the config.json of {spec.model}.")
    tokens, run = int(room / size), max(runs, key=lambda run: run.held_at_once)
    facts = f"At {size / 1e3:.1f} kB a token, the {room / 1e9:.1f} GB left on each GPU hold at most {tokens:,} tokens."
    is_limited = flag_value(spec.flags, "--max-model-len") is not None
    context = needs.context_tokens if is_limited else msgspec.convert(config, _Shape).max_position_embeddings
    if context and context > tokens:
        return fails(_TOPIC, f"{facts} vLLM starts only if a whole context of {context:,} fits. Lower --max-model-len.")
    with_replies = run.held_at_once + run.at_once * run.reply_limit
    facts += f" {run.at_once} agent(s) need about {run.held_at_once:,}, and {with_replies:,} with the longest replies."
    if run.shared and run.held_at_once > tokens:
        return fails(_TOPIC, f"{facts} Use fewer agents, shorter histories, more GPUs or `--kv-cache-dtype fp8`.")
    if max(with_replies, context or 0) > _USABLE * tokens:
        return warning(_TOPIC, f"{facts} Requests may have to wait, so that the load is lower than planned.")
    return ok(_TOPIC, facts)
