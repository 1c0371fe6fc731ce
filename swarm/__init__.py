"""Reproduce, diagnose and fix think-only stops. docs/reference/python.md describes what this module offers.

Each name is imported on first use, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarm.agents.launcher import run_swarm
    from swarm.agents.settings import RunSettings
    from swarm.diagnose import JudgedAttempt, Summary, Verdict, judge, judge_recording, summarise
    from swarm.errors import SwarmError, UsageError
    from swarm.formats import Format, format_named
    from swarm.importers.detect import open_recordings
    from swarm.proxy.server import serve_proxy
    from swarm.record import Attempt, Recording
    from swarm.repairs.settings import ProxySettings
    from swarm.results import load_results
    from swarm.session import Target, open_session
    from swarm.wire import Endpoint, Exchange, Reply, assemble

_HOMES = {
    "run_swarm": "swarm.agents.launcher",
    "RunSettings": "swarm.agents.settings",
    "JudgedAttempt": "swarm.diagnose",
    "Summary": "swarm.diagnose",
    "Verdict": "swarm.diagnose",
    "judge": "swarm.diagnose",
    "judge_recording": "swarm.diagnose",
    "summarise": "swarm.diagnose",
    "SwarmError": "swarm.errors",
    "UsageError": "swarm.errors",
    "serve_proxy": "swarm.proxy.server",
    "ProxySettings": "swarm.repairs.settings",
    "Format": "swarm.formats",
    "format_named": "swarm.formats",
    "open_recordings": "swarm.importers.detect",
    "Attempt": "swarm.record",
    "Recording": "swarm.record",
    "Target": "swarm.session",
    "open_session": "swarm.session",
    "Endpoint": "swarm.wire",
    "Exchange": "swarm.wire",
    "Reply": "swarm.wire",
    "assemble": "swarm.wire",
    "load_results": "swarm.results",
}

__all__ = [
    "Attempt",
    "Endpoint",
    "Exchange",
    "Format",
    "JudgedAttempt",
    "ProxySettings",
    "Recording",
    "Reply",
    "RunSettings",
    "Summary",
    "SwarmError",
    "Target",
    "UsageError",
    "Verdict",
    "assemble",
    "format_named",
    "judge",
    "judge_recording",
    "load_results",
    "open_recordings",
    "open_session",
    "run_swarm",
    "serve_proxy",
    "summarise",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'swarm' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
