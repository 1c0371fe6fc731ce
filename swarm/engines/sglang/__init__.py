"""SGLang as a backend: the lab on a CPU, or real weights on GPUs.

Only 1.0.1 was tried. Its argument parser accepts the GPU command line, which was never run on a GPU.

In the lab, SGLang's HTTP server, templates, tokenizer, scheduler, grammar, stop conditions, detokenizer and parsers are
real. The script replaces the forward pass and the sampler, so `logit_bias` and `min_tokens` have no effect. Under a
grammar, as SGLang sets for Kimi K3 with tools, the script commits no fault of its own. There is no tensor parallelism.

`swarm parity --engine sglang==1.0.1`, with the lab's vocabulary and templates, found these streams wrong:

    K2, a call with the id functions_Read_0     30 of 30, and the unary reply
    K2, one well-formed call                    0 of 244, on Chat Completions and on Responses
    K2, two well-formed calls                   0 of 575, on both
    K2, 9 KB of arguments                       0 of 6
    K3, text without its close marker           0 of 132

A streamed K2 argument that quotes `<|tool_call_end|>` is cut there. With `--case unicode --placements 8`, a character
arrives twice where one step of several tokens ends it and begins the next.

Its K2 parser differs from vLLM's. The diagnosis reads ids by vLLM's rule, but calls one bad only if its call was lost.

- Given a bare number as the id, it picks the tool that fits the arguments, or drops the call if none does. It does the
  same for a streamed call with no id, and drops a unary one.
- It drops a call whose name has `/`, `:` or a space. vLLM's rule accepts that id, so the cause is `parser_dropped`.
- A call with no arguments gets `{}` in a stream, and is dropped from a unary reply.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from swarm.engines.backend import Backend, Fetch
from swarm.engines.command import ServeCommand
from swarm.engines.logs import LogStyle
from swarm.engines.sglang.command import gpu_command, lab_command
from swarm.engines.sglang.install import install_without_gpu
from swarm.engines.steps import InstallSteps
from swarm.errors import SwarmError
from swarm.formats.hub import model_path
from swarm.lab.choice import choose_dialect
from swarm.lab.setup import prepare_lab
from swarm.lab.vocabulary import VOCABULARY_FILES

if TYPE_CHECKING:
    from swarm.engines.specs import GpuEngine, LabEngine


class Sglang(Backend):
    name = "sglang"
    title = "SGLang"
    program = "sglang"
    default_version = "1.0.1"
    reserved_flags = MappingProxyType(
        {
            **dict.fromkeys(("--api-key", "--admin-api-key"), "flags are recorded"),
            **dict.fromkeys(("--tp", "--tp-size", "--tensor-parallel-size"), "it is the setting tensor_parallel"),
        }
    )
    log_style = LogStyle(prefix=r"\[\d{4}-[\w\-:. ]+\] ", echoes=("scheduler died during initialization",))
    load_route = "/v1/loads"

    def check_machine(self) -> None:
        if sys.platform != "linux":
            raise SwarmError("SGLang's wheels need Linux. Give a running server with --endpoint URL.")

    def needed_bytes(self, *, gpu: bool) -> float:
        return 15e9 if gpu else 4e9

    def install(self, steps: InstallSteps, version: str, *, gpu: bool) -> None:
        steps.create_virtual_environment()
        if gpu:
            steps.pip_install("fetching SGLang and its GPU libraries", f"sglang=={version}")
        else:
            install_without_gpu(steps, version)

    def lab_command(self, spec: LabEngine, scratch: Path) -> ServeCommand:
        tokenizer = model_path(spec.tokenizer, VOCABULARY_FILES) if spec.tokenizer else None
        lab = prepare_lab(scratch / "lab", choose_dialect(spec.model_choice), spec.script, tokenizer=tokenizer)
        return lab_command(spec, lab, scratch)

    def lab_model(self, spec: LabEngine) -> str:
        return choose_dialect(spec.model_choice).served_name

    def gpu_command(self, spec: GpuEngine, gpus: Sequence[str], scratch: Path) -> ServeCommand:
        return gpu_command(spec, gpus)

    def listening(self, command: ServeCommand, port: int) -> ServeCommand:
        return super().listening(replace(command, arguments=("serve", *command.arguments)), port)

    def running_version(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/server_info"))["version"])

    def read_load(self, answer: bytes) -> tuple[float, float] | None:
        """Summed over the server's schedulers."""
        try:
            loads = json.loads(answer)["loads"]
            running, waiting = (sum(load[f"num_{kind}_reqs"] for load in loads) for kind in ("running", "waiting"))
        except (ValueError, LookupError, TypeError):
            return None
        return running, waiting


SGLANG = Sglang()
