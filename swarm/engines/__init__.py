"""Install, start and stop engines: the lab on a CPU, or real weights on GPUs."""

from swarm.engines.launcher import Engine, EngineError, start_engine
from swarm.engines.settings import DEFAULT_VERSION
from swarm.engines.specs import EngineSpec, GpuEngine, LabEngine, UrlEngine, parse_engine

__all__ = [
    "DEFAULT_VERSION",
    "Engine",
    "EngineError",
    "EngineSpec",
    "GpuEngine",
    "LabEngine",
    "UrlEngine",
    "parse_engine",
    "start_engine",
]
