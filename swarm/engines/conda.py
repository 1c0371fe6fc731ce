"""Engines that come from conda-forge, and run a GGUF file.

They bind 127.0.0.1, keep their state in a scratch folder, and fetch nothing. conda-forge's llama.cpp uses no vector
instructions beyond SSE3. llama.cpp's `convert_hf_to_gguf.py` and `llama-quantize` make a GGUF file.
"""

import shutil
from pathlib import Path

from swarm.cache import cache_folder
from swarm.engines.backend import Backend
from swarm.engines.settings import LabSettings
from swarm.engines.steps import InstallSteps
from swarm.errors import SwarmError, UsageError
from swarm.flags import LAB_FLAGS, flag_of

_GET_MICROMAMBA = '"${SHELL}" <(curl -L micro.mamba.pm/install.sh)'
_GGUF_MAGIC = b"GGUF"


class GgufBackend(Backend):
    """Its `name` is also that of its package."""

    idle_settings: tuple[str, ...] = ("reasoning_parser", "parser_plugin")
    """The fields of a `LabSettings` that it has no use for."""

    def check_machine(self) -> None:
        if not shutil.which("micromamba"):
            raise SwarmError(
                f"{self.title} is installed from conda-forge with micromamba, which is missing. Install that with\n"
                f"  {_GET_MICROMAMBA}\n"
                f"Or give the path of your own {self.program} as the engine."
            )

    def needed_bytes(self, *, gpu: bool) -> float:
        return 2e9

    def install(self, steps: InstallSteps, version: str, *, gpu: bool) -> None:
        places = ("--prefix", str(steps.folder), "--root-prefix", str(cache_folder() / "conda"))
        package = ("--override-channels", "--channel", "conda-forge", f"{self.name}=={version}=cpu*")
        steps.run(f"fetching {self.title} from conda-forge", "micromamba", "create", "--yes", *places, *package)

    def weights_of(self, spec: LabSettings) -> Path:
        """The GGUF file. It raises UsageError for a spec that this engine cannot serve as it is."""
        if not spec.weights:
            raise UsageError(f"{self.title} has no scripted model. Give it a GGUF file with --weights.")
        for name in self.idle_settings:
            if getattr(spec, name):
                raise UsageError(f"{self.title} has no use for {flag_of(LAB_FLAGS.get(name, name))}.")
        path = Path(spec.weights).expanduser().absolute()
        if not path.is_file():
            raise UsageError(f"{self.title} takes a GGUF file as its weights, and {path} is no file.")
        with path.open("rb") as file:
            if file.read(len(_GGUF_MAGIC)) != _GGUF_MAGIC:
                raise UsageError(f"{path} is not a GGUF file. llama.cpp's convert_hf_to_gguf.py makes one of a model.")
        return path
