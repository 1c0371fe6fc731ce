"""Reproduce, diagnose and fix think-only stops. docs/reference/python.md describes what this module offers.

Each name is imported on first use, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarm.agents.launcher import run_swarm as run_swarm
    from swarm.agents.settings import RunSettings as RunSettings
    from swarm.diagnose import JudgedAttempt as JudgedAttempt
    from swarm.diagnose import Summary as Summary
    from swarm.diagnose import Verdict as Verdict
    from swarm.diagnose import judge as judge
    from swarm.diagnose import judge_recording as judge_recording
    from swarm.diagnose import summarise as summarise
    from swarm.errors import SwarmError as SwarmError
    from swarm.errors import UsageError as UsageError
    from swarm.formats import Format as Format
    from swarm.formats import format_named as format_named
    from swarm.importers.detect import open_recordings as open_recordings
    from swarm.own_packages import load_results as load_results
    from swarm.proxy.server import serve_proxy as serve_proxy
    from swarm.record import Attempt as Attempt
    from swarm.record import Recording as Recording
    from swarm.repairs.settings import ProxySettings as ProxySettings
    from swarm.session import Target as Target
    from swarm.session import open_session as open_session
    from swarm.wire import Endpoint as Endpoint
    from swarm.wire import Exchange as Exchange
    from swarm.wire import Reply as Reply
    from swarm.wire import assemble as assemble

_NAMES_BY_MODULE = {
    "swarm.agents.launcher": ["run_swarm"],
    "swarm.agents.settings": ["RunSettings"],
    "swarm.diagnose": ["JudgedAttempt", "Summary", "Verdict", "judge", "judge_recording", "summarise"],
    "swarm.errors": ["SwarmError", "UsageError"],
    "swarm.formats": ["Format", "format_named"],
    "swarm.importers.detect": ["open_recordings"],
    "swarm.own_packages": ["load_results"],
    "swarm.proxy.server": ["serve_proxy"],
    "swarm.record": ["Attempt", "Recording"],
    "swarm.repairs.settings": ["ProxySettings"],
    "swarm.session": ["Target", "open_session"],
    "swarm.wire": ["Endpoint", "Exchange", "Reply", "assemble"],
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'swarm' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
