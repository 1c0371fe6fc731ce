"""Ollama as a backend.

Its server flags are model parameters, such as `num_ctx=8192`. The context is 32,768 tokens by default.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarm.engines.backend import Fetch
from swarm.engines.command import HOST, ServeCommand, inherited
from swarm.engines.conda import GgufBackend
from swarm.engines.logs import LogStyle
from swarm.engines.ollama.store import write_model
from swarm.errors import UsageError
from swarm.formats.model_files import read_small

if TYPE_CHECKING:
    from swarm.engines.specs import LabEngine

# On a CPU its own context is 4,096 tokens, and it cuts a longer history without a word.
_DEFAULTS = {"OLLAMA_CONTEXT_LENGTH": "32768", "OLLAMA_KEEP_ALIVE": "-1"}
_LONGEST_NAME = 80


class Ollama(GgufBackend):
    name = "ollama"
    title = "Ollama"
    program = "ollama"
    default_version = "0.24.0"
    log_style = LogStyle(prefix=r"time=\S+ ", error="Error: |level=ERROR |panic: ")
    idle_settings = (*GgufBackend.idle_settings, "chat_template")

    def lab_command(self, spec: LabEngine, scratch: Path) -> ServeCommand:
        template, store = self._template_of(spec), scratch / "models"
        text = read_small(template) if template else None
        write_model(
            store,
            self.lab_model(spec),
            self.weights_of(spec),
            template=text,
            parser=spec.tool_parser,
            parameters=_parameters(spec.flags),
        )
        own = {"HOME": str(scratch), "OLLAMA_MODELS": str(store), "OLLAMA_NO_CLOUD": "1"}
        return ServeCommand(("serve",), _DEFAULTS | inherited(spec.environment, own))

    def lab_model(self, spec: LabEngine) -> str:
        self._template_of(spec)
        name = re.sub(r"^[.-]|[^\w.-]", "_", self.weights_of(spec).stem, flags=re.ASCII)
        return f"local/gguf/{name[:_LONGEST_NAME]}:latest"

    def listening(self, command: ServeCommand, port: int) -> ServeCommand:
        return ServeCommand(command.arguments, {**command.environment, "OLLAMA_HOST": f"{HOST}:{port}"})

    def check_health(self, fetch: Fetch) -> None:
        fetch("/api/version")

    def running_version(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/api/version"))["version"])

    def _template_of(self, spec: LabEngine) -> Path | None:
        """None where one of Ollama's own renderers takes its place."""
        template = self.weights_of(spec).with_suffix(".gotmpl")
        if not (spec.tool_parser or template.is_file()):
            raise UsageError(
                f"Ollama does not read the Jinja template in a GGUF file. Put a Go template in {template}, or name one "
                "of Ollama's own renderers and parsers with --tool-parser, such as qwen3-vl-thinking."
            )
        return None if spec.tool_parser else template


def _parameters(flags: tuple[str, ...]) -> dict[str, Any]:
    """`ollama serve` has no flags, so they stand for a Modelfile's parameters."""
    try:
        return {name: json.loads(value) for name, value in (flag.split("=", 1) for flag in flags)}
    except ValueError:
        raise UsageError("Ollama's server flags are model parameters as NAME=JSON, such as num_thread=4.") from None


OLLAMA = Ollama()
