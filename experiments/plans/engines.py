"""The engines that a plan defines or names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from swarm.engines import EngineSpec, GpuEngine, LabEngine, UrlEngine, parse_engine
from swarm.engines.backends import DEFAULT_BACKEND, backend_named
from swarm.engines.specs import split_flags
from swarm.errors import UsageError
from swarm.formats.hub import is_model_id
from swarm.lab.choice import MODEL_SOURCES
from swarm.validation import convert, suggest

_KINDS: dict[str, type[EngineSpec]] = {"lab": LabEngine, "gpu": GpuEngine, "url": UrlEngine}


def read_engines(tables: Mapping[str, dict[str, Any]], folder: Path) -> dict[str, EngineSpec]:
    """Read each `[engines.NAME]`. Paths in them are relative to `folder`."""
    return {name: _read(table, f"[engines.{name}]", folder) for name, table in tables.items()}


def find_engine(text: str, engines: Mapping[str, EngineSpec], folder: Path) -> EngineSpec:
    """An engine of the plan by its name, or whatever `--engine` takes."""
    if text in engines:
        return engines[text]
    try:
        return parse_engine(beside(folder, text))
    except UsageError as error:
        raise UsageError(f"{error} {suggest(text, engines) if engines else ''}".rstrip()) from None


def beside(folder: Path, text: str) -> str:
    """Where `text` is a path, that path as seen from the plan's folder. A name or a URL stays as it is."""
    if "/" in text and "://" not in text:
        return str(folder / Path(text).expanduser())
    return text


def model_beside(folder: Path, text: str) -> str:
    """A model's folder as seen from the plan's, or else its name on the hub."""
    path = folder / Path(text).expanduser()
    return text if is_model_id(text) and not path.parent.exists() else str(path)


def _read(table: dict[str, Any], where: str, folder: Path) -> EngineSpec:
    kind = str(table.get("kind", ""))
    if kind not in _KINDS:
        raise UsageError(f"{where} needs a `kind`. {suggest(kind, _KINDS)}")
    fields = dict(table)
    if isinstance(fields.get("flags"), str):
        fields["flags"] = split_flags(fields["flags"])
    if kind != "url":
        backend = backend_named(str(fields.get("backend", DEFAULT_BACKEND.name)))
        if isinstance(version := fields.get("version", backend.default_version), str):
            fields["version"] = version.removeprefix(f"{backend.name}==")
    if isinstance(fields.get("executable"), str):
        fields["executable"] = beside(folder, fields["executable"])
    for name in ("checkout", "format", "chat_template", "parser_plugin"):
        if isinstance(fields.get(name), str):
            fields[name] = str(folder / Path(fields[name]).expanduser())
    for name in ("tokenizer", "weights"):
        if isinstance(fields.get(name), str):
            fields[name] = model_beside(folder, fields[name])
    if kind == "lab" and any(map(fields.get, MODEL_SOURCES)):
        fields.setdefault("dialect", "")
    # A model's name on the hub has a slash too.
    if kind == "gpu" and str(fields.get("model")).startswith((".", "~")):
        fields["model"] = beside(folder, fields["model"])
    return convert(fields, _KINDS[kind], where)
