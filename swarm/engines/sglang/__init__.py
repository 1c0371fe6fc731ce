"""SGLang as a backend: the lab on a CPU, or real weights on GPUs.

Only 1.0.1 was tried. Its argument parser accepts the GPU command line, which was never run on a GPU.

In the lab, SGLang's HTTP server, templates, tokenizer, scheduler, grammar, stop conditions, detokenizer and parsers are
real. The script replaces the forward pass and the sampler, so `logit_bias` and `min_tokens` have no effect. Under a
grammar, as SGLang sets for Kimi K3 with tools, the script commits no fault of its own. There is no tensor parallelism.

A streamed K2 argument that quotes `<|tool_call_end|>` is cut there. With `--case unicode --placements 8`, a character
arrives twice where one step of several tokens ends it and begins the next.

Its K2 parser differs from vLLM's. The diagnosis reads ids by vLLM's rule, but calls one bad only if its call was lost.

- Given a bare number as the id, it picks the tool that fits the arguments, or drops the call if none does. It does the
  same for a streamed call with no id, and drops a unary one.
- It drops a call whose name has `/`, `:` or a space. vLLM's rule accepts that id, so the cause is `parser_dropped`.
- A call with no arguments gets `{}` in a stream, and is dropped from a unary reply.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType

from swarm.engines.backend import Fetch
from swarm.engines.command import ServeCommand
from swarm.engines.logs import LogStyle
from swarm.engines.settings import GpuSettings, LabSettings
from swarm.engines.sglang.command import lab_command
from swarm.engines.wheels import WheelBackend, gpu_environment, size_flag
from swarm.errors import UsageError


class Sglang(WheelBackend):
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
    # Kernels, and what serves only other kinds of model or other commands.
    needless = ("sgl-", "tml-", "sglang-kernel", "nvshmem", "timm", "modelscope", "datasets", "py-spy")
    undeclared = ("dill",)

    def lab_command(self, spec: LabSettings, scratch: Path) -> ServeCommand:
        return lab_command(spec, scratch)

    def gpu_command(self, spec: GpuSettings, gpus: Sequence[str], scratch: Path) -> ServeCommand:
        if spec.nodes > 1:
            raise UsageError("swarm starts SGLang on one machine only. Start each node yourself, and give its URL.")
        sizes = size_flag("--dcp-size", spec.decode_context_parallel) + size_flag("--pp-size", spec.pipeline_parallel)
        arguments = ("--model-path", spec.model, "--tp-size", str(spec.tensor_parallel), *sizes, *spec.flags)
        return ServeCommand(arguments, gpu_environment(spec, gpus))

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
