"""vLLM as a backend: the lab on a CPU, or real weights on GPUs."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from packaging.version import Version

from swarm.engines.backend import Fetch
from swarm.engines.command import ServeCommand
from swarm.engines.logs import LogStyle
from swarm.engines.needs import ArgumentCheck, GpuNeeds
from swarm.engines.settings import DEFAULT_VERSION, GpuSettings, LabSettings, ServerSettings
from swarm.engines.vllm.arguments import check_arguments
from swarm.engines.vllm.checkout import expose, tagged_release
from swarm.engines.vllm.needs import gpu_needs
from swarm.engines.wheels import WheelBackend, cpu_environment, gpu_environment, scripted_lab, size_flag
from swarm.errors import UsageError
from swarm.lab.weights import prepare_weights, served_name
from swarm.repairs import SERVER_FILES
from swarm.repairs.drop_ins import write_fix

_GAUGE = re.compile(rb"^vllm:num_requests_(running|waiting)(?:\{.*\})? +(\d+(?:\.\d*)?)(?: |\r?$)", re.MULTILINE)


class Vllm(WheelBackend):
    name = "vllm"
    title = "vLLM"
    program = "vllm"
    default_version = DEFAULT_VERSION
    tested_versions = ("0.19.1", "0.21.0", DEFAULT_VERSION, "0.35.0", "0.36.0")
    reserved_flags = MappingProxyType(
        {
            "--uds": "the launcher binds 127.0.0.1",
            "--api-key": "flags are recorded. Set VLLM_API_KEY and OPENAI_API_KEY instead",
            "--hf-token": "flags are recorded. Set HF_TOKEN instead",
            "--tensor-parallel-size": "it is the setting tensor_parallel",
            "-tp": "it is the setting tensor_parallel",
        }
    )
    checks_arguments = True
    key_variable = "VLLM_API_KEY"
    fixes = tuple(SERVER_FILES)
    log_style = LogStyle(
        prefix=r"(\(\w+ pid=\d+\) )*((ERROR|WARNING|INFO|CRITICAL) [\d\- :]+\[[^\]]*\] )?",
        echoes=("See root cause above", "See stack trace", "EngineDeadError"),
    )

    def release_under(self, checkout: Path) -> str | None:
        is_checkout = (checkout / "vllm" / "entrypoints").is_dir()
        return tagged_release(checkout) or self.tested_versions[-1] if is_checkout else None

    def python_versions(self, version: str) -> str:
        """The upper bound of the wheel's `Requires-Python`, which uv ignores. The lower one is the lab's."""
        return ">=3.11,<3.14" if Version(version) < Version("0.21.0") else ">=3.11,<3.15"

    def gpu_needs(self, spec: GpuSettings) -> GpuNeeds:
        return gpu_needs(spec)

    def check_arguments(self, python: Path, commands: Sequence[ServeCommand], timeout: float) -> ArgumentCheck:
        return check_arguments(python, commands, timeout)

    def lab_command(self, spec: LabSettings, scratch: Path) -> ServeCommand:
        if spec.weights:
            real = prepare_weights(scratch / "lab", spec.weights, spec.model_choice.parsers, spec.chat_template)
            command = ServeCommand(real.arguments, real.environment, notes=real.notes)
        else:
            lab = scripted_lab(spec, scratch)
            command = ServeCommand((str(lab.model), *lab.arguments), lab.environment, lab, lab.family.notes)
        source = {"PYTHONPATH": str(expose(Path(spec.checkout), scratch))} if spec.checkout else {}
        # The lab takes any key or none.
        environment = cpu_environment(spec, source, command.environment, {"VLLM_API_KEY": ""})
        arguments = (*command.arguments, *_plugin_flags(spec.parser_plugin))
        return _complete(replace(command, arguments=arguments, environment=environment), spec, scratch)

    def lab_model(self, spec: LabSettings) -> str:
        return served_name(spec.weights) if spec.weights else super().lab_model(spec)

    def gpu_command(self, spec: GpuSettings, gpus: Sequence[str], scratch: Path) -> ServeCommand:
        context = size_flag("--decode-context-parallel-size", spec.decode_context_parallel)
        pipeline = size_flag("--pipeline-parallel-size", spec.pipeline_parallel)
        ray = ("--distributed-executor-backend", "ray") if spec.nodes > 1 else ()
        environment = gpu_environment(spec, gpus, VLLM_NO_USAGE_STATS="1")
        return _complete(ServeCommand((spec.model, *context, *pipeline, *ray), environment), spec, scratch)

    def running_version(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/version"))["version"])

    def read_load(self, answer: bytes) -> tuple[float, float] | None:
        """Summed over the server's engines."""
        found = _GAUGE.findall(answer)
        running, waiting = (sum(float(n) for kind, n in found if kind == name) for name in (b"running", b"waiting"))
        return (running, waiting) if found else None


def _plugin_flags(plugin: str | None) -> tuple[str, ...]:
    """A reasoning parser is needed in the engine's process too, which loads only the plugin of that kind."""
    if not plugin:
        return ()
    if not (path := Path(plugin).absolute()).is_file():
        raise UsageError(f"There is no parser plugin at {plugin}.")
    return "--tool-parser-plugin", str(path), "--reasoning-parser-plugin", str(path)


def _complete(command: ServeCommand, spec: ServerSettings, scratch: Path) -> ServeCommand:
    arguments = [*command.arguments, "--tensor-parallel-size", str(spec.tensor_parallel), *spec.flags]
    environment = command.environment
    for name in spec.fixes:
        drop_in = write_fix(name, scratch / name)
        arguments += drop_in.arguments
        environment = drop_in.environment(environment)
    return replace(command, arguments=tuple(arguments), environment=environment)


VLLM = Vllm()
