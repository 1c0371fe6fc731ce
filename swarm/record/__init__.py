"""Record types and the run folder."""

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
