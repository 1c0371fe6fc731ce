"""Lay out a folder of models as `ollama create` would, which needs a running server and copies the weights."""

import hashlib
import json
from pathlib import Path
from typing import Any

_LAYER = "application/vnd.ollama.image."


def write_model(
    store: Path, name: str, weights: Path, *, template: bytes | None, parser: str | None, parameters: dict[str, Any]
) -> None:
    """`name` is HOST/NAMESPACE/MODEL:TAG. `parser` names one of Ollama's parsers, and the renderer of that name."""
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
