"""Ollama as a backend.

Its server flags are model parameters, such as `num_ctx=8192`. The context is 32,768 tokens by default.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from swarm.engines.backend import Fetch
from swarm.engines.command import HOST, ServeCommand, inherited
from swarm.engines.conda import GgufBackend
from swarm.engines.logs import LogStyle
from swarm.engines.settings import LabSettings
from swarm.errors import UsageError
from swarm.formats.model_files import read_small

# On a CPU its own context is 4,096 tokens, and it cuts a longer history without a word.
_DEFAULTS = {"OLLAMA_CONTEXT_LENGTH": "32768", "OLLAMA_KEEP_ALIVE": "-1"}
_LONGEST_NAME = 80
_LAYER = "application/vnd.ollama.image."


class Ollama(GgufBackend):
    name = "ollama"
    title = "Ollama"
    program = "ollama"
    default_version = "0.24.0"
    log_style = LogStyle(prefix=r"time=\S+ ", error="Error: |level=ERROR |panic: ")
    idle_settings = (*GgufBackend.idle_settings, "chat_template")

    def lab_command(self, spec: LabSettings, scratch: Path) -> ServeCommand:
        template, store = self._template_of(spec), scratch / "models"
        text = read_small(template) if template else None
        _write_model(
            store,
            self.lab_model(spec),
            self.weights_of(spec),
            template=text,
            parser=spec.tool_parser,
            parameters=_parameters(spec.flags),
        )
        own = {"HOME": str(scratch), "OLLAMA_MODELS": str(store), "OLLAMA_NO_CLOUD": "1"}
        return ServeCommand(("serve",), _DEFAULTS | inherited(spec.environment, own))

    def lab_model(self, spec: LabSettings) -> str:
        self._template_of(spec)
        name = re.sub(r"^[.-]|[^\w.-]", "_", self.weights_of(spec).stem, flags=re.ASCII)
        return f"local/gguf/{name[:_LONGEST_NAME]}:latest"

    def listening(self, command: ServeCommand, port: int) -> ServeCommand:
        return ServeCommand(command.arguments, {**command.environment, "OLLAMA_HOST": f"{HOST}:{port}"})

    def check_health(self, fetch: Fetch) -> None:
        fetch("/api/version")

    def running_version(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/api/version"))["version"])

    def _template_of(self, spec: LabSettings) -> Path | None:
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


def _write_model(
    store: Path, name: str, weights: Path, *, template: bytes | None, parser: str | None, parameters: dict[str, Any]
) -> None:
    """Lay out a model as `ollama create` would, which needs a running server and copies the weights."""
    blobs = store / "blobs"
    blobs.mkdir(parents=True)
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    (blobs / f"sha256-{digest}").symlink_to(weights)
    layers = [_entry(f"{_LAYER}model", digest, weights.stat().st_size)]
    if template:
        layers.append(_stored(blobs, f"{_LAYER}template", template))
    if parameters:
        layers.append(_stored(blobs, f"{_LAYER}params", json.dumps(parameters).encode()))
    config = {"model_format": "gguf", **({"renderer": parser, "parser": parser} if parser else {})}
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": _stored(blobs, "application/vnd.docker.container.image.v1+json", json.dumps(config).encode()),
        "layers": layers,
    }
    path = store / "manifests" / name.replace(":", "/")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(manifest), encoding="utf-8")


def _stored(blobs: Path, kind: str, content: bytes) -> dict[str, Any]:
    digest = hashlib.sha256(content).hexdigest()
    (blobs / f"sha256-{digest}").write_bytes(content)
    return _entry(kind, digest, len(content))


def _entry(kind: str, digest: str, size: int) -> dict[str, Any]:
    return {"mediaType": kind, "digest": f"sha256:{digest}", "size": size}


OLLAMA = Ollama()
