"""The arguments and environment of `sglang serve`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from swarm.engines.command import HOST, ServeCommand, inherited
from swarm.errors import UsageError
from swarm.lab.setup import CONTEXT_TOKENS, LabSetup

if TYPE_CHECKING:
    from swarm.engines.specs import GpuEngine, LabEngine

_PLUGIN = "swarm_sglang_lab"
# SGLang builds a model and its cache, which the lab never runs. This one costs almost nothing.
_SMALLEST_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    **dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), 8),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 1),
}
_RUNNING_REQUESTS = 128


def lab_command(spec: LabEngine, lab: LabSetup, scratch: Path) -> ServeCommand:
    unsupported = {
        "tensor parallelism": spec.tensor_parallel > 1,
        "parser plugin": spec.parser_plugin,
        "real weights": spec.weights,
        "sampler": spec.script.sampler,
    }
    if wanted := next((name for name, value in unsupported.items() if value), None):
        raise UsageError(f"The lab on SGLang has no {wanted}. The lab on vLLM has.")
    _add_plugin(lab.folder.plugin)
    dialect, switch = lab.dialect, lab.dialect.thinking_switch
    arguments = (
        *("--model-path", str(lab.model), "--served-model-name", lab.served_name, "--model-type", "llm"),
        *("--tool-call-parser", dialect.tool_parser),
        *(("--reasoning-parser", dialect.reasoning_parser) if dialect.reasoning_parser else ()),
        *(("--default-chat-template-kwargs", json.dumps({switch: True})) if switch else ()),
        *("--device", "cpu", "--attention-backend", "torch_native", "--load-format", "dummy"),
        *("--json-model-override-args", json.dumps(_SMALLEST_MODEL)),
        *("--disable-overlap-schedule", "--disable-radix-cache", "--chunked-prefill-size", "-1"),
        *("--max-running-requests", str(_RUNNING_REQUESTS), "--max-total-tokens", str(32 * CONTEXT_TOKENS)),
        *("--mem-fraction-static", "0.5", "--skip-server-warmup", "--sleep-on-idle"),
        # The port is never used. Naming one keeps SGLang from trying ports on every interface.
        *("--nccl-port", "29500"),
    )
    variables = {
        **lab.environment,
        "CUDA_VISIBLE_DEVICES": "",
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_PLUGINS": "swarm_lab",
        "SGLANG_EXTERNAL_MODEL_PACKAGE": _PLUGIN,
        "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
        # Left alone, torch's rendezvous listens on every interface.
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": (scratch / "rendezvous").as_uri(),
        "SGLANG_HOST_IP": HOST,
        "GLOO_SOCKET_IFNAME": "lo",
    }
    if not spec.executable:
        # Our environments are installed without bytecode. Keeping what the first start compiles halves later ones.
        variables["PYTHONDONTWRITEBYTECODE"] = ""
    return ServeCommand((*arguments, *spec.flags), inherited(variables, spec.environment), lab)


def _add_plugin(folder: Path) -> None:
    """SGLang imports GPU libraries before it loads any plugin, so their stand-ins come in as Python starts."""
    (metadata := folder / "swarm_sglang_lab-0.dist-info").mkdir()
    files = {
        metadata / "METADATA": "Metadata-Version: 2.1\nName: swarm-sglang-lab\nVersion: 0\n",
        metadata / "entry_points.txt": f"[sglang.srt.plugins]\nswarm_lab = {_PLUGIN}:register\n",
    }
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
    (folder / _PLUGIN).symlink_to(Path(__file__).with_name("plugin"), target_is_directory=True)
    (folder / "sitecustomize.py").write_text(f"from {_PLUGIN}.absent import install\n\ninstall()\n", encoding="utf-8")


def gpu_command(spec: GpuEngine, gpus: Sequence[str]) -> ServeCommand:
    if spec.nodes > 1:
        raise UsageError("swarm starts SGLang on one machine only. Start it on each node yourself, and give its URL.")
    arguments = ["--model-path", spec.model, "--tp-size", str(spec.tensor_parallel)]
    if spec.decode_context_parallel > 1:
        arguments += ["--dcp-size", str(spec.decode_context_parallel)]
    if spec.pipeline_parallel > 1:
        arguments += ["--pp-size", str(spec.pipeline_parallel)]
    # In this order CUDA numbers the GPUs as nvidia-smi does.
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return ServeCommand((*arguments, *spec.flags), inherited(variables, spec.environment))
