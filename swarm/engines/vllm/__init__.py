"""vLLM as a backend: the lab on a CPU, or real weights on GPUs."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from swarm.engines.backend import Backend, Fetch
from swarm.engines.command import ServeCommand
from swarm.engines.logs import LogStyle
from swarm.engines.needs import ArgumentCheck, GpuNeeds
from swarm.engines.steps import InstallSteps
from swarm.engines.vllm.arguments import check_arguments
from swarm.engines.vllm.checkout import nearest_release
from swarm.engines.vllm.command import gpu_command, lab_command
from swarm.engines.vllm.install import install_for_lab, require_linux
from swarm.engines.vllm.needs import gpu_needs, python_versions
from swarm.formats.hub import model_path
from swarm.lab.choice import choose_dialect
from swarm.lab.parsers import ParserNames
from swarm.lab.setup import prepare_lab
from swarm.lab.vocabulary import VOCABULARY_FILES
from swarm.lab.weights import prepare_weights, served_name
from swarm.repairs import SERVER_FILES

if TYPE_CHECKING:
    from swarm.engines.specs import GpuEngine, LabEngine

_GAUGE = re.compile(rb"^vllm:num_requests_(running|waiting)(?:\{.*\})? +(\d+(?:\.\d*)?)(?: |\r?$)", re.MULTILINE)


class Vllm(Backend):
    name = "vllm"
    title = "vLLM"
    program = "vllm"
    default_version = "0.28.0"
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

    def check_machine(self) -> None:
        require_linux()

    def release_under(self, checkout: Path) -> str | None:
        return nearest_release(checkout)

    def needed_bytes(self, *, gpu: bool) -> float:
        return 15e9 if gpu else 4e9

    def python_versions(self, version: str) -> str:
        return python_versions(version)

    def gpu_needs(self, spec: GpuEngine) -> GpuNeeds:
        return gpu_needs(spec)

    def check_arguments(self, python: Path, commands: Sequence[ServeCommand], timeout: float) -> ArgumentCheck:
        return check_arguments(python, commands, timeout)

    def install(self, steps: InstallSteps, version: str, *, gpu: bool) -> None:
        steps.create_virtual_environment()
        if gpu:
            steps.pip_install("fetching vLLM and its GPU libraries, about 10 GB", f"vllm=={version}")
        else:
            install_for_lab(steps, version)

    def lab_command(self, spec: LabEngine, scratch: Path) -> ServeCommand:
        if spec.weights:
            parsers = ParserNames(spec.tool_parser or "", spec.reasoning_parser or "")
            real = prepare_weights(scratch / "lab", spec.weights, parsers, spec.chat_template)
            return replace(lab_command(spec, real, scratch), notes=real.notes)
        tokenizer = model_path(spec.tokenizer, VOCABULARY_FILES) if spec.tokenizer else None
        lab = prepare_lab(scratch / "lab", choose_dialect(spec.model_choice), spec.script, tokenizer=tokenizer)
        return replace(lab_command(spec, lab, scratch), lab=lab)

    def lab_model(self, spec: LabEngine) -> str:
        return served_name(spec.weights) if spec.weights else choose_dialect(spec.model_choice).served_name

    def gpu_command(self, spec: GpuEngine, gpus: Sequence[str], scratch: Path) -> ServeCommand:
        return gpu_command(spec, gpus, scratch)

    def listening(self, command: ServeCommand, port: int) -> ServeCommand:
        return super().listening(replace(command, arguments=("serve", *command.arguments)), port)

    def running_version(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/version"))["version"])

    def read_load(self, answer: bytes) -> tuple[float, float] | None:
        """Summed over the server's engines."""
        found = _GAUGE.findall(answer)
        running, waiting = (sum(float(n) for kind, n in found if kind == name) for name in (b"running", b"waiting"))
        return (running, waiting) if found else None


VLLM = Vllm()
