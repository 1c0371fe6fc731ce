"""The engines that a plan defines or names, the fixes that it can give them, and the paths in its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from swarm.engines import EngineSpec, GpuEngine, LabEngine, UrlEngine, parse_engine
from swarm.engines.backends import DEFAULT_BACKEND, backend_named
from swarm.engines.specs import split_flags
from swarm.errors import UsageError
from swarm.formats.hub import is_model_id
from swarm.lab.choice import MODEL_SOURCES
from swarm.repairs import REPAIRS, SERVER_FILES
from swarm.repairs.settings import NO_REPAIRS, ProxySettings, with_repairs
from swarm.validation import convert, suggest

_KINDS: dict[str, type[EngineSpec]] = {"lab": LabEngine, "gpu": GpuEngine, "url": UrlEngine}
_FILES = ("tasks", "folder", "checkout", "format", "chat_template", "parser_plugin")
_MODELS = ("tokenizer", "weights")
_PROGRAMS = ("executable", "client")


def find_engine(text: str, engines: Mapping[str, EngineSpec], folder: Path) -> EngineSpec:
    """An engine of the plan by its name, or whatever `--engine` takes."""
    if text in engines:
        return engines[text]
    try:
        return parse_engine(_path("executable", text, folder))
    except UsageError as error:
        raise UsageError(f"{error} {suggest(text, engines) if engines else ''}".rstrip()) from None


def with_paths(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The settings, with each path in them as seen from the plan's folder."""
    return {
        key: _path(key, value, folder) if value and isinstance(value, str) else value for key, value in table.items()
    }


def _path(key: str, text: str, folder: Path) -> str:
    """A name, a URL or a model's id on the hub stays as it is."""
    if key not in _FILES + _MODELS + _PROGRAMS or (key in _PROGRAMS and ("/" not in text or "://" in text)):
        return text
    path = folder / Path(text).expanduser()
    return text if key in _MODELS and is_model_id(text) and not path.parent.exists() else str(path)


def read_engine(name: str, table: dict[str, Any], folder: Path) -> EngineSpec:
    """Read one `[engines.NAME]`. Paths in it are relative to `folder`."""
    kind, where = str(table.get("kind", "")), f"[engines.{name}]"
    if kind not in _KINDS:
        raise UsageError(f"{where} needs a `kind`. {suggest(kind, _KINDS)}")
    fields = with_paths(table, folder)
    if isinstance(fields.get("flags"), str):
        fields["flags"] = split_flags(fields["flags"])
    if kind != "url":
        backend = backend_named(str(fields.get("backend", DEFAULT_BACKEND.name)))
        if isinstance(version := fields.get("version", backend.default_version), str):
            fields["version"] = version.removeprefix(f"{backend.name}==")
    if kind == "lab" and any(map(fields.get, MODEL_SOURCES)):
        fields.setdefault("dialect", "")
    # A model's name on the hub has a slash too.
    if kind == "gpu" and str(fields.get("model")).startswith((".", "~")):
        fields["model"] = _path("executable", fields["model"], folder)
    return convert(fields, _KINDS[kind], where)


@dataclass(frozen=True)
class PlannedFix:
    """Where a level acts: in a proxy before the server, or in the server."""

    proxy: ProxySettings | None = None
    server_file: str | None = None
    server_flags: tuple[str, ...] = ()


def _only(*repairs: str) -> ProxySettings:
    return with_repairs(NO_REPAIRS, dict.fromkeys(repairs, True))


# Stored plans name these levels, so each keeps its meaning whatever the proxy's defaults are.
FIXES: dict[str, PlannedFix] = {
    **{repair.name: PlannedFix(_only(repair.name)) for repair in REPAIRS if repair.is_on(_only(repair.name))},
    "none": PlannedFix(),
    "cure": PlannedFix(ProxySettings()),
    "proxy": PlannedFix(_only("ids", "failed_thinking", "reasoning", "terminator")),
    "retry": PlannedFix(replace(_only("recover"), continues=False)),
    **{name: PlannedFix(server_file=name) for name in SERVER_FILES},
    "strict-level": PlannedFix(server_flags=("--tool-strict-level", "function")),
}
