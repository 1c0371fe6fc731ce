"""The arguments and environment of `vllm serve`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from swarm.engines.command import ServeCommand, inherited
from swarm.engines.vllm.checkout import expose
from swarm.errors import UsageError
from swarm.lab.setup import LabSetup
from swarm.lab.weights import WeightsSetup
from swarm.repairs.drop_ins import write_fix

if TYPE_CHECKING:
    from swarm.engines.specs import GpuEngine, LabEngine


def lab_command(spec: LabEngine, lab: LabSetup | WeightsSetup, scratch: Path) -> ServeCommand:
    # The lab takes any key or none, and must leave the machine's GPUs alone.
    variables = {**lab.environment, "VLLM_API_KEY": "", "CUDA_VISIBLE_DEVICES": ""}
    if spec.checkout:
        variables["PYTHONPATH"] += f"{os.pathsep}{expose(Path(spec.checkout), scratch)}"
    if not spec.executable:
        # Our environments are installed without bytecode. Keeping what the first start compiles halves later ones.
        variables["PYTHONDONTWRITEBYTECODE"] = ""
    arguments = [str(lab.model), *lab.arguments]
    if spec.parser_plugin:
        arguments += _plugin_arguments(Path(spec.parser_plugin))
    return _complete(spec, arguments, variables, scratch)


def _plugin_arguments(plugin: Path) -> list[str]:
    """A reasoning parser is needed in the engine's process too, which loads only the plugin of that kind."""
    if not plugin.is_file():
        raise UsageError(f"There is no parser plugin at {plugin}.")
    return ["--tool-parser-plugin", str(plugin.absolute()), "--reasoning-parser-plugin", str(plugin.absolute())]


def gpu_command(spec: GpuEngine, gpus: Sequence[str], scratch: Path) -> ServeCommand:
    arguments = [spec.model]
    if spec.decode_context_parallel > 1:
        arguments += ["--decode-context-parallel-size", str(spec.decode_context_parallel)]
    if spec.pipeline_parallel > 1:
        arguments += ["--pipeline-parallel-size", str(spec.pipeline_parallel)]
    if spec.nodes > 1:
        arguments += ["--distributed-executor-backend", "ray"]
    # In this order CUDA numbers the GPUs as nvidia-smi does.
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "VLLM_NO_USAGE_STATS": "1"}
    return _complete(spec, arguments, variables, scratch)


def _complete(
    spec: LabEngine | GpuEngine, first: Sequence[str], variables: Mapping[str, str], scratch: Path
) -> ServeCommand:
    environment = inherited(variables, spec.environment)
    arguments = [*first, "--tensor-parallel-size", str(spec.tensor_parallel), *spec.flags]
    for name in spec.fixes:
        drop_in = write_fix(name, scratch / name)
        arguments += drop_in.arguments
        environment = drop_in.environment(environment)
    return ServeCommand(tuple(arguments), environment)
