"""The arguments and environment of `sglang serve` in the lab."""

import json
from dataclasses import replace
from pathlib import Path

from swarm.engines.command import HOST, ServeCommand
from swarm.engines.settings import LabSettings
from swarm.engines.wheels import cpu_environment, scripted_lab
from swarm.errors import UsageError
from swarm.lab.parsers import PARSERS, usual_parsers
from swarm.lab.setup import CONTEXT_TOKENS, write_entry_points

_PLUGIN = "swarm_sglang_lab"
# SGLang builds a model and its cache, which the lab never runs. This one costs almost nothing.
_SMALLEST_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    **dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), 8),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 1),
}
_RUNNING_REQUESTS = 128


def lab_command(spec: LabSettings, scratch: Path) -> ServeCommand:
    unsupported = {
        "tensor parallelism": spec.tensor_parallel > 1,
        "parser plugin": spec.parser_plugin,
        "real weights": spec.weights,
        "sampler": spec.script.sampler,
    }
    if wanted := next((name for name, value in unsupported.items() if value), None):
        raise UsageError(f"The lab on SGLang has no {wanted}. The lab on vLLM has.")
    lab = scripted_lab(spec, scratch)
    _add_plugin(lab.folder.plugin)
    usual, family = usual_parsers(lab.family.format, PARSERS["SGLang"]), lab.family
    tool, reasoning = spec.tool_parser or usual.tool, spec.reasoning_parser or usual.reasoning
    lab = replace(lab, family=replace(family, tool_parser=tool or family.tool_parser, reasoning_parser=reasoning))
    arguments = (
        *("--model-path", str(lab.model), "--model-type", "llm", *lab.family.server_flags),
        *("--device", "cpu", "--attention-backend", "torch_native", "--load-format", "dummy"),
        *("--json-model-override-args", json.dumps(_SMALLEST_MODEL)),
        *("--disable-overlap-schedule", "--disable-radix-cache", "--chunked-prefill-size", "-1"),
        *("--max-running-requests", str(_RUNNING_REQUESTS), "--max-total-tokens", str(32 * CONTEXT_TOKENS)),
        *("--mem-fraction-static", "0.5", "--skip-server-warmup", "--sleep-on-idle"),
        # The port is never used. Naming one keeps SGLang from trying ports on every interface.
        *("--nccl-port", "29500"),
    )
    variables = {
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_PLUGINS": "swarm_lab",
        "SGLANG_EXTERNAL_MODEL_PACKAGE": _PLUGIN,
        "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
        # Left alone, torch's rendezvous listens on every interface.
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": (scratch / "rendezvous").as_uri(),
        "SGLANG_HOST_IP": HOST,
        "GLOO_SOCKET_IFNAME": "lo",
    }
    environment = cpu_environment(spec, lab.environment, variables)
    return ServeCommand((*arguments, *spec.flags), environment, lab, lab.family.notes)


def _add_plugin(folder: Path) -> None:
    """SGLang imports GPU libraries before it loads any plugin, so their stand-ins come in as Python starts."""
    write_entry_points(folder, _PLUGIN, f"[sglang.srt.plugins]\nswarm_lab = {_PLUGIN}:register\n")
    (folder / _PLUGIN).symlink_to(Path(__file__).with_name("plugin"), target_is_directory=True)
    (folder / "sitecustomize.py").write_text(f"from {_PLUGIN}.absent import install\n\ninstall()\n", encoding="utf-8")
