"""The engines that `swarm` can install and start."""

import re

from packaging.version import Version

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


def newer_than_tested(engine: str, version: str | None) -> str | None:
    """A note for the user if a server is newer than any tested release. `engine` is its title, such as `vLLM`."""
    backend = next((each for each in BACKENDS if each.title == engine), None)
    # llama.cpp says `b9222-9a532ae`, and a nightly build of vLLM `0.36.1rc1.dev4+g9a532ae`.
    if not backend or not (number := re.match(r"[bv]?(\d{1,9}(?:\.\d{1,9})*)", version or "")):
        return None
    newest = (backend.default_version, *backend.tested_versions)[-1]
    if Version(number[1]) <= Version(newest):
        return None
    return f"{engine} {number[1]} is newer than {newest}, the newest release that swarm was tested with."
