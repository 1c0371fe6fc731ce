"""What each release of vLLM asks of the machine. The wheels of 0.19.1, 0.21.0, 0.28.0 and 0.35.0 were read for it.

The oldest drivers come from https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html.
"""

import contextlib
import re

from packaging.version import Version

from swarm.engines.command import inherited
from swarm.engines.needs import GpuNeeds, HubRequest, flag_value
from swarm.engines.settings import GpuSettings

_FIRST_ON_CUDA_13 = Version("0.20.0")
_SHRINKING_FLAGS = ("--cpu-offload-gb", "--offload-group-size", "--quantization", "-q", "--dtype", "--config")
_PARALLEL_FLAGS = ("--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp")
_TOKEN_UNITS = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}


def gpu_needs(spec: GpuSettings) -> GpuNeeds:
    release = None if spec.executable else Version(spec.version)
    flags, variables = spec.flags, inherited(spec.environment)
    loads_usual_files = flag_value(flags, "--load-format") in (None, "auto", "hf", "safetensors")
    is_from_hub = loads_usual_files and not _is_on(variables.get("VLLM_USE_MODELSCOPE"))
    hub = HubRequest(flag_value(flags, "--revision"), flag_value(flags, "--download-dir"))
    return GpuNeeds(
        requirement=f"vllm=={release}" if release else None,
        cuda=(12 if release < _FIRST_ON_CUDA_13 else 13) if release else None,
        has_own_driver_libraries=_is_on(variables.get("VLLM_ENABLE_CUDA_COMPATIBILITY"))
        or "compat" in variables.get("LD_LIBRARY_PATH", ""),
        memory_share=_memory_share(spec, release),
        shrinks_weights=flag_value(flags, *_SHRINKING_FLAGS) is not None,
        context_tokens=_context_tokens(flag_value(flags, "--max-model-len") or ""),
        takes_gpu_names=_takes_gpu_names(release) if release else None,
        compiles_c=True,  # Triton does.
        hub=hub if is_from_hub else None,
        cautions=_cautions(spec),
    )


def _is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true")


def _memory_share(spec: GpuSettings, release: Version | None) -> float | None:
    if (given := flag_value(spec.flags, "--gpu-memory-utilization")) is not None:
        with contextlib.suppress(ValueError):
            return float(given) if 0 < float(given) <= 1 else None
        return None
    if release is None or flag_value(spec.flags, "--config") is not None:
        return None
    # In 0.35.0 the default depends on the kind of KV cache.
    return 0.9 if release < Version("0.21.0") else 0.92 if release <= Version("0.28.0") else None


def _context_tokens(text: str) -> int | None:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kKmM]?)", text)
    return int(float(found[1]) * _TOKEN_UNITS[found[2]]) if found else None


def _takes_gpu_names(release: Version) -> bool | None:
    return False if release <= Version("0.21.0") else True if release >= Version("0.28.0") else None


def _cautions(spec: GpuSettings) -> tuple[str, ...]:
    cautions = []
    if flag_value(spec.flags, "--enable-auto-tool-choice", "--config") is None:
        cautions.append(
            "Without --enable-auto-tool-choice and --tool-call-parser, most models refuse every request with tools."
        )
    if flag_value(spec.flags, *_PARALLEL_FLAGS) not in (None, "1"):
        cautions.append(
            f"It gets {spec.local_gpus} GPU(s), whatever its flags ask for. "
            "Only tensor_parallel and pipeline_parallel count."
        )
    return tuple(cautions)
