"""The checks of a preflight. None of them installs, fetches or starts anything."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from swarm.engines import GpuEngine, LabEngine

Level = Literal["ok", "warning", "fails"]
ManagedEngines = dict[str, GpuEngine | LabEngine]
"""The engines that we start, by the plan's name for each server."""


@dataclass(frozen=True)
class CheckResult:
    level: Level
    """What could not be found out is a warning."""
    topic: str
    message: str
    engines: tuple[str, ...] = ()

    def about(self, *engines: str) -> "CheckResult":
        return replace(self, engines=engines)

    def __str__(self) -> str:
        engines = f" ({'; '.join(self.engines)})" if self.engines else ""
        return f"{self.level:7}  {self.topic}{engines}: {self.message}"


ok, warning, fails = (partial(CheckResult, level) for level in get_args(Level))


def merged(results: Iterable[CheckResult]) -> list[CheckResult]:
    """Each result once, with all the engines that it holds for. The gravest come last."""
    engines: dict[CheckResult, list[str]] = {}
    for result in results:
        engines.setdefault(result.about(), []).extend(result.engines)
    found = (result.about(*dict.fromkeys(names)) for result, names in engines.items())
    return sorted(found, key=lambda result: get_args(Level).index(result.level))
