"""Record types and the run folder."""

from importlib import import_module
from typing import Any

from swarm.record.reader import is_run_folder, open_run
from swarm.record.types import (
    SCRIPTED_NOTICE,
    AgentOutcome,
    Attempt,
    ClientLoad,
    Delivery,
    ProxyVerdict,
    Recording,
    RunInfo,
    Table,
)
from swarm.record.writer import RunWriter

__all__ = [
    "SCRIPTED_NOTICE",
    "AgentOutcome",
    "Attempt",
    "ClientLoad",
    "Delivery",
    "ProxyVerdict",
    "Recording",
    "RunInfo",
    "RunWriter",
    "Table",
    "is_run_folder",
    "open_run",
]


def __getattr__(name: str) -> Any:
    if name in ("is_capture", "open_capture"):
        return getattr(import_module("swarm.importers.capture"), name)
    raise AttributeError(name)
