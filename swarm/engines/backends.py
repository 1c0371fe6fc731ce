"""The engines that `swarm` can install and start."""

from swarm.engines.backend import Backend
from swarm.engines.llama_cpp import LLAMA_CPP
from swarm.engines.ollama import OLLAMA
from swarm.engines.sglang import SGLANG
from swarm.engines.vllm import VLLM
from swarm.errors import UsageError
from swarm.validation import suggest

BACKENDS: list[Backend] = [VLLM, SGLANG, LLAMA_CPP, OLLAMA]
DEFAULT_BACKEND = VLLM


def backend_named(name: str) -> Backend:
    known = {backend.name: backend for backend in BACKENDS}
    if name not in known:
        raise UsageError(f"There is no backend `{name}`. {suggest(name, known)}")
    return known[name]
